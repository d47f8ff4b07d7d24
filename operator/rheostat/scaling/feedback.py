"""Adjusts an objective's headroom and its estimate of one replica's capacity, from the load that was late.

Both follow the error budget, as an integral controller does: late load raises the count, and load that was on
time lowers it, so that in the long run the late share is a little below the allowed one. Which of the two
moves depends on why load was late:

- The demand exceeded the capacity, so the forecast was too low. The headroom rises.
- It did not, so the capacity is lower than thought, or something else is broken. The count is raised for the
  time being, which is called relief. If the lateness soon ends, the capacity is lowered a little. If it does
  not, nothing is learned from it. A lack of capacity then shows by coming back, at the same load for each
  replica, whenever the relief wears off. An outage does not.
- The target did not have the replicas that were asked for, or there was no data. Nothing is learned.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

_AIM = 0.7
"""The feedback aims at this part of the allowed late share, since lateness comes in bursts."""
_PERIOD = 4000
"""One period's budget moves the level of the headroom by 1. At 15 s a tick, a period is 17 hours."""
_LEARNING_TICKS = 2000
"""The feedback is stronger at first, and this says for roughly how long."""
_MOST_AMPLIFIED = 0.3
_FIRST_LEVEL, _HIGHEST_LEVEL = 1.4, 8.0
_EFFICIENCY = (0.02, 50.0)
_PROOF_TICKS = 4
"""A demand that is served on time for this many ticks shows that the capacity is at least that."""
_LARGEST_CUT = 0.03
_NEARLY_FULL = 0.9
_FIRST_RELIEF, _NEXT_RELIEF, _MOST_RELIEF = 1.2, 1.3, 8.0
_RELIEF_DOUBLES = 6 * 3600.0
"""Relief may double the count at first, and may double it again after each such time."""
_RELIEF_FADES = 8.0
"""Relief halves in this many start-up times."""
_SAME_USAGE = 1.2


@dataclass(slots=True)
class FeedbackState:
    """Holds all that the feedback has learned. Its fields are part of a stored format."""

    level: Annotated[float, Field(ge=0, le=_HIGHEST_LEVEL)] = _FIRST_LEVEL
    """The headroom grows with the square of this, so it moves in larger steps when it is large."""
    efficiency: Annotated[float, Field(ge=_EFFICIENCY[0], le=_EFFICIENCY[1])] = 1.0
    """One replica serves this many times the policy's `perReplica`."""
    ticks_seen: Annotated[int, Field(ge=0, le=10**12)] = 0
    demand: float = 0.0
    late: float = 0.0
    """These are sums over about the last period."""


class FeedbackTick(NamedTuple):
    """Describes what happened during one or more ticks."""

    ticks: int
    seconds: float
    demand: float
    late: float
    nominal: float
    """This is what the Ready replicas serve according to `perReplica`."""
    is_short: bool
    """The target has fewer replicas than were asked for, or none."""
    is_ample: bool
    """It has more than were asked for, so being on time says nothing about the headroom."""


@dataclass(slots=True)
class _Episode:
    """Follows a stretch of lateness."""

    usage: float
    """This is the demand over the capacity when the lateness began."""
    is_void: bool
    seconds: float = 0.0
    explained: float = 0.0
    unexplained: float = 0.0
    """These parts of a period's budget were spent with too little capacity, and with seemingly enough."""
    unexplained_for: float = 0.0
    relieved_at: float = -math.inf
    reliefs: int = 0
    calm_for: float = 0.0


class Feedback:
    """Takes each tick's lateness, and keeps the headroom, the efficiency and the relief."""

    def __init__(self, state: FeedbackState) -> None:
        self.state = state
        self.relief = 1.0
        self.backlog = 0.0
        """This is the load that has probably piled up, in the demand's unit times seconds."""
        self.is_late = False
        self._episode: _Episode | None = None
        self._served: deque[float] = deque(maxlen=_PROOF_TICKS)
        self._is_blind = True
        self._suspected = 0.0
        """Lateness has come back once at this usage, while the relief wore off."""

    @property
    def headroom(self) -> float:
        """Returns how many typical errors are added to the forecast."""
        return self.state.level * (1 + self.state.level) / 2

    @property
    def late_share(self) -> float:
        return self.state.late / self.state.demand if self.state.demand else 0.0

    def interrupt(self) -> None:
        """Notes a gap in the data or a pin. Lateness that follows directly may be its result."""
        self._is_blind, self.is_late = True, False
        if self._episode is not None:
            self._episode.is_void = True

    def forgive(self) -> None:
        """Drops the headroom that was added for a forecast which has just been replaced by a better one."""
        self.state.level = min(self.state.level, _FIRST_LEVEL)

    def add(self, tick: FeedbackTick, allowed: float, usual: float, startup: float) -> None:
        """Takes a tick. `usual` is the usual demand, and `startup` includes the time to react."""
        state, capacity = self.state, tick.nominal * self.state.efficiency
        kept = math.exp(-tick.ticks / _PERIOD)
        state.demand = state.demand * kept + tick.demand * tick.ticks
        state.late = state.late * kept + tick.late * tick.ticks
        state.ticks_seen += tick.ticks
        self.is_late, had_backlog = tick.late > allowed * tick.demand, self.backlog > 0
        most = tick.demand * (2 * startup if self.is_late else tick.seconds)
        self.backlog = min(max(self.backlog + (tick.demand - capacity) * tick.seconds, 0.0), most)
        spent = tick.ticks * (tick.late - _AIM * allowed * tick.demand) / (allowed * usual * _PERIOD)
        if self.is_late:
            self._served.clear()
            self._follow(tick, spent, startup, is_explained=had_backlog or self.backlog > 0)
        else:
            self._calm(tick, startup)
            self._prove(tick)
            if not (tick.is_ample or tick.is_short or self._episode or self.relief > 1):
                self._credit(self._amplified(spent))
        self._is_blind = False

    def _follow(self, tick: FeedbackTick, spent: float, startup: float, *, is_explained: bool) -> None:
        if self._episode is None:
            usage = tick.demand / (tick.nominal * self.state.efficiency) if tick.nominal else math.inf
            self._episode = _Episode(usage, self._is_blind)
            if self.relief > 1 and usage < _NEARLY_FULL and not self._is_blind and not tick.is_short:
                self._came_back(self._episode)
        episode = self._episode
        episode.seconds, episode.calm_for = episode.seconds + tick.seconds, 0.0
        episode.is_void |= tick.is_short
        if is_explained:
            episode.explained += spent
            return
        episode.unexplained += spent
        episode.unexplained_for += tick.seconds
        is_due = episode.unexplained_for > tick.seconds and episode.seconds > episode.relieved_at + startup
        if is_due and not tick.is_short:
            most = min(2 ** (1 + episode.seconds / _RELIEF_DOUBLES), _MOST_RELIEF)
            step = _NEXT_RELIEF if episode.reliefs else _FIRST_RELIEF
            self.relief = max(min(self.relief * step, most), self.relief)
            episode.relieved_at, episode.reliefs = episode.seconds, episode.reliefs + 1

    def _came_back(self, episode: _Episode) -> None:
        """Takes lateness that has returned during relief. The second time, it sets the efficiency."""
        usage, before = episode.usage, self._suspected
        if before and 1 / _SAME_USAGE < usage / before < _SAME_USAGE:
            self._scale_efficiency(usage * _NEARLY_FULL)
            self.relief, self._suspected, episode.is_void = 1.0, 0.0, True
        else:
            self._suspected = usage

    def _calm(self, tick: FeedbackTick, startup: float) -> None:
        if (episode := self._episode) is None:
            self.relief = max(self.relief * 0.5 ** (tick.seconds / (_RELIEF_FADES * startup)), 1.0)
            self._suspected *= self.relief > 1
            return
        episode.calm_for += tick.seconds
        if episode.reliefs and episode.calm_for < startup:
            return
        self._episode = None
        if episode.is_void:
            return
        self._move_level(self._amplified(episode.explained))
        if episode.reliefs < 2:
            unexplained = self._amplified(episode.unexplained)
            cut = min(unexplained, _LARGEST_CUT)
            self._scale_efficiency(math.exp(-cut))
            if episode.usage >= _NEARLY_FULL:
                self._move_level(unexplained - cut)

    def _amplified(self, spent: float) -> float:
        """Returns how far this part of a budget moves the level, which is further at first."""
        more = spent * _LEARNING_TICKS / (self.state.ticks_seen + _LEARNING_TICKS / 10)
        return spent + min(more, _MOST_AMPLIFIED)

    def _prove(self, tick: FeedbackTick) -> None:
        """Raises the efficiency to what the replicas have just been seen to serve."""
        self._served.append(tick.demand / tick.nominal if tick.nominal else 0.0)
        if len(self._served) == _PROOF_TICKS and (shown := min(self._served) / self.state.efficiency) > 1:
            self._scale_efficiency(math.sqrt(shown))

    def _credit(self, spent: float) -> None:
        """Takes a tick that was within the budget. Without any headroom left, the capacity must be higher."""
        if self.state.level or spent > 0:
            self._move_level(spent)
        else:
            self._scale_efficiency(math.exp(-spent))

    def _move_level(self, amount: float) -> None:
        self.state.level = min(max(self.state.level + amount, 0.0), _HIGHEST_LEVEL)

    def _scale_efficiency(self, factor: float) -> None:
        self.state.efficiency = min(max(self.state.efficiency * factor, _EFFICIENCY[0]), _EFFICIENCY[1])
