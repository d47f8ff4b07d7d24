"""The runtime object of a MetricSource: runs its provider, ages its samples and reports its health."""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine
from typing import Any, Protocol

from rheostat.api.explanation import Explanation
from rheostat.api.metric_source import MetricSource, MetricSourceStatus, Targets
from rheostat.api.status import Outcome, Problem, Waiting
from rheostat.kube.waiting import Trigger
from rheostat.metrics.health import Damper, health
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.targets import TargetSet, sample_rows, value_rows
from rheostat.providers import external, http, pods, prometheus, resources, router
from rheostat.providers.job import Counts, Job, Surroundings
from rheostat.providers.keyring import Keyring
from rheostat.runtime.budget import THROTTLED
from rheostat.runtime.runner import Applied, Runner

PROVIDERS: dict[str, Callable[[Job, Any], Coroutine[Any, Any, None]]] = {
    "pods": pods.measure,
    "prometheus": prometheus.measure,
    "http": http.measure,
    "resources": resources.measure,
    "external": external.measure,
    "router": router.measure,
}
"""By the field of the spec that holds the settings, which each is given."""

_STARTING = "not measured yet"
_REPORT_GAP = 0.2
_FIRST_REPORT = 2.0
"""Seconds that a new or edited source waits for its slowest target before it reports on the others."""


class Subscriber(Protocol):
    def changed(self, fleet: TargetSet, uid: str) -> None: ...


class Source(Runner):
    def __init__(
        self,
        applied: Applied[MetricSource, CompiledSource],
        surroundings: Surroundings,
        subscribers: Callable[[], Collection[Subscriber]],
        *,
        on_demand: bool,
    ) -> None:
        self.counts = Counts()
        self.tried = False
        """Each target has been tried once. New pods and edits do not undo that."""
        self._started_at = surroundings.clock.monotonic()
        self.fleet = TargetSet(applied.policy, self._changed)
        self.fleet.discovery_error = _STARTING
        self.reconsider = Trigger()
        """Call it when the subscribers have changed."""
        self._applied, self._surroundings = applied, surroundings
        self._subscribers, self._on_demand = subscribers, on_demand
        self.account = surroundings.budget.account(applied.resource.metadata.namespace, self.reconsider)
        self._job: Job | None = None
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._revision = -1
        self._settled = False
        self._reported_at = -math.inf
        self._damper = Damper()

    @property
    def now(self) -> float:
        return self._surroundings.clock.monotonic()

    @property
    def unwatched(self) -> str:
        """What the source's targets are, if the watch of them is failing."""
        if self.fleet.policy.per_pod and self._surroundings.pods.informer.error:
            return "pods"
        return (
            "routers" if self.fleet.policy.provider == "router" and self._surroundings.routers.error else ""
        )

    async def run(self) -> None:
        try:
            while True:
                self._start_or_stop()
                await self.reconsider.wait(self._report() or self.account.throttled_for or None)
        finally:
            self._stop()

    def edited(self) -> None:
        self._stop()
        if self._applied.policy.provider != self.fleet.policy.provider:
            self._clear()
        self.fleet.redefine(self._applied.policy)
        self._rearm()
        self.reconsider()

    def close(self) -> None:
        self._stop()
        if self._timer is not None:
            self._timer.cancel()

    def explain(self) -> Explanation:
        now, fleet = self._surroundings.clock.monotonic(), self.fleet
        fleet.expire(now)
        outcome = self._outcome()
        summary = [
            f"{len(fleet.fresh)} of {len(fleet.targets)} targets have a fresh sample.",
            *([f"{outcome.reason}: {outcome.message}."] if outcome else []),
        ]
        return Explanation(summary, {"Metrics": value_rows(fleet), "Samples": sample_rows(fleet, now)})

    def _start_or_stop(self) -> None:
        if self._task is not None and self._task.done():
            self._task.result()  # A provider ends only by failing. The controller reports that and retries.
        wanted = not self._on_demand or bool(self._subscribers())
        if wanted and self._task is None:
            policy, namespace = self._applied.policy, self._applied.resource.metadata.namespace
            keyring = Keyring(
                self._surroundings.client.in_background(), namespace, policy.auth, self.reconsider
            )
            self._job = Job(
                policy, namespace, self.fleet, keyring, self.counts, self._surroundings, self.account
            )
            self._task = asyncio.create_task(_work(self._job))
            self._task.add_done_callback(self.reconsider)
            self._settled, self._started_at, self._damper = (
                False,
                self._surroundings.clock.monotonic(),
                Damper(),
            )
        elif not wanted and self._task is not None:
            self._stop()
            self._clear()
            self.tried = False

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = self._job = None

    def _clear(self) -> None:
        self.fleet.set_discovery_error(_STARTING)
        for uid in (*self.fleet.targets, *self.fleet.draining):
            self.fleet.remove(uid)

    def _changed(self, uid: str) -> None:
        fleet = self.fleet
        if self._timer is None:
            self._rearm()
        if fleet.revision != self._revision:
            self._revision = fleet.revision
            self.tried = self.tried or self._has_tried_all()
            self.reconsider()
        for subscriber in self._subscribers():
            subscriber.changed(fleet, uid)

    def _has_tried_all(self) -> bool:
        return self.fleet.discovery_error != _STARTING and not self.fleet.untried

    def _rearm(self) -> None:
        """One timer serves all pods, and is not moved by each sample: it fires early and is set again."""
        if self._timer is not None:
            self._timer.cancel()
        delay = max(self.fleet.stale_at - self._surroundings.clock.monotonic(), 0.001)
        self._timer = asyncio.get_running_loop().call_later(delay, self._expire) if self.fleet.fresh else None

    def _expire(self) -> None:
        self.fleet.expire(self._surroundings.clock.monotonic())
        self._rearm()

    def _outcome(self) -> Outcome | None:
        if self._job is not None and self._job.keyring.problem is not None:
            return self._job.keyring.problem
        if self.account.throttled_for:
            return THROTTLED
        if self.fleet.discovery_error:
            return (
                None
                if self.fleet.discovery_error == _STARTING
                else Waiting("FetchFailed", self.fleet.discovery_error)
            )
        return health(self.fleet)

    def _report(self) -> float | None:
        """Returns how soon to try again, if the report has to wait."""
        now, fleet = self._surroundings.clock.monotonic(), self.fleet
        if self._job is None or self._on_demand:
            return None
        if now < self._reported_at + _REPORT_GAP:  # Judging health takes a pass over the pods.
            return self._reported_at + _REPORT_GAP - now
        self._reported_at, outcome = now, self._outcome()
        if not self._settled and (wait := self._started_at + self._patience(outcome) - now) > 0:
            return wait
        if outcome is not None:
            if wait := self._damper.delay(now, outcome, fleet):
                return wait
            self._settled = True
            targets = Targets(total=len(fleet.targets), fresh=len(fleet.fresh))
            self._applied.report(outcome, MetricSourceStatus(targets=targets))
        return None

    def _patience(self, outcome: Outcome | None) -> float:
        """How long after the start the first report may be held back, so that a restart changes no status."""
        resource, fleet = self._applied.resource, self.fleet
        policy, status = fleet.policy, resource.status
        restarted = status.observed_generation == resource.metadata.generation
        if not self._has_tried_all():
            return policy.interval + policy.spec.timeout + 1 if restarted else _FIRST_REPORT
        was_ready = restarted and any(
            each.type == "Ready" and each.status == "True" for each in status.conditions
        )
        troubled = isinstance(outcome, Problem) or len(fleet.fresh) < len(fleet.targets)
        # Without the restart, the last samples would have lasted this long.
        return min(policy.stale_after, 60) if was_ready and troubled else 0


async def _work(job: Job) -> None:
    await job.keyring.load()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(job.keyring.keep_current())
        await PROVIDERS[job.policy.provider](job, getattr(job.policy.spec, job.policy.provider))
