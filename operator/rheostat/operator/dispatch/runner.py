"""Runs one DispatchPolicy for pods: it evaluates the rules, and reports status, Events and metrics."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import DispatchPolicy, DispatchPolicyStatus
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome
from rheostat.dispatch import pods
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.backlog import PodGroup
from rheostat.dispatch.choice import RuleFailed
from rheostat.dispatch.pods import IncomingPod, Placement, PolicyMatch, was_dispatched
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.kube.client import Client
from rheostat.kube.leases import Liveness
from rheostat.kube.pods import Pod
from rheostat.kube.waiting import Trigger
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.rescue import Rescuer
from rheostat.operator.dispatch.status import LatestPlacement, PolicyHealth, scope_problem
from rheostat.providers.registry import SourceRegistry
from rheostat.runtime.budget import THROTTLED, CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied, Runner

_STATUS_WRITE_SECONDS = 5.0
"""After status has changed, it is not computed again for this long, unless the spec is edited."""
_STATUS_CHECK_SECONDS = 1.0
"""This is the shortest time between two computations of a status that has not changed."""
_FAILURE_SECONDS = 60.0
"""A rule's failure on one pod stays in status for this long."""
_NO_CPU = RuleFailed("a rule", "the namespace has used up its share of CPU; simplify the rules")

_Start = Callable[[Applied[DispatchPolicy, Any]], Runner]


@dataclass(frozen=True)
class PodRunnerDependencies:
    """Holds what every `PodRunner` shares."""

    dispatcher: Dispatcher
    client: Client
    sources: SourceRegistry
    pods: Mapping[Key, Pod]
    """These are the pods that sources measure. The holder of a scheduler's Lease is looked up here."""
    budget: CpuBudget
    clock: Clock
    home: str
    """This is the namespace in which Rheostat is installed."""


class PodRunner(Runner):
    """Evaluates one policy's rules for the dispatcher, and keeps that policy's status up to date."""

    def __init__(
        self, dependencies: PodRunnerDependencies, applied: Applied[DispatchPolicy, CompiledPodDispatch]
    ) -> None:
        self._applied = applied
        self._dispatcher, self._sources = dependencies.dispatcher, dependencies.sources
        self._pods, self._clock, self._home = dependencies.pods, dependencies.clock, dependencies.home
        self._trigger = Trigger()
        self._account = dependencies.budget.account(applied.resource.metadata.namespace, self._trigger)
        self._random = Random()
        self._latest: LatestPlacement | None = None
        self._active: CompiledPodDispatch | None = None
        self.dispatched: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.rescuer = Rescuer(self._dispatcher, dependencies.client, self._clock, applied.event)
        self._start_generation()

    @property
    def has_sources(self) -> bool:
        return bool(self._applied.resource.spec.sources)

    def _start_generation(self) -> None:
        """Resets the state that belongs to one generation of the spec, and registers the new policy."""
        self.policy, sources = self._applied.policy, self._applied.resource.spec.sources
        self._subscription = self._sources.subscribe(self.policy.key.namespace, sources, self._trigger)
        self._failure: str | None = None
        self._failure_ends = math.inf
        self._reported: tuple[Outcome, DispatchPolicyStatus] | None = None
        self._next_report = -math.inf
        self._scope_problem = scope_problem(self.policy, self._home)
        active = None if self._scope_problem else self.policy
        self._dispatcher.replace(self, self._active, active)
        self._active = self.rescuer.policy = active

    def edited(self) -> None:
        replaced = self._subscription
        self._start_generation()
        replaced.close()
        self._trigger()

    def observed(self) -> None:
        self._trigger()

    def close(self) -> None:
        self._subscription.close()
        self._dispatcher.replace(self, self._active, None)
        self._active = None

    async def run(self) -> None:
        self._dispatcher.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.rescuer.run())
            while True:
                now = self._clock.monotonic()
                wake_at = self._next_report if now < self._next_report else self._report(now)
                await self._trigger.wait(wake_at - now)

    def match(self, pod: IncomingPod) -> PolicyMatch | None:
        """Evaluates the policy's `match` and `group` rules, and charges their CPU to its namespace.

        The API server is waiting, so the rules cannot wait for CPU. They fail if the namespace has used up
        its share.
        """
        rules = self.policy.pods
        runs_rules = (rules.match or rules.group) and rules.spec.selector.matches(pod.labels)
        if runs_rules and self._account.refuses():
            return PolicyMatch(self.policy, failure=_NO_CPU)
        with self._account:
            return pods.match_policy(self.policy, pod)

    def place(self, match: PolicyMatch, pod: IncomingPod) -> Placement:
        """Chooses a scheduler for a pod that matches, under the same CPU limit as `match`."""
        if (self.policy.rules.filters or self.policy.rules.score) and self._account.refuses():
            match = PolicyMatch(match.policy, match.group, _NO_CPU)
        members = self._dispatcher.backlog.members(PodGroup(pod.namespace, match.group))
        with self._account:
            return pods.place(match, pod, self._live_targets(self._clock.monotonic()), members, self._random)

    def admitted(self, pod: IncomingPod, placement: Placement) -> None:
        """Records a choice that the webhook has made, for the metrics and for `rheostat explain`."""
        self._latest = LatestPlacement(Key(pod.namespace, pod.name), placement)
        if placement.scheduler is None:
            self.skipped["RuleFailed" if placement.failed else "NoScheduler"] += 1
        else:
            self.dispatched[placement.scheduler] += 1

    def replay(self, match: PolicyMatch, pod: IncomingPod) -> None:
        """Repeats the choice for a pod that has appeared, and posts an Event if it was not dispatched."""
        placement = self.place(match, pod)
        key, dry_run = Key(pod.namespace, pod.name), self.policy.dry_run
        assigned = pod.spec["schedulerName"] if was_dispatched(pod.pod) and not dry_run else None
        self._latest = LatestPlacement(key, placement, replayed=True, assigned=assigned)
        if assigned is not None:
            return
        if placement.failed:
            self._failure, self._failure_ends = placement.reason, self._clock.monotonic() + _FAILURE_SECONDS
            self._trigger()
        # Pods of one controller share an Event, so that a burst does not use up the policy's Event budget.
        name = f"{prefix}*" if (prefix := pod.metadata.get("generateName")) else pod.name
        subject = f"pod {Key(pod.namespace, name)}"
        if placement.scheduler is None:
            reason = "RuleFailed" if placement.failed else "NotDispatched"
            self._applied.event(reason, f"{subject} is left as it is: {placement.reason}", warning=True)
        elif dry_run:
            message = f"{subject} would go to {placement.scheduler}: {placement.reason}"
            self._applied.event("WouldDispatch", message)

    def explain(self) -> Explanation:
        if self._scope_problem is not None:
            return Explanation([self._scope_problem.message])
        now = self._clock.monotonic()
        health, outcome = self._assess(now)
        return health.explain(outcome, self._latest, self._subscription.explain(now))

    def _live_targets(self, now: float) -> list[Backend]:
        """Returns the live schedulers as the rules see them, with their loads and metrics."""
        leases, backlog, live = self._dispatcher.leases, self._dispatcher.backlog, []
        for scheduler in self.policy.pods.spec.schedulers:
            lease = self.policy.pods.leases[scheduler.name]
            if leases.state(lease, now) is Liveness.LIVE:
                live.append(target := Backend(scheduler.name, scheduler.labels, backlog.load(scheduler.name)))
                if self.has_sources and (held := leases.heartbeat(lease).lease):
                    # Sources measure only the pods of the policy's namespace, so the holder must be there.
                    holder = self._pods.get(Key(self.policy.key.namespace, held.host))
                    sample = self._subscription.pod(holder.uid if holder else "")
                    target.measure(sample.metrics, sample.sets)
        return live

    def _report(self, now: float) -> float:
        """Reports status and warnings. Returns the next time at which they could change without any event."""
        if self._scope_problem is not None:
            self._applied.report(self._scope_problem, DispatchPolicyStatus())
            return math.inf
        self._dispatcher.on_next_change(self._trigger)
        lease_deadline = self._dispatcher.leases.next_deadline(self.policy, now)
        if self._reported is None and self._dispatcher.is_settling(self.policy, now):
            return lease_deadline
        health, outcome = self._assess(now)
        report = outcome, health.status
        self._applied.report(*report)
        pause = _STATUS_CHECK_SECONDS if report == self._reported else _STATUS_WRITE_SECONDS
        self._reported, self._next_report = report, now + pause
        deadline = min(lease_deadline, self._dispatcher.backlog.next_expiry, self._failure_ends)
        for reason, message in health.warnings():
            self._applied.event(reason, message, warning=True)
            deadline = self._next_report  # A warning is repeated for as long as it holds.
        return min(deadline, now + (self._account.throttled_for or math.inf))

    def _assess(self, now: float) -> tuple[PolicyHealth, Outcome]:
        health = PolicyHealth(self._dispatcher, self.policy, self._applied.resource.status, now)
        if now >= self._failure_ends:
            self._failure, self._failure_ends = None, math.inf
        problem = (
            THROTTLED if self._account.throttled_for else self._subscription.problem(self.policy.rules.reads)
        )
        return health, health.outcome(problem, self._failure)


@dataclass(frozen=True)
class DispatchMetrics(Collector):
    """Exports the dispatch metrics. It reads them from the runners, so they disappear with their policy."""

    dispatcher: Dispatcher
    clock: Clock

    def collect(self) -> Iterator[Metric]:
        dispatched = _counter("pods", "Pods to which this replica gave a scheduler.")
        rescued = _counter("rescued_pods", "Pods that this replica deleted from a dead scheduler.")
        skipped = _counter("skipped_pods", "Matching pods that this replica left as they were.", "reason")
        live = _gauge("scheduler_live", "1 while the scheduler's Lease is being renewed.")
        load = _gauge("scheduler_load", "The scheduler's backlog, over all policies.")
        waiting = _gauge("waiting_pods", "The policy's pods that are neither bound nor gated.")
        backlog, now = self.dispatcher.backlog, self.clock.monotonic()
        backlog.expire(now)
        for key, runner in self.dispatcher.runners.items():
            assert isinstance(runner, PodRunner)
            for name, lease in runner.policy.pods.leases.items():
                labels = [*key, name]
                dispatched.add_metric(labels, runner.dispatched[name])
                rescued.add_metric(labels, runner.rescuer.rescued[name])
                live.add_metric(labels, self.dispatcher.leases.state(lease, now) is Liveness.LIVE)
                load.add_metric(labels, backlog.load(name))
                waiting.add_metric(labels, len(backlog.waiting(key, name)))
            for reason in ("NoScheduler", "RuleFailed"):
                skipped.add_metric([*key, reason], runner.skipped[reason])
        yield from (dispatched, rescued, skipped, live, load, waiting)


def _counter(name: str, text: str, by: str = "scheduler") -> CounterMetricFamily:
    return CounterMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", by))


def _gauge(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", "scheduler"))


class DelegatingRunner(Runner):
    """Delegates to the runner for pods or to the one for requests.

    An edit can turn a policy for pods into one for requests, or the reverse. The controller keeps one runner
    across edits, so this class replaces the runner inside it.
    """

    def __init__(self, for_pods: _Start, for_requests: _Start, applied: Applied[DispatchPolicy, Any]) -> None:
        self._for_pods, self._for_requests = for_pods, for_requests
        self._applied = applied
        self._policy_type, self._runner = type(applied.policy), self._start()
        self._running: asyncio.Task[None] | None = None

    def _start(self) -> Runner:
        for_pods = isinstance(self._applied.policy, CompiledPodDispatch)
        return (self._for_pods if for_pods else self._for_requests)(self._applied)

    async def run(self) -> None:
        """Runs the current runner, and continues with its replacement if an edit replaces it."""
        while True:
            runner = self._runner
            self._running = running = asyncio.create_task(runner.run())
            try:
                await asyncio.wait([running])
            finally:
                running.cancel()
            if runner is self._runner:
                return running.result()

    def edited(self) -> None:
        if isinstance(self._applied.policy, self._policy_type):
            self._runner.edited()
            return
        self.close()
        self._policy_type, self._runner = type(self._applied.policy), self._start()

    def observed(self) -> None:
        self._runner.observed()

    def close(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._runner.close()

    def explain(self) -> Explanation:
        return self._runner.explain()
