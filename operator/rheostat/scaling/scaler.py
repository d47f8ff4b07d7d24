"""Makes the scaling decision for one policy and one target.

    scaler = Scaler(compile_policy(resource))
    decision = scaler.decide(at, now, readings, TargetState(replicas=3, ready_replicas=3))

A decision applies the rules, the fallback, the holds, `behavior`, `atMost`, the minimum and maximum, and
sleep, in that order. A pinned count takes the place of them all. The operator, `rheostat test` and `rheostat
simulate` all use this one class. It learns whether a decision was carried out only from the next
`TargetState`, so a dry run, a failed write and a standby replica need no special handling.
"""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rheostat.api.scaling_window import MAX_REPLICAS, Idle
from rheostat.api.units import format_duration
from rheostat.cel.limits import StepLimit
from rheostat.metrics.samples import Reading
from rheostat.scaling import gaps
from rheostat.scaling.behavior import HoldTimer, Stabilizer, hold_scale_down, why_no_scale_down
from rheostat.scaling.decision import DataQuality, Decision, Draft, Phase, RuleResult, TargetState
from rheostat.scaling.history import History
from rheostat.scaling.jobs import limit_to_new_jobs
from rheostat.scaling.learning import Learning
from rheostat.scaling.objective import Goal
from rheostat.scaling.pin import PinState
from rheostat.scaling.policy import CompiledRule, CompiledScaling
from rheostat.scaling.rules import NOISE, RuleState, evaluate_idle, round_down, round_up
from rheostat.scaling.sleep import Evidence, SleepMachine, wake_count

_CLOCK_TICK = 1.0
"""CEL that reads `now` is evaluated this often, in seconds."""


class Scaler:
    """Keeps the state of one policy for one target, and makes its decisions."""

    def __init__(
        self, policy: CompiledScaling, pin: PinState | None = None, learning: Learning | None = None
    ) -> None:
        self.policy = policy
        self.pin = pin or PinState()
        self._history = History()
        self._history.follow(policy)
        self._rules = [RuleState(rule) for rule in policy.rules]
        self._hold = HoldTimer()
        self._sleep = SleepMachine()
        self._stabilizer = Stabilizer(0)
        self._at = -math.inf
        self._last: Decision | None = None
        self._unknown_since: float | None = None
        self._stay_awake = ""
        self._idle_for = 0.0
        self.learning = learning
        """This is None unless the policy has an objective or `idle.learn`."""
        self._follow_learning()

    def edit(self, policy: CompiledScaling) -> None:
        """Switches to an edited policy, and keeps the history that still applies."""
        if _meaning_of_idle(policy) != _meaning_of_idle(self.policy):
            self._sleep.restart_idle()
        kept = {_meaning_of_rule(self.policy, index): state for index, state in enumerate(self._rules)}
        self._rules = [
            kept.get(_meaning_of_rule(policy, index)) or RuleState(rule)
            for index, rule in enumerate(policy.rules)
        ]
        self.policy = policy
        self._history.follow(policy)
        self._follow_learning()

    def resume(self, at: float, rule: str, count: int) -> None:
        """Takes the rule that set the present count in another process, which may still be keeping it."""
        for state in self._rules:
            if state.rule.name == rule:
                state.resume(at, count)

    def decide(
        self, at: float, now: datetime, readings: Mapping[str, Reading], target: TargetState
    ) -> Decision:
        """Returns the decision at the monotonic time `at`. Only schedules and CEL read the wall clock `now`.

        Each reading is taken to hold until the next call, or until its `stale_at`.
        """
        at = max(at, self._at)
        if target.pin or self.pin.previous:
            awake_count = self.count_before_sleep(target)
            target = self.pin.observe(now, target, awake_count, has_rules=bool(self.policy.rules))
        self._record_count(at, target.replicas)
        self._sleep.observe(at, target)
        if self.learning is not None:
            self.learning.pass_time(at)
            self.learning.startup.observe(at, target)
        self._history.record(at, readings)
        with StepLimit():
            draft = self._evaluate(at, now, target)
        floor = self._fallback(at, draft)
        if target.pin is not None:
            draft.recheck((target.pin.until - now).total_seconds())
        if self.pin.decides(draft) or _is_held(draft):
            # When that ends, the stabilization window and the idle timer start from this count.
            self._stabilizer, self._hold = Stabilizer(draft.replicas), HoldTimer()
            self._sleep.restart_idle()
            if self.learning is not None and self.learning.gaps is not None:
                self.learning.gaps.interrupt()
        elif self.policy.sleeps and not target.replicas:
            self._stay_asleep_or_wake(floor, draft)
        else:
            self._scale(at, floor, draft)
            self._sleep_if_idle(at, draft)
        if self.policy.makes_jobs:
            limit_to_new_jobs(at, readings, draft)
        self._at, self._last = at, draft.freeze(self._sleep.phase)
        return self._last

    def count_before_sleep(self, target: TargetState) -> int:
        """Returns the count to store before the target sleeps, which is also the count to restore."""
        return wake_count(self.policy.spec, self._sleep.last_awake_count or target.before_sleep)

    def _follow_learning(self) -> None:
        self.learning = (self.learning or Learning()) if self.policy.learns else None
        if self.learning is not None:
            self.learning.follow(self.policy)

    def _record_count(self, at: float, replicas: int) -> None:
        """Tells the stabilizer of a changed count. After a wake it starts without any history."""
        last = self._last
        if last is None:
            self._stabilizer = Stabilizer(replicas)
        elif (before := last.target.replicas) != replicas:
            changed_at = self._at if last.replicas == replicas else at
            if not before and self.policy.sleeps:
                self._stabilizer = Stabilizer(replicas)
            else:
                self._stabilizer.changed(changed_at, before, self.policy.spec.behavior)
            if self.learning is not None and replicas > before:
                self.learning.startup.rose(changed_at, replicas)

    def _evaluate(self, at: float, now: datetime, target: TargetState) -> Draft:
        """Evaluates all of the policy's CEL, and returns a draft that leaves the count as it is."""
        policy, draft = self.policy, Draft(target.replicas, target)
        scope = {
            "replicas": float(target.replicas),
            "readyReplicas": float(target.ready_replicas),
            "now": now,
        }
        draft.rules = [self._evaluate_rule(at, state, scope, draft) for state in self._rules]
        self._stay_awake = ""
        if policy.spec.idle is not None:
            self._evaluate_idle(at, policy.spec.idle, scope, draft)
        if policy.reads_now:
            draft.recheck(_CLOCK_TICK)
        draft.recheck(self._sleep.starting_until - at)
        for result in (*draft.rules, draft.idle):
            if result is not None and result.why and not self._is_expected(at, result, target):
                worst = draft.worst.quality if draft.worst else DataQuality.FILLING
                draft.worst = result if result.quality < worst else draft.worst
        return draft

    def _evaluate_idle(self, at: float, idle: Idle, scope: Mapping[str, Any], draft: Draft) -> None:
        """Looks for work, and finds how long the target must be idle and what keeps it awake regardless."""
        when, target, now, learning = self.policy.idle_when, draft.target, scope["now"], self.learning
        draft.idle, evidence = evaluate_idle(at, when, self._history, scope) if when else (None, Evidence(at))
        self._sleep.watch(at, idle, target, evidence)
        self._idle_for = idle.for_
        if learning is not None and learning.gaps is not None:
            learning.gaps.observe(
                now.timestamp(),
                is_busy=target.active or evidence.busy or evidence.was_busy,
                is_known=draft.idle is None
                or not evidence.unknown
                or self._is_expected(at, draft.idle, target),
                shortest=gaps.shortest(idle.for_),
            )
            self._idle_for, is_expected = learning.idle_times(idle, now, draft)
            if is_expected:
                self._stay_awake = "a regular caller is expected"
        for calendar in self.policy.awake:
            is_open, until = calendar.state(now)
            draft.recheck((until - now).total_seconds())
            if is_open:
                self._stay_awake = "a schedule of idle.awake is open"

    def _evaluate_rule(
        self, at: float, state: RuleState, scope: Mapping[str, Any], draft: Draft
    ) -> RuleResult:
        rule = state.rule
        if rule.objective is not None and (learning := self.learning) is not None:
            startup = learning.startup.seconds if rule.objective.startup is None else rule.objective.startup
            goal = Goal(rule.objective.allowed, startup, self.policy.spec.max_replicas or MAX_REPLICAS)
            state.learn(learning.objectives[rule.name], self._history, scope, draft.target, goal)
        if rule.calendar is not None:
            is_open, until = rule.calendar.state(scope["now"])
            draft.recheck((until - scope["now"]).total_seconds())
            if not is_open:
                return state.close()
        result = state.evaluate(at, self._history, scope)
        if rule.keep_for:
            draft.recheck(state.kept_for(at))
        return result

    def _is_expected(self, at: float, result: RuleResult, target: TargetState) -> bool:
        """Returns whether data is missing only because the target is asleep or still starting."""
        return result.quality == DataQuality.NO_PODS and (
            not target.replicas or at < self._sleep.starting_until
        )

    def _fallback(self, at: float, draft: Draft) -> int:
        """Returns the least count that `spec.fallback` asks for now, or 0."""
        fallback, target = self.policy.spec.fallback, draft.target
        if draft.worst is None or not any(
            result is not None
            and result.quality <= DataQuality.NO_PODS
            and not self._is_expected(at, result, target)
            for result in (*draft.rules, None if target.replicas else draft.idle)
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
        draft.holds.append(f"unknown for {elapsed} of the {needed} after which the fallback applies")
        draft.recheck(fallback.after - so_far)
        return 0

    def _scale(self, at: float, floor: int, draft: Draft) -> None:
        current = draft.target.replicas
        if not self.policy.rules:
            return
        self._ask_rules(floor, draft)
        least = self._minimum(draft)
        asked = max(draft.replicas, least)
        if draft.replicas < current and not self.policy.makes_jobs:
            needs = [
                (self._count(rule, result.may_need, draft), result)
                for rule, result in zip(self.policy.rules, draft.rules, strict=True)
                if result.may_need is not None
            ]
            hold_scale_down(draft, needs)
        self._stabilizer.apply(at, self.policy.spec.behavior, self.policy.scale_down_window, draft)
        self._bound(draft, least)
        self._hold.update(at, self.policy, asked, draft)

    def _ask_rules(self, floor: int, draft: Draft) -> None:
        winner, most = None, -1
        for rule, result in zip(self.policy.rules, draft.rules, strict=True):
            if result.replicas is not None and (count := self._count(rule, result.replicas, draft)) > most:
                winner, most = result, count
        if winner is None:
            draft.choose(self._minimum(draft), "minReplicas", "no rule asks for replicas")
        else:
            note = f" ({winner.note})" if winner.note and winner.may_need is None else ""
            draft.choose(most, winner.name, f"rule {winner.name} asks for {most}{note}", winner)
        if floor > draft.replicas:
            why = f"metrics are unknown, so the fallback asks for {floor}"
            draft.choose(floor, "fallback", why, draft.worst)

    def _count(self, rule: CompiledRule, asked: float, draft: Draft) -> int:
        """Rounds a rule's count up. As in an HPA, the tolerance applies only if the rule reads metrics."""
        count, current = round_up(asked), draft.target.replicas
        if count == current or not rule.follows_metrics:
            return count
        behavior = self.policy.spec.behavior
        tolerance = (behavior.scale_up if count > current else behavior.scale_down).tolerance
        if tolerance and abs(asked - current) - tolerance * current <= NOISE:
            draft.holds.append(f"rule {rule.name} comes to {asked:.4g}, within the tolerance of {current}")
            return current
        return count

    def _minimum(self, draft: Draft) -> int:
        keeps_one = self.policy.sleeps or draft.target.active or bool(draft.target.stay_awake)
        return max(self.policy.spec.min_replicas, int(keeps_one and not self.policy.makes_jobs))

    def _bound(self, draft: Draft, least: int) -> None:
        for result in draft.rules:
            if result.at_most is not None:
                cap = round_down(result.at_most)
                if result.quality < DataQuality.GOOD:
                    cap = max(cap, draft.target.replicas)
                if cap < draft.replicas:
                    draft.limit(cap, f"rule {result.name} allows at most {cap}")
                    draft.rule = result.name
        most = self.policy.spec.max_replicas or MAX_REPLICAS
        if draft.replicas > most:
            draft.limit(most, f"maxReplicas is {most}")
        elif draft.replicas < least:
            draft.limit(least, f"the minimum is {least}")

    def _sleep_if_idle(self, at: float, draft: Draft) -> None:
        idle = self.policy.spec.idle
        if idle is None:
            return
        due = self._sleep.is_due(at, self._idle_for, draft)
        kept_by = due and (
            draft.target.stay_awake or self._open_schedule(draft) or why_no_scale_down(draft)[0]
        )
        self._sleep.sleep(allowed=due and not kept_by)
        if kept_by:
            draft.holds.append(f"idle, but kept awake: {kept_by}")
        if self._sleep.phase is not Phase.DIVERTING:
            return
        why = f"{idle.follows} is asleep" if idle.follows else f"idle for {format_duration(self._idle_for)}"
        draft.choose(0, "idle", why, draft.idle)
        draft.holds.clear()
        draft.held, draft.held_long = "", False

    def _stay_asleep_or_wake(self, floor: int, draft: Draft) -> None:
        cause = self._sleep.wake(draft.target, self._open_schedule(draft), fallback_applies=floor > 0)
        if self._sleep.phase is Phase.ASLEEP:
            draft.choose(0, "idle", "asleep", draft.idle)
            self._hold = HoldTimer()
            draft.holds += [
                f"rule {result.name} asks for {round_up(result.replicas)}, but a rule wakes a sleeping "
                "target only by its schedule; add its condition to idle.when"
                for result in draft.rules
                if result.replicas and round_up(result.replicas)
            ]
            return
        if self.policy.rules:
            self._ask_rules(floor, draft)
            self._bound(draft, self._minimum(draft))
        else:
            count = max(self.count_before_sleep(draft.target), floor)
            draft.choose(count, "idle" if cause else "fallback", f"back to {count}", draft.idle)
        draft.reason = f"waking, since {cause or 'metrics are unknown'}: {draft.reason}"

    def _open_schedule(self, draft: Draft) -> str:
        """Names an open schedule that asks for replicas, or whose count is unknown, if there is one."""
        if self._stay_awake:
            return self._stay_awake
        for rule, result in zip(self.policy.rules, draft.rules, strict=True):
            scheduled = rule.calendar is not None and rule.replicas is not None and result.applies
            if scheduled and (result.replicas is None or round_up(result.replicas)):
                return f"the schedule of rule {rule.name} is open"
        return ""


def _is_held(draft: Draft) -> bool:
    """Leaves the count as it is and returns True, if the target's environment is not awake."""
    if not draft.target.held_by or draft.target.pin is not None:
        return False
    draft.choose(draft.target.replicas, "environment", f"the environment {draft.target.held_by} is not awake")
    draft.holds.clear()
    return True


def _meaning_of_rule(policy: CompiledScaling, index: int) -> object:
    return policy.spec.rules[index], policy.spec.variables


def _meaning_of_idle(policy: CompiledScaling) -> object:
    idle = policy.spec.idle
    return idle and (idle.when, idle.follows, "variables" in (idle.when or "") and policy.spec.variables)
