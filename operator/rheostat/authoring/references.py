"""Checks the references between policies, for `rheostat validate`.

Other objects may be applied from elsewhere, so a finding is an error only if the given files prove it.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rheostat import cel
from rheostat.api.base import Key
from rheostat.api.dispatch_policy import DispatchPolicy, DispatchPolicySpec, Requests
from rheostat.api.documents import FieldPath
from rheostat.api.scaling_window import ScalingWindow
from rheostat.authoring.files import Finding, Manifest
from rheostat.authoring.validation import LoadedPolicy, is_ours
from rheostat.cel.errors import suggestion
from rheostat.metrics.merged import check_names
from rheostat.providers.builtin.router import RouterProvider
from rheostat.providers.spec import MetricSource, MetricSourceSpec
from rheostat.scaling.policy import CompiledScaling

_SUGGESTION_LIMIT = 200
_WORKERS = "run its work in a Deployment or a StatefulSet, and name that"
_NOT_SCALABLE = {
    "Job": f"make it the template of a suspended CronJob and name that, or {_WORKERS}",
    "CronJob": "to create Jobs from it, write `apiVersion: batch/v1`",
    "Pod": _WORKERS,
    "DaemonSet": "it runs one pod on each node, so use a Deployment for a count that varies",
    "Service": "name the Deployment or the StatefulSet behind it",
    "HorizontalPodAutoscaler": "name the workload that it scales",
}


class ReferenceChecker:
    """Indexes the given manifests by name, and checks each valid policy against the others."""

    def __init__(self, manifests: Sequence[Manifest], loaded: Sequence[LoadedPolicy]) -> None:
        self._loaded = loaded
        self._given: dict[tuple[str, str], dict[str, list[Manifest]]] = {}
        self._valid = {id(policy.manifest): policy for policy in loaded}
        self._routing: dict[str, list[tuple[Manifest, Requests]]] = {}
        """This holds, by namespace, the DispatchPolicies whose filters can make requests queue."""
        for policy in loaded:
            manifest, spec = policy.manifest, policy.resource.spec
            filters = spec.filters if isinstance(spec, DispatchPolicySpec) else ()
            if (requests := getattr(spec, "requests", None)) and not all(rule.soft for rule in filters):
                self._routing.setdefault(manifest.key.namespace, []).append((manifest, requests))
        self._scalers: dict[tuple[str, Key], Manifest] = {}
        for manifest in manifests:
            if is_ours(manifest):
                names = self._given.setdefault((manifest.kind, manifest.key.namespace), {})
                names.setdefault(manifest.key.name, []).append(manifest)
        self._hpas = {
            _target_of_hpa(manifest): manifest
            for manifest in manifests
            if manifest.kind in ("HorizontalPodAutoscaler", "ScaledObject")
        }

    def check(self) -> Iterator[Finding]:
        for loaded in self._loaded:
            manifest, resource = loaded.manifest, loaded.resource
            first = self._given[manifest.kind, manifest.key.namespace][manifest.key.name][0]
            if first is not manifest:
                message = f"{_place(first)} has this name too, and the one applied last would win; rename one"
                yield manifest.finding(("metadata", "name"), message, warning=True)
            if isinstance(resource, ScalingWindow | DispatchPolicy):
                yield from self._check_sources(loaded, resource.spec.sources)
            if isinstance(resource, ScalingWindow):
                yield from self._check_window(manifest, resource)
                yield from _rules_that_cannot_wake(manifest, loaded.policy)
                yield from self._check_queues(loaded, resource)
                yield from self._check_front(manifest, resource)
                yield from self._check_lateness(loaded, resource)
                yield from _default_window_written_out(manifest, resource)
            if isinstance(resource, MetricSource) and resource.spec.router:
                yield from self._check_router(manifest, resource.spec.router)
            if isinstance(resource, DispatchPolicy) and resource.spec.requests:
                yield from self._check_wakes(manifest, resource.spec.requests)

    def _find(self, origin: Manifest, kind: str, name: str) -> Manifest | None:
        """Returns the manifest of that name. If there are several, it prefers one in the same file."""
        found = self._given.get((kind, origin.key.namespace), {}).get(name, [])
        return next(
            (manifest for manifest in found if manifest.file == origin.file), found[-1] if found else None
        )

    def _find_valid(self, origin: Manifest, kind: str, name: str) -> LoadedPolicy | None:
        return self._valid.get(id(self._find(origin, kind, name)))

    def _missing(self, origin: Manifest, path: FieldPath, kind: str, name: str) -> Iterator[Finding]:
        if self._find(origin, kind, name) is None:
            others = self._given.get((kind, origin.key.namespace), {})
            hint = suggestion(name, others) if 0 < len(others) <= _SUGGESTION_LIMIT else "give its file too"
            yield origin.finding(path, f"no {kind} named {name} is among the files; {hint}", warning=True)

    def _check_sources(self, user: LoadedPolicy, names: Sequence[str]) -> Iterator[Finding]:
        manifest, sources = user.manifest, {}
        for index, name in enumerate(names):
            yield from self._missing(manifest, ("spec", "sources", index), "MetricSource", name)
            if source := self._find_valid(manifest, "MetricSource", name):
                sources[name] = source.policy
        if clash := check_names(sources, ()):
            yield manifest.finding(("spec", "sources"), clash.message)
        elif len(sources) == len(names):
            for read in sorted({read for program in _programs(user.policy) for read in program.reads}):
                if unknown := check_names(sources, [read]):
                    for path in list(_mentions(manifest.body["spec"], ("spec",), read)) or [("spec",)]:
                        yield manifest.finding(path, unknown.message)

    def _check_window(self, manifest: Manifest, window: ScalingWindow) -> Iterator[Finding]:
        spec = window.spec
        yield from _check_kinds(manifest, window)
        if spec.idle and spec.idle.follows:
            path = ("spec", "idle", "follows")
            yield from self._missing(manifest, path, "ScalingWindow", spec.idle.follows)
            if self._follows_itself(manifest):
                message = "these policies follow each other in a circle; give one an idle.when"
                yield manifest.finding(path, message)
        if spec.dry_run or spec.suspend or spec.target is None:
            return
        target = spec.target.kind, Key(manifest.key.namespace, spec.target.name)
        rival = self._scalers.setdefault(target, manifest)
        if rival.key == manifest.key and spec.rules:
            rival = self._hpas.get(target, rival)
        if (rival.kind, rival.key) != (manifest.kind, manifest.key):
            message = f"{rival.kind} {rival.key.name} at {_place(rival)} scales it too; keep one"
            yield manifest.finding(("spec", "target"), message, warning=True)

    def _check_wakes(self, manifest: Manifest, requests: Requests) -> Iterator[Finding]:
        wakes: dict[FieldPath, str | None] = {("wake",): requests.wake}
        wakes |= {("routes", index, "wake"): route.wake for index, route in enumerate(requests.routes)}
        for path, name in wakes.items():
            if name:
                yield from self._missing(manifest, ("spec", "requests", *path), "ScalingWindow", name)

    def _check_router(self, manifest: Manifest, router: RouterProvider) -> Iterator[Finding]:
        field, kind, part, name = (
            ("dispatchPolicy", "DispatchPolicy", "requests", router.dispatch_policy)
            if router.dispatch_policy
            else ("scalingWindow", "ScalingWindow", "wake", router.scaling_window or "")
        )
        path = ("spec", "router", field)
        yield from self._missing(manifest, path, kind, name)
        measured = self._find_valid(manifest, kind, name)
        if measured and getattr(measured.resource.spec, part) is None:
            message = f"the {kind} {name} has no `{part}`, so routers have nothing to measure"
            yield manifest.finding(path, message)
        elif measured and router.route and (requests := getattr(measured.resource.spec, "requests", None)):
            routes = [route.name for route in requests.routes]
            if router.route not in routes:
                hint = suggestion(router.route, routes) if routes else "leave the route out"
                message = f"the {kind} {name} has no route {router.route}; {hint}"
                yield manifest.finding(("spec", "router", "route"), message)

    def _check_front(self, manifest: Manifest, window: ScalingWindow) -> Iterator[Finding]:
        """Warns if a window measures only its own connections, which bypass routers once it is awake."""
        spec = window.spec
        sources = [self._find_valid(manifest, "MetricSource", name) for name in spec.sources]
        routers = [source and source.policy.spec.router for source in sources]
        measured = {router and router.scaling_window for router in routers}
        if spec.wake and not spec.wake.front and measured == {manifest.key.name}:
            message = "without a front, the `router` source reads 0 however busy the pods are; add wake.front"
            yield manifest.finding(("spec", "wake"), message, warning=True)

    def _check_lateness(self, loaded: LoadedPolicy, window: ScalingWindow) -> Iterator[Finding]:
        """Warns if an objective relies on a router in which no request waits, however full the pods are."""
        manifest = loaded.manifest
        queueing = {routing.key.name for routing, _ in self._routing.get(manifest.key.namespace, ())}
        sources = (self._find_valid(manifest, "MetricSource", name) for name in window.spec.sources)
        for router in filter(None, (source.policy.spec.router for source in sources if source)):
            name = router.dispatch_policy
            if name and (name in queueing or not self._find_valid(manifest, "DispatchPolicy", name)):
                continue
            for index, rule in enumerate(loaded.policy.rules):
                if rule.objective and rule.objective.late.metrics == ("late",):
                    yield manifest.finding(
                        ("spec", "rules", index, "objective", "late"),
                        "nothing waits in the router while any pod is Ready, so the count would keep "
                        "falling; measure a DispatchPolicy with a filter such as `target.load < 8`",
                        warning=True,
                    )

    def _check_queues(self, loaded: LoadedPolicy, window: ScalingWindow) -> Iterator[Finding]:
        """Warns if a window's rules read its pods but not the router's queue in front of them."""
        manifest = loaded.manifest
        found = [self._find_valid(manifest, "MetricSource", name) for name in window.spec.sources]
        sources: list[MetricSourceSpec] = [source.policy.spec for source in found if source]
        reads_metrics = any(rule.follows_metrics for rule in loaded.policy.rules)
        if len(sources) < len(found) or not reads_metrics or any(source.router for source in sources):
            return
        selectors = [provider.selector for source in sources if (provider := source.pods or source.resources)]
        for routing, requests in self._routing.get(manifest.key.namespace, ()):
            name = routing.key.name
            routes = [
                route
                for route in requests.all_routes
                if requests.wakes(route) == manifest.key.name or route.selector in selectors
            ]
            if routes or requests.selector in selectors:
                part = f", route: {routes[0].name}" if len(routes) == 1 and routes[0].name else ""
                yield manifest.finding(
                    ("spec", "sources"),
                    f"the rules cannot see the requests that the DispatchPolicy {name} queues, so they may "
                    f"not scale up for them; add a MetricSource with "
                    f"`router: {{dispatchPolicy: {name}{part}}}`",
                    warning=True,
                )

    def _follows_itself(self, start: Manifest) -> bool:
        seen, current = set(), self._valid.get(id(start))
        while current and isinstance(current.resource, ScalingWindow) and id(current) not in seen:
            seen.add(id(current))
            idle = current.resource.spec.idle
            leader = self._find(start, "ScalingWindow", idle.follows) if idle and idle.follows else None
            current = self._valid.get(id(leader))
        return current is not None and current.manifest is start


def why_not_scalable(api_version: str, kind: str) -> str | None:
    """Says what to use in place of a built-in kind that lacks /scale. Other groups may reuse such a name."""
    if kind in _NOT_SCALABLE and "." not in api_version.partition("/")[0]:
        return f"a {kind} has no /scale subresource; {_NOT_SCALABLE[kind]}"
    return None


def _check_kinds(manifest: Manifest, window: ScalingWindow) -> Iterator[Finding]:
    spec = window.spec
    if spec.makes_jobs and "minReplicas" not in manifest.body["spec"]:
        message = "minReplicas is 1 by default, so a Job would run even without work; set it to 0"
        yield manifest.finding(("spec", "target"), message, warning=True)
    if (
        spec.target
        and not spec.makes_jobs
        and (problem := why_not_scalable(spec.target.api_version, spec.target.kind))
    ):
        yield manifest.finding(("spec", "target", "kind"), problem)
    for index, extra in enumerate(spec.targets.kinds if spec.targets else ()):
        if extra.kind != "CronJob" and (problem := why_not_scalable(extra.api_version, extra.kind)):
            yield manifest.finding(("spec", "targets", "kinds", index), problem)


def _default_window_written_out(manifest: Manifest, window: ScalingWindow) -> Iterator[Finding]:
    match manifest.body["spec"]:
        case {"behavior": {"scaleDown": {"stabilizationWindowSeconds": int(given)}}}:
            if (used := window.spec.scale_down_window) != given:
                message = f"with an objective, {given} stands for {used}; write {given + 1} to keep it"
                path = ("spec", "behavior", "scaleDown", "stabilizationWindowSeconds")
                yield manifest.finding(path, message, warning=True)


def _rules_that_cannot_wake(manifest: Manifest, policy: CompiledScaling) -> Iterator[Finding]:
    """Warns of rules that depend only on the time. Unlike a schedule, they never wake a sleeping target."""
    for index, rule in enumerate(policy.rules if policy.sleeps else ()):
        reads_metrics = any(expression.metrics != () for expression in rule.expressions)
        if rule.when and rule.replicas and rule.calendar is None and not reads_metrics:
            message = "this rule neither wakes a sleeping target nor keeps it awake; use `schedule` for that"
            yield manifest.finding(("spec", "rules", index, "when"), message, warning=True)


def _place(manifest: Manifest) -> str:
    return f"{manifest.file}:{manifest.document.line_of(())}"


def _target_of_hpa(hpa: Manifest) -> tuple[str, Key] | None:
    """Returns the kind and key of what an HPA or a ScaledObject scales. A ScaledObject may omit the kind."""
    match hpa.body:
        case {"spec": {"scaleTargetRef": {"name": str(name)} as reference}}:
            return str(reference.get("kind", "Deployment")), Key(hpa.key.namespace, name)
    return None


def _programs(part: Any) -> Iterator[cel.Program]:
    """Yields every CEL program in a compiled policy."""
    if isinstance(part, cel.Program):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from _programs(item)
    elif dataclasses.is_dataclass(part):
        for field in dataclasses.fields(part):
            yield from _programs(getattr(part, field.name))


def _mentions(value: Any, path: FieldPath, read: Sequence[str]) -> Iterator[FieldPath]:
    """Yields the paths of the fields whose text reads the given metric or set."""
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _mentions(child, (*path, step), read)
    elif isinstance(value, str) and re.search(rf"\b{re.escape(read[-2])}\W+{re.escape(read[-1])}\b", value):
        yield path
