"""Holds all that one ScalingWindow learns: its start-up time, its objectives, and the gaps in its activity.

`Learned` is the part that is stored. Each entry is filed under a digest of the fields that give it its
meaning, so an edit keeps whatever still applies and drops the rest.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Annotated

from pydantic import Field

from rheostat.api.explanation import Cell, Explanation
from rheostat.api.scaling_window import MOST_OBJECTIVES, Idle
from rheostat.api.status import timestamp
from rheostat.api.units import format_duration
from rheostat.scaling import gaps, startup
from rheostat.scaling.decision import Draft
from rheostat.scaling.gaps import GapLearner, GapState
from rheostat.scaling.objective import LONGEST_GAP, ObjectivePlanner, ObjectiveState
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.startup import StartupMeter


@dataclass(slots=True)
class Learned:
    """Holds what a policy has learned. Its fields, and those of its parts, are a stored format."""

    seconds: Annotated[float, Field(ge=0, le=1e10)] = 0.0
    """The policy has been watching for this long. Of two versions, the one with more is kept."""
    startups: Annotated[
        list[Annotated[float, Field(ge=0, le=startup.LONGEST)]], Field(max_length=startup.KEPT)
    ] = field(default_factory=list)
    objectives: Annotated[dict[str, ObjectiveState], Field(max_length=MOST_OBJECTIVES)] = field(
        default_factory=dict
    )
    idle: Annotated[dict[str, GapState], Field(max_length=1)] = field(default_factory=dict)


class Learning:
    """Keeps the learners that a policy needs. It outlives the scaler of a target that is created again."""

    def __init__(self) -> None:
        self.learned = Learned()
        self.startup = StartupMeter(self.learned.startups)
        self.objectives: dict[str, ObjectivePlanner] = {}
        self.gaps: GapLearner | None = None
        self._policy: CompiledScaling | None = None
        self._at: float | None = None

    def follow(self, policy: CompiledScaling) -> None:
        """Switches to a policy, or to its edited version."""
        spec, learned, self._policy = policy.spec, self.learned, policy
        running = {id(objective.state): objective for objective in self.objectives.values()}
        states, learned.objectives, self.objectives = learned.objectives, {}, {}
        for rule in spec.rules:
            if rule.objective is not None:
                key = _meaning(policy, rule.objective.demand, rule.name)
                state = learned.objectives[key] = states.get(key) or ObjectiveState()
                if state.per_replica != (estimate := _meaning(policy, rule.objective.per_replica)):
                    state.per_replica, state.feedback.efficiency = estimate, 1.0
                self.objectives[rule.name] = running.get(id(state)) or ObjectivePlanner(state)
        if spec.idle is None or spec.idle.learn is None:
            learned.idle, self.gaps = {}, None
            return
        key = _meaning(policy, spec.idle.when or "")
        learned.idle = {key: learned.idle.get(key) or GapState()}
        if self.gaps is None or self.gaps.state is not learned.idle[key]:
            self.gaps = GapLearner(learned.idle[key])

    def restore(self, learned: Learned) -> None:
        """Goes on from what was stored, in place of what has been learned here."""
        self.learned, self.startup = learned, StartupMeter(learned.startups)
        if self._policy is not None:
            self.follow(self._policy)

    def pass_time(self, at: float) -> None:
        self.learned.seconds += 0.0 if self._at is None else min(max(at - self._at, 0.0), LONGEST_GAP)
        self._at = at

    def idle_times(self, idle: Idle, now: datetime, draft: Draft) -> tuple[float, bool]:
        """Returns how long the target must be idle before it sleeps, and whether a caller is expected now."""
        assert self.gaps is not None
        assert idle.learn is not None
        shortest = gaps.shortest(idle.for_)
        self.gaps.replan(idle.learn.cold_start_cost, self.startup.seconds, shortest)
        plan, since = self.gaps.plan, self.gaps.state.quiet_since
        if plan is None or since is None:
            return (idle.for_ if plan is None else plan.keep), False
        age = now.timestamp() - since
        draft.recheck(plan.wake_at - age)
        draft.recheck(plan.until - age)
        # A target that was woken in vain has been idle for much longer than it has been awake.
        was_woken = plan.wake_at <= age < plan.until + plan.keep + self.startup.seconds
        return shortest if was_woken else plan.keep, plan.wake_at <= age < plan.until

    def explain(self, now: datetime) -> Explanation:
        rows: list[dict[str, Cell]] = [
            {"rule": name, **objective.describe()} for name, objective in self.objectives.items()
        ]
        return Explanation(self._describe_gaps(now), {"Objectives": rows})

    def _describe_gaps(self, now: datetime) -> list[str]:
        if self.gaps is None:
            return []
        plan, state = self.gaps.plan, self.gaps.state
        if plan is None:
            return [
                f"It has seen {len(state.gaps)} of the {gaps.ENOUGH} gaps that it needs, so idle.for applies."
            ]
        keep, wake_at, until = (format_duration(round(min(time, 1e9))) for time in plan)
        lines = [f"From {len(state.gaps)} gaps, it has learned to stay awake for {keep} after work."]
        if plan.has_window:
            lines.append(f"It is awake again from {wake_at} to {until} after work, for a regular caller.")
            if state.quiet_since and (left := state.quiet_since + plan.wake_at - now.timestamp()) > 0:
                lines.append(f"It wakes for that at {timestamp(now + timedelta(seconds=left))}.")
        return lines


def _meaning(policy: CompiledScaling, expression: str, name: str = "") -> str:
    spec = policy.spec
    target = spec.target and (spec.target.kind, spec.target.name)
    variables = [(entry.name, entry.expression) for entry in spec.variables if "variables" in expression]
    return blake2b(repr((target, name, expression, variables)).encode(), digest_size=8).hexdigest()
