"""Learns, for `idle.learn`, how long to stay awake and when to wake ahead of a regular caller.

A gap is the time from the end of one activity to the start of the next. A plan stays awake for the first part
of a gap, and may be awake again for one later window. Its cost is its time awake, plus the cost of a cold
start for each gap that ends while it sleeps. The plan in force is the cheapest one for the recent gaps.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Annotated, NamedTuple

from pydantic import Field

KEPT = 256
ENOUGH = 3

_SHORTEST = 15.0
_MARGIN = 0.02
"""A plan allows for a gap that differs from the past ones by this part, or by twice the shortest time."""
_WINDOW_EVIDENCE = 1.5
"""A window must have saved more than this many cold starts, because a few gaps can be alike by chance."""
_MOST_UNKNOWN = 60.0
"""A gap is not learned from if it was unknown for longer than this, and for more than a tenth of it."""


@dataclass(slots=True)
class GapState:
    """Holds all that `idle.learn` has learned. Its fields are part of a stored format."""

    gaps: Annotated[list[Annotated[float, Field(ge=0, le=1e10)]], Field(max_length=KEPT)] = field(
        default_factory=list
    )
    quiet_since: float | None = None
    """The present gap began at this Unix time."""


class Plan(NamedTuple):
    """Says when to be awake, in seconds since the start of a gap."""

    keep: float
    wake_at: float = math.inf
    until: float = math.inf

    @property
    def has_window(self) -> bool:
        return self.wake_at < math.inf


def shortest(idle_for: float) -> float:
    """Returns the least time for which a target stays awake after work. A shorter gap is not learned from."""
    return min(idle_for, _SHORTEST)


def cheapest_plan(gaps: list[float], cold_start_cost: float, startup: float, shortest: float) -> Plan:
    """Returns the plan that would have cost least over these gaps. It takes one pass over them."""
    ordered = sorted(gaps)
    totals = list(accumulate(ordered, initial=0.0))

    def gain(time: float) -> float:
        """Returns what being awake until this time saves, over all the gaps."""
        ended = bisect_right(ordered, time)
        return ended * cold_start_cost - totals[ended] - time * (len(ordered) - ended)

    def awake(time: float) -> float:
        return bisect_right(ordered, time) * cold_start_cost - gain(time)

    margins = [max(_MARGIN * gap, 2 * shortest) for gap in ordered]
    ends = [shortest, *(gap + margin for gap, margin in zip(ordered, margins, strict=True))]
    keeps = list(accumulate(((gain(end), -end) for end in ends), max))
    best_gain, best = keeps[-1][0], Plan(-keeps[-1][1])
    opening: tuple[float, float, float] | None = None
    for index, gap in enumerate(ordered):
        wake_at = gap - margins[index] - startup
        if before := bisect_right(ends, wake_at - startup):
            kept, keep = keeps[before - 1]
            missed = bisect_right(ordered, wake_at + startup) * cold_start_cost
            candidate = kept + awake(wake_at) - missed, -keep, wake_at
            opening = max(opening or candidate, candidate)
        if opening is not None:
            total = opening[0] + gain(ends[index + 1]) - _WINDOW_EVIDENCE * cold_start_cost
            if total > best_gain:
                best_gain, best = total, Plan(opening[1], opening[2], ends[index + 1])
    # The next gap is longer than all that are known with a chance of one in their number.
    return best._replace(keep=min(math.ceil(best.keep + cold_start_cost / (len(gaps) + 1)), best.wake_at))


class GapLearner:
    """Follows one target's activity, and keeps its plan."""

    def __init__(self, state: GapState) -> None:
        self.state = state
        self.plan: Plan | None = None
        """This is None until there are enough gaps."""
        self._planned_for: object = None
        self._time: float | None = None
        self._unknown_for = math.inf
        """A gap that began before a restart may have ended while nothing was watching."""
        self._was_busy = False
        self._learned = 0

    def interrupt(self) -> None:
        """Drops the present gap, because a pin or an edit has kept it from being natural."""
        self.state.quiet_since, self._was_busy = None, False

    def observe(self, time: float, *, is_busy: bool, is_known: bool, shortest: float) -> None:
        """Takes whether the target has had work since the last call, at this Unix time."""
        state, before, self._time = self.state, self._time, time
        if state.quiet_since is not None and time < state.quiet_since:
            state.quiet_since = None  # The clock has been set back.
        if is_busy:
            gap = 0.0 if state.quiet_since is None else time - state.quiet_since
            if gap > shortest and self._unknown_for <= max(_MOST_UNKNOWN, gap / 10):
                state.gaps = [*state.gaps[1 - KEPT :], round(gap, 1)]
                self._learned += 1
            state.quiet_since, self._was_busy = None, True
        elif self._was_busy:
            state.quiet_since, self._unknown_for, self._was_busy = time, 0.0, False
        elif not is_known and before is not None:
            self._unknown_for += max(time - before, 0.0)

    def replan(self, cold_start_cost: float, startup: float, shortest: float) -> None:
        inputs = cold_start_cost, startup, shortest
        if self._planned_for != (self._learned, inputs):
            self._planned_for, gaps = (self._learned, inputs), self.state.gaps
            self.plan = cheapest_plan(gaps, *inputs) if len(gaps) >= ENOUGH else None
