"""Acts on any kind that has a /scale subresource.

Each kind is watched once, for as long as some policy targets it, so no target is polled. A built-in kind
shows its counts in the object itself. For any other kind, /scale is read whenever the object has changed.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence

from rheostat.api.pod_resources import Amounts
from rheostat.api.status import ProblemError, Waiting
from rheostat.kube.client import ApiError, Client
from rheostat.kube.cronjobs import read_cron_job
from rheostat.kube.informer import Informer, Keeps, ListWatch
from rheostat.kube.pods import Pod, Pods, Selection
from rheostat.kube.resources import CRON_JOBS, is_older
from rheostat.kube.scale import Scalable, Scale, parse_selector, read_scale, write_scale
from rheostat.kube.sleep import Sleeper, find_writable
from rheostat.kube.waiting import Listener
from rheostat.metrics.coverage import Replicas
from rheostat.operator.scaling.actuator import Actuator, Observation, Outdated, api_problem, writing
from rheostat.operator.scaling.ownership import TargetName
from rheostat.operator.scaling.sleep_leases import SleepLeases
from rheostat.operator.scaling.workloads import KindWatch, Workload
from rheostat.scaling.changelog import Usage

_BLOCKED_AFTER = 5.0
"""A pod can be refused for a moment while another is terminating, so this must pass before a report."""
_UNEXPLAINED_AFTER = 30.0


class ScaleTargets:
    """Creates the actuators, and keeps the watch of each kind that they share."""

    def __init__(
        self, client: Client, namespaces: Sequence[str], keeps: Keeps, pods: Pods, leases: SleepLeases
    ) -> None:
        self.client = client
        self.pods = pods
        self.leases = leases
        self.cron_jobs = Informer(ListWatch(client, CRON_JOBS, namespaces=namespaces), read_cron_job)
        self._namespaces = namespaces
        self._keeps = keeps
        self._kinds: dict[tuple[str, str], KindWatch] = {}

    def kind(self, api_version: str, kind: str) -> KindWatch:
        """Returns the watch of a kind. It is stopped when it has no listener left."""
        if (api_version, kind) not in self._kinds:
            self._kinds[api_version, kind] = KindWatch(
                self.client, self._namespaces, self._keeps, api_version, kind
            )
        return self._kinds[api_version, kind]

    def watch(self, name: TargetName, api_version: str, listener: Listener) -> "ScaleTarget":
        return ScaleTarget(self, self.kind(api_version, name.kind), name, listener)

    async def list_again(self) -> None:
        """Lists the pods and the workloads again, after the namespaces that are kept have changed."""
        await self.pods.informer.watch.list_again()
        for kind in tuple(self._kinds.values()):
            await kind.list_again()

    def stop_unused_watches(self) -> None:
        for kind in [kind for kind, watch in self._kinds.items() if not watch.changes]:
            self._kinds.pop(kind).task.cancel()


class ScaleTarget(Actuator):
    """Scales one object through /scale, and keeps its count before sleep in its sleep Lease."""

    def __init__(self, targets: ScaleTargets, kind: KindWatch, name: TargetName, listener: Listener) -> None:
        self.name = f"{name.kind} {name.key.name}"
        self.client = targets.client
        self._targets = targets
        self._kind = kind
        self._name = name
        self._listener = listener
        self._workload: Workload | None = None
        self._scale: Scale | None = None
        self._closed = False
        self._selected_by = ""
        self._pods: Collection[Pod] = ()
        self._selection: Selection | None = None
        self._replicas: Replicas | None = None
        kind.changes.subscribe(listener, name.key)
        targets.leases.changes.subscribe(listener, name)

    @property
    def template(self) -> Amounts:
        """This is what one pod of the target's template takes."""
        return self._workload.pod if self._workload else {}

    @property
    def pods(self) -> Collection[Pod]:
        return self._pods

    async def observe(self) -> Observation | None:
        if self._kind.mirror is None:
            if self._kind.problem is None:
                return None
            raise ProblemError(self._kind.problem)
        scalable, informer = self._kind.mirror
        if (workload := informer.items.get(self._name.key)) is None:
            self._scale = self._workload = None
            raise ProblemError(Waiting("TargetNotFound", f"{self.name} does not exist"))
        if workload is not self._workload:
            await self._catch_up(scalable, workload)
            self._workload = workload
        scale = self._scale
        if scale is None or self._closed or (replicas := self._count_pods(scale, workload)) is None:
            return None
        leases = self._targets.leases
        sleep = leases.state(self._name, scale.uid)
        return Observation(
            scale.uid, scale.resource_version, replicas, *sleep, leases.environment_of(scale.uid)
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
        return Usage.of(count, self.template)

    async def read_count(self) -> int:
        """Returns the count as the API server has it, which may be ahead of the watch."""
        if self._scale is not None:
            await self._read(self._scale.scalable)
        return self._scale.replicas if self._scale else 0

    async def store_count(self, seen: Observation, count: int) -> float:
        async with self._writing(seen) as scale:
            exists = await find_writable(self.client, Sleeper.of(scale)) is not None
            await self._targets.leases.store(Sleeper.of(scale), count, exists=exists)
        return self._targets.leases.state(self._name, seen.uid)[1]

    async def apply(self, seen: Observation, count: int) -> None:
        async with self._writing(seen) as scale:
            self._learn(await write_scale(self.client, scale, count))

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
            async with writing(scalable.kind):
                yield Scale(scalable, key, seen.uid, seen.version, seen.replicas.wanted)
        except Outdated:
            await self._read(scalable)
            raise

    async def _catch_up(self, scalable: Scalable, workload: Workload) -> None:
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
            self._learn(await read_scale(self.client, scalable, self._name.key))
        except ApiError as error:
            raise ProblemError(api_problem(error, scalable.kind)) from error

    def _learn(self, scale: Scale) -> None:
        """Stores a /scale unless it is older than the cached one, as a response can precede the watch."""
        if self._scale is None or not is_older(scale.resource_version, self._scale.resource_version):
            self._scale = scale

    def _count_pods(self, scale: Scale, workload: Workload) -> Replicas | None:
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
            self._selected_by, self._selection, self._replicas, self._pods = text, None, None, ()
            if (selector := parse_selector(text)) is not None:
                pods, namespace = self._targets.pods, self._name.key.namespace
                self._selection = pods.select(namespace, selector, self._pod_changed, self._listener)
                self._pods = self._selection.pods.values()

    def _pod_changed(self, *_: object) -> None:
        self._replicas = None
        self._listener()
