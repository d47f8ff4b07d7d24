"""Runs one ScalingWindow.

An autoscaler makes a pass whenever a sample arrives or anything that it reads has changed. A pass has six
steps: observe the target, decide, apply the budget, put the routers into its Service if it is to sleep, act,
and report. Only the first step can wait for the API server. Writes run in tasks of their own, so decisions go
on meanwhile.

A standby replica makes the same passes and writes nothing, so its windows are full when it takes over.
"""

import asyncio
from collections.abc import Mapping

from rheostat.api.explanation import Explanation
from rheostat.api.pin import BadPin, Pin, read_pin
from rheostat.api.scaling_status import ScalingWindowStatus
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import Outcome, Problem, ProblemError, Stalled, Waiting
from rheostat.kube.waiting import Trigger
from rheostat.metrics.samples import Reading
from rheostat.operator.endpoints.wake import WakeGate
from rheostat.operator.scaling import deletion_costs
from rheostat.operator.scaling.actuator import Observation
from rheostat.operator.scaling.dependencies import LEAST_GAP, Dependencies
from rheostat.operator.scaling.memory import Memory
from rheostat.operator.scaling.ownership import target_of
from rheostat.operator.scaling.quotas import BudgetedDecision, SharedQuota
from rheostat.operator.scaling.recorder import Recorder
from rheostat.operator.scaling.scale_target import ScaleTarget
from rheostat.operator.scaling.status import StatusReporter
from rheostat.operator.scaling.telemetry import PolicyMetrics
from rheostat.operator.scaling.writer import Writer
from rheostat.runtime.budget import THROTTLED
from rheostat.runtime.runner import Applied, Runner
from rheostat.scaling.decision import Decision, Phase, TargetState, explain
from rheostat.scaling.deletion_cost import PodCost
from rheostat.scaling.learning import Learning
from rheostat.scaling.pin import PinState
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.scaler import Scaler

_LONGEST_WAIT = 30.0
"""A pass is made at least this often, so that a step of the wall clock is noticed."""
_RETRY = 1.0
_PAUSED = "`rheostat wake-all` has been run"


class Autoscaler(Runner):
    """Keeps the target of one ScalingWindow at the count that the policy asks for."""

    def __init__(self, shared: Dependencies, applied: Applied[ScalingWindow, CompiledScaling]) -> None:
        self._shared = shared
        self._applied = applied
        self._key = applied.resource.key
        self._metrics = shared.metrics.policies[self._key] = PolicyMetrics()
        self._trigger = Trigger()
        self._account = shared.budget.account(self._key.namespace)
        self._gate = WakeGate(shared.fronts, applied, self._trigger)
        self._status = StatusReporter(applied, shared.clock, self._trigger)
        self._recorder = Recorder(shared.history, applied, shared.clock)
        self._pin_text = applied.resource.metadata.pin_text
        self._scaler: Scaler | None = None
        self._target_uid = ""
        self._readings: Mapping[str, Reading] = {}
        self._problem: Problem | None = None
        self._sampled_at: float | None = None
        self._claimed = False
        self._memory: Memory | None = None
        self._quota: SharedQuota | None = None
        self._sources = applied.resource.spec.sources
        self._subscription = shared.sources.subscribe(self._key.namespace, self._sources, self._sampled)
        self._watch_target()
        self.edited()

    @property
    def is_serving(self) -> bool:
        """This is true if the target is a single workload that has a Ready pod."""
        return self._reference is not None and any(pod.serving for pod in self._actuator.pods)

    def edited(self) -> None:
        shared, spec = self._shared, self._applied.resource.spec
        if spec.sources != self._sources:
            old, self._sources = self._subscription, spec.sources
            self._subscription = shared.sources.subscribe(self._key.namespace, spec.sources, self._sampled)
            old.close()
        if spec.target != self._reference:
            self._drop_target("the policy has another target")
            self._watch_target()
        self._writer.cancel()
        self._claim(not spec.dry_run)
        quota = spec.budget.quota if spec.budget and not spec.dry_run else None
        self._quota = shared.quotas.join(self._key, quota, self._trigger)
        shared.following.enter(self._key, spec.idle.follows if spec.idle else None, self._trigger)
        learning = self._remember(self._applied.policy.learns)
        if self._scaler is not None:
            self._scaler.learning = learning
            self._scaler.edit(self._applied.policy)
        self._status.report_again()
        self._trigger()

    def observed(self) -> None:
        self._shared.ownership.status_changed(self._name)
        if not self._actuator.client.may_write_in(self._key.namespace):
            self._status.adopt_stored()
            self._trigger()
        elif self._applied.resource.metadata.pin_text != self._pin_text:
            self._trigger()

    def close(self) -> None:
        self._subscription.close()
        self._gate.close()
        self._remember(False)
        self._drop_target("the policy is suspended or invalid")
        self._shared.quotas.join(self._key, None, self._trigger)
        self._shared.following.leave(self._key, self._trigger)
        del self._shared.metrics.policies[self._key]

    def explain(self) -> Explanation:
        at, decision = self._shared.clock.monotonic(), self._metrics.decision
        summary = [self._problem.message] if self._problem else []
        if decision is None or self._scaler is None:
            return Explanation(summary or ["Nothing has been decided yet."])
        if self._awaits_routers(decision):
            decision = decision._replace(
                holds=("it sleeps once the routers are in its Service on every node",)
            )
        samples = {
            "Samples": self._subscription.explain(at),
            "Scale-down costs": deletion_costs.cost_rows(self._costs()),
        }
        parts = [
            explain(self._scaler.policy, decision, self._readings, at),
            *([self._memory.explain(self._shared.clock.now())] if self._memory else []),
            self._actuator.explain(),
            self._gate.state.explain(),
            *([self._quota.explain()] if self._quota else []),
            Explanation([], samples),
        ]
        tables = {title: rows for part in parts for title, rows in part.tables.items() if rows}
        return Explanation([*summary, *(line for part in parts for line in part.summary)], tables)

    async def run(self) -> None:
        await self._shared.caches_filled.wait()
        self._sampled_at = None
        self._status.report_again()
        monotonic = self._shared.clock.monotonic
        while True:
            await self._account.turn()
            wait = await self._pass()
            passed_at = monotonic()
            await self._trigger.wait(min(wait, _LONGEST_WAIT))
            if (early := passed_at + LEAST_GAP - monotonic()) > 0.001:
                await asyncio.sleep(early)

    async def _pass(self) -> float:
        """Makes one pass, and returns the seconds after which the decision needs another."""
        if (seen := await self._observe()) is None:
            self._sampled_at = None
            return _LONGEST_WAIT
        at = self._shared.clock.monotonic()
        scaler = self._scaler_for(at, seen)
        pin, pin_problem = self._pin(at)
        conflict = self._conflict()
        acting = self._claimed and conflict is None
        share = self._apply_budget(self._decide(at, scaler, seen, pin), acting=acting)
        decision = share.decision
        blocked = self._status.blocked(at, *self._actuator.why_blocked(seen.replicas))
        self._metrics.blocked = blocked is not None
        self._divert(at, decision, conflict)
        self._record(decision, conflict, blocked)
        self._act(at, scaler, seen, decision, acting=acting)
        urgent = conflict or self._writer.problem or pin_problem or share.problem
        self._report(at, scaler, share, urgent, blocked or seen.outcome)
        return min(decision.recheck_in, seen.recheck_in)

    async def _observe(self) -> Observation | None:
        """Returns the target's state, or None if it is unknown or an edit changed the target meanwhile."""
        actuator = self._actuator
        try:
            seen = await actuator.observe()
        except ProblemError as error:
            request_failed = error.__cause__ is not None
            if actuator is self._actuator:
                self._lose_target(error.problem, briefly=request_failed)
            if request_failed:
                await asyncio.sleep(_RETRY)  # A new sample is no reason to repeat the request sooner.
                self._trigger()
            return None
        return seen if actuator is self._actuator else None

    def _pin(self, at: float) -> tuple[Pin | None, Problem | None]:
        """Returns the pin as far as it can be followed, and why it cannot be followed in full."""
        self._pin_text = self._applied.resource.metadata.pin_text
        try:
            pin = read_pin(self._pin_text, self._shared.clock.now())
        except BadPin as error:
            return None, Waiting("PinIgnored", str(error))
        if pin is None or (pin.replicas == 0 and self._shared.pause.holds(at)):
            return None, None
        if pin.replicas and self._reference is None:  # An environment has no one count to set.
            return pin.model_copy(update={"replicas": None}), None
        if pin.replicas and (hpa := self._shared.ownership.hpa_of(self._name)):
            why = f"HorizontalPodAutoscaler {hpa} sets the count, so the pin only keeps the target awake"
            return pin.model_copy(update={"replicas": None}), Waiting("PinIgnored", why)
        return pin, None

    def _decide(self, at: float, scaler: Scaler, seen: Observation, pin: Pin | None) -> Decision:
        shared, replicas = self._shared, seen.replicas
        with self._account:
            # An environment's count is zero while its members are still being stopped.
            paused = (
                _PAUSED if (replicas.wanted or self._reference is None) and shared.pause.holds(at) else ""
            )
            target = TargetState(
                replicas=replicas.wanted,
                ready_replicas=replicas.ready,
                before_sleep=seen.before_sleep,
                followed_asleep=shared.following.leader_is_asleep(self._key),
                active=at < seen.active_until,
                stay_awake=paused or seen.stay_awake or self._gate.state.stay_awake,
                queueing=shared.fronts.queues_for(self._applied.resource, self._actuator.pods)
                and not (scaler.policy.judges_queue and self._subscription.measures_routers),
                pin=pin,
                held_by=seen.held_by,
                jobs=seen.jobs,
            )
            self._readings = self._subscription.take(at, replicas, scaler.policy.metrics_read)
            decision = scaler.decide(at, shared.clock.now(), self._readings, target)
        self._trigger.schedule(seen.active_until - at)
        if self._sampled_at is not None:
            shared.metrics.decision_lag.observe(shared.clock.monotonic() - self._sampled_at)
            self._sampled_at = None
        return decision

    def _conflict(self) -> Problem | None:
        """Returns why this policy must not write to its target, if it must not."""
        if not self._claimed:
            return None
        shared, resource = self._shared, self._applied.resource
        return (
            shared.leases.problem
            or shared.ownership.conflict(self._name, resource)
            or self._actuator.conflict()
        )

    def _apply_budget(self, decision: Decision, *, acting: bool) -> BudgetedDecision:
        if self._quota is None:
            return BudgetedDecision(decision)
        if not acting or not isinstance(target := self._actuator, ScaleTarget):
            self._quota.withdraw(self._key.name)
            return BudgetedDecision(decision)
        with self._account:
            return self._quota.apply(
                self._key.name, self._applied.policy, decision, target, writing=self._writer.writing
            )

    def _divert(self, at: float, decision: Decision, conflict: Problem | None) -> None:
        """Puts the routers into the target's Service or takes them out, as the decision's phase requires."""
        if self._shared.pause.holds(at):
            self._gate.withdraw()
        else:
            self._gate.update(at, decision, owns=self._claimed and not isinstance(conflict, Stalled))

    def _record(self, decision: Decision, conflict: Problem | None, blocked: Problem | None) -> None:
        if not self._claimed or conflict is not None:
            self._recorder.stop(conflict.message if conflict else "the policy is a dry run")
        elif not self._writer.writing:  # The watch can show this policy's own write before its answer comes.
            self._recorder.observe(decision, self._actuator, blocked.message if blocked else "")

    def _act(self, at: float, scaler: Scaler, seen: Observation, decision: Decision, *, acting: bool) -> None:
        before_sleep = scaler.count_before_sleep(decision.target)
        if acting and not self._awaits_routers(decision):
            self._writer.write(at, seen, decision, before_sleep)
        else:
            self._writer.cancel()
        self._shared.following.publish(self._key, asleep=acting and not decision.target.replicas)
        self._metrics.update(at, decision, acting, before_sleep)

    def _report(
        self,
        at: float,
        scaler: Scaler,
        share: BudgetedDecision,
        urgent: Problem | None,
        minor: Outcome | None,
    ) -> None:
        """Reports the most serious problem. Without one, it reports nothing until all inputs are known."""
        front, subscription, following = self._gate.state, self._subscription, self._shared.following
        throttled_for = self._account.throttled_for or subscription.throttled_for
        self._trigger.schedule(throttled_for)
        found = (
            urgent
            or following.problem(self._key)
            or subscription.problem(self._applied.policy.reads)
            or front.problem
            or (THROTTLED if throttled_for else minor)
        )
        self._problem = found if isinstance(found, Problem) else None
        known = front.known and subscription.tried and not following.is_undecided(self._key)
        if self._problem or (known and (share.status or self._quota is None)):
            parts = front.status.model_copy(update={"budget": share.status}) if share.status else front.status
            self._status.report(
                at, share.decision, found, parts, subscription.longest_interval, scaler.pin.previous
            )

    def _costs(self) -> dict[str, PodCost]:
        if (program := self._applied.policy.scale_down_cost) is None:
            return {}
        with self._account:
            return deletion_costs.costs_of(program, self._actuator.pods, self._subscription)

    async def _prepare_write(self, before: int, after: int) -> None:
        actuator = self._actuator
        if self._quota is not None and after > before:
            await self._quota.confirm(self._key.name)
        elif 0 < after < before and (costs := self._costs()):
            await deletion_costs.annotate(actuator.client, self._key.namespace, costs, lambda: actuator.pods)

    def _awaits_routers(self, decision: Decision) -> bool:
        return decision.phase is Phase.DIVERTING and not self._gate.state.may_sleep

    def _scaler_for(self, at: float, seen: Observation) -> Scaler:
        """Returns the target's scaler. A target that was deleted and created again gets a new one."""
        if self._scaler is None or self._target_uid != seen.uid:
            stored = ScalingWindowStatus() if self._target_uid else self._applied.resource.status
            pin = PinState(stored.pin.replicas, stored.pin.previous_replicas) if stored.pin else None
            learning = self._memory.learning if self._memory else None
            self._scaler, self._target_uid = Scaler(self._applied.policy, pin, learning), seen.uid
            if (last := stored.last_decision) and last.replicas == seen.replicas.wanted:
                self._scaler.resume(at, last.rule, last.replicas)
            self._subscription.take(at)
        return self._scaler

    def _remember(self, learns: bool) -> Learning | None:
        """Starts or stops keeping what the policy learns, and returns that."""
        if learns and self._memory is None:
            self._memory = Memory(self._applied, self._trigger)
            self._shared.memories.add(self._memory)
        elif self._memory is not None and not learns:
            self._shared.memories.remove(self._memory)
            self._memory = None
        return self._memory.learning if self._memory else None

    def _lose_target(self, problem: Problem, *, briefly: bool) -> None:
        """Stops acting on a target that cannot be observed. One failed request changes nothing for others."""
        self._problem = problem
        if self._quota is not None:
            self._quota.withdraw(self._key.name)
        self._writer.cancel()
        self._metrics.update(self._shared.clock.monotonic(), None, False, 0)
        if not briefly or self._scaler is None:
            self._shared.following.publish(self._key, asleep=False)
        if not briefly:
            self._gate.withdraw()
            self._recorder.stop(problem.message)
        self._status.report_without_target(problem, self._gate.state.status)

    def _sampled(self) -> None:
        """Asks for a pass, unless an earlier sample has done so and is still waiting for it."""
        if self._sampled_at is None:
            self._sampled_at = self._shared.clock.monotonic()
            if self._subscription.comes_in_batches:
                self._shared.after_batch.add(self._trigger)
            else:
                self._trigger()

    def _watch_target(self) -> None:
        shared, resource = self._shared, self._applied.resource
        self._name, self._reference = target_of(resource), resource.spec.target
        self._actuator = shared.actuator(self._applied, self._trigger)
        self._writer = Writer(
            self._actuator,
            self._applied,
            self._trigger,
            shared.clock,
            shared.pause,
            shared.metrics,
            self._recorder,
            self._prepare_write,
        )
        shared.ownership.changes.subscribe(self._trigger, self._name)

    def _drop_target(self, why: str) -> None:
        self._recorder.stop(why)
        self._writer.cancel()
        self._claim(False)
        self._actuator.close()
        self._shared.ownership.changes.unsubscribe(self._trigger)
        self._scaler = None

    def _claim(self, wanted: bool) -> None:
        if wanted and not self._claimed:
            self._shared.ownership.claim(self._name, self._applied)
        elif self._claimed and not wanted:
            self._shared.ownership.release(self._name, self._key)
            self._shared.leases.wake_if_abandoned(self._name)
        self._claimed = wanted
