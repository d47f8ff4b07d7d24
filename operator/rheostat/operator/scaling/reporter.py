"""Turns a stream of decisions into a status that changes only when there is news."""

from collections.abc import Callable
from datetime import UTC, datetime

from rheostat.api.scaling_window import LastDecision, ScalingWindow, ScalingWindowStatus
from rheostat.api.status import Outcome, Problem, Ready, Waiting, shorten, timestamp
from rheostat.operator.endpoints.gate import SleepGate
from rheostat.runtime.runner import Applied
from rheostat.scaling.decision import Decision, Doubt, Verdict
from rheostat.scaling.policy import Policy

_ACTIVE = Ready("Active", "the target is scaled as the policy says")
_ASLEEP = Ready("Asleep", "the target is at zero replicas")
_DRY_RUN = Ready("DryRun", "spec.dryRun is set, so decisions are only reported")

_PATIENCE = {Doubt.PARTIAL: 30.0, Doubt.NO_PODS: 5.0, Doubt.UNKNOWN: 5.0, Doubt.ERROR: 5.0}
"""Every new pod leaves a metric partial or unknown for a moment. That holds the count, but is not news."""
_MOST_INPUTS = 32


class Reporter:
    def __init__(
        self, applied: Applied[ScalingWindow, Policy], interval: Callable[[], float], gate: SleepGate
    ) -> None:
        """`interval` gives the longest among the sources: a counter is unknown for that long at first."""
        self._applied = applied
        self._interval = interval
        self._gate = gate
        self._last = applied.resource.status.last_decision
        self._troubled_since: float | None = None
        self._reported: tuple[Outcome, int, int, ScalingWindowStatus] | None = None

    def report_anew(self) -> None:
        self._reported = None

    def adopt_stored(self) -> None:
        """A standby takes the leader's account of a decision, so that taking over rewrites nothing."""
        stored = self._applied.resource.status.last_decision
        if stored is not None and stored != self._last:
            self._last, self._reported = stored, None

    def without_target(self, problem: Problem) -> None:
        self._last = self._reported = None
        self._applied.report(problem, self._gate.state.status)

    def report(self, at: float, decision: Decision, problem: Problem | None) -> None:
        trouble = self._trouble(at, decision)
        outcome = problem or trouble or self._held(decision) or self._ready(decision)
        current = decision.situation.replicas
        of_front = self._gate.state.status
        if (outcome, current, decision.replicas, of_front) == self._reported:
            return
        self._reported = outcome, current, decision.replicas, of_front
        if self._last is None or self._last.replicas != decision.replicas:
            self._last = _summary(decision)
            if self._applied.resource.spec.dry_run and decision.replicas != current:
                self._applied.event("WouldScale", f"from {current} to {decision.replicas}: {decision.reason}")
        counts = {
            "current_replicas": current,
            "desired_replicas": decision.replicas,
            "last_decision": self._last,
        }
        self._applied.report(outcome, of_front.model_copy(update=counts))

    def _held(self, decision: Decision) -> Problem | None:
        """A hold that has been reported stays so, even when a restart times it anew."""
        if not decision.held:
            return None
        stored = (condition.reason for condition in self._applied.resource.status.conditions)
        before = self._reported[0].reason if self._reported else next(stored, "")
        if not decision.held_long and before != "ScaleDownHeld":
            return None
        return Waiting("ScaleDownHeld", f"the rules ask for fewer replicas, but {decision.held}")

    def _ready(self, decision: Decision) -> Ready:
        if self._applied.resource.spec.dry_run:
            return _DRY_RUN
        return _ACTIVE if decision.situation.replicas else _ASLEEP

    def _trouble(self, at: float, decision: Decision) -> Problem | None:
        trouble = decision.trouble
        if trouble is None:
            self._troubled_since = None
            return None
        if self._troubled_since is None:
            self._troubled_since = at
        left = self._troubled_since + max(_PATIENCE[trouble.doubt], 1.5 * self._interval()) - at
        if left > 0 and self._is_patient(trouble):
            decision.recheck(left)
            return None
        return _unready(trouble)

    def _is_patient(self, trouble: Verdict) -> bool:
        """Patience keeps a healthy status healthy. It never makes a policy Ready that has not been."""
        if self._reported is not None:
            before = self._reported[0]
            return isinstance(before, Ready) or (
                trouble.doubt == Doubt.PARTIAL and before.reason != "MetricsPartial"
            )
        resource = self._applied.resource
        ready = next((each for each in resource.status.conditions if each.type == "Ready"), None)
        if trouble.doubt == Doubt.PARTIAL:
            return ready is None or ready.reason != "MetricsPartial"
        current = resource.status.observed_generation == resource.metadata.generation
        return current and ready is not None and ready.status == "True"


def _unready(trouble: Verdict) -> Problem:
    if trouble.doubt == Doubt.ERROR:
        return Waiting("RuleFailed", f"rule {trouble.name}: {trouble.why}")
    reason = "MetricsPartial" if trouble.doubt == Doubt.PARTIAL else "MetricsUnknown"
    return Waiting(reason, f"{trouble.why}; the count may rise but not fall")


def _summary(decision: Decision) -> LastDecision:
    inputs = list(decision.inputs.items())[-_MOST_INPUTS:]
    return LastDecision(
        time=timestamp(datetime.now(UTC)),
        replicas=decision.replicas,
        rule=decision.rule,
        reason=shorten(decision.reason),
        inputs={name: float(f"{value:.6g}") for name, value in inputs},
    )
