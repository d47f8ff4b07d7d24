"""The actuator for any kind that has a /scale subresource.

Each kind is watched once, for as long as some policy targets it, so no target is polled. A built-in kind
shows its counts in the object itself. For any other kind, /scale is read whenever the object has changed.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.api.pod_resources import Amounts, template_resources
from rheostat.api.selectors import LabelSelector
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pod, Pods, Selection
from rheostat.kube.scale import Scalable, Scale, discover, parse_selector, read_scale, write_scale
from rheostat.kube.waiting import KeyedNotifier, Listener, Trigger
from rheostat.metrics.coverage import Replicas
from rheostat.operator.scaling.actuator import Actuator, Observation, Outdated
from rheostat.operator.scaling.ownership import TargetName
from rheostat.operator.scaling.sleep_leases import SleepLeases
from rheostat.scaling.changelog import Usage

_BUILT_IN = {"apps/v1", "v1"}
"""The scalable kinds of these API versions have `spec.replicas` and `status.readyReplicas`."""
_CANNOT_CREATE = ("ReplicaFailure", "True", "FailedCreate")
_RETRY = 2.0
_BLOCKED_AFTER = 5.0
"""A pod can be refused for a moment while another is terminating, so this must pass before a report."""
_UNEXPLAINED_AFTER = 30.0


class _Workload(NamedTuple):
    """Holds the fields that are kept of each object of a scalable kind."""

    uid: str
    resource_version: str
    replicas: int | None
    """This is None unless the kind is built in."""
    ready: int | None
    pod: Amounts
    """This is what one pod of its template takes. It is empty for a kind without `spec.template`."""
    selector: str = ""
    """For a built-in kind, this is the selector of its pods, as /scale would write it."""
    failure: str = ""
    """This says why its controller cannot create a pod, if its status says so."""


def _api_problem(error: ApiError, kind: str) -> Waiting:
    if error.status == 403:
        hint = f"if Rheostat has no rights on {kind}, add it to the chart's scalable kinds"
        return Waiting("Forbidden", f"{error}; {hint}")
    return Waiting("ScaleFailed", f"cannot read or scale the {kind}: {error}")


class _KindWatch:
    """Finds one kind and watches it. It starts again when the kind's CRD is deleted or created."""

    def __init__(self, client: Client, namespaces: Sequence[str], api_version: str, kind: str) -> None:
        self.changes: KeyedNotifier[Key] = KeyedNotifier()
        self.mirror: tuple[Scalable, dict[Key, _Workload]] | None = None
        self.problem: Problem | None = None
        self._client = client
        self._namespaces = namespaces
        self._api_version = api_version
        self._kind = kind
        self.task = asyncio.create_task(self._run(), name=f"targets {kind}")

    async def _run(self) -> None:
        while True:
            try:
                await self._follow(await discover(self._client, self._api_version, self._kind))
            except ProblemError as error:
                self._fail(error.problem)
            except ApiError as error:
                self._fail(_api_problem(error, self._kind))
            await asyncio.sleep(_RETRY)

    async def _follow(self, scalable: Scalable) -> None:
        """Returns when the kind is gone. Watch errors are tolerated, as every write has a resourceVersion."""
        watch = ListWatch(self._client, scalable.collection, namespaces=self._namespaces)
        informer, changed = Informer(watch, self._project).start(), Trigger()
        informer.listen(lambda key, *_: self.changes.notify(key))
        informer.changes.subscribe(changed, None)
        try:
            while not (informer.error and informer.error.not_found):
                if informer.synced.is_set() and self.mirror is None:
                    self.mirror, self.problem = (scalable, informer.items), None
                    self.changes.notify_all()
                elif informer.error and self.mirror is None:
                    self._fail(_api_problem(informer.error, self._kind))
                await changed.wait()
        finally:
            informer.stop()
            self.mirror = None

    def _fail(self, problem: Problem) -> None:
        if problem != self.problem:
            self.problem = problem
            self.changes.notify_all()

    def _project(self, body: Json) -> _Workload:
        metadata, status = body["metadata"], body.get("status") or {}
        identity, ready = (metadata["uid"], metadata["resourceVersion"]), status.get("readyReplicas")
        pod = template_resources(body)
        if self._api_version not in _BUILT_IN:
            return _Workload(*identity, None, ready if type(ready) is int else None, pod)
        given, selector = body["spec"].get("selector") or {}, ""
        with contextlib.suppress(ValueError):  # For a selector past our limits, the status is used.
            # A ReplicationController's selector is a plain map of labels.
            selector = str(
                LabelSelector.model_validate({"matchLabels": given} if self._api_version == "v1" else given)
            )
        failures = (
            condition.get("message", "")
            for condition in status.get("conditions", ())
            if (condition["type"], condition["status"], condition.get("reason")) == _CANNOT_CREATE
        )
        replicas = body["spec"].get("replicas", 0)
        return _Workload(*identity, replicas, ready or 0, pod, selector, next(failures, ""))


class ScaleTargets:
    """Creates the actuators, and keeps the watch of each kind that they share."""

    def __init__(self, client: Client, namespaces: Sequence[str], pods: Pods, leases: SleepLeases) -> None:
        self.client = client
        self.pods = pods
        self.leases = leases
        self._namespaces = namespaces
        self._kinds: dict[tuple[str, str], _KindWatch] = {}

    def watch(self, name: TargetName, api_version: str, listener: Listener) -> Actuator:
        if (kind := (api_version, name.kind)) not in self._kinds:
            self._kinds[kind] = _KindWatch(self.client, self._namespaces, *kind)
        return ScaleTarget(self, self._kinds[kind], name, listener)

    def stop_unused_watches(self) -> None:
        for kind in [kind for kind, watch in self._kinds.items() if not watch.changes]:
            self._kinds.pop(kind).task.cancel()


class ScaleTarget(Actuator):
    """Scales one object through /scale, and keeps its count before sleep in its sleep Lease."""

    def __init__(self, targets: ScaleTargets, kind: _KindWatch, name: TargetName, listener: Listener) -> None:
        self.name = f"{name.kind} {name.key.name}"
        self._targets = targets
        self._kind = kind
        self._name = name
        self._listener = listener
        self._workload: _Workload | None = None
        self._scale: Scale | None = None
        self._closed = False
        self._selected_by = ""
        self._selection: Selection | None = None
        self._replicas: Replicas | None = None
        kind.changes.subscribe(listener, name.key)
        targets.leases.changes.subscribe(listener, name)

    @property
    def may_write(self) -> bool:
        return self._targets.client.may_write

    @property
    def pods(self) -> Collection[Pod]:
        return self._selection.pods.values() if self._selection else ()

    async def observe(self) -> Observation | None:
        if self._kind.mirror is None:
            if self._kind.problem is None:
                return None
            raise ProblemError(self._kind.problem)
        scalable, items = self._kind.mirror
        if (workload := items.get(self._name.key)) is None:
            self._scale = self._workload = None
            raise ProblemError(Waiting("TargetNotFound", f"{self.name} does not exist"))
        if workload is not self._workload:
            await self._catch_up(scalable, workload)
            self._workload = workload
        scale = self._scale
        if scale is None or self._closed or (replicas := self._count_pods(scale, workload)) is None:
            return None
        return Observation(
            scale.uid, scale.resource_version, replicas, *self._targets.leases.state(self._name, scale.uid)
        )

    def why_blocked(self, replicas: Replicas) -> tuple[str, float]:
        if replicas.ready >= replicas.wanted:
            return "", 0.0
        if self._workload and self._workload.failure:
            return f"a pod cannot be created: {self._workload.failure}", _BLOCKED_AFTER
        pods = self.pods
        if message := min((pod.unschedulable for pod in pods if pod.unschedulable), default=""):
            return f"a pod cannot be scheduled: {message}", _BLOCKED_AFTER
        # A StatefulSet reports a refused pod only in an Event. It creates a pod once all others are Ready.
        stateful = self._name.kind == "StatefulSet" and replicas.pods is not None
        if stateful and len(pods) < replicas.wanted and all(pod.serving for pod in pods):
            hint = f"`kubectl describe statefulset {self._name.key.name}` shows why"
            return f"the StatefulSet creates no more pods, perhaps for a quota; {hint}", _UNEXPLAINED_AFTER
        return "", 0.0

    def usage(self, count: int) -> Usage:
        return Usage.of(count, self._workload.pod if self._workload else {})

    async def store_count(self, seen: Observation, count: int) -> float:
        async with self._writing(seen) as scale:
            await self._targets.leases.store_count(scale, count)
        return self._targets.leases.state(self._name, seen.uid)[1]

    async def apply(self, seen: Observation, count: int) -> None:
        async with self._writing(seen) as scale:
            self._learn(await write_scale(self._targets.client, scale, count))

    def write_started(self, write: asyncio.Task[None]) -> None:
        self._targets.leases.wait_for_write(self._name, write)

    def close(self) -> None:
        self._closed = True
        self._select("")
        self._kind.changes.unsubscribe(self._listener)
        self._targets.leases.changes.unsubscribe(self._listener)
        self._targets.stop_unused_watches()

    @contextlib.asynccontextmanager
    async def _writing(self, seen: Observation) -> AsyncIterator[Scale]:
        """Yields the /scale that was seen, and translates errors. After a conflict it reads /scale again."""
        if self._scale is None:
            raise Outdated
        scalable, key = self._scale.scalable, self._name.key
        try:
            yield Scale(scalable, key, seen.uid, seen.version, seen.replicas.wanted)
        except NotLeader:
            raise
        except ApiError as error:
            if not error.conflict:
                raise ProblemError(_api_problem(error, scalable.kind)) from error
            await self._read(scalable)
            raise Outdated from error

    async def _catch_up(self, scalable: Scalable, workload: _Workload) -> None:
        if self._scale is not None and self._scale.uid != workload.uid:
            self._scale = None
        if workload.replicas is not None:
            self._learn(
                Scale(scalable, self._name.key, workload.uid, workload.resource_version, workload.replicas)
            )
        elif self._scale is None or self._scale.resource_version != workload.resource_version:
            await self._read(scalable)

    async def _read(self, scalable: Scalable) -> None:
        try:
            self._learn(await read_scale(self._targets.client, scalable, self._name.key))
        except ApiError as error:
            raise ProblemError(_api_problem(error, scalable.kind)) from error

    def _learn(self, scale: Scale) -> None:
        """Stores a /scale unless it is older than the cached one, as a response can precede the watch."""
        new, old = scale.resource_version, self._scale.resource_version if self._scale else ""
        # The versions of one resource rise, unless an aggregated API server does not use numbers.
        if not (new.isdecimal() and old.isdecimal() and int(new) < int(old)):
            self._scale = scale

    def _count_pods(self, scale: Scale, workload: _Workload) -> Replicas | None:
        """Returns the target's replicas. It returns the same object until something has changed."""
        built_in = workload.replicas is not None
        self._select(workload.selector if built_in else scale.selector)
        if self._selection is None or not self._targets.pods.synced.is_set():
            if self._selection is not None and not built_in:
                return None
            return Replicas(scale.replicas, scale.existing if workload.ready is None else workload.ready)
        known = self._replicas
        if known is None or known.wanted != scale.replicas or (built_in and known.ready != workload.ready):
            live = {pod.uid: pod.ready for pod in self.pods if not pod.terminating}
            ready = workload.ready or 0 if built_in else sum(live.values())
            known = self._replicas = Replicas(scale.replicas, ready, live)
        return known

    def _select(self, text: str) -> None:
        """Follows the pods that this selector matches, or none if it is empty."""
        if text != self._selected_by:
            if self._selection is not None:
                self._selection.close()
            self._selected_by, self._selection, self._replicas = text, None, None
            if (selector := parse_selector(text)) is not None:
                pods, namespace = self._targets.pods, self._name.key.namespace
                self._selection = pods.select(namespace, selector, self._pod_changed, self._listener)

    def _pod_changed(self, *_: object) -> None:
        self._replicas = None
        self._listener()
