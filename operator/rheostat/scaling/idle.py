"""The idle clock: how long a target has been seen to have nothing to do."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from rheostat import cel
from rheostat.api.durations import format_duration
from rheostat.api.scaling_window import Idle
from rheostat.scaling.decision import Decision, Situation, Verdict
from rheostat.scaling.history import History, Side
from rheostat.scaling.policy import Formula
from rheostat.scaling.rules import evaluate

ROUTER_HAS_WORK = "a router has work for it"


class IdleClock:
    __slots__ = ("_in_step", "_seen_until", "_since", "_stopped_by", "roused")

    def __init__(self) -> None:
        self.roused = ""
        """Why the sleeping target should wake. It stays until it has, since a write may fail."""
        self._since: float | None = None
        self._seen_until = -math.inf
        self._stopped_by = ""
        self._in_step: bool | None = None
        """Whether a follower has had no work of its own since the one that it follows was last awake."""

    def watch(
        self,
        at: float,
        idle: Idle,
        when: Formula | None,
        history: History,
        scope: Mapping[str, Any],
        situation: Situation,
        waking: bool,
    ) -> Verdict | None:
        verdict, busy, unsure, broken = None, "", "", False
        self._seen_until = at
        if when is not None:
            verdict = self._judge(when, history, scope)
            busy = "idle.when is false" if verdict.applies is False else ""
            unsure = f"idle.when cannot be trusted: {verdict.why}" if verdict.doubt else ""
            broken = history.was_broken(when)
            if not busy and _missed_work(when, history, verdict):
                broken, self.roused = True, "idle.when was false"
        if situation.active:
            busy = ROUTER_HAS_WORK
        if idle.follows is not None:
            followed_is_awake = f"{idle.follows} is awake"
            if situation.followed_asleep is False:
                busy = busy or followed_is_awake
            elif situation.followed_asleep is None:
                unsure = f"it is not known whether {idle.follows} is asleep"
            elif self.roused == followed_is_awake:  # A standby can hear of the two sleeps in either order.
                self.roused = ""
            self._keep_step(situation)
        self.roused = "" if situation.replicas else self.roused or busy
        self._stopped_by = busy or unsure or ("it is still waking" if waking else "")
        if self._stopped_by or not situation.replicas:
            self._since = None
        elif self._since is None or broken:
            self._since = at
        return verdict

    def is_due(self, at: float, idle: Idle, decision: Decision) -> bool:
        """Whether it is time to sleep. If not, the decision is told why."""
        if self._in_step and decision.situation.followed_asleep:
            return True
        if self._since is None:
            decision.holds.append(f"not idle: {self._stopped_by}")
            return False
        if self._seen_until - self._since > idle.for_:
            return True
        so_far = format_duration(math.floor(min(at - self._since, idle.for_)))
        decision.holds.append(f"idle for {so_far} of {format_duration(idle.for_)}")
        decision.recheck(self._since + idle.for_ - at)
        return False

    def _judge(self, when: Formula, history: History, scope: Mapping[str, Any]) -> Verdict:
        """Time counts as idle only as far as every pod has been seen: silence is no evidence."""
        verdict = Verdict("idle", {**scope, "metrics": {}})
        verdict.applies = evaluate("idle.when", when, None, history, verdict)
        if verdict.applies and (why := history.why_estimated([when], None)):
            estimated = Verdict("idle", {**scope, "metrics": {}}, note=why)
            estimated.applies = evaluate("idle.when", when, None, history, estimated, Side.HIGH)
            verdict = verdict if estimated.applies else estimated
        for reading in history.latest(when).values():
            self._seen_until = min(self._seen_until, reading.taken_at)
        return verdict

    def _keep_step(self, situation: Situation) -> None:
        if self._in_step is None:  # One that has slept before and is up now may have been woken on purpose.
            self._in_step = situation.before_sleep is None
        if situation.active or not situation.replicas:
            self._in_step = False
        elif situation.followed_asleep is False:
            self._in_step = True


def _missed_work(when: Formula, history: History, verdict: Verdict) -> bool:
    """Whether `when` may have been false for a sample that came and went between two decisions."""
    readings, latest = history.latest(when), verdict.bindings["metrics"]
    highest = {name: each.highest for name, each in readings.items() if each.highest is not None}
    lowest = {name: each.lowest for name, each in readings.items() if each.lowest is not None}
    for missed in (highest, lowest):
        if not missed.items() <= latest.items():
            with contextlib.suppress(cel.EvalError):
                if not when.program.evaluate({**verdict.bindings, "metrics": latest | missed}):
                    return True
    return False
