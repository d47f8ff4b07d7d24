"""Holds a scale-down back until there is evidence about the whole workload, and times such a hold."""

import math
from collections.abc import Sequence

from rheostat.api.durations import format_duration
from rheostat.scaling.decision import Decision, Doubt, Verdict
from rheostat.scaling.policy import Policy
from rheostat.scaling.rules import NO_NEW_SAMPLE

ROUTER_QUEUES = "requests for the target wait in a router"
_LONG_HOLD = 30.0
"""The least number of seconds after which a hold counts as long."""


def why_no_fall(decision: Decision) -> tuple[str, str]:
    """Returns why the count must not fall at all, if it must not: in full, and without live figures."""
    if decision.situation.queueing:
        decision.recheck(1.0)
        return ROUTER_QUEUES, ROUTER_QUEUES
    for verdict in decision.rules:
        if verdict.doubt:
            why = lasting = f"rule {verdict.name} allows no fall while {verdict.why}"
            if verdict.doubt == Doubt.FILLING:
                decision.recheck(verdict.fills_in)
                left = format_duration(math.ceil(verdict.fills_in))
                why = f"the window of rule {verdict.name} is observed in full in {left}"
            return why, "" if verdict.doubt == Doubt.NO_PODS else lasting
    return "", ""


def hold_scale_down(decision: Decision, needs: Sequence[tuple[int, Verdict]]) -> None:
    """Raises a falling count to what may be needed. `needs` has that for each rule that is unsure."""
    current = decision.situation.replicas
    why, decision.held = why_no_fall(decision)
    if why:
        decision.limit(current, why)
    elif needs:
        count, verdict = max(needs, key=lambda need: need[0])
        if count > decision.replicas:
            decision.limit(
                min(count, current), f"rule {verdict.name} keeps {min(count, current)}, since {verdict.note}"
            )
            if verdict.note != NO_NEW_SAMPLE:
                decision.held = f"for rule {verdict.name}, {verdict.note}"


class HoldTimer:
    """Finds out when a hold has kept the count up for longer than the policy itself would have."""

    __slots__ = ("_cause", "_filling", "_last", "_since")

    def __init__(self) -> None:
        self._cause = ""
        self._since = self._last = self._filling = 0.0

    def update(self, at: float, policy: Policy, asked: int, decision: Decision) -> None:
        """`asked` is the count that the rules ask for. Short holds that keep stabilization going add up."""
        current = decision.situation.replicas
        if asked >= current or decision.replicas < current:
            self._cause = decision.held = ""
            return
        stabilization = policy.spec.behavior.scale_down.stabilization_window_seconds
        if decision.held:
            if not self._cause:
                self._since, self._filling = at, 0.0
            self._cause, self._last = decision.held, at
            for rule, verdict in zip(policy.rules, decision.rules, strict=True):
                self._filling = max(self._filling, rule.window if verdict.doubt else 0.0)
        elif at - self._last >= stabilization:
            self._cause = ""
        if self._cause:
            long_at = self._since + max(_LONG_HOLD, stabilization) + self._filling
            decision.held, decision.held_long = self._cause, self._last >= long_at
            decision.recheck(long_at - at)
