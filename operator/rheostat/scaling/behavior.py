"""Slows changes of the count down: stabilization, rate limits, and holds for missing evidence.

Stabilization and rate limits mean what they mean in autoscaling/v2. A hold keeps the count from falling until
there is evidence about the whole workload.
"""

import math
from collections.abc import Sequence

from rheostat.api.scaling_window import Behavior, RateLimit, ScaleUp
from rheostat.api.units import format_duration
from rheostat.scaling.decision import NO_NEW_SAMPLE, DataQuality, Draft, RuleResult
from rheostat.scaling.policy import CompiledScaling

ROUTER_QUEUES = "requests for the target wait in a router"
QUEUEING_FOR = 5.0
"""A policy counts as queueing for this long afterwards, so that a queue that comes and goes is not missed."""
_LONG_HOLD = 30.0
"""A hold counts as long only after at least this many seconds."""


class Peak:
    """Tracks the highest count within a sliding span of time. It stores each count at most once."""

    __slots__ = ("_current", "_earlier")

    def __init__(self, count: int) -> None:
        self._current = count
        self._earlier: list[tuple[int, float]] = []
        """These are the earlier counts in falling order, each with the time at which it ended."""

    def update(self, at: float, count: int, span: float) -> tuple[int, float]:
        """Returns the peak, and the seconds for which it will last."""
        earlier = self._earlier
        if self._current > count:
            earlier.append((self._current, at))
        self._current = count
        while earlier and earlier[-1][0] <= count:
            earlier.pop()
        while earlier and earlier[0][1] + span <= at:
            del earlier[0]
        return (earlier[0][0], earlier[0][1] + span - at) if earlier else (count, math.inf)


class Stabilizer:
    """Applies `spec.behavior`: the stabilization windows and the rate limits.

    It starts as if the current count had always been recommended, so that a restart changes nothing.
    """

    __slots__ = ("_changes", "_highest", "_lowest")

    def __init__(self, replicas: int) -> None:
        self._highest = Peak(replicas)
        self._lowest = Peak(-replicas)
        self._changes: list[tuple[float, int]] = []
        """These are the times at which the count changed, each with the count before the change."""

    def changed(self, at: float, before: int, behavior: Behavior) -> None:
        """Records a change of the count, whoever made it, so that a standby has the leader's history."""
        limits = (*behavior.scale_up.policies, *behavior.scale_down.policies)
        oldest = at - max((limit.period_seconds for limit in limits), default=0)
        self._changes = [change for change in (*self._changes, (at, before)) if change[0] > oldest]

    def apply(self, at: float, behavior: Behavior, scale_down_window: int, draft: Draft) -> None:
        current, wanted = draft.target.replicas, draft.replicas
        up, down = behavior.scale_up, behavior.scale_down
        highest, high_for = self._highest.update(at, wanted, scale_down_window)
        lowest, low_for = self._lowest.update(at, -wanted, up.stabilization_window_seconds)
        if wanted == current:
            return
        if wanted > current:
            way, rules, stable, lasts = "up", up, max(-lowest, current), low_for
        else:
            way, rules, stable, lasts = "down", down, min(highest, current), high_for
        if rules.select_policy == "Disabled":
            draft.limit(current, f"scaling {way} is disabled")
            return
        if stable != wanted:
            left = format_duration(math.ceil(lasts))
            draft.limit(stable, f"scale-{way} stabilization keeps {stable} for {left} more")
            draft.recheck(lasts)
        if rules.policies and stable != current:
            allowed = self._rise(at, rules, current) if way == "up" else self._fall(at, rules, current)
            if abs(allowed - current) < abs(stable - current):
                draft.limit(allowed, f"the scale-{way} rate limit allows {allowed}")
                for limit in rules.policies:
                    draft.recheck(self._period_start(at, limit, current)[1])

    def _rise(self, at: float, rules: ScaleUp, current: int) -> int:
        def most(limit: RateLimit) -> int:
            start, _ = self._period_start(at, limit, current)
            if limit.type == "Pods":
                return start + limit.value
            return max(-(-start * (100 + limit.value) // 100), 1)  # A percentage of zero is zero.

        return max((max if rules.select_policy == "Max" else min)(map(most, rules.policies)), current)

    def _fall(self, at: float, rules: ScaleUp, current: int) -> int:
        def least(limit: RateLimit) -> int:
            start, _ = self._period_start(at, limit, current)
            return start - limit.value if limit.type == "Pods" else start * (100 - limit.value) // 100

        return min((min if rules.select_policy == "Max" else max)(map(least, rules.policies)), current)

    def _period_start(self, at: float, limit: RateLimit, current: int) -> tuple[int, float]:
        """Returns the count of one period ago, and the seconds until that answer changes."""
        for changed_at, before in self._changes:
            if (left := changed_at + limit.period_seconds - at) > 0:
                return before, left
        return current, math.inf


def why_no_scale_down(draft: Draft) -> tuple[str, str]:
    """Returns why the count must not fall, or "". The second text is the same without live figures."""
    if draft.target.queueing:
        draft.recheck(1.0)
        return ROUTER_QUEUES, ROUTER_QUEUES
    for result in draft.rules:
        if result.why:
            why = lasting = f"rule {result.name} allows no fall while {result.why}"
            if result.quality == DataQuality.FILLING:
                draft.recheck(result.fills_in)
                left = format_duration(math.ceil(result.fills_in))
                why = f"the window of rule {result.name} is observed in full in {left}"
            return why, "" if result.quality == DataQuality.NO_PODS else lasting
    return "", ""


def hold_scale_down(draft: Draft, needs: Sequence[tuple[int, RuleResult]]) -> None:
    """Raises a falling count to what may be needed. `needs` has the rules' counts on high estimates."""
    current = draft.target.replicas
    why, draft.held = why_no_scale_down(draft)
    if why:
        draft.limit(current, why)
    elif needs:
        count, result = max(needs, key=lambda need: need[0])
        if count > draft.replicas:
            draft.limit(
                min(count, current), f"rule {result.name} keeps {min(count, current)}, since {result.note}"
            )
            if result.note != NO_NEW_SAMPLE:
                draft.held = f"for rule {result.name}, {result.note}"


class HoldTimer:
    """Finds out when a hold has kept the count up for longer than the policy itself would have."""

    __slots__ = ("_cause", "_filling", "_last", "_since")

    def __init__(self) -> None:
        self._cause = ""
        self._since = self._last = self._filling = 0.0

    def update(self, at: float, policy: CompiledScaling, asked: int, draft: Draft) -> None:
        """Marks a long hold in the draft. `asked` is the count that the rules ask for.

        Short holds add up if they follow each other within the stabilization window.
        """
        current = draft.target.replicas
        if asked >= current or draft.replicas < current:
            self._cause = draft.held = ""
            return
        stabilization = policy.scale_down_window
        if draft.held:
            if not self._cause:
                self._since, self._filling = at, 0.0
            self._cause, self._last = draft.held, at
            for rule, result in zip(policy.rules, draft.rules, strict=True):
                self._filling = max(self._filling, rule.window if result.why else 0.0)
        elif at - self._last >= stabilization:
            self._cause = ""
        if self._cause:
            long_at = self._since + max(_LONG_HOLD, stabilization) + self._filling
            draft.held, draft.held_long = self._cause, self._last >= long_at
            draft.recheck(long_at - at)
