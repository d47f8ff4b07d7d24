"""Combines the pods' samples of one metric into one value, which is updated one pod at a time."""

from bisect import bisect_left, insort

from rheostat.metrics.buckets import TOO_MANY_BUCKETS, Bounds, Buckets, exceeds_limits, merge
from rheostat.metrics.policy import Reduction
from rheostat.metrics.samples import Period

NO_OBSERVATIONS = "its histogram has no observations in the period `over`"
_SCALE = 2**40


class Aggregate:
    """Combines the pods' values of one metric, and is updated one value at a time.

    Sums are kept as exact integers. A running float would drift, and idle pods would never add up to 0 again.
    """

    __slots__ = ("_count", "_ordered", "_reduction", "_scale", "_total", "value")

    why = "the sum is too large"
    """This says why there is no value although pods give data."""

    def __init__(self, reduction: Reduction) -> None:
        self.value: float | None = None
        """This is None if there are no values, or if the sum is too large for a double."""
        self._reduction = reduction
        self._count = self._total = 0
        self._scale = 1
        """The total counts in this fraction of one. It is the finest power of two that a value has needed."""
        self._ordered: list[float] | None = [] if reduction in ("min", "max") else None

    def replace(self, old: float | None, new: float | None) -> None:
        """Replaces one pod's value. None means that the pod had no value, or has none now."""
        if self._ordered is not None:
            if old is not None:
                del self._ordered[bisect_left(self._ordered, old)]
            if new is not None:
                insort(self._ordered, new)
            self.value = self._ordered[0 if self._reduction == "min" else -1] if self._ordered else None
            return
        self._count += (new is not None) - (old is not None)
        for value in (new, old and -old):
            if value:
                numerator, denominator = value.as_integer_ratio()
                if denominator > self._scale:
                    self._total, self._scale = self._total * (denominator // self._scale), denominator
                self._total += numerator * (self._scale // denominator)
        divisor = self._count if self._reduction == "avg" else 1
        try:
            self.value = self._total / (divisor * self._scale) if self._count else None
        except OverflowError:
            self.value = None


class MergedQuantile:
    """Takes a quantile over the buckets of all pods, because the pods' own quantiles cannot be combined.

    Counts are added as scaled integers. Running floats would drift, and idle pods would never be empty again.
    """

    __slots__ = ("_if_absent", "_pods", "_sums", "quantile", "value", "why")

    def __init__(self, quantile: float, if_absent: float | None) -> None:
        self.quantile, self._if_absent = quantile, if_absent
        self.value: float | None = None
        self.why = NO_OBSERVATIONS
        """This says why there is no value although pods give data."""
        self._pods = 0
        self._sums: dict[Bounds, list[int]] = {}

    def replace(self, old: Period | None, new: Period | None) -> None:
        """Replaces one pod's observations. None means that the pod gave no data, or gives none now."""
        for period, sign in ((old, -1), (new, 1)):
            if period is not None:
                self._pods += sign
                if period.buckets is not None:
                    self._add(period.buckets, sign)
        if exceeds_limits(self._sums):
            self.value, self.why = None, TOO_MANY_BUCKETS
            return
        merged = self.buckets()
        absent = self._if_absent if self._pods else None
        self.value, self.why = merged.quantile(self.quantile) if merged else absent, NO_OBSERVATIONS

    def buckets(self) -> Buckets | None:
        """Returns the observations of all pods, or None if there are none."""
        return merge(
            Buckets(bounds, [count / _SCALE for count in sums]) for bounds, sums in self._sums.items()
        )

    def _add(self, buckets: Buckets, sign: int) -> None:
        sums = self._sums.setdefault(buckets.bounds, [0] * len(buckets.counts))
        for index, count in enumerate(buckets.counts):
            sums[index] += sign * round(count * _SCALE)
        if not sums[-1]:
            del self._sums[buckets.bounds]
