"""Finds the count that an `objective` rule asks for.

Samples are averaged into ticks. After each tick, `scaling/forecast.py` predicts the coming peak, and
`scaling/feedback.py` says how much headroom to add and how much one replica serves. Between ticks, a demand
above that plan raises the count at once.

The count falls only once the surplus has lasted long enough to be worth a change. That patience adjusts
itself, so that the count changes about 300 times a day at most.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from rheostat.api.explanation import Cell
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.api.units import format_duration
from rheostat.scaling.behavior import Peak
from rheostat.scaling.decision import TargetState
from rheostat.scaling.feedback import Feedback, FeedbackState, FeedbackTick
from rheostat.scaling.forecast import (
    LONGEST_TICK,
    RECENT_TICKS,
    SHORTEST_TICK,
    Forecast,
    Forecaster,
    ForecastState,
)

_TICK_TOLERANCE = 2.5
"""A tick should be a quarter of the start-up time. It is changed only when it is off by this factor."""
LONGEST_GAP = 900.0
"""A sample describes the time since the one before, unless that is longer than this."""
_FIRST_HEADROOM = 1.25
_QUEUEING = 0.18
"""The count exceeds the load by this many times its square root, because arrivals are random."""
_SPIKE, _JITTERS = 1.2, 6.0
_CHANGES_A_SECOND = 300 / 86_400
_PATIENCE = (0.5, 300.0)
_PATIENCE_CHANGES = 100
"""This many changes too many make the patience e times as long."""
_RISE_AHEAD = 0.001
"""A rise adds this part of the count for each second of patience, so that another is less likely."""
_ASKED_FOR = 600.0
_LARGEST = 1e15


@dataclass(slots=True)
class ObjectiveState:
    """Holds all that one objective has learned. Its fields are part of a stored format."""

    forecast: ForecastState = field(default_factory=lambda: ForecastState(LONGEST_TICK))
    feedback: FeedbackState = field(default_factory=FeedbackState)
    patience: Annotated[float, Field(ge=_PATIENCE[0], le=_PATIENCE[1])] = 1.0
    """A surplus lasts until its part of the count, times its ticks, reaches this."""
    per_replica: Annotated[str, Field(max_length=64)] = ""
    """This is a digest of the `perReplica` that the efficiency refers to."""


class Goal(NamedTuple):
    """Holds an objective's settings, as far as they are numbers."""

    allowed: float
    startup: float
    most: int
    """This is the policy's maximum."""


class LoadSample(NamedTuple):
    """Holds the values of an objective's expressions at one decision."""

    demand: float
    per_replica: float
    late: float | None
    is_whole: bool
    """This is false if a value is partial, or if a sample has been missed since the last decision."""


@dataclass(slots=True)
class _OpenTick:
    """Adds up the samples of the tick that has not ended yet, weighted by time."""

    seconds: float = 0.0
    demand: float = 0.0
    late: float = 0.0
    nominal: float = 0.0
    is_steered: bool = True


class ObjectivePlanner:
    """Keeps one objective's plan, and learns from each sample."""

    def __init__(self, state: ObjectiveState) -> None:
        self.state = state
        self.count = 0
        self.forecast: Forecast | None = None
        self._forecaster = Forecaster(state.forecast)
        self._feedback = Feedback(state.feedback)
        self._time = -math.inf
        self._spacing = 0.0
        self._tick, self._open = 0, _OpenTick()
        self._ready = 0
        self._smooth, self._jitter = 0.0, 0.0
        self._surplus, self._lower = 0.0, 0.0
        self._fewest: Peak | None = None
        self._most = Peak(0)
        self._latest: tuple[float, Goal] | None = None

    def interrupt(self) -> None:
        """Notes that the demand is not known now."""
        self._time, self._open = -math.inf, _OpenTick()
        self._feedback.interrupt()

    def observe(self, time: float, load: LoadSample, target: TargetState, goal: Goal) -> None:
        """Takes a sample at this Unix time, and updates `count`."""
        demand = min(max(load.demand, 0.0), _LARGEST)
        per_replica = min(max(load.per_replica, 1 / _LARGEST), _LARGEST)
        self._latest = per_replica, goal
        seconds, self._time = time - self._time, time
        if not load.is_whole or not 0 <= seconds <= LONGEST_GAP:
            self._open, self._tick = _OpenTick(), int(time // self.state.forecast.tick)
            self._feedback.interrupt()
            self._smooth, seconds = demand, 0.0
        elif seconds:
            self._add(seconds, demand, load, target)
            self._fit_tick(time, goal.startup)
        if (tick := int(time // self.state.forecast.tick)) > self._tick and self._open.seconds:
            self._end_tick(tick, per_replica, target, goal)
        self._ready = target.ready_replicas
        capacity = per_replica * self.state.feedback.efficiency
        if self.forecast is not None:
            self._meet(seconds, demand, capacity)
        elif self.state.forecast.ticks_seen:  # After a restart, the count stays until the first tick.
            self.count = max(target.replicas, _whole(demand / capacity))
        else:
            self.count = _whole(_FIRST_HEADROOM * demand / capacity)

    def describe(self) -> dict[str, Cell]:
        """Returns a row for `rheostat explain`."""
        if self._latest is None:
            return {"forecast": None}
        per_replica, (allowed, startup, _) = self._latest
        state, feedback, forecast = self.state, self._feedback, self.forecast
        tick, cycle = state.forecast.tick, state.forecast.cycle
        return {
            "forecast": forecast and forecast.peak,
            "ahead": format_duration(round(startup)),
            "headroom": forecast and feedback.headroom * forecast.error,
            "perReplica": per_replica * state.feedback.efficiency,
            "late": f"{min(feedback.late_share, 1):.2%}",
            "budgetLeft": f"{1 - feedback.late_share / allowed:.0%}",
            "cycle": format_duration(cycle * tick) if cycle else "",
            "learnedFor": format_duration(round(state.forecast.ticks_seen * tick)),
        }

    @property
    def note(self) -> str:
        """Says where the count comes from, for a decision's reason."""
        if self._feedback.relief > 1:
            return f"{self._feedback.relief:.2g} times its plan, since load was late with capacity to spare"
        if self.forecast is None:
            return "it has no forecast yet"
        headroom = self._feedback.headroom * self.forecast.error
        passed = ", and the demand is above their sum" if self._smooth > self.forecast.peak + headroom else ""
        return f"forecast {self.forecast.peak:.4g}, headroom {headroom:.3g}{passed}"

    def _add(self, seconds: float, demand: float, load: LoadSample, target: TargetState) -> None:
        tick = self._open
        tick.seconds += seconds
        tick.demand += demand * seconds
        tick.late += min(max(load.late or 0.0, 0.0), _LARGEST) * seconds
        tick.nominal += min(self._ready, target.ready_replicas) * load.per_replica * seconds
        tick.is_steered &= load.late is not None and target.pinned_count is None and not target.held_by
        self._spacing += (seconds - self._spacing) * (0.02 if self._spacing else 1.0)

    def _fit_tick(self, time: float, startup: float) -> None:
        """Starts a new forecast with another tick if the start-up time calls for it. The days are kept.

        A tick that is too long still works, so a forecast with much history is not given up for that.
        """
        old, ideal = self.state.forecast, min(max(startup / 4, self._spacing, SHORTEST_TICK), LONGEST_TICK)
        is_too_long = old.tick >= ideal * _TICK_TOLERANCE and old.ticks_seen < RECENT_TICKS
        if is_too_long or ideal >= old.tick * _TICK_TOLERANCE:
            new = ForecastState(float(round(ideal)), day_means=old.day_means, day_peaks=old.day_peaks)
            self.state.forecast, self._forecaster = new, Forecaster(new)
            self._tick = int(time // new.tick) - 1

    def _end_tick(self, tick: int, per_replica: float, target: TargetState, goal: Goal) -> None:
        allowed, startup, most = goal
        ended, ticks, feedback = self._open, tick - self._tick, self._feedback
        self._open, self._tick = _OpenTick(), tick
        ticks = min(ticks, math.ceil(ended.seconds / self.state.forecast.tick))
        seconds, floor = ended.seconds, per_replica / 4
        demand, reaction = ended.demand / seconds, startup + 2 * max(seconds, self.state.forecast.tick)
        forecast = self.forecast = self._forecaster.add(tick, ticks, demand, startup, floor)
        self._fewest = self._fewest or Peak(-self.count)
        fewest = -self._fewest.update(self._time, -self.count, 2 * reaction)[0]
        if ended.is_steered:
            ready, nominal = target.ready_replicas, ended.nominal / seconds
            is_short = not nominal or ready < 0.9 * fewest or (target.replicas >= most and self.count > most)
            is_ample = ready > self._most.update(self._time, self.count, _ASKED_FOR)[0] or (
                ready == 1 and 2 * demand < nominal * self.state.feedback.efficiency
            )
            happened = FeedbackTick(ticks, seconds, demand, ended.late / seconds, nominal, is_short, is_ample)
            feedback.add(happened, allowed, self._forecaster.usual + floor, reaction)
        else:
            feedback.interrupt()
        if self.state.forecast.cycle and not self.state.forecast.cyclic.examples:
            feedback.forgive()
        capacity = per_replica * self.state.feedback.efficiency
        planned = (forecast.peak + feedback.headroom * forecast.error) / capacity
        planned += _QUEUEING * math.sqrt(forecast.peak / capacity)
        present = (demand + feedback.is_late * feedback.backlog / reaction) / capacity
        self._settle(max(planned, present) * feedback.relief, ticks, seconds)

    def _settle(self, wanted: float, ticks: int, seconds: float) -> None:
        """Moves the count up to what is wanted at once, and down when its patience has run out."""
        state, before = self.state, self.count
        if wanted > before:
            self._set(wanted * (1 + min(_RISE_AHEAD * state.patience * state.forecast.tick, 0.2)))
        elif wanted > before - 1:
            self._surplus = 0.0
        else:
            self._lower += (wanted - self._lower) * (0.3 if self._surplus else 1.0)
            self._surplus += ticks * (before - math.ceil(wanted)) / before
            if self._surplus > state.patience and not self._feedback.is_late:
                self._set(max(wanted, self._lower))
        self._adjust_patience(-_CHANGES_A_SECOND * seconds)

    def _meet(self, seconds: float, demand: float, capacity: float) -> None:
        """Raises the count for a demand above the plan. One sample counts only if it is beyond the noise."""
        weight = min(2 * seconds / self.state.forecast.tick, 1.0)
        is_spike = demand > _SPIKE * self.count * capacity + _JITTERS * self._jitter
        self._jitter += (abs(demand - self._smooth) - self._jitter) * weight / 10
        self._smooth = demand if is_spike else self._smooth + (demand - self._smooth) * weight
        if self._smooth > self.count * capacity + self._jitter:
            self._set(self._smooth / capacity)

    def _set(self, wanted: float) -> None:
        count = _whole(wanted)
        self._adjust_patience(count != self.count)
        self.count, self._surplus = count, 0.0

    def _adjust_patience(self, changes: float) -> None:
        state = self.state
        patience = state.patience * math.exp(changes / _PATIENCE_CHANGES)
        state.patience = min(max(patience, _PATIENCE[0]), _PATIENCE[1] / state.forecast.tick)


def _whole(replicas: float) -> int:
    return math.ceil(round(min(replicas, MAX_REPLICAS), 6))
