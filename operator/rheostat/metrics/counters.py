"""Turns the totals of a counter into rates, through restarts and gaps."""

from typing import Any

from rheostat.metrics.series import Series

_NOTHING: Any = {}
"""Counters share this dict in place of an empty one of their own. It is never changed."""
_GONE_KEPT = 256
"""At least this many series are remembered after they have disappeared from the page."""
_LARGE = 100
"""A process that has just started can plausibly count up to this between two samples."""
_RECENT = 20
"""A decrease of a total is remembered for this many samples."""


class CounterRates:
    """Turns the totals of one counter on one target into rates.

    Each series is followed by itself, so the reset of one cannot hide the increase of another.

    A total also decreases when several worker processes take turns to answer, each with its own count. If
    that were read as a restart, the whole total would become one interval's increase. Two signs reveal it:
    a large total keeps more than half of its value, or decreases repeat and never end below the one before.
    """

    __slots__ = ("_at", "_erratic_for", "_falls", "_gone", "_samples", "_totals")

    def __init__(self) -> None:
        self._at: float | None = None
        self._totals: dict[int, float] = {}
        self._gone: dict[int, float] = _NOTHING
        self._samples = self._erratic_for = 0
        self._falls: dict[int, tuple[int, float, int]] = _NOTHING
        """For each series that fell recently, this holds the sample number, the total and the fall count."""

    @property
    def erratic(self) -> bool:
        """Returns whether the rates are meaningless, because the totals do not behave like one counter's."""
        return self._erratic_for > 0

    def advance(self, series: Series, now: float) -> Series | None:
        """Returns each series' increase per second since the last call. The first call returns None."""
        rates, keys = None, list(map(hash, series))
        totals = dict(zip(keys, series.values(), strict=True))
        if self._at is not None:
            if now <= self._at:
                return None  # The totals are kept, so the next rate includes this rise.
            self._samples += 1
            self._erratic_for -= self.erratic
            if self._falls:
                self._falls = {
                    key: fall for key, fall in self._falls.items() if self._samples - fall[0] < _RECENT
                }
            seconds = now - self._at
            rates = {
                labels: self._rise(key, totals[key]) / seconds
                for labels, key in zip(series, keys, strict=True)
            }
        if (self._totals or self._gone) and totals.keys() != self._totals.keys():
            gone = [item for item in (self._gone | self._totals).items() if item[0] not in totals]
            self._gone = dict(gone[-max(len(self._totals), _GONE_KEPT) :])
        self._at, self._totals = now, totals
        return rates

    def _rise(self, key: int, total: float) -> float:
        if self._gone.get(key) == total:
            # Either the page briefly lacked the series, or the process restarted and counted as much again.
            # The whole total would be a false spike and 0 might hide work, so this counts as one event.
            return min(abs(total), 1.0)
        before = self._totals.get(key, self._gone.get(key, 0.0))
        if total >= before:
            return total - before
        self._judge_fall(key, before, total)
        return abs(total)

    def _judge_fall(self, key: int, before: float, total: float) -> None:
        _, last_low, falls = self._falls.get(key, (0, 0.0, 0))
        falls = falls + 1 if total >= last_low > 0 else 1
        if self._falls is _NOTHING:
            self._falls = {}
        self._falls[key] = self._samples, total, falls
        if falls > (1 if total >= _LARGE else 2):
            self._erratic_for = _RECENT
        elif total >= _LARGE and total > before / 2:
            self._erratic_for = max(self._erratic_for, 2)  # The next sample may jump back to the other total.
