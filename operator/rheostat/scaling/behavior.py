"""Stabilization and rate limits, with the meaning that they have in autoscaling/v2."""

import math

from rheostat.api.durations import format_duration
from rheostat.api.scaling_window import Behavior, RateLimit, ScaleUp
from rheostat.scaling.decision import Decision


class Peak:
    """The highest of the counts that have stood within a span. It keeps each count at most once."""

    __slots__ = ("_earlier", "_standing")

    def __init__(self, count: int) -> None:
        self._standing = count
        self._earlier: list[tuple[int, float]] = []
        """In falling order, each with the time until which it stood."""

    def update(self, at: float, count: int, span: float) -> tuple[int, float]:
        """Returns the peak, and the seconds for which it will last."""
        earlier = self._earlier
        if self._standing > count:
            earlier.append((self._standing, at))
        self._standing = count
        while earlier and earlier[-1][0] <= count:
            earlier.pop()
        while earlier and earlier[0][1] + span <= at:
            del earlier[0]
        return (earlier[0][0], earlier[0][1] + span - at) if earlier else (count, math.inf)


class Pace:
    """Starts as if the current count had been recommended until now, so that a start changes nothing."""

    __slots__ = ("_changes", "_highest", "_lowest")

    def __init__(self, replicas: int) -> None:
        self._highest = Peak(replicas)
        self._lowest = Peak(-replicas)
        self._changes: list[tuple[float, int]] = []
        """When the count changed, and what it was before."""

    def changed(self, at: float, before: int, behavior: Behavior) -> None:
        """Any change counts, whoever made it, so a standby replica keeps the same books as the leader."""
        limits = (*behavior.scale_up.policies, *behavior.scale_down.policies)
        oldest = at - max((limit.period_seconds for limit in limits), default=0)
        self._changes = [change for change in (*self._changes, (at, before)) if change[0] > oldest]

    def apply(self, at: float, behavior: Behavior, decision: Decision) -> None:
        current, wanted = decision.situation.replicas, decision.replicas
        up, down = behavior.scale_up, behavior.scale_down
        highest, high_for = self._highest.update(at, wanted, down.stabilization_window_seconds)
        lowest, low_for = self._lowest.update(at, -wanted, up.stabilization_window_seconds)
        if wanted == current:
            return
        if wanted > current:
            way, rules, stable, lasts = "up", up, max(-lowest, current), low_for
        else:
            way, rules, stable, lasts = "down", down, min(highest, current), high_for
        if rules.select_policy == "Disabled":
            decision.limit(current, f"scaling {way} is disabled")
            return
        if stable != wanted:
            left = format_duration(math.ceil(lasts))
            decision.limit(stable, f"scale-{way} stabilization keeps {stable} for {left} more")
            decision.recheck(lasts)
        if rules.policies and stable != current:
            allowed = self._rise(at, rules, current) if way == "up" else self._fall(at, rules, current)
            if abs(allowed - current) < abs(stable - current):
                decision.limit(allowed, f"the scale-{way} rate limit allows {allowed}")
                for limit in rules.policies:
                    decision.recheck(self._period_start(at, limit, current)[1])

    def _rise(self, at: float, rules: ScaleUp, current: int) -> int:
        def most(limit: RateLimit) -> int:
            start, _ = self._period_start(at, limit, current)
            if limit.type == "Pods":
                return start + limit.value
            return max(-(-start * (100 + limit.value) // 100), 1)  # No percentage would ever leave zero.

        return max((max if rules.select_policy == "Max" else min)(map(most, rules.policies)), current)

    def _fall(self, at: float, rules: ScaleUp, current: int) -> int:
        def least(limit: RateLimit) -> int:
            start, _ = self._period_start(at, limit, current)
            return start - limit.value if limit.type == "Pods" else start * (100 - limit.value) // 100

        return min((min if rules.select_policy == "Max" else max)(map(least, rules.policies)), current)

    def _period_start(self, at: float, limit: RateLimit, current: int) -> tuple[int, float]:
        """The count one period ago, and the seconds until that is another."""
        for changed_at, before in self._changes:
            if (left := changed_at + limit.period_seconds - at) > 0:
                return before, left
        return current, math.inf
