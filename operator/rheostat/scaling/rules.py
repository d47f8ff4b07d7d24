"""Evaluates one rule against the history.

A rule is first evaluated on the measured values. These can mislead in two ways. The measured pods may not be
exactly the target's replicas, and the count may have changed since the samples were taken. In either case the
rule is evaluated once more, on the estimates and counts that speak against the change that it asks for. It
then asks only for as much change as both evaluations agree on.
"""

import math
from collections.abc import Mapping
from typing import Any

from rheostat import cel
from rheostat.api.durations import format_duration
from rheostat.api.scaling_window import MOST_REPLICAS
from rheostat.metrics.coverage import SURGE
from rheostat.scaling.behavior import Peak
from rheostat.scaling.decision import Doubt, Verdict
from rheostat.scaling.history import History, Side
from rheostat.scaling.policy import Formula, Rule

NO_NEW_SAMPLE = "it has had no new sample since the count changed"
_UNREADY = "replicas that are not Ready yet still count"
_COUNTS = ("replicas", "readyReplicas")
_DIGITS = 9
"""Beyond these, a fraction is floating-point noise: 14.0 / 50.0 * 25.0 is 7.000000000000001."""


def round_up(value: float) -> int:
    return math.ceil(round(min(max(value, 0.0), MOST_REPLICAS), _DIGITS))


def round_down(value: float) -> int:
    return math.floor(round(min(max(value, 0.0), MOST_REPLICAS), _DIGITS))


_Scope = Mapping[str, Any]
"""Everything that CEL sees but `metrics`."""


class RuleState:
    """One rule, with what it has to remember between decisions."""

    __slots__ = ("_formulas", "_kept", "_kept_until", "_peaks", "_reads_counts", "_steady_at", "rule")

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._formulas = rule.formulas
        self._reads_counts = rule.reads_counts
        self._peaks: dict[tuple[str, int], Peak] = {}
        self._steady_at: tuple[float, float] | None = None
        """The counts, if all replicas are Ready and every sample is newer than their last change."""
        self._kept_until = -math.inf
        self._kept = 0.0
        """The most that the rule has asked for since `keepFor` began."""

    def close(self) -> Verdict:
        """Returns the verdict of a rule whose schedule is closed."""
        self._kept_until = -math.inf
        self._peaks.clear()
        self._steady_at = None
        return Verdict(self.rule.name, applies=False)

    def kept_for(self, at: float) -> float:
        """The seconds until `keepFor` runs out: infinite while `when` is true, and negative afterwards."""
        return self._kept_until - at

    def judge(self, at: float, history: History, scope: _Scope) -> Verdict:
        """The rule's schedule is taken to be open."""
        kept = at < self._kept_until
        verdict, is_true = self._evaluate(history, scope, None, kept=kept)
        why = history.why_estimated(self._formulas, self.rule)
        if why or (self._reads_counts and self._steady_at != (scope["replicas"], scope["readyReplicas"])):
            self._corroborate(at, history, scope, verdict, why, kept=kept)
        if self.rule.keep_for and verdict.applies:
            self._keep(at, verdict, is_true=is_true, kept=kept)
        return verdict

    def _evaluate(
        self, history: History, scope: _Scope, side: Side | None, *, kept: bool
    ) -> tuple[Verdict, bool]:
        """Returns the verdict, and whether `when` is true."""
        rule = self.rule
        verdict = Verdict(rule.name, {**scope, "metrics": {}})
        when = True if rule.when is None else evaluate("when", rule.when, rule, history, verdict, side)
        verdict.applies = kept or when
        if verdict.applies:
            if rule.replicas is not None:
                verdict.replicas = evaluate("replicas", rule.replicas, rule, history, verdict, side)
            if rule.at_most is not None:
                verdict.at_most = evaluate("atMost", rule.at_most, rule, history, verdict, side)
        return verdict, bool(when)

    def _corroborate(
        self, at: float, history: History, scope: _Scope, verdict: Verdict, why: str, *, kept: bool
    ) -> None:
        current, ready, asked = scope["replicas"], scope["readyReplicas"], verdict.replicas or 0.0
        low, high = self._counts_since_sample(at, history, scope) if self._reads_counts else (scope, scope)
        if asked > current and (why or low != scope):
            other, _ = self._evaluate(history, low, Side.LOW, kept=kept)
            if other.doubt <= verdict.doubt and (other.replicas or 0.0) < asked:
                verdict.replicas = max(other.replicas or 0.0, current)
                verdict.note = SURGE if why or ready > current else NO_NEW_SAMPLE
        capped = verdict.at_most is not None and verdict.at_most < current
        if (asked < current or capped) and (why or high != scope):
            cause = why or (_UNREADY if ready < current else NO_NEW_SAMPLE)
            _hold_up(verdict, self._evaluate(history, high, Side.HIGH, kept=kept)[0], current, cause)
        if asked < current and why:
            # If it asks for more without the surge pods, they add to something like free slots.
            other, _ = self._evaluate(history, scope, Side.LOW, kept=kept)
            if round_up(other.replicas or 0.0) > round_up(asked):
                verdict.may_need, verdict.note = current, SURGE

    def _counts_since_sample(self, at: float, history: History, scope: _Scope) -> tuple[_Scope, _Scope]:
        """Returns the scope with the lowest and with the highest counts since the rule's oldest sample."""
        readings = [reading for formula in self._formulas for reading in history.latest(formula).values()]
        age = at - min((reading.taken_at for reading in readings if reading.value is not None), default=at)
        low, high = dict(scope), dict(scope)
        for name in _COUNTS:
            for sign, extremes in ((-1, low), (1, high)):
                count = sign * int(scope[name])
                peak = self._peaks.get((name, sign)) or self._peaks.setdefault((name, sign), Peak(count))
                extremes[name] = float(sign * peak.update(at, count, age)[0])
        low["readyReplicas"] = min(low["readyReplicas"], scope["replicas"])
        high["readyReplicas"] = max(high["readyReplicas"], scope["replicas"])
        self._steady_at = (scope["replicas"], scope["readyReplicas"]) if low == high == scope else None
        return low, high

    def _keep(self, at: float, verdict: Verdict, *, is_true: bool, kept: bool) -> None:
        """A sample holds until the next one, so `when` was true until the decision that finds it is not."""
        if is_true:
            self._kept_until = math.inf
        elif self._kept_until == math.inf:
            self._kept_until = at + self.rule.keep_for
        self._kept = max(self._kept if kept else 0.0, verdict.replicas or 0.0)
        raised = self._kept > (verdict.replicas or 0.0)
        if raised:
            verdict.replicas = self._kept
        if (raised or not is_true) and (verdict.may_need or 0.0) <= self._kept:
            left = (
                "while `when` is true"
                if is_true
                else f"for {format_duration(math.ceil(self.kept_for(at)))} more"
            )
            verdict.may_need, verdict.note = None, f"keepFor holds its highest count {left}"


def _hold_up(verdict: Verdict, other: Verdict, current: float, cause: str) -> None:
    """Keeps the verdict from lowering the count further than the other does, or at all if that fails."""
    failed = other.doubt > verdict.doubt
    needed = current if failed else other.replicas or 0.0
    if needed > (verdict.replicas or 0.0):
        verdict.may_need, verdict.note = needed, cause
    cap = current if failed or other.at_most is None else min(other.at_most, current)
    if verdict.at_most is not None and cap > verdict.at_most:
        verdict.at_most, verdict.note = cap, cause


def evaluate(
    field: str,
    formula: Formula,
    rule: Rule | None,
    history: History,
    verdict: Verdict,
    side: Side | None = None,
) -> Any:
    """The value, or None. One that CEL finds although a metric is missing still carries that doubt."""
    history.read(formula, rule, verdict, side)
    try:
        value = formula.program.evaluate(verdict.bindings)
    except cel.EvalError as error:
        if error.missing_key is None or verdict.doubt < Doubt.NO_PODS:
            verdict.distrust(Doubt.ERROR, f"{field} failed: {error}")
        return None
    if not math.isfinite(value):
        if verdict.doubt < Doubt.NO_PODS:
            verdict.distrust(Doubt.ERROR, f"{field} is not a finite number; is it divided by zero?")
        return None
    return value
