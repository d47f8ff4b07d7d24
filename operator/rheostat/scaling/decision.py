"""What a decision is made from, besides the metrics, and what it says."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from rheostat.metrics.samples import Reading


@dataclass(frozen=True, slots=True)
class Situation:
    """The target and its surroundings."""

    replicas: int
    ready_replicas: int
    before_sleep: int | None = None
    """The count on record from when it last went to sleep, if it ever did."""
    followed_asleep: bool | None = None
    """Whether the target of `idle.follows` is asleep. None is unknown."""
    active: bool = False
    """A router has work for it. That wakes it, and restarts the idle clock."""
    stay_awake: str = ""
    """Why it must not be at zero, if there is a reason beyond the policy. That wakes it too."""
    queueing: bool = False
    """A router has work for it that no pod has room for. The count does not fall meanwhile."""


def readings_of(values: Mapping[str, float | None], at: float) -> dict[str, Reading]:
    """Plain values as samples taken at `at`, for replaying a trace. None, NaN and infinity are unknown."""
    return {
        name: Reading(float(value), taken_at=at)
        if value is not None and math.isfinite(value)
        else Reading(why="it has no value")
        for name, value in values.items()
    }


class Doubt(IntEnum):
    """How far a value can be trusted. With any doubt, the count may rise but not fall."""

    NONE = 0
    FILLING = 1
    """Its window has not been observed in full."""
    PARTIAL = 2
    NO_PODS = 3
    """Unknown only because there is no pod to measure."""
    UNKNOWN = 4
    ERROR = 5


@dataclass(slots=True)
class Verdict:
    """What one rule, or `idle.when`, came to."""

    name: str
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """What its CEL saw, as `Program.trace` takes it. Empty if its schedule is closed."""
    applies: bool | None = None
    """Whether its schedule is open and its `when` true. None is unknown."""
    replicas: float | None = None
    at_most: float | None = None
    doubt: Doubt = Doubt.NONE
    why: str = ""
    """The cause of the doubt."""
    fills_in: float = 0.0
    """While its window is filling, the seconds that are missing."""
    may_need: float | None = None
    """What it asks for by the high estimates, where that is more than `replicas`."""
    note: str = ""
    """Why it asks for something other than what its CEL gives for the measured values."""

    @property
    def inputs(self) -> dict[str, float]:
        if not self.bindings:
            return {}
        return {f"metrics.{name}": value for name, value in self.bindings["metrics"].items()}

    def distrust(self, doubt: Doubt, why: str) -> None:
        if doubt > self.doubt:
            self.doubt, self.why = doubt, why


@dataclass(slots=True)
class Decision:
    replicas: int
    rule: str
    """The rule that won, or else the part of the spec that settled the count, such as `minReplicas`."""
    reason: str
    situation: Situation
    rules: Sequence[Verdict] = ()
    """One for each of the policy's rules, in order."""
    idle: Verdict | None = None
    source: Verdict | None = None
    """The one among those that the count goes back to."""
    holds: list[str] = field(default_factory=list)
    """What keeps the count from being something else, such as "idle for 3m10s of 5m"."""
    trouble: Verdict | None = None
    """The most doubtful verdict, unless the doubt is to be expected: a filling window, a sleeper's pods."""
    held: str = ""
    """Why a scale-down is held back for lack of evidence. It holds no live figure."""
    held_long: bool = False
    recheck_in: float = math.inf
    """The seconds after which to decide again, even if no sample comes and nothing changes."""

    @property
    def inputs(self) -> dict[str, float]:
        counts = {"replicas": self.situation.replicas, "readyReplicas": self.situation.ready_replicas}
        return (self.source.inputs if self.source else {}) | counts

    def settle(self, replicas: int, rule: str, reason: str, source: Verdict | None = None) -> None:
        self.replicas, self.rule, self.reason, self.source = replicas, rule, reason, source

    def limit(self, replicas: int, why: str) -> None:
        """Keeps the rule that won, and notes why it does not get its way."""
        if replicas != self.replicas:
            self.replicas = replicas
            self.reason += f"; {why}"
            self.holds.append(why)

    def recheck(self, seconds: float) -> None:
        if 0 <= seconds < self.recheck_in:
            self.recheck_in = seconds
