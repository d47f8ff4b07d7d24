"""The decision: rules, fallback, the holds, behavior, atMost, min and max, and idle, in that order.

    scaler = Scaler(compile_policy(resource))
    decision = scaler.decide(at, now, readings, Situation(replicas=3, ready_replicas=3))

The operator, `rheostat test` and `rheostat simulate` all drive this one object. It never learns whether a
decision was carried out except from the next `Situation`, so a dry run, a failed write and a standby replica
need nothing special.
"""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rheostat.api.durations import format_duration
from rheostat.api.scaling_window import MOST_REPLICAS
from rheostat.cel.limits import StepLimit
from rheostat.metrics.samples import Reading
from rheostat.scaling.behavior import Pace
from rheostat.scaling.decision import Decision, Doubt, Situation, Verdict
from rheostat.scaling.history import History
from rheostat.scaling.holds import HoldTimer, hold_scale_down, why_no_fall
from rheostat.scaling.idle import ROUTER_HAS_WORK, IdleClock
from rheostat.scaling.policy import Policy, Rule
from rheostat.scaling.rules import RuleState, round_down, round_up

LONGEST_WAKING = 600.0
"""Seconds after which a target with no Ready pod no longer counts as waking."""
_CLOCK_TICK = 1.0
"""How often CEL that reads `now` is evaluated."""


class Scaler:
    """The state of one policy for one target. Another target needs another Scaler."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._history = History()
        self._history.follow(policy)
        self._rules = [RuleState(rule) for rule in policy.rules]
        self._hold = HoldTimer()
        self._idle = IdleClock()
        self._pace = Pace(0)
        self._at = -math.inf
        self._last: Decision | None = None
        self._last_awake: int | None = None
        self._waking_until = -math.inf
        self._unknown_since: float | None = None

    def edit(self, policy: Policy) -> None:
        """Keeps the history that still applies."""
        if _meaning_of_idle(policy) != _meaning_of_idle(self.policy):
            self._idle = IdleClock()
        kept = {_meaning_of_rule(self.policy, index): state for index, state in enumerate(self._rules)}
        self._rules = [
            kept.get(_meaning_of_rule(policy, index)) or RuleState(rule)
            for index, rule in enumerate(policy.rules)
        ]
        self.policy = policy
        self._history.follow(policy)

    def decide(
        self, at: float, now: datetime, readings: Mapping[str, Reading], situation: Situation
    ) -> Decision:
        """`at` is monotonic seconds, for every span. `now` is the wall clock, for schedules and CEL alone.

        Each reading holds until the next call, or until its `stale_at`.
        """
        at = max(at, self._at)
        self._track_target(at, situation)
        self._history.record(at, readings)
        with StepLimit():
            decision = self._judge(at, now, situation)
        floor = self._fallback(at, decision)
        if self.policy.sleeps and not situation.replicas:
            self._stay_asleep_or_wake(floor, decision)
        else:
            self._scale(at, floor, decision)
            self._sleep_if_idle(at, decision)
        self._at, self._last = at, decision
        return decision

    def count_before_sleep(self, situation: Situation) -> int:
        return self._last_awake or situation.before_sleep or max(self.policy.spec.min_replicas, 1)

    def _track_target(self, at: float, situation: Situation) -> None:
        last, replicas = self._last, situation.replicas
        if last is None:
            self._pace = Pace(replicas)
            if situation.before_sleep is not None:  # The start may have come in the middle of a wake.
                self._waking_until = at + LONGEST_WAKING
        elif (before := last.situation.replicas) != replicas:
            if not before:
                self._waking_until = at + LONGEST_WAKING
            if not before and self.policy.sleeps:
                self._pace = Pace(replicas)
            else:
                changed_at = self._at if last.replicas == replicas else at
                self._pace.changed(changed_at, before, self.policy.spec.behavior)
        if replicas:
            self._last_awake = replicas
            if situation.ready_replicas:
                self._waking_until = -math.inf

    def _judge(self, at: float, now: datetime, situation: Situation) -> Decision:
        policy = self.policy
        decision = Decision(situation.replicas, "idle", "the count is left alone while awake", situation)
        scope = {
            "replicas": float(situation.replicas),
            "readyReplicas": float(situation.ready_replicas),
            "now": now,
        }
        decision.rules = [self._judge_rule(at, state, scope, decision) for state in self._rules]
        if policy.spec.idle is not None:
            waking = at < self._waking_until
            decision.idle = self._idle.watch(
                at, policy.spec.idle, policy.idle_when, self._history, scope, situation, waking
            )
        if ("now",) in policy.reads:
            decision.recheck(_CLOCK_TICK)
        decision.recheck(self._waking_until - at)
        worst = Doubt.FILLING
        for verdict in (*decision.rules, decision.idle):
            if verdict is not None and verdict.doubt > worst and not self._is_excused(at, verdict, situation):
                decision.trouble, worst = verdict, verdict.doubt
        return decision

    def _judge_rule(
        self, at: float, state: RuleState, scope: Mapping[str, Any], decision: Decision
    ) -> Verdict:
        rule = state.rule
        if rule.calendar is not None:
            is_open, until = rule.calendar.state(scope["now"])
            decision.recheck((until - scope["now"]).total_seconds())
            if not is_open:
                return state.close()
        verdict = state.judge(at, self._history, scope)
        if rule.keep_for:
            decision.recheck(state.kept_for(at))
        return verdict

    def _is_excused(self, at: float, verdict: Verdict, situation: Situation) -> bool:
        return verdict.doubt == Doubt.NO_PODS and (not situation.replicas or at < self._waking_until)

    def _fallback(self, at: float, decision: Decision) -> int:
        """The floor that `fallback` sets now, or 0."""
        fallback, situation = self.policy.spec.fallback, decision.situation
        if decision.trouble is None or not any(
            verdict is not None
            and verdict.doubt >= Doubt.NO_PODS
            and not self._is_excused(at, verdict, situation)
            for verdict in (*decision.rules, None if situation.replicas else decision.idle)
        ):
            self._unknown_since = None
            return 0
        if self._unknown_since is None:
            self._unknown_since = at
        if fallback is None:
            return 0
        if (so_far := at - self._unknown_since) >= fallback.after:
            return fallback.replicas
        elapsed, needed = format_duration(math.floor(so_far)), format_duration(fallback.after)
        decision.holds.append(f"unknown for {elapsed} of the {needed} after which the fallback applies")
        decision.recheck(fallback.after - so_far)
        return 0

    def _scale(self, at: float, floor: int, decision: Decision) -> None:
        current = decision.situation.replicas
        if not self.policy.rules:
            return
        self._ask_rules(floor, decision)
        asked = max(decision.replicas, self._minimum(decision))
        if decision.replicas < current:
            needs = [
                (self._count(rule, verdict.may_need, decision), verdict)
                for rule, verdict in zip(self.policy.rules, decision.rules, strict=True)
                if verdict.may_need is not None
            ]
            hold_scale_down(decision, needs)
        self._pace.apply(at, self.policy.spec.behavior, decision)
        self._bound(decision)
        self._hold.update(at, self.policy, asked, decision)

    def _ask_rules(self, floor: int, decision: Decision) -> None:
        winner, most = None, -1
        for rule, verdict in zip(self.policy.rules, decision.rules, strict=True):
            if (
                verdict.replicas is not None
                and (count := self._count(rule, verdict.replicas, decision)) > most
            ):
                winner, most = verdict, count
        if winner is None:
            decision.settle(self._minimum(decision), "minReplicas", "no rule asks for replicas")
        else:
            note = f" ({winner.note})" if winner.note and winner.may_need is None else ""
            decision.settle(most, winner.name, f"rule {winner.name} asks for {most}{note}", winner)
        if floor > decision.replicas:
            why = f"metrics are unknown, so the fallback asks for {floor}"
            decision.settle(floor, "fallback", why, decision.trouble)

    def _count(self, rule: Rule, asked: float, decision: Decision) -> int:
        """Like an HPA's, the tolerance is for measured values. A schedule gets exactly what it asks for."""
        count, current = round_up(asked), decision.situation.replicas
        if count == current or rule.replicas is None or rule.replicas.metrics == ():
            return count
        behavior = self.policy.spec.behavior
        tolerance = (behavior.scale_up if count > current else behavior.scale_down).tolerance
        if tolerance and round(abs(asked - current) - tolerance * current, 9) <= 0:
            decision.holds.append(f"rule {rule.name} comes to {asked:.4g}, within the tolerance of {current}")
            return current
        return count

    def _minimum(self, decision: Decision) -> int:
        keeps_one = self.policy.sleeps or decision.situation.active or bool(decision.situation.stay_awake)
        return max(self.policy.spec.min_replicas, int(keeps_one))

    def _bound(self, decision: Decision) -> None:
        for verdict in decision.rules:
            if verdict.at_most is not None:
                cap = round_down(verdict.at_most)
                if verdict.doubt:
                    cap = max(cap, decision.situation.replicas)
                if cap < decision.replicas:
                    decision.limit(cap, f"rule {verdict.name} allows at most {cap}")
                    decision.rule = verdict.name
        least, most = self._minimum(decision), self.policy.spec.max_replicas or MOST_REPLICAS
        if decision.replicas > most:
            decision.limit(most, f"maxReplicas is {most}")
        elif decision.replicas < least:
            decision.limit(least, f"the minimum is {least}")

    def _sleep_if_idle(self, at: float, decision: Decision) -> None:
        idle = self.policy.spec.idle
        if idle is None or not self._idle.is_due(at, idle, decision):
            return
        if why := decision.situation.stay_awake or self._open_schedule(decision) or why_no_fall(decision)[0]:
            decision.holds.append(f"idle, but kept awake: {why}")
            return
        why = f"{idle.follows} is asleep" if idle.follows else f"idle for {format_duration(idle.for_)}"
        decision.settle(0, "idle", why, decision.idle)
        decision.holds.clear()
        decision.held, decision.held_long = "", False

    def _stay_asleep_or_wake(self, floor: int, decision: Decision) -> None:
        situation = decision.situation
        cause = self._idle.roused or self._open_schedule(decision) or situation.stay_awake
        if situation.active:
            cause = ROUTER_HAS_WORK
        if not cause and not floor:
            decision.settle(0, "idle", "asleep", decision.idle)
            self._hold = HoldTimer()
            decision.holds += [
                f"rule {verdict.name} asks for {round_up(verdict.replicas)}, but a rule wakes a sleeping "
                "target only by its schedule; add its condition to idle.when"
                for verdict in decision.rules
                if verdict.replicas and round_up(verdict.replicas)
            ]
            return
        if self.policy.rules:
            self._ask_rules(floor, decision)
            self._bound(decision)
        else:
            count = max(self.count_before_sleep(situation), floor)
            decision.settle(count, "idle" if cause else "fallback", f"back to {count}", decision.idle)
        decision.reason = f"waking, since {cause or 'metrics are unknown'}: {decision.reason}"

    def _open_schedule(self, decision: Decision) -> str:
        """An open schedule whose count cannot be worked out without pods asks for some too."""
        for rule, verdict in zip(self.policy.rules, decision.rules, strict=True):
            scheduled = rule.calendar is not None and rule.replicas is not None and verdict.applies
            if scheduled and (verdict.replicas is None or round_up(verdict.replicas)):
                return f"the schedule of rule {rule.name} is open"
        return ""


def _meaning_of_rule(policy: Policy, index: int) -> object:
    return policy.spec.rules[index], policy.spec.variables


def _meaning_of_idle(policy: Policy) -> object:
    idle = policy.spec.idle
    return idle and (idle.when, idle.follows, "variables" in (idle.when or "") and policy.spec.variables)
