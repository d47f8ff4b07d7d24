"""Describes the requests that a simulated workload gets, and feeds them to a queue as time passes.

A `RequestLog` has the time of each request. A `CountedLoad` has a count for each interval, and spreads
exactly that many requests at random over it. The random numbers are seeded, so a run can be repeated.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import Random

from rheostat.authoring.simulation.queues import DiffusionQueue, RequestQueue, Totals
from rheostat.authoring.simulation.trace import REQUESTS, Trace, step_ends

_EXACT_REQUESTS = 4_000_000
"""A load of up to this many requests is simulated request by request."""
_EXACT_RATE = 8.0
"""A larger load is too, while it has at most this many requests a second."""
_LONGEST_SPAN = 600.0


class Feed(ABC):
    """Runs one load through a queue. Times are seconds since the start of the load."""

    def __init__(self, late_after: float) -> None:
        self.totals = Totals(late_after)
        self.now = 0.0
        self._chance = Random(1)
        self.queue: RequestQueue | DiffusionQueue = RequestQueue(self.totals, self._chance)

    @abstractmethod
    def next_arrival(self, before: float) -> float | None:
        """Returns when the next request arrives, if that is before the given time."""

    @abstractmethod
    def advance(self, end: float) -> None:
        """Lets the requests up to `end` arrive, and serves them."""

    def resize(self, slots: int) -> None:
        if slots != self.queue.slots:
            self.queue.resize(self.now, slots)


@dataclass(frozen=True)
class RequestLog:
    """Holds the time of each request, in seconds since the epoch and in rising order."""

    arrivals: Sequence[float]
    service: float | Sequence[float]
    """This is the mean of exponential service times, or each request's own."""
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> float:
        return math.floor(self.arrivals[0])

    @property
    def end(self) -> float:
        return math.floor(self.arrivals[-1]) + 1

    def feed(self, late_after: float) -> Feed:
        return _LogFeed(self, late_after)


@dataclass(frozen=True)
class CountedLoad:
    """Holds the number of requests in each interval. There is one more time than there are counts."""

    times: Sequence[float]
    counts: Sequence[float]
    service: float
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> float:
        return self.times[0]

    @property
    def end(self) -> float:
        return self.times[-1]

    def rates(self, step: float) -> Trace:
        """Returns the mean request rate in each step, for a replay without the queue model."""
        totals = list(accumulate(self.counts, initial=0.0))

        def total(time: float) -> float:
            row = min(bisect_right(self.times, time), len(self.counts)) - 1
            start, end = self.times[row : row + 2]
            return totals[row] + self.counts[row] * (time - start) / (end - start)

        times = [self.start + end for end in step_ends(self.end - self.start, step)]
        rates = [(total(end) - total(start)) / (end - start) for start, end in pairwise([self.start, *times])]
        return Trace(times, {REQUESTS: rates}, self.notes, of_arrivals=True, step=step)

    def feed(self, late_after: float) -> Feed:
        return _CountFeed(self, late_after)


Load = RequestLog | CountedLoad


class _LogFeed(Feed):
    """Feeds the queue model with the requests of a log, each at its own time."""

    def __init__(self, log: RequestLog, late_after: float) -> None:
        super().__init__(late_after)
        self._log, self._start = log, log.start
        self._random = Random(0)

    def next_arrival(self, before: float) -> float | None:
        arrivals, index = self._log.arrivals, self.totals.arrived
        time = arrivals[index] - self._start if index < len(arrivals) else math.inf
        return time if time < before else None

    def advance(self, end: float) -> None:
        assert isinstance(self.queue, RequestQueue)
        log, first = self._log, self.totals.arrived
        last = self.totals.arrived = bisect_left(log.arrivals, self._start + end, first)
        times = [time - self._start for time in log.arrivals[first:last]]
        services = (
            log.service[first:last]
            if isinstance(log.service, Sequence)
            else _exponential(self._random, log.service, len(times))
        )
        self.queue.advance(self.now, end, zip(times, services, strict=True))
        self.now = end


class _CountFeed(Feed):
    """Feeds the queue model with requests that arrive at random within each counted interval."""

    def __init__(self, load: CountedLoad, late_after: float) -> None:
        super().__init__(late_after)
        self._service = load.service
        self._random = Random(0)
        self._is_small = math.fsum(load.counts) <= _EXACT_REQUESTS
        self._ends = [time - load.start for time in load.times[1:]] + [math.inf]
        # Fractions of a request are carried over, so that the total is right.
        self._counts = [*(b - a for a, b in pairwise(map(round, accumulate(load.counts, initial=0.0)))), 0]
        self._interval = 0
        self._first: float | None = None
        """This is the time of the next request, once that has been drawn ahead."""

    def next_arrival(self, before: float) -> float | None:
        start, interval = self.now, self._interval
        while self._first is None and start < before:
            end = self._ends[interval]
            if count := self._counts[interval]:
                self._first = start + (end - start) * _least_of(self._random, count)
            start, interval = end, interval + 1
        return self._first if self._first is not None and self._first < before else None

    def advance(self, end: float) -> None:
        while self.now < end:
            interval_end, left = self._ends[self._interval], self._counts[self._interval]
            until = min(end, interval_end, self.now + _LONGEST_SPAN)
            if self._first is not None and self._first > self.now:
                until, count = min(until, self._first), 0
                self._serve(until, count, [])
            else:
                sure = [self.now] if self._first is not None and left else []
                share = (until - self.now) / (interval_end - self.now)
                count, self._first = len(sure) + _binomial(self._random, left - len(sure), share), None
                self._serve(until, count, sure)
            self._counts[self._interval] -= count
            self._interval += until == interval_end
            self.now = until

    def _serve(self, end: float, count: int, sure: list[float]) -> None:
        queue, start, random = self.queue, self.now, self._random
        self.totals.arrived += count
        is_exact = self._is_small or count <= _EXACT_RATE * max(end - start, 1.0)
        if isinstance(queue, RequestQueue) and not is_exact:
            queue = self.queue = DiffusionQueue(self.totals, self._chance, self._service, start, queue)
        elif isinstance(queue, DiffusionQueue) and is_exact and not queue.waiting:
            ends = [start + time for time in _exponential(self._chance, self._service, round(queue.running))]
            slots, queue = queue.slots, RequestQueue(self.totals, self._chance, ends)
            self.queue = queue
            self.resize(slots)
        if isinstance(queue, DiffusionQueue):
            queue.advance(start, end, count)
        else:
            times = sure + sorted([start + (end - start) * random.random() for _ in range(count - len(sure))])
            queue.advance(start, end, zip(times, _exponential(random, self._service, count), strict=True))


def _exponential(random: Random, mean: float, count: int) -> Iterator[float]:
    return iter([-mean * math.log(1.0 - random.random()) for _ in range(count)])


def _least_of(random: Random, count: int) -> float:
    """Returns the least of this many uniform numbers between 0 and 1."""
    return -math.expm1(math.log(1.0 - random.random()) / count)


def _binomial(random: Random, count: int, chance: float) -> int:
    """Returns how many of `count` requests fall into this part of their interval."""
    if chance >= 1:
        return count
    if chance > 0.5:
        return count - _binomial(random, count, 1 - chance)
    if count * chance > 30:
        drawn = random.gauss(count * chance, math.sqrt(count * chance * (1 - chance)))
        return min(max(round(drawn), 0), count)
    taken, position = 0, 0.0
    while (
        taken < count and (position := position + (1 - position) * _least_of(random, count - taken)) < chance
    ):
        taken += 1
    return taken
