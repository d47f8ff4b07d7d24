"""One DispatchPolicy for pods at work: its choices, its status and its Events."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import DispatchPolicy, DispatchPolicyStatus
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome
from rheostat.dispatch import pods
from rheostat.dispatch.backlog import Group
from rheostat.dispatch.choosing import RuleFailed, Rules
from rheostat.dispatch.pods import Candidate, Claim, Placement, was_dispatched
from rheostat.dispatch.policy import Policy
from rheostat.dispatch.targets import Target
from rheostat.kube.client import Client
from rheostat.kube.leases import Liveness
from rheostat.kube.pods import Pod
from rheostat.kube.waiting import Trigger
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.rescue import Rescuer
from rheostat.operator.dispatch.status import Health, Latest, explain, overreach
from rheostat.providers.feed import Feed
from rheostat.providers.hub import Sources
from rheostat.runtime.budget import THROTTLED, CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied, Runner

REFRESH_SECONDS = 5.0
_ASSESS_SECONDS = 1.0
_SETTLE_SECONDS = 0.2
FAILURE_SECONDS = 60.0
"""How long a rule's failure on one pod stays in status."""
_NO_CPU = RuleFailed("a rule", "the namespace has used up its share of CPU; simplify the rules")


@dataclass(frozen=True, kw_only=True)
class PodRunnerDependencies:
    dispatcher: Dispatcher
    client: Client
    sources: Sources
    pods: Mapping[Key, Pod]
    budget: CpuBudget
    clock: Clock
    home: str


class PodRunner(Runner):
    policy: Policy

    def __init__(self, dependencies: PodRunnerDependencies, applied: Applied[DispatchPolicy, Policy]) -> None:
        self._applied = applied
        self._dispatcher, self._sources = dependencies.dispatcher, dependencies.sources
        self._pods, self._clock, self._home = dependencies.pods, dependencies.clock, dependencies.home
        self._trigger = Trigger()
        self._account = dependencies.budget.account(applied.resource.metadata.namespace, self._trigger)
        self._random = Random()
        self.dispatched: Counter[str] = Counter()
        self.left: Counter[str] = Counter()
        self.rescuer = Rescuer(
            self._dispatcher,
            dependencies.client,
            self._clock,
            lambda: None if self._overreach else self.policy,
            applied.event,
        )
        self._latest: Latest | None = None
        self._begin()

    def _begin(self) -> None:
        """Sets up all that lasts for one generation of the spec."""
        self.policy = self._applied.policy
        self._feed: Feed = self._sources.subscribe(
            self.policy.key.namespace, self._applied.resource.spec.sources, self._trigger
        )
        self._failure: tuple[str, float] | None = None
        self._reported: tuple[Outcome, DispatchPolicyStatus] | None = None
        self._next_report = -math.inf
        self._overreach = overreach(self.policy, self._home)
        if self._overreach is None:
            self._dispatcher.add(self)

    def edited(self) -> None:
        policy, feed, was_active = self.policy, self._feed, self._overreach is None
        self._begin()
        feed.close()
        if was_active:
            self._dispatcher.remove(policy)
        self._trigger()

    def observed(self) -> None:
        self._trigger()

    def close(self) -> None:
        self._feed.close()
        if self._overreach is None:
            self._dispatcher.remove(self.policy)

    async def run(self) -> None:
        self._dispatcher.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.rescuer.run())
            while True:
                now = self._clock.monotonic()
                wake_at = self._next_report if now < self._next_report else self._report(now)
                await self._trigger.wait(wake_at - now)

    def claim(self, pod: Candidate) -> Claim | None:
        """The API server is waiting, so rules cannot wait for CPU. Past the namespace's share they fail."""
        rules = self.policy.pods
        if (
            (rules.match or rules.group)
            and rules.spec.selector.matches(pod.labels)
            and self._account.refuses()
        ):
            return Claim(self.policy, failure=_NO_CPU)
        with self._account:
            return pods.claim(self.policy, pod)

    def place(self, claim: Claim, pod: Candidate) -> Placement:
        if self.policy.rules != Rules() and self._account.refuses():
            claim = Claim(claim.policy, claim.group, _NO_CPU)
        members = self._dispatcher.backlog.members(Group(pod.namespace, claim.group))
        with self._account:
            return pods.place(claim, pod, self._live_targets(self._clock.monotonic()), members, self._random)

    def admitted(self, pod: Candidate, placement: Placement) -> None:
        self._latest = Latest(Key(pod.namespace, pod.name), placement)
        if placement.scheduler is None:
            self.left["RuleFailed" if placement.failed else "NoScheduler"] += 1
        else:
            self.dispatched[placement.scheduler] += 1

    def replay(self, claim: Claim, pod: Candidate) -> None:
        placement = self.place(claim, pod)
        key, dry_run = Key(pod.namespace, pod.name), self.policy.dry_run
        given = pod.spec["schedulerName"] if was_dispatched(pod.pod) and not dry_run else None
        self._latest = Latest(key, placement, replayed=True, given=given)
        if given is not None:
            return
        if placement.failed:
            self._failure = placement.reason, self._clock.monotonic()
            self._trigger()
        # Pods of one controller share their Events, so that a burst does not use up the policy's budget.
        name = f"{prefix}*" if (prefix := pod.metadata.get("generateName")) else pod.name
        subject = f"pod {Key(pod.namespace, name)}"
        if placement.scheduler is None:
            reason = "RuleFailed" if placement.failed else "NotDispatched"
            self._applied.event(reason, f"{subject} is left as it is: {placement.reason}", warning=True)
        elif dry_run:
            self._applied.event(
                "WouldDispatch", f"{subject} would go to {placement.scheduler}: {placement.reason}"
            )

    def explain(self) -> Explanation:
        if self._overreach is not None:
            return Explanation([self._overreach.message])
        now = self._clock.monotonic()
        health = self._assess(now)[1].message
        return explain(self._dispatcher, self.policy, health, self._latest, self._feed.explain(now), now)

    def _live_targets(self, now: float) -> list[Target]:
        leases, live = self._dispatcher.leases, []
        for scheduler in self.policy.pods.spec.schedulers:
            lease = self.policy.pods.leases[scheduler.name]
            if leases.state(lease, now) is Liveness.LIVE:
                live.append(
                    Target(scheduler.name, scheduler.labels, self._dispatcher.backlog.load(scheduler.name))
                )
                if self._applied.resource.spec.sources:
                    sample = self._feed.pod(self._holder_uid(lease))
                    live[-1].measure(sample.metrics, sample.sets)
        return live

    def _holder_uid(self, lease: Key) -> str:
        """Sources measure pods of the policy's namespace only, so that is where the holder is looked for."""
        held = self._dispatcher.leases.heartbeat(lease).lease
        holder = self._pods.get(Key(self.policy.key.namespace, held.host)) if held else None
        return holder.uid if holder else ""

    def _report(self, now: float) -> float:
        if self._overreach is not None:
            self._applied.report(self._overreach, DispatchPolicyStatus())
            return math.inf
        self._dispatcher.on_next_change(self._trigger)
        lease_deadline = self._dispatcher.leases.next_deadline(self.policy.pods.leases.values(), now)
        if self._reported is None and self._dispatcher.settling(self.policy, now):
            self._next_report = now + _SETTLE_SECONDS
            return lease_deadline
        health, outcome = self._assess(now)
        report = outcome, health.status
        self._applied.report(*report)
        self._next_report = now + (_ASSESS_SECONDS if report == self._reported else REFRESH_SECONDS)
        self._reported = report
        warnings = list(health.warnings())
        for reason, message in warnings:
            self._applied.event(reason, message, warning=True)
        return min(
            lease_deadline,
            self._dispatcher.backlog.next_expiry,
            self._failure[1] + FAILURE_SECONDS if self._failure else math.inf,
            now + (self._account.throttled_for or math.inf),
            self._next_report if warnings else math.inf,  # A warning is repeated for as long as it holds.
        )

    def _assess(self, now: float) -> tuple[Health, Outcome]:
        health = Health(self._dispatcher, self.policy, self._applied.resource.status, now)
        if self._failure and now - self._failure[1] >= FAILURE_SECONDS:
            self._failure = None
        problem = THROTTLED if self._account.throttled_for else self._feed.problem(self.policy.rules.reads)
        return health, health.outcome(problem, self._failure[0] if self._failure else None)


class DispatchMetrics(Collector):
    def __init__(self, dispatcher: Dispatcher, clock: Clock) -> None:
        self._dispatcher = dispatcher
        self._clock = clock

    def collect(self) -> Iterator[Metric]:
        dispatched = _counter("pods", "Pods to which this replica gave a scheduler.")
        rescued = _counter("rescued_pods", "Pods that this replica deleted from a dead scheduler.")
        left = _counter("skipped_pods", "Matching pods that this replica left as they were.", "reason")
        live = _gauge("scheduler_live", "1 while the scheduler's Lease is being renewed.")
        load = _gauge("scheduler_load", "The scheduler's backlog, over all policies.")
        waiting = _gauge("waiting_pods", "The policy's pods that are neither bound nor gated.")
        backlog, now = self._dispatcher.backlog, self._clock.monotonic()
        backlog.expire(now)
        for key, runner in self._dispatcher.placers.items():
            assert isinstance(runner, PodRunner)
            for name, lease in runner.policy.pods.leases.items():
                labels = [*key, name]
                dispatched.add_metric(labels, runner.dispatched[name])
                rescued.add_metric(labels, runner.rescuer.rescued[name])
                live.add_metric(labels, self._dispatcher.leases.state(lease, now) is Liveness.LIVE)
                load.add_metric(labels, backlog.load(name))
                waiting.add_metric(labels, len(backlog.waiting(key, name)))
            for reason in ("NoScheduler", "RuleFailed"):
                left.add_metric([*key, reason], runner.left[reason])
        yield from (dispatched, rescued, left, live, load, waiting)


def _counter(name: str, text: str, by: str = "scheduler") -> CounterMetricFamily:
    return CounterMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", by))


def _gauge(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"rheostat_dispatch_{name}", text, labels=("namespace", "policy", "scheduler"))
