"""Turns a stream of decisions into a status that changes only when something worth reporting happens."""

from typing import NamedTuple

from rheostat.api.pin import Pin, is_reported
from rheostat.api.scaling_status import LastDecision, ScalingWindowStatus
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import Outcome, Problem, Ready, Waiting, shorten, timestamp
from rheostat.kube.waiting import Trigger
from rheostat.runtime.clock import Clock
from rheostat.runtime.debounce import Debounce
from rheostat.runtime.runner import Applied
from rheostat.scaling.decision import DataQuality, Decision, RuleResult
from rheostat.scaling.policy import CompiledScaling

_ACTIVE = Ready("Active", "the target is scaled as the policy says")
_ASLEEP = Ready("Asleep", "the target is at zero replicas")
_DRY_RUN = Ready("DryRun", "spec.dryRun is set, so decisions are only reported")
_LIMITED = Ready(
    "LimitedByBudget", "its share of the quota is less than it asks for; `rheostat explain` says why"
)
_BLOCKED = "ScaleUpBlocked"

_PARTIAL_AFTER = 30.0
_UNKNOWN_AFTER = 5.0
"""Every new pod makes a metric partial or unknown for a moment. That holds the count but is not reported."""


class _Reported(NamedTuple):
    """Holds the parts of a report whose change is worth a write."""

    outcome: Outcome
    current: int
    desired: int
    parts: ScalingWindowStatus
    pin: Pin | None


class StatusReporter:
    """Reports the status of one ScalingWindow, and debounces the problems that usually pass by themselves."""

    def __init__(
        self, applied: Applied[ScalingWindow, CompiledScaling], clock: Clock, trigger: Trigger
    ) -> None:
        stored = applied.resource.status
        self._applied = applied
        self._clock = clock
        self._trigger = trigger
        self._last = stored.last_decision
        self._bad_data = Debounce()
        self._blocked = Debounce(settled=any(condition.reason == _BLOCKED for condition in stored.conditions))
        self._reported: _Reported | None = None

    def report_again(self) -> None:
        """Makes the next report go out even if it equals the last one, as it must after an edit."""
        self._reported = None

    def adopt_stored(self) -> None:
        """Takes over the leader's `lastDecision`, so that a standby rewrites nothing when it takes over."""
        stored = self._applied.resource.status.last_decision
        if stored is not None and stored != self._last:
            self._last, self._reported = stored, None

    def blocked(self, at: float, why: str, delay: float) -> Problem | None:
        """Returns the problem of a target that cannot get its pods, once that has lasted for `delay`."""
        left = self._blocked.remaining(at, bool(why), delay)
        self._trigger.schedule(left)
        return None if left else Waiting(_BLOCKED, why)

    def report_without_target(self, problem: Problem, front: ScalingWindowStatus) -> None:
        self._last = self._reported = None
        self._applied.report(problem, front)

    def report(
        self,
        at: float,
        decision: Decision,
        found: Outcome | None,
        parts: ScalingWindowStatus,
        interval: float,
        before_pin: int | None,
    ) -> None:
        """Reports a decision, with what the pass has `found` and the `parts` of status that it has set.

        `interval` is that of the slowest source.
        """
        bad_data = self._data_problem(at, decision.worst, interval)
        current, pin = decision.target.replicas, decision.target.pin
        problem = found if isinstance(found, Problem) else bad_data or self._held(decision)
        outcome = problem or self._ready(decision, found)
        if (outcome, current, decision.replicas, parts, pin) == self._reported:
            return
        repinned = (
            pin != self._reported.pin if self._reported else not is_reported(pin, self._applied.resource)
        )
        self._reported = _Reported(outcome, current, decision.replicas, parts, pin)
        if self._last is None or self._last.replicas != decision.replicas or repinned:
            self._last = self._summary(decision)
            if self._applied.resource.spec.dry_run and decision.replicas != current:
                self._applied.event("WouldScale", f"from {current} to {decision.replicas}: {decision.reason}")
        counts = {"current_replicas": current, "desired_replicas": decision.replicas}
        causes = {"last_decision": self._last, "pin": pin and pin.status(before_pin)}
        self._applied.report(outcome, parts.model_copy(update=counts | causes))

    def _ready(self, decision: Decision, transition: Outcome | None) -> Outcome:
        spec, pin = self._applied.resource.spec, decision.target.pin
        if spec.dry_run or transition:
            return transition or _DRY_RUN
        if pin or decision.limited:
            return Ready("Pinned", str(pin)) if pin else _LIMITED
        return _ACTIVE if decision.target.replicas or spec.makes_jobs else _ASLEEP

    def _held(self, decision: Decision) -> Problem | None:
        """Reports a long hold. One that is in the status already stays, though a restart times it again."""
        if not decision.held:
            return None
        stored = (condition.reason for condition in self._applied.resource.status.conditions)
        before = self._reported.outcome.reason if self._reported else next(stored, "")
        if not decision.held_long and before != "ScaleDownHeld":
            return None
        return Waiting("ScaleDownHeld", f"the rules ask for fewer replicas, but {decision.held}")

    def _data_problem(self, at: float, worst: RuleResult | None, interval: float) -> Problem | None:
        """Reports missing data or a failing rule. A counter is unknown for one interval at its start."""
        partial = worst is not None and worst.quality == DataQuality.PARTIAL
        delay = max(_PARTIAL_AFTER if partial else _UNKNOWN_AFTER, 1.5 * interval)
        left = self._bad_data.remaining(at, worst is not None, delay)
        if worst is None or (left and self._debounces(partial=partial)):
            self._trigger.schedule(left)
            return None
        if worst.quality == DataQuality.ERROR:
            return Waiting("RuleFailed", f"rule {worst.name}: {worst.why}")
        reason = "MetricsPartial" if partial else "MetricsUnknown"
        jobs = self._applied.resource.spec.makes_jobs
        return Waiting(
            reason, f"{worst.why}; {'no Job is created' if jobs else 'the count may rise but not fall'}"
        )

    def _debounces(self, *, partial: bool) -> bool:
        """Returns whether to debounce. Unknown data is debounced only when the policy would leave Ready."""
        if self._reported is not None:
            before = self._reported.outcome
            return isinstance(before, Ready) or (partial and before.reason != "MetricsPartial")
        resource = self._applied.resource
        ready = next((entry for entry in resource.status.conditions if entry.type == "Ready"), None)
        if partial:
            return ready is None or ready.reason != "MetricsPartial"
        current = resource.status.observed_generation == resource.metadata.generation
        return current and ready is not None and ready.status == "True"

    def _summary(self, decision: Decision) -> LastDecision:
        return LastDecision(
            time=timestamp(self._clock.now()),
            replicas=decision.replicas,
            rule=decision.rule,
            reason=shorten(decision.reason),
            inputs=decision.rounded_inputs,
        )
