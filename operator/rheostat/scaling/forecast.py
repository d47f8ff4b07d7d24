"""Forecasts the highest demand of the next start-up time, and how far off that may be.

Time is divided into ticks. At each tick, a linear model predicts the peak from the demand's recent levels,
its recent peak, the same time on earlier days, and the same phase of a shorter cycle if there is one. When
the predicted time has passed, recursive least squares corrects the model. It starts as "the demand stays as
it is", so a forecast without history is a reactive rule.

The state has a fixed size, and a tick takes a fixed amount of work.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from operator import mul
from typing import Annotated, NamedTuple

from pydantic import Field

SHORTEST_TICK, LONGEST_TICK = 1.0, 15.0
RECENT_TICKS = 512
DAY_SLOTS = 288
FEATURES = 10
UNSEEN = -1.0

_SLOT = 86_400 / DAY_SLOTS
_LEVEL_TICKS = (4, 20, 100, 3000)
"""Each level is a moving average over about this many ticks."""
_ERROR_TICKS = (240, 4000)
_PEAK_TICKS = 40
_DAY_WEIGHT = 0.3
_FORGETTING = 0.999
_TRAINED_EVERY = 3
"""Neighbouring examples are nearly the same, so after the first few hundred only some are trained on."""
_PRIOR = 2.0
_LARGEST_FEATURE = 20.0
_SHORTEST_CYCLE, _LONGEST_CYCLE = 8, RECENT_TICKS // 2
_LAGS_A_TICK = 2
_CYCLE_FIT = 0.35
"""A cycle must explain the demand this much better than a shift by half of it does."""
_LARGEST_WEIGHT = 1e3

_Amount = Annotated[float, Field(ge=UNSEEN, le=1e16)]
_Size = Annotated[float, Field(ge=0, le=1e16)]
_Count = Annotated[int, Field(ge=0, le=10**12)]
_Day = Annotated[list[_Amount], Field(min_length=DAY_SLOTS, max_length=DAY_SLOTS)]
_Vector = Annotated[
    list[Annotated[float, Field(ge=-_LARGEST_WEIGHT, le=_LARGEST_WEIGHT)]],
    Field(min_length=FEATURES, max_length=FEATURES),
]


@dataclass(slots=True)
class Regression:
    """Holds a linear model that recursive least squares keeps fitted to recent examples."""

    weights: _Vector
    covariance: Annotated[list[_Vector], Field(min_length=FEATURES, max_length=FEATURES)] = field(
        default_factory=lambda: [[_PRIOR * (i == j) for j in range(FEATURES)] for i in range(FEATURES)]
    )
    errors: Annotated[list[_Size], Field(min_length=2, max_length=2)] = field(
        default_factory=lambda: [0.1] * len(_ERROR_TICKS)
    )
    """These are moving averages of the size of the model's errors."""
    examples: _Count = 0

    def check(self, features: list[float], actual: float) -> None:
        """Compares a prediction with what has happened, and learns from that."""
        error = actual - self.predict(features)
        self.examples += 1
        self.errors = [
            old + (abs(error) - old) / min(span, self.examples + 10)
            for old, span in zip(self.errors, _ERROR_TICKS, strict=True)
        ]
        if self.examples < RECENT_TICKS or not self.examples % _TRAINED_EVERY:
            self._train(features, error)

    def predict(self, features: list[float]) -> float:
        return sum(map(mul, self.weights, features), 0.0)

    def _train(self, features: list[float], error: float) -> None:
        gains = [sum(map(mul, row, features)) for row in self.covariance]
        scale = 1 / (1 + max(sum(map(mul, gains, features)), 0.0))
        weights = [weight + gain * scale * error for weight, gain in zip(self.weights, gains, strict=True)]
        if not sum(map(abs, weights)) < _LARGEST_WEIGHT:
            return
        self.weights = weights
        # A feature that never varies must not make the model ever less sure of itself.
        grows = [_FORGETTING**-0.5 if row[i] < _PRIOR else 1.0 for i, row in enumerate(self.covariance)]
        self.covariance = [
            [
                (value - own * gain * scale) * (own_growth * growth)
                for value, gain, growth in zip(row, gains, grows, strict=True)
            ]
            for row, own, own_growth in zip(self.covariance, gains, grows, strict=True)
        ]


@dataclass(slots=True)
class ForecastState:
    """Holds all that a forecast has learned. Its fields are part of a stored format."""

    tick: Annotated[float, Field(ge=SHORTEST_TICK, le=LONGEST_TICK)]
    last_tick: _Count = 0
    """This numbers the latest tick, counting from 1970."""
    ticks_seen: _Count = 0
    recent: Annotated[list[_Amount], Field(max_length=RECENT_TICKS)] = field(default_factory=list)
    levels: Annotated[list[_Size], Field(min_length=4, max_length=4)] = field(
        default_factory=lambda: [0.0] * len(_LEVEL_TICKS)
    )
    day_means: _Day = field(default_factory=lambda: [UNSEEN] * DAY_SLOTS)
    day_peaks: _Day = field(default_factory=lambda: [UNSEEN] * DAY_SLOTS)
    cycle: Annotated[int, Field(ge=0, le=_LONGEST_CYCLE)] = 0
    """The demand repeats after this many ticks, or not at all if this is 0."""
    plain: Regression = field(default_factory=lambda: Regression([0.0, 1.0] + [0.0] * (FEATURES - 2)))
    cyclic: Regression = field(default_factory=lambda: Regression([0.0] * (FEATURES - 1) + [1.0]))


class Forecast(NamedTuple):
    """Holds a predicted peak and its typical error, both in the unit of the demand."""

    peak: float
    error: float


class _Prediction(NamedTuple):
    """Holds a prediction until it can be checked. It covers the ticks after `made` up to `due`."""

    made: int
    due: int
    model: Regression
    features: list[float]
    base: float
    unit: float


class Forecaster:
    """Learns from the demand of each tick, and predicts the coming peak."""

    def __init__(self, state: ForecastState) -> None:
        self.state = state
        self._unchecked: deque[_Prediction] = deque()
        self._slot, self._in_slot = -1, list[float]()
        self._misfits = [math.inf] * (_LONGEST_CYCLE + 1)
        self._lag = _SHORTEST_CYCLE // 2

    @property
    def usual(self) -> float:
        """Returns the mean demand of about the last 3,000 ticks."""
        return self.state.levels[-1]

    def add(self, tick: int, ticks: int, demand: float, startup: float, floor: float) -> Forecast:
        """Takes the mean demand of the `ticks` ticks that end with `tick`, and returns the new forecast.

        Differences of less than `floor` hardly matter, since it is a small part of one replica's load.
        """
        state = self.state
        self._skip(tick - ticks - state.last_tick)
        state.last_tick, state.ticks_seen = tick, state.ticks_seen + ticks
        state.recent += [demand] * min(ticks, RECENT_TICKS)
        del state.recent[:-RECENT_TICKS]
        state.levels = [
            level + (demand - level) * min(ticks / min(span, state.ticks_seen), 1)
            for level, span in zip(state.levels, _LEVEL_TICKS, strict=True)
        ]
        self._note_time_of_day(tick * state.tick, demand)
        self._seek_cycle()
        while self._unchecked and self._unchecked[0].due <= tick:
            self._check(self._unchecked.popleft())
        ahead = min(math.ceil(startup / state.tick) + max(ticks, 2), _LONGEST_CYCLE)
        prediction = self._predict(ahead, floor)
        self._unchecked.append(prediction)
        peak = prediction.base + prediction.unit * prediction.model.predict(prediction.features)
        return Forecast(max(peak, 0.0), _mean(prediction.model.errors) * prediction.unit)

    def _skip(self, missed: int) -> None:
        """Passes over ticks with no data. Nothing is learned from them, but a cycle keeps its phase."""
        if missed:
            state, recent = self.state, self.state.recent
            self._unchecked.clear()
            if recent and 0 < missed < _LONGEST_CYCLE:
                for _ in range(missed):
                    recent.append(recent[-min(state.cycle or 1, len(recent))])
            else:
                recent.clear()
                state.cycle = 0

    def _note_time_of_day(self, time: float, demand: float) -> None:
        slot, seen, state = int(time // _SLOT) % DAY_SLOTS, self._in_slot, self.state
        if slot != self._slot:
            for profile, summary in ((state.day_means, _mean), (state.day_peaks, max)) if seen else ():
                old, new = profile[self._slot], summary(seen)
                profile[self._slot] = new if old == UNSEEN else old + (new - old) * _DAY_WEIGHT
            self._slot, self._in_slot = slot, []
        self._in_slot.append(demand)

    def _seek_cycle(self) -> None:
        """Measures how well a few more lags fit, and chooses a cycle each time that all have been tried."""
        recent, misfits = self.state.recent, self._misfits
        lags = _LAGS_A_TICK if len(recent) == RECENT_TICKS else 2 * _LAGS_A_TICK
        for lag in range(self._lag, min(self._lag + lags, len(recent) // 2 + 1)):
            count = min(len(recent) - lag, _LONGEST_CYCLE)
            misfits[lag] = math.dist(recent[-count:], recent[-count - lag : -lag]) / math.sqrt(count)
        self._lag += lags
        if self._lag > (longest := len(recent) // 2):
            self._lag = _SHORTEST_CYCLE // 2
            fits = [
                (misfits[lag] / misfits[lag // 2] + lag / 10_000, lag)  # Of equal fits, the shortest wins.
                for lag in range(_SHORTEST_CYCLE, longest + 1)
                if misfits[lag] < _CYCLE_FIT * misfits[lag // 2]
            ]
            self.state.cycle = min(fits)[1] if fits else 0

    def _predict(self, ahead: int, floor: float) -> _Prediction:
        state, recent = self.state, self.state.recent
        quick, base, slow, usual = state.levels
        # Errors grow with the demand, but a quiet time may end with a burst of the usual size.
        last, unit = recent[-1], (base + usual) / 2 + floor
        now = state.last_tick * state.tick
        slots = range(int(now // _SLOT), int((now + ahead * state.tick) // _SLOT) + 1)
        then = state.day_means[slots[0] % DAY_SLOTS]
        coming = [state.day_peaks[slot % DAY_SLOTS] for slot in slots]
        has_days = then != UNSEEN and UNSEEN not in coming
        lag = state.cycle
        model = state.cyclic if lag else state.plain
        differences = [
            unit,
            last - base,
            quick - base,
            slow - base,
            max(recent[-_PEAK_TICKS:]) - base,
            usual - base,
            model.errors[0] * unit,
            max(coming) - then if has_days else 0.0,
            max(coming) - base if has_days else 0.0,
            max(recent[-lag - 1 : min(ahead - lag + 1, 0) or None]) - base if lag else 0.0,
        ]
        features = [min(max(value / unit, -_LARGEST_FEATURE), _LARGEST_FEATURE) for value in differences]
        return _Prediction(state.last_tick, state.last_tick + ahead, model, features, base, unit)

    def _check(self, prediction: _Prediction) -> None:
        state = self.state
        made, due, model, features, base, unit = prediction
        if happened := state.recent[made - state.last_tick : due - state.last_tick or None]:
            model.check(features, min((max(happened) - base) / unit, _LARGEST_FEATURE))


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
