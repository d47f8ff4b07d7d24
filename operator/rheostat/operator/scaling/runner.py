"""One ScalingWindow at work: look, decide, act, report, and wait for the next change."""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from prometheus_client import REGISTRY

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import Problem, ProblemError, Stalled, Waiting
from rheostat.kinds import SCALING_WINDOW
from rheostat.kube.scale import Scale
from rheostat.kube.waiting import Trigger
from rheostat.metrics.coverage import Replicas
from rheostat.metrics.samples import Reading
from rheostat.operator.context import Context
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.gate import SleepGate
from rheostat.operator.scaling import telemetry
from rheostat.operator.scaling.blockage import Blockage
from rheostat.operator.scaling.owners import target_of
from rheostat.operator.scaling.reporter import Reporter
from rheostat.operator.scaling.shared import Shared
from rheostat.operator.scaling.writer import Writer
from rheostat.providers.hub import Sources
from rheostat.runtime.budget import THROTTLED
from rheostat.runtime.runner import Applied, Runner
from rheostat.scaling.decision import Decision, Situation
from rheostat.scaling.explain import explain
from rheostat.scaling.policy import Policy
from rheostat.scaling.scaler import Scaler

log = logging.getLogger(__name__)

_LEAST_GAP = 0.02
"""Samples that come faster than this share a decision. Their extremes are not lost."""
_LONGEST_WAIT = 30.0
"""A step of the wall clock is noticed within this long."""
_RETRY = 1.0


def install_autoscaler(context: Context, sources: Sources, fronts: Fronts) -> None:
    shared = Shared(context, sources, fronts)
    controller = context.policies.add(SCALING_WINDOW, lambda applied: Autoscaler(shared, applied))
    context.leadership.listen(shared.owners.topics.notify_all)
    context.process.spawn("autoscalers", shared.start())
    REGISTRY.register(
        telemetry.PolicyCollector(lambda: ((key, each.figures) for key, each in controller.runners.items()))
    )


class Autoscaler(Runner):
    """It runs on a standby replica too, which so has warm windows when it takes over."""

    def __init__(self, shared: Shared, applied: Applied[ScalingWindow, Policy]) -> None:
        self.figures = telemetry.Figures()
        self._shared = shared
        self._applied = applied
        self._key = applied.resource.key
        self._trigger = Trigger()
        self._account = shared.context.process.budget.account(self._key.namespace)
        self._blockage = Blockage(applied.resource.status)
        self._gate = SleepGate(shared.fronts, applied, self._trigger)
        self._reporter = Reporter(applied, lambda: self._feed.longest_interval, self._gate)
        self._scaler: Scaler | None = None
        self._uid = ""
        self._readings: Mapping[str, Reading] = {}
        self._problem: Problem | None = None
        self._sampled_at: float | None = None
        self._claimed = False
        self._follows: Key | None = None
        self._sources = applied.resource.spec.sources
        self._feed = shared.sources.subscribe(self._key.namespace, self._sources, self._sampled)
        self._watch_target()
        self.edited()

    def edited(self) -> None:
        shared, spec = self._shared, self._applied.resource.spec
        if spec.sources != self._sources:
            old, self._sources = self._feed, spec.sources
            self._feed = shared.sources.subscribe(self._key.namespace, spec.sources, self._sampled)
            old.close()
        if spec.target != self._target.reference:
            self._drop_target()
            self._watch_target()
        self._writer.stand_down()
        self._claim(not spec.dry_run)
        self._follow(spec.idle.follows if spec.idle else None)
        if self._scaler is not None:
            self._scaler.edit(self._applied.policy)
        self._reporter.report_anew()
        self._trigger()

    def observed(self) -> None:
        self._shared.owners.status_changed(self._name)
        if not self._shared.context.leadership.leading:
            self._reporter.adopt_stored()
            self._trigger()

    def close(self) -> None:
        self._feed.close()
        self._gate.close()
        self._drop_target()
        self._follow(None)
        self._shared.following.leave(self._key)

    def explain(self) -> Explanation:
        at, problem = time.monotonic(), [self._problem.message] if self._problem else []
        if self.figures.decision is None or self._scaler is None:
            return Explanation(problem or ["Nothing has been decided yet."])
        told = explain(self._scaler.policy, self.figures.decision, self._readings, at)
        samples = self._feed.explain(at)
        return Explanation(
            [*problem, *told.summary], {**told.tables, **({"Samples": samples} if samples else {})}
        )

    async def run(self) -> None:
        await self._shared.started.wait()
        self._sampled_at = None
        self._reporter.report_anew()
        while True:
            await self._account.turn()
            wait = await self._pass()
            passed_at = time.monotonic()
            await self._trigger.wait(min(wait, _LONGEST_WAIT))
            if (early := passed_at + _LEAST_GAP - time.monotonic()) > 0.001:
                await asyncio.sleep(early)

    async def _pass(self) -> float:
        """Returns the seconds until the next one is due."""
        target = self._target
        try:
            seen = await target.look()
        except ProblemError as error:
            if target is self._target:
                self._lose_target(error)
            if error.__cause__ is None:
                return _LONGEST_WAIT
            await asyncio.sleep(_RETRY)  # A request failed, and no sample is a reason to repeat it sooner.
            return 0
        if seen is None or target is not self._target:
            self._sampled_at = None
            return _RETRY
        at = time.monotonic()
        scale, replicas = seen
        scaler = self._scaler_for(at, scale)
        with self._account:
            decision, astray = self._decide(at, scaler, scale, replicas)
        blocked = self._blockage.check(at, target, replicas, decision)
        obstacle = self._obstacle()
        acting = self._claimed and obstacle is None
        before_sleep = scaler.count_before_sleep(decision.situation)
        if self._shared.pause.holds(at):
            front = self._gate.withdraw()
        else:
            front = self._gate.update(at, decision, owns=self._claimed and not isinstance(obstacle, Stalled))
        if acting and (decision.replicas or not scale.replicas or front.may_sleep):
            self._writer.carry_out(at, scale, decision, before_sleep, sleeps=scaler.policy.sleeps)
        else:
            self._writer.stand_down()
        self._shared.following.publish(self._key, acting and not scale.replicas)
        self.figures.update(at, decision, acting, before_sleep)
        self.figures.blocked = blocked is not None
        self._problem = (
            obstacle
            or self._writer.problem
            or astray
            or self._feed.problem(scaler.policy.reads)
            or front.problem
            or self._throttled(decision)
            or blocked
        )
        if self._problem or (front.known and self._feed.tried and not self._awaits_followed(decision)):
            self._reporter.report(at, decision, self._problem)
        return decision.recheck_in

    def _decide(
        self, at: float, scaler: Scaler, scale: Scale, replicas: Replicas
    ) -> tuple[Decision, Problem | None]:
        shared = self._shared
        lease = shared.sleepers.lease(self._name, scale)
        active_for = shared.sleepers.active_for(lease, at)
        followed_asleep, astray = shared.following.followed(self._key)
        situation = Situation(
            replicas=scale.replicas,
            ready_replicas=replicas.ready,
            before_sleep=lease.replicas if lease else None,
            followed_asleep=followed_asleep,
            active=active_for > 0,
            stay_awake="`rheostat wake-all` has been run"
            if scale.replicas and shared.pause.holds(at)
            else self._gate.state.stay_up,
            queueing=shared.fronts.queues_for(self._applied.resource, self._target.pods),
        )
        self._readings = self._feed.take(at, replicas)
        decision = scaler.decide(at, datetime.now(UTC), self._readings, situation)
        decision.recheck(active_for)
        if self._sampled_at is not None:
            telemetry.DECISION_LAG.observe(time.monotonic() - self._sampled_at)
            self._sampled_at = None
        return decision, astray

    def _obstacle(self) -> Problem | None:
        if not self._claimed:
            return None
        leases = self._shared.sleepers.informer
        if not leases.synced.is_set():
            return Waiting("Forbidden", f"cannot list the sleep Leases: {leases.error}")
        return self._shared.owners.conflict(self._name, self._applied.resource)

    def _throttled(self, decision: Decision) -> Problem | None:
        if not (left := self._account.throttled_for or self._feed.throttled_for):
            return None
        decision.recheck(left)
        return THROTTLED

    def _awaits_followed(self, decision: Decision) -> bool:
        return self._follows is not None and decision.situation.followed_asleep is None

    def _scaler_for(self, at: float, scale: Scale) -> Scaler:
        """A target that was made again under its name shares no history with the one before."""
        if self._scaler is None or self._uid != scale.uid:
            self._scaler, self._uid = Scaler(self._applied.policy), scale.uid
            self._feed.take(at)
        return self._scaler

    def _lose_target(self, error: ProblemError) -> None:
        self._problem, self._sampled_at = error.problem, None
        self._writer.stand_down()
        self.figures.update(time.monotonic(), None, False, 0)
        if error.__cause__ is None or self._scaler is None:  # One failed request wakes no follower.
            self._shared.following.publish(self._key, False)
        if error.__cause__ is None:
            self._gate.withdraw()
        self._reporter.without_target(error.problem)

    def _sampled(self) -> None:
        if self._sampled_at is None:
            self._sampled_at = time.monotonic()
        self._trigger()

    def _scaled(self, message: str) -> None:
        log.info(message, extra={"kind": "ScalingWindow", "policy": str(self._key)})
        self._applied.event("Scaled", message)

    def _watch_target(self) -> None:
        shared, resource = self._shared, self._applied.resource
        self._name = target_of(resource)
        self._target = shared.targets.watch(self._key.namespace, resource.spec.target, self._trigger)
        self._writer = Writer(shared, self._name, self._target, self._trigger, self._scaled)
        shared.owners.topics.add(self._name, self._trigger)
        shared.sleepers.topics.add(self._name, self._trigger)

    def _drop_target(self) -> None:
        self._writer.stand_down()
        self._claim(False)
        self._target.close()
        self._shared.owners.topics.remove(self._name, self._trigger)
        self._shared.sleepers.topics.remove(self._name, self._trigger)
        self._scaler = None

    def _claim(self, wanted: bool) -> None:
        if wanted and not self._claimed:
            self._shared.owners.claim(self._name, self._key, lambda: self._applied.resource)
        elif self._claimed and not wanted:
            self._shared.owners.disclaim(self._name, self._key)
        self._claimed = wanted

    def _follow(self, name: str | None) -> None:
        following = self._shared.following
        if self._follows is not None:
            following.topics.remove(self._follows, self._trigger)
        self._follows = None if name is None else Key(self._key.namespace, name)
        if self._follows is not None:
            following.topics.add(self._follows, self._trigger)
        following.enter(self._key, self._follows)
