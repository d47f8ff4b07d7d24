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

SLICES = 600
_DISTINCT_VALUES = 128
"""One slice of a percentile keeps this many distinct values. Beyond that, its values are rounded up."""


class Window(ABC):
    """Cuts time into slices for a subclass, which aggregates them. Times must not run backwards."""

    __slots__ = ("_at", "_ends", "_length", "_open_since", "_value", "_whole_since", "missing")

    def __init__(self, length: float) -> None:
        self._length = max(round(length * 1e6), 1)
        self.missing = self._length / 1e6
        """These seconds must pass, with no value unknown, until the whole window has been observed."""
        self._at = 0
        self._value: float | None = None
        self._whole_since: int | None = None
        self._open_since: int | None = None
        self._ends = array("q")
        """It holds each closed slice's start and end, oldest first. Tuples would take 5 times the memory."""

    def add(self, at: float, value: float | None, partial: bool = False) -> None:
        """Moves the window's end to `at`. `value` holds from then on, and None means unknown."""
        now, last, held, length, ends = round(at * 1e6), self._at, self._value, self._length, self._ends
        if held is None:
            if self._open_since is not None and (now - self._open_since) * SLICES >= length:
                self._end_slice(last)
        elif (now - last) * SLICES >= length:
            # A long sample gets a slice to itself, which can be cut exactly.
            if self._open_since is not None:
                self._end_slice(last)
            self._append(held, now - last)
            ends.fromlist([last, now])
        else:
            if self._open_since is None:
                self._open_since = last
            self._extend(held, now - last)
            if (now - self._open_since) * SLICES >= length:
                self._end_slice(now)
        while ends and ends[1] <= now - length:
            del ends[:2]
            self._drop()
        if value is None or partial:
            self._whole_since = None
            self.missing = length / 1e6
        else:
            if self._whole_since is None:
                self._whole_since = now
            left = length - now + self._whole_since
            self.missing = left / 1e6 if left > 0 else 0.0
        self._at, self._value = now, value

    def read(self) -> float | None:
        """Returns the aggregate of the known values, or None while the latest sample is unknown."""
        if self._value is None:
            return None
        ends, since = self._ends, self._at - self._length
        inside = (ends[1] - since) / (ends[1] - ends[0]) if ends and ends[0] < since else 1.0
        return self._aggregate(self._value, inside)

    def _append(self, value: float, weight: int) -> None:
        """Adds a closed slice with a single value. No slice is open."""
        self._extend(value, weight)
        self._close()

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
    if aggregate == "avg":
        return _Mean(length)
    if aggregate in ("min", "max"):
        return _Extreme(length, 1 if aggregate == "max" else -1)
    return _Percentile(length, int(aggregate.removeprefix("p")))


class _Mean(Window):
    """Computes an average, with a queue of slices that is made of two stacks.

    It never subtracts a value, so a huge one causes no rounding error after it has left the window. An area
    is a value times its weight, scaled by `_share` so that the sum for a window cannot overflow.
    """

    __slots__ = (
        "_area",
        "_newer",
        "_older",
        "_open_area",
        "_open_weight",
        "_same",
        "_same_for",
        "_share",
        "_weight",
    )

    def __init__(self, length: float) -> None:
        super().__init__(length)
        self._share = 0.5 / self._length
        self._open_area, self._open_weight = 0.0, 0
        self._newer = array("d")
        """This holds the mean and the weight of each newer slice, oldest first."""
        self._older = array("d")
        """This holds three numbers for each older slice, oldest last: the area of the newer slices in this
        array, and its own mean and weight."""
        self._area = 0.0
        """This is the area of the slices in `_newer`."""
        self._weight = 0.0
        """This is the weight of all closed slices, which is a whole number and so exact."""
        self._same, self._same_for = 0.0, 0
        """The latest values, of this much weight, are equal. A constant must average to exactly itself."""

    def _extend(self, value: float, weight: int) -> None:
        if weight:
            self._same, self._same_for = value, self._same_for + weight if value == self._same else weight
            self._open_area += value * (weight * self._share)
            self._open_weight += weight

    def _close(self) -> None:
        weight = self._open_weight
        self._newer.extend((self._open_area / (weight * self._share) if weight else 0.0, weight))
        self._area += self._open_area
        self._weight += weight
        self._open_area, self._open_weight = 0.0, 0

    def _append(self, value: float, weight: int) -> None:
        self._same, self._same_for = value, self._same_for + weight if value == self._same else weight
        self._newer.fromlist([value, weight])
        self._area += value * (weight * self._share)
        self._weight += weight

    def _drop(self) -> None:
        older = self._older or self._refill()
        self._weight -= older[-1]
        del older[-3:]

    def _refill(self) -> "array[float]":
        newer, older, area = self._newer, self._older, 0.0
        while newer:
            weight, mean = newer.pop(), newer.pop()
            older.fromlist([area, mean, weight])
            area += mean * (weight * self._share)
        self._area = 0.0
        return older

    def _aggregate(self, latest: float, inside: float) -> float:
        area, weight = self._open_area, self._weight + self._open_weight
        if older := self._older or self._refill():
            weight -= older[-1] * (1 - inside)
            area += self._area + older[-3] + older[-2] * (older[-1] * inside * self._share)
        if not weight:
            return latest
        return self._same if self._same_for >= weight - 0.5 else area / (weight * self._share)


class _Extreme(Window):
    """Computes a maximum, or a minimum if `sign` is -1. It keeps the slices that no newer one exceeds."""

    __slots__ = ("_closed", "_dropped", "_numbers", "_open", "_peaks", "_sign")

    def __init__(self, length: float, sign: int) -> None:
        super().__init__(length)
        self._sign = sign
        self._open = -math.inf
        self._peaks, self._numbers = array("d"), array("q")
        """These hold the peak and the serial number of each such slice, oldest and highest first."""
        self._closed = self._dropped = 0

    def _extend(self, value: float, weight: int) -> None:
        self._open = max(self._open, self._sign * value)

    def _close(self) -> None:
        while self._peaks and self._peaks[-1] <= self._open:
            del self._peaks[-1], self._numbers[-1]
        self._peaks.append(self._open)
        self._numbers.append(self._closed)
        self._open, self._closed = -math.inf, self._closed + 1

    def _drop(self) -> None:
        if self._numbers[0] == self._dropped:
            del self._peaks[0], self._numbers[0]
        self._dropped += 1

    def _aggregate(self, latest: float, inside: float) -> float:
        return self._sign * max(self._sign * latest, self._open, *self._peaks[:1])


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
