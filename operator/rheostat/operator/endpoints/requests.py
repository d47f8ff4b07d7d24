"""Runs a DispatchPolicy for requests in the operator: keeps its Service and ports, and reports its status."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rheostat.api import dispatch_policy
from rheostat.api.base import Key
from rheostat.api.dispatch_policy import PICKER, PROXY, DispatchPolicy, DispatchPolicyStatus, Requests
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Problem, Ready, Waiting
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.policy import CompiledDispatch
from rheostat.dispatch.ranking import describe
from rheostat.dispatch.requests import RequestRules
from rheostat.kube.pods import Pod
from rheostat.kube.routers import EJECTED_NAMED, tag
from rheostat.kube.services import ServicePort
from rheostat.kube.waiting import Trigger
from rheostat.operator.endpoints.front import PUBLISHING, Front, Fronts
from rheostat.operator.endpoints.objects import DesiredObjects, OwnService
from rheostat.providers.registry import SourceRegistry
from rheostat.runtime.budget import THROTTLED
from rheostat.runtime.controller import Controller
from rheostat.runtime.debounce import Debounce
from rheostat.runtime.runner import Applied, Runner

SERVICE_PORTS = {
    PROXY: ServicePort(PROXY, 80, 80, app_protocol="http"),
    PICKER: ServicePort(PICKER, 9002, 9002, app_protocol="http2"),
}

_LOOK_EVERY = 1.0
"""Samples matter here only when they stop, so their age is checked this often and none triggers a pass."""
_UNKNOWN_FOR = 3.0
"""A new pod has no metrics yet, so they must be unknown for this many seconds before that is reported."""
_NAMED = 5


class RequestFront(Runner):
    """Leads one policy's Service to the routers. The routers themselves dispatch the requests."""

    def __init__(
        self,
        fronts: Fronts,
        sources: SourceRegistry,
        windows: Controller[Any, Any, Any],
        applied: Applied[DispatchPolicy, CompiledDispatch],
    ) -> None:
        resource = applied.resource
        self._fronts = fronts
        self._sources = sources
        self._windows = windows
        self._applied = applied
        self._key = resource.key
        self._trigger = Trigger()
        self._front = Front(fronts, resource, resource.status.router_ports, self._trigger)
        self._subscription = sources.subscribe(self._key.namespace, resource.spec.sources, _ignore)
        self._selection = fronts.pods.select(self._key.namespace, self._spec.selector, self._trigger)
        self._unknown: dict[str, Debounce] = {}
        self._outcome: Outcome | None = None
        self._tag = tag(resource.metadata.uid)
        fronts.request_fronts[self._tag] = self._key.namespace, self._spec

    def edited(self) -> None:
        self._fronts.request_fronts[self._tag] = self._key.namespace, self._spec
        namespace, old = self._key.namespace, self._subscription
        self._subscription = self._sources.subscribe(namespace, self._applied.resource.spec.sources, _ignore)
        old.close()
        self._selection.close()
        self._selection = self._fronts.pods.select(namespace, self._spec.selector, self._trigger)
        self._trigger()

    def observed(self) -> None:
        self._trigger()

    def close(self) -> None:
        self._fronts.request_fronts.pop(self._tag, None)
        self._windows.changes.unsubscribe(self._trigger)
        self._front.close(delete=self._applied.resource.spec.requests is None)
        self._subscription.close()
        self._selection.close()

    def explain(self) -> Explanation:
        targets = []
        for pod in self._ready_pods():
            sample = self._subscription.pod(pod.uid)
            targets.append(Backend(pod.name, pod.labels))
            targets[-1].measure(sample.metrics, sample.sets)
        explanation = describe(self._rules, None, targets, self._fronts.clock.now())
        summary = [f"{self._outcome.reason}: {self._outcome.message}."] if self._outcome else []
        summary += [*explanation.summary, "Loads and queues are in each router, and are left out here."]
        return Explanation(summary, explanation.tables)

    async def run(self) -> None:
        await self._fronts.pods.synced.wait()
        while True:
            if self._fronts.synced:
                self._pass()
            elif problem := self._fronts.problem:
                self._applied.report(problem)
            await asyncio.sleep(0.02)  # A rollout changes many pods at once.
            await self._trigger.wait(_LOOK_EVERY)

    @property
    def _spec(self) -> Requests:
        assert self._applied.resource.spec.requests is not None
        return self._applied.resource.spec.requests

    @property
    def _rules(self) -> RequestRules:
        assert isinstance(self._applied.policy, RequestRules)
        return self._applied.policy

    def _pass(self) -> None:
        front, resource, name = self._front, self._applied.resource, self._key.name
        front.follow(name)
        self._windows.changes.subscribe(self._trigger, *self._woken())
        problem: Problem | None = None
        addresses = None
        if resource.spec.dry_run:
            front.withdraw()
            front.need_ports((), None)
        elif problem := front.name_conflict(name, "rename the policy, or delete that Service"):
            front.withdraw()
        else:
            problem = self._publish()
            found = {role: front.address(role, name, port.port) for role, port in SERVICE_PORTS.items()}
            addresses = (
                dispatch_policy.RequestAddresses(**found) if found[PROXY] else resource.status.addresses
            )
        if problem is PUBLISHING and resource.status.addresses == addresses:
            problem = None  # Routers come and go, and the address stays the same.
        if problem is None and self._tag in self._fronts.routers.throttled:
            problem = THROTTLED
        problem = problem or self._subscription.problem(self._rules.reads) or self._missing_window()
        ejected = self._ejected_pods()
        if problem or self._subscription.tried:
            self._outcome = problem or self._judge_pods(ejected)
        elif not resource.status.conditions or resource.status.addresses != addresses:
            self._outcome = Waiting("Measuring", "the sources have not tried every pod yet")
        else:
            return
        self._applied.report(
            self._outcome,
            DispatchPolicyStatus(
                addresses=addresses, router_ports=front.status, ejected_pods=ejected or None
            ),
        )

    def _publish(self) -> Problem | None:
        front, name = self._front, self._key.name
        front.need_ports(SERVICE_PORTS, self._applied.resource.status.router_ports)
        # kube-proxy goes by the slices' ports, but some ingress controllers dial the Service's targetPort.
        ports = tuple(
            replace(port, target=front.ports.get(purpose, port.target))
            for purpose, port in SERVICE_PORTS.items()
        )
        wanted = DesiredObjects(front.owner, {name: OwnService(ports)})
        for purpose, port in SERVICE_PORTS.items():
            front.lead(wanted, purpose, name, port)
        unpublished = front.publish(wanted)
        return (
            front.router_problem(PROXY, name)
            or (front.router_problem(PICKER, name) if self._has_picker() else None)
            or unpublished
        )

    def _has_picker(self) -> bool:
        return any(router.has_picker for router in self._fronts.routers.alive.values())

    def _woken(self) -> list[Key]:
        names = filter(None, map(self._spec.wakes, self._spec.all_routes))
        return [Key(self._key.namespace, name) for name in dict.fromkeys(names)]

    def _missing_window(self) -> Waiting | None:
        name = next((key.name for key in self._woken() if self._windows.uid(key) is None), None)
        if name is None:
            return None
        return Waiting("WindowNotFound", f"this namespace has no ScalingWindow {name}, so nothing is woken")

    def _ready_pods(self) -> list[Pod]:
        return [pod for pod in self._selection.pods.values() if pod.serving]

    def _ejected_pods(self) -> tuple[str, ...]:
        ejected = self._fronts.routers.ejected(self._tag)
        return tuple(sorted(ejected & self._selection.pods.keys())[:EJECTED_NAMED]) if ejected else ()

    def _judge_pods(self, ejected: Sequence[str]) -> Outcome:
        pods, port, now = self._ready_pods(), self._spec.port, self._fronts.clock.monotonic()
        if pods and not any(pod.port(port) for pod in pods):
            return Waiting("PortNotFound", f"no Ready pod has a container port named {port}")
        lacking = [pod for pod in pods if self._rules.has_unknown_metrics(self._subscription.pod(pod.uid))]
        self._unknown = {pod.uid: self._unknown.get(pod.uid) or Debounce() for pod in lacking}
        unknown = sorted(
            pod.name for pod in lacking if not self._unknown[pod.uid].remaining(now, True, _UNKNOWN_FOR)
        )
        names = _listed(unknown)
        if unknown and len(unknown) == len(pods):
            return Waiting("MetricsUnknown", f"metrics are unknown for {names}; requests go by load alone")
        if ejected:
            return Ready(
                "PodsEjected", f"requests keep failing at {_listed(ejected)}; such pods are left out"
            )
        if unknown:
            return Ready("MetricsPartial", f"metrics are unknown for {names}; such pods are chosen last")
        if self._applied.resource.spec.dry_run:
            return Ready("DryRun", "nothing is routed; `rheostat explain` shows how the pods would be ranked")
        for route in self._spec.all_routes:
            if route.weight and not any(route.selector.matches(pod.labels) for pod in pods):
                what = f"the route {route.name}" if route.name else "the selector"
                why = f"no Ready pod matches {what}, so requests wait"
                if not (window := self._spec.wakes(route)):
                    return Ready("NoPods", why)
                runner = self._windows.runners.get(Key(self._key.namespace, window))
                if runner is not None and runner.is_serving:
                    return Ready(
                        "NoPods", f"{why}, though the target of {window} is up; check its pods' labels"
                    )
        if not self._has_picker():
            return Ready("ProxyOnly", "there is no endpoint picker, since the routers lack rheostat[envoy]")
        return Ready("Routing", "routers take requests")


def _listed(pods: Sequence[str]) -> str:
    return ", ".join(pods[:_NAMED]) + (" and others" if len(pods) > _NAMED else "")


def _ignore() -> None:
    pass
