"""Aggregates one metric over a sliding window of time.

A sample's value holds until the next sample, so aggregates are weighted by time. Samples are grouped into at
most twice `SLICES` slices, however long the window is and however fast they arrive. Each slice enters the
aggregate once and leaves it once, so reading the aggregate never scans the window.

Times are kept as whole microseconds, so that weights add up and cancel exactly.
"""

import math
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Callable

SLICES = 600
_DISTINCT_VALUES = 128
"""One slice of a percentile keeps this many distinct values. Beyond that, its values are rounded up."""


class Window(ABC):
    """Cuts time into slices for a subclass, which aggregates them. Times must not run backwards."""

    __slots__ = ("_at", "_ends", "_length", "_open_since", "_value", "_whole_since")

    def __init__(self, length: float) -> None:
        self._length = max(round(length * 1e6), 1)
        self._at = 0
        self._value: float | None = None
        self._whole_since: int | None = None
        self._open_since: int | None = None
        self._ends = array("q")
        """It holds each closed slice's start and end, oldest first. Tuples would take 5 times the memory."""

    def add(self, at: float, value: float | None, *, partial: bool = False) -> None:
        """Moves the window's end to `at`. `value` holds from then on, and None means unknown."""
        now = round(at * 1e6)
        if self._value is not None:
            self._hold(self._value, now)
        if self._open_since is not None and (now - self._open_since) * SLICES >= self._length:
            self._end_slice(self._at if self._value is None else now)
        while self._ends and self._ends[1] <= now - self._length:
            del self._ends[:2]
            self._drop()
        if value is None or partial:
            self._whole_since = None
        elif self._whole_since is None:
            self._whole_since = now
        self._at, self._value = now, value

    @property
    def missing(self) -> float:
        """Returns the seconds until the whole window has been observed, if no value is unknown meanwhile."""
        observed = 0 if self._whole_since is None else self._at - self._whole_since
        return max(self._length - observed, 0) / 1e6

    def read(self) -> float | None:
        """Returns the aggregate of the known values, or None while the latest sample is unknown."""
        if self._value is None:
            return None
        inside = 1.0
        if self._ends:
            start, end = self._ends[:2]
            if start < self._at - self._length:
                inside = (end - self._at + self._length) / (end - start)
        return self._aggregate(self._value, inside)

    def _hold(self, value: float, until: int) -> None:
        if self._open_since is not None and (until - self._at) * SLICES >= self._length:
            self._end_slice(self._at)  # A long sample gets a slice to itself, which can be cut exactly.
        if self._open_since is None:
            self._open_since = self._at
        self._extend(value, until - self._at)

    def _end_slice(self, end: int) -> None:
        assert self._open_since is not None
        self._close()
        self._ends.extend((self._open_since, end))
        self._open_since = None

    @abstractmethod
    def _extend(self, value: float, weight: int) -> None:
        """Adds a value that held for `weight` microseconds to the open slice."""

    @abstractmethod
    def _close(self) -> None:
        """Makes the open slice the newest closed one."""

    @abstractmethod
    def _drop(self) -> None:
        """Forgets the oldest closed slice."""

    @abstractmethod
    def _aggregate(self, latest: float, inside: float) -> float:
        """Returns the aggregate. `inside` is the share of the oldest closed slice that is in the window."""


def new_window(length: float, aggregate: str) -> Window:
    """Returns a window for `aggregate`, which is avg, min, max or a percentile such as p95."""
    if aggregate in _FOLDS:
        return _Folded(length, _FOLDS[aggregate])
    return _Percentile(length, int(aggregate.removeprefix("p")))


_Part = tuple[float, float]
"""A part is a value together with its weight."""
_Fold = Callable[[_Part, _Part], _Part]


def _mean(first: _Part, second: _Part) -> _Part:
    weight = first[1] + second[1]
    if first[0] == second[0] or not weight:  # A constant must average to exactly itself.
        return second[0], weight
    return first[0] * (first[1] / weight) + second[0] * (second[1] / weight), weight


_FOLDS: dict[str, _Fold] = {"avg": _mean, "min": min, "max": max}


class _Folded(Window):
    """Computes an average, a minimum or a maximum, with a queue that is made of two stacks.

    It never subtracts, so a huge value causes no rounding error after it has left the window.
    """

    __slots__ = ("_fold", "_newer", "_newer_total", "_older", "_open")

    def __init__(self, length: float, fold: _Fold) -> None:
        super().__init__(length)
        self._fold = fold
        self._open: _Part | None = None
        self._newer = array("d")
        """This holds the value and the weight of each slice, oldest first."""
        self._newer_total: _Part | None = None
        self._older = array("d")
        """This holds four numbers for each slice, oldest last: its own value and weight, and then those of
        the slice combined with the newer slices in this array."""

    def _join(self, first: _Part | None, second: _Part) -> _Part:
        return second if first is None else self._fold(first, second)

    def _extend(self, value: float, weight: int) -> None:
        self._open = self._join(self._open, (value, weight))

    def _close(self) -> None:
        assert self._open is not None
        self._newer.extend(self._open)
        self._newer_total = self._join(self._newer_total, self._open)
        self._open = None
        self._refill()

    def _drop(self) -> None:
        del self._older[-4:]
        self._refill()

    def _refill(self) -> None:
        if not self._older:
            total = None
            for part in zip(self._newer[-2::-2], self._newer[::-2], strict=True):
                total = self._join(total, part)
                self._older.extend(part + total)
            self._newer, self._newer_total = array("d"), None

    def _aggregate(self, latest: float, inside: float) -> float:
        total, older = self._join(self._newer_total, self._join(self._open, (latest, 0))), self._older
        if len(older) > 4:
            total = self._fold((older[-6], older[-5]), total)
        if older:
            total = self._fold((older[-4], older[-3] * inside), total)
        return total[0]


class _Percentile(Window):
    """Computes a percentile. It keeps the weight of each value in sorted order, with a moving cursor."""

    __slots__ = ("_below", "_bits", "_closed", "_cursor", "_open", "_rank", "_total", "_values", "_weights")

    def __init__(self, length: float, rank: int) -> None:
        super().__init__(length)
        self._rank = rank
        self._open: dict[float, int] = {}
        self._bits: int | None = None
        """This is the number of significant bits in the open slice, once its values have been rounded."""
        self._closed: list[tuple[array[float], array[int]]] = []
        """Time that has left the window is subtracted from the oldest slice's weights."""
        self._values = array("d")
        self._weights = array("q")
        self._total = 0
        self._cursor = 0
        self._below = 0
        """This is the total weight of the values before the cursor."""

    def _extend(self, value: float, weight: int) -> None:
        self._put(value, weight)
        while len(self._open) > _DISTINCT_VALUES:
            self._bits = 10 if self._bits is None else self._bits - 1
            finer, self._open = self._open, {}
            for exact, its_weight in finer.items():
                self._count(exact, -its_weight)
                self._put(exact, its_weight)

    def _put(self, value: float, weight: int) -> None:
        if self._bits is not None:
            value = _rounded_up(value, self._bits)
        self._open[value] = self._open.get(value, 0) + weight
        self._count(value, weight)

    def _close(self) -> None:
        self._closed.append((array("d", self._open), array("q", self._open.values())))
        self._open, self._bits = {}, None

    def _drop(self) -> None:
        for value, weight in zip(*self._closed.pop(0), strict=True):
            self._count(value, -weight)

    def _aggregate(self, latest: float, inside: float) -> float:
        if inside < 1:
            start, end = self._ends[:2]
            self._trim_oldest(round((end - start) * inside))
        if not self._total:
            return latest
        wanted = self._total * self._rank
        while self._below * 100 >= wanted:
            self._cursor -= 1
            self._below -= self._weights[self._cursor]
        while (self._below + self._weights[self._cursor]) * 100 < wanted:
            self._below += self._weights[self._cursor]
            self._cursor += 1
        return self._values[self._cursor]

    def _trim_oldest(self, keep: int) -> None:
        """Shortens the oldest slice to `keep` microseconds, if it has a single value.

        A slice with several values is short, so it stays whole until it has left the window.
        """
        values, weights = self._closed[0]
        if len(values) == 1 and keep < weights[0]:
            self._count(values[0], keep - weights[0])
            weights[0] = keep

    def _count(self, value: float, weight: int) -> None:
        if not weight:
            return
        index = bisect_left(self._values, value)
        before = index < self._cursor
        if index == len(self._values) or self._values[index] != value:
            self._values.insert(index, value)
            self._weights.insert(index, 0)
            self._cursor += before
        self._weights[index] += weight
        self._total += weight
        self._below += weight * before
        if not self._weights[index]:
            del self._values[index], self._weights[index]
            self._cursor -= before


def _rounded_up(value: float, bits: int) -> float:
    """Rounds up to this many significant bits. Below one bit, it rounds to ever fewer powers of two."""
    fraction, exponent = math.frexp(value)
    if bits < 1:
        step = 2**-bits
        exponent = -(-exponent // step) * step if value > 0 else (exponent - 1) // step * step
        return math.copysign(math.ldexp(1, min(exponent, 1023)), value) if value else 0.0
    return math.ldexp(math.ceil(fraction * 2**bits), min(exponent, 1023) - bits)
