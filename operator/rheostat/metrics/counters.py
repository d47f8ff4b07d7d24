"""Turns a counter's totals into rates."""

from rheostat.metrics.series import Series

_GONE_KEPT = 256
"""Series that have left the page are remembered: this many, or as many as the last page had."""
_LARGE = 100
"""A process that has just started can plausibly count up to this between two samples."""
_RECENT = 20
"""The number of samples for which a fall is remembered."""


class Rates:
    """Follows each series of one counter on one target, so that one's reset hides no other's rise.

    A total also falls when several worker processes take turns to answer, each with a count of its own.
    Read as a restart, that would turn a whole total into one interval's rise. Two signs give it away: a large
    total that keeps more than half of its value, and falls that keep coming, each to a total no lower than
    the last.
    """

    __slots__ = ("_at", "_erratic_for", "_falls", "_gone", "_samples", "_totals")

    def __init__(self) -> None:
        self._at: float | None = None
        self._totals: dict[int, float] = {}
        self._gone: dict[int, float] = {}
        self._samples = self._erratic_for = 0
        self._falls: dict[int, tuple[int, float, int]] = {}
        """For each series that fell recently: at which sample, to what, and how many falls that makes."""

    @property
    def erratic(self) -> bool:
        """Whether the latest rates are meaningless, because the totals do not behave as one counter's."""
        return self._erratic_for > 0

    def advance(self, series: Series, now: float) -> Series | None:
        """Each series' rise a second since the last call, however long ago. The first call gives None."""
        rates = None
        if self._at is not None:
            if now <= self._at:
                return None  # The totals are kept, so the next rate includes this rise.
            self._samples += 1
            self._erratic_for -= self.erratic
            if self._falls:
                self._falls = {
                    key: fall for key, fall in self._falls.items() if self._samples - fall[0] < _RECENT
                }
            rates = {labels: self._rise(hash(labels), at) / (now - self._at) for labels, at in series.items()}
        totals = {hash(labels): total for labels, total in series.items()}
        if totals.keys() != self._totals.keys():
            gone = [item for item in (self._gone | self._totals).items() if item[0] not in totals]
            self._gone = dict(gone[-max(len(self._totals), _GONE_KEPT) :])
        self._at, self._totals = now, totals
        return rates

    def _rise(self, key: int, total: float) -> float:
        if self._gone.get(key) == total:
            # A page that briefly lacked the series, or a restart and as many events again. The whole total
            # would be a false spike and 0 might hide work, so it counts as the least that is activity.
            return min(abs(total), 1.0)
        before = self._totals.get(key, self._gone.get(key, 0.0))
        if total >= before:
            return total - before
        self._judge_fall(key, before, total)
        return abs(total)

    def _judge_fall(self, key: int, before: float, total: float) -> None:
        _, last_low, falls = self._falls.get(key, (0, 0.0, 0))
        falls = falls + 1 if total >= last_low > 0 else 1
        self._falls[key] = self._samples, total, falls
        if falls > (1 if total >= _LARGE else 2):
            self._erratic_for = _RECENT
        elif total >= _LARGE and total > before / 2:
            self._erratic_for = max(self._erratic_for, 2)  # The next sample may jump back to the other total.
