"""Evaluates one rule, or `idle.when`, against the history.

A rule is first evaluated on the measured values. These can mislead in two ways. The measured pods may not be
exactly the target's replicas, and the count may have changed since the samples were taken. In either case the
rule is evaluated once more, on the estimates and counts that speak against the change that it asks for. It
then asks only for as much change as both evaluations agree on.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rheostat import cel
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.api.units import format_duration
from rheostat.metrics.coverage import SURGE
from rheostat.metrics.samples import Reading
from rheostat.scaling.behavior import Peak
from rheostat.scaling.decision import NO_NEW_SAMPLE, DataQuality, RuleResult, TargetState
from rheostat.scaling.history import History, Side
from rheostat.scaling.objective import Goal, LoadSample, ObjectivePlanner
from rheostat.scaling.policy import CompiledRule, MetricExpression
from rheostat.scaling.sleep import Evidence

_UNREADY = "replicas that are not Ready yet still count"
_COUNTS = ("replicas", "readyReplicas")
NOISE = 5e-10
"""A smaller difference is floating-point noise: 14.0 / 50.0 * 25.0 is 7.000000000000001."""


def round_up(value: float) -> int:
    if not 0 < value < MAX_REPLICAS:
        return MAX_REPLICAS if value > 0 else 0
    return math.ceil(value - NOISE)


def round_down(value: float) -> int:
    return math.floor(min(max(value, 0.0), MAX_REPLICAS) + NOISE)


_Scope = Mapping[str, Any]
"""A scope holds every CEL variable except `metrics`."""


class _Plan(NamedTuple):
    """Holds what an objective asks for at one decision, and the demand that it has seen."""

    result: RuleResult
    demand: float = 0.0


class RuleState:
    """Evaluates one rule, and keeps what the rule must remember between decisions."""

    __slots__ = (
        "_expressions",
        "_kept",
        "_kept_until",
        "_peaks",
        "_plan",
        "_reads_counts",
        "_steady_at",
        "rule",
    )

    def __init__(self, rule: CompiledRule) -> None:
        self.rule = rule
        self._expressions = rule.expressions
        self._reads_counts = rule.reads_counts
        self._peaks: dict[tuple[str, int], Peak] = {}
        self._steady_at: tuple[float, float] | None = None
        """These are the counts, if all replicas are Ready and every sample is newer than the last change."""
        self._kept_until = -math.inf
        self._plan: _Plan | None = None
        self._kept = 0.0
        """This is the highest count that the rule has asked for since `keepFor` began."""

    def close(self) -> RuleResult:
        """Returns the result of a rule whose schedule is closed."""
        self._kept_until = -math.inf
        self._peaks.clear()
        self._steady_at = None
        return RuleResult(self.rule.name, applies=False)

    def resume(self, at: float, count: int) -> None:
        """Starts `keepFor` anew at this count, because the process that timed it has gone."""
        if self.rule.keep_for:
            self._kept_until, self._kept = at + self.rule.keep_for, count

    def kept_for(self, at: float) -> float:
        """Returns the seconds until `keepFor` ends. It is infinite while `when` is true."""
        return self._kept_until - at

    def learn(
        self, objective: ObjectivePlanner, history: History, scope: _Scope, target: TargetState, goal: Goal
    ) -> None:
        """Gives the rule's objective the latest sample. It learns even while the rule does not apply."""
        rule, fields = self.rule, self.rule.objective
        assert fields is not None
        result = RuleResult(rule.name, {**scope, "metrics": {}})
        demand = _value("objective.demand", fields.demand, rule, history, result)
        per_replica = _value("objective.perReplica", fields.per_replica, rule, history, result)
        _, interrupted, _ = history.since_last(fields.demand)
        is_whole = result.quality == DataQuality.GOOD and not interrupted
        late = _value("objective.late", fields.late, rule, history, result)
        if per_replica is not None and per_replica <= 0:
            result.degrade(DataQuality.ERROR, f"objective.perReplica is {per_replica:g}, and must be above 0")
        if demand is None or per_replica is None or per_replica <= 0:
            objective.interrupt()
        else:
            late = late if result.quality == DataQuality.GOOD else None
            objective.observe(
                scope["now"].timestamp(), LoadSample(demand, per_replica, late, is_whole), target, goal
            )
            result.replicas, result.note = objective.count, objective.note
        self._plan = _Plan(result, demand or 0.0)

    def evaluate(self, at: float, history: History, scope: _Scope) -> RuleResult:
        """Returns the result of a rule whose schedule is open."""
        kept = at < self._kept_until
        result, is_true = self._evaluate_on(history, scope, None, kept=kept)
        why = history.why_estimated(self._expressions, self.rule) if history.is_estimated else ""
        if why or (self._reads_counts and self._steady_at != (scope["replicas"], scope["readyReplicas"])):
            self._cross_check(at, history, scope, result, why, kept=kept)
        if self.rule.keep_for and result.applies:
            self._keep(at, result, is_true=is_true, kept=kept)
        return result

    def _evaluate_on(
        self, history: History, scope: _Scope, side: Side | None, *, kept: bool
    ) -> tuple[RuleResult, bool]:
        """Returns the result, and whether `when` is true."""
        rule = self.rule
        result = RuleResult(rule.name, {**scope, "metrics": {}})
        when = True if rule.when is None else _value("when", rule.when, rule, history, result, side)
        result.applies = kept or when
        if result.applies:
            if rule.replicas is not None:
                result.replicas = _value("replicas", rule.replicas, rule, history, result, side)
            elif self._plan is not None:
                self._follow_plan(self._plan, history, result, side)
            if rule.at_most is not None:
                result.at_most = _value("atMost", rule.at_most, rule, history, result, side)
        return result, bool(when)

    def _follow_plan(self, plan: _Plan, history: History, result: RuleResult, side: Side | None) -> None:
        """Copies an objective's count into the result. On an estimate, it changes with the demand."""
        assert self.rule.objective is not None
        planned = plan.result
        result.bindings["metrics"].update(planned.bindings["metrics"])
        result.degrade(planned.quality, planned.why)
        result.replicas, result.note = planned.replicas, planned.note
        if side is not None and planned.replicas and plan.demand > 0:
            demand = _value("objective.demand", self.rule.objective.demand, self.rule, history, result, side)
            result.replicas = planned.replicas * (demand or plan.demand) / plan.demand

    def _cross_check(
        self, at: float, history: History, scope: _Scope, result: RuleResult, why: str, *, kept: bool
    ) -> None:
        """Evaluates the rule again on the estimates, and keeps only the change on which both agree."""
        current, ready, asked = scope["replicas"], scope["readyReplicas"], result.replicas or 0.0
        low, high = self._counts_since_sample(at, history, scope) if self._reads_counts else (scope, scope)
        if asked > current and (why or low != scope):
            other, _ = self._evaluate_on(history, low, Side.LOW, kept=kept)
            if other.quality >= result.quality and (other.replicas or 0.0) < asked:
                result.replicas = max(other.replicas or 0.0, current)
                result.note = SURGE if why or ready > current else NO_NEW_SAMPLE
        capped = result.at_most is not None and result.at_most < current
        if (asked < current or capped) and (why or high != scope):
            cause = why or (_UNREADY if ready < current else NO_NEW_SAMPLE)
            _limit_scale_down(
                result, self._evaluate_on(history, high, Side.HIGH, kept=kept)[0], current, cause
            )
        if asked < current and why:
            # A rule that asks for more without the surge pods reads a supply, such as free slots.
            other, _ = self._evaluate_on(history, scope, Side.LOW, kept=kept)
            if round_up(other.replicas or 0.0) > round_up(asked):
                result.may_need, result.note = current, SURGE

    def _counts_since_sample(self, at: float, history: History, scope: _Scope) -> tuple[_Scope, _Scope]:
        """Returns the scope with the lowest and with the highest counts since the rule's oldest sample."""
        readings = [
            reading for expression in self._expressions for reading in history.latest(expression).values()
        ]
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

    def _keep(self, at: float, result: RuleResult, *, is_true: bool, kept: bool) -> None:
        """Applies `keepFor`. Its time starts at the first decision that finds `when` false."""
        if is_true:
            self._kept_until = math.inf
        elif self._kept_until == math.inf:
            self._kept_until = at + self.rule.keep_for
        self._kept = max(self._kept if kept else 0.0, result.replicas or 0.0)
        raised = self._kept > (result.replicas or 0.0)
        if raised:
            result.replicas = self._kept
        if (raised or not is_true) and (result.may_need or 0.0) <= self._kept:
            left = (
                "while `when` is true"
                if is_true
                else f"for {format_duration(math.ceil(self.kept_for(at)))} more"
            )
            result.may_need, result.note = None, f"keepFor holds its highest count {left}"


def _limit_scale_down(result: RuleResult, other: RuleResult, current: float, cause: str) -> None:
    """Keeps `result` from scaling down further than `other` does, or at all if `other` has worse data."""
    failed = other.quality < result.quality
    needed = current if failed else other.replicas or 0.0
    if needed > (result.replicas or 0.0):
        result.may_need, result.note = needed, cause
    cap = current if failed or other.at_most is None else min(other.at_most, current)
    if result.at_most is not None and cap > result.at_most:
        result.at_most, result.note = cap, cause


def evaluate_idle(
    at: float, when: MetricExpression, history: History, scope: _Scope
) -> tuple[RuleResult, Evidence]:
    """Evaluates `idle.when`. It counts as true only if it is also true on the high estimates."""
    result = RuleResult("idle", {**scope, "metrics": {}})
    result.applies = _value("idle.when", when, None, history, result)
    if result.applies and (why := history.why_estimated([when], None)):
        estimated = RuleResult("idle", {**scope, "metrics": {}}, note=why)
        estimated.applies = _value("idle.when", when, None, history, estimated, Side.HIGH)
        result = result if estimated.applies else estimated
    busy, (oldest, interrupted, varied) = result.applies is False, history.since_last(when)
    was_busy = varied and not busy and _was_false(when, history.latest(when), result)
    return result, Evidence(min(at, oldest), busy, result.why, interrupted, was_busy)


def _was_false(when: MetricExpression, readings: Mapping[str, Reading], result: RuleResult) -> bool:
    """Returns whether `when` was false for a sample that came and was replaced between two decisions."""
    latest = result.bindings["metrics"]
    highest = {name: reading.highest for name, reading in readings.items() if reading.highest is not None}
    lowest = {name: reading.lowest for name, reading in readings.items() if reading.lowest is not None}
    for missed in (highest, lowest):
        if not missed.items() <= latest.items():
            with contextlib.suppress(cel.EvalError):
                if not when.program.evaluate({**result.bindings, "metrics": latest | missed}):
                    return True
    return False


def _value(
    field: str,
    expression: MetricExpression,
    rule: CompiledRule | None,
    history: History,
    result: RuleResult,
    side: Side | None = None,
) -> Any:
    """Returns the expression's value, or None. A missing metric degrades the result even if CEL succeeds."""
    history.read(expression, rule, result, side)
    try:
        value = expression.program.evaluate(result.bindings)
    except cel.EvalError as error:
        if error.missing_key is None or result.quality > DataQuality.NO_PODS:
            result.degrade(DataQuality.ERROR, f"{field} failed: {error}")
        return None
    if not math.isfinite(value):
        if result.quality > DataQuality.NO_PODS:
            result.degrade(DataQuality.ERROR, f"{field} is not a finite number; is it divided by zero?")
        return None
    return value
