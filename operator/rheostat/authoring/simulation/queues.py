"""Models one queue in front of all Ready slots, in two ways. It serves requests in order of arrival.

`RequestQueue` follows every request. It is exact, and takes a microsecond or two for each. `DiffusionQueue`
follows only how many requests there are, in short steps, and draws each step's arrivals and ends
from normal distributions. It needs exponential service times and several requests in a step, and its cost
does not depend on the load. Both are random, because a queue that is nearly full is long mostly by chance.

In both, no request gives up. A pod that is removed finishes its requests, and takes no more.
"""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cache
from operator import itemgetter
from random import Random

_SHORTEST_WAIT = 0.001
_BINS = 100
"""Waits are counted in bins, of which this many span a factor of e."""
_SHORTEST_STEP, _LONGEST_STEP = 0.125, 0.5
"""A step takes half of the service time, within these bounds."""
_AMPLE = 5.0
"""Nothing waits while the slots exceed the load by this many standard deviations."""


class Totals:
    """Adds up what has happened to the requests of one run."""

    def __init__(self, late_after: float) -> None:
        self.late_after = late_after
        self.arrived = 0
        self.late = 0.0
        """This counts the late requests that have started."""
        self.busy_seconds = 0.0
        self.queued_at = -math.inf
        """This is the latest time at which a request was waiting."""
        self._waits: defaultdict[int, float] = defaultdict(float)

    def waited(self, seconds: float, requests: float = 1.0) -> None:
        if seconds > _SHORTEST_WAIT:
            self._waits[round(math.log(seconds) * _BINS)] += requests

    def percentile(self, percent: float) -> float:
        """Returns the wait that this percentage of the requests has not exceeded."""
        longer = self.arrived * (1 - percent / 100)
        for number in sorted(self._waits, reverse=True):
            if (longer := longer - self._waits[number]) < 0:
                return math.exp(number / _BINS)
        return 0.0


class RequestQueue:
    """Serves single requests, each of which is a time of arrival and a service time."""

    def __init__(self, totals: Totals, random: Random, ending_at: Iterable[float] = ()) -> None:
        self.requests: deque[tuple[float, float]] = deque()
        self._totals = totals
        self._random = random
        self._free_at = sorted(ending_at)
        """This is a heap of the time at which each slot is free."""
        self.running = float(len(self._free_at))
        self.slots = len(self._free_at)

    @property
    def waiting(self) -> float:
        return len(self.requests)

    def overdue(self, now: float) -> float:
        """Returns how many of the waiting requests are late already."""
        overdue, latest = len(self.requests), now - self._totals.late_after
        for arrival, _ in reversed(self.requests):
            if arrival < latest:
                break
            overdue -= 1
        return overdue

    def resize(self, now: float, slots: int) -> None:
        if slots > self.slots:
            self._free_at += [now] * (slots - self.slots)
        else:
            self._free_at = self._random.sample(self._free_at, slots)
        heapq.heapify(self._free_at)
        self.slots = slots

    def advance(self, start: float, end: float, arrivals: Iterable[tuple[float, float]]) -> None:
        totals, waiting, free_at = self._totals, self.requests, self._free_at
        waiting.extend(arrivals)
        if not waiting and not self.running:
            return
        work = sum([time - start for time in free_at if time > start])
        while waiting and free_at and free_at[0] < end:
            arrival, service = waiting.popleft()
            if (began := free_at[0]) > arrival:
                totals.waited(began - arrival)
                totals.late += began - arrival > totals.late_after
                totals.queued_at = began
            else:
                began = arrival
            heapq.heapreplace(free_at, began + service)
            work += service
        left = [time - end for time in free_at if time > end]
        totals.busy_seconds += work - sum(left)
        self.running = len(left)
        if waiting:
            totals.queued_at = end

    def abandon(self, now: float) -> None:
        """Counts the waits so far of the requests that are left when the run ends."""
        for arrival, _ in self.requests:
            self._totals.waited(now - arrival)


class DiffusionQueue:
    """Serves amounts of requests, whose service times are exponential with the mean `service`."""

    def __init__(
        self, totals: Totals, random: Random, service: float, now: float, before: RequestQueue
    ) -> None:
        self.slots, self.running, self.waiting = before.slots, before.running, before.waiting
        self._totals = totals
        self._random = random
        self._service = service
        self._curve = [(arrival, float(count)) for count, (arrival, _) in enumerate(before.requests)]
        """Each point is a time and the arrivals up to it. The curve reaches back to the oldest waiter."""
        self._curve.append((now, self.waiting))
        self._wait = now - self._curve[0][0]
        """The oldest request has waited for this long."""

    def overdue(self, now: float) -> float:
        if self._wait <= self._totals.late_after:
            return 0.0
        in_time = self._curve[-1][1] - _along(self._curve, 0, now - self._totals.late_after)
        return max(self.waiting - in_time, 0.0)

    def resize(self, _: float, slots: int) -> None:
        if slots < self.slots:
            self.running *= slots / self.slots
        self.slots = slots

    def advance(self, start: float, end: float, count: int) -> None:
        before, span = self.running + self.waiting, end - start
        if not self.waiting:
            self._curve = [(start, 0.0)]
        self._curve.append((end, self._curve[-1][1] + count))
        load = max(count / span * self._service, self.running)
        if not self.waiting and self.slots > load + _AMPLE * math.sqrt(load):
            stay, enter = self._survival(span)
            deviation = math.sqrt(before * stay * (1 - stay) + count * enter * (1 - enter))
            self.running = max(before * stay + count * enter + deviation * self._random.gauss(), 0.0)
        else:
            self._walk(start, span, count)
        self._totals.busy_seconds += (before + count - self.running - self.waiting) * self._service

    def abandon(self, now: float) -> None:
        arrived = self._curve[-1][1]
        for part in range(1000 if self.waiting else 0):
            arrival = _along(self._curve, 1, arrived - self.waiting * (part + 0.5) / 1000)
            self._totals.waited(now - arrival, self.waiting / 1000)

    def _survival(self, span: float) -> tuple[float, float]:
        """Returns the chances of outlasting a span, for a running request and for one that arrives in it."""
        stay = math.exp(-span / self._service)
        return stay, (1 - stay) * self._service / span

    def _walk(self, start: float, span: float, count: int) -> None:
        """Takes the steps of one span. The count in the system falls as if all slots or all requests were
        busy, whichever is slower."""
        totals, slots, sqrt = self._totals, self.slots, math.sqrt
        steps = math.ceil(span / min(max(self._service / 2, _SHORTEST_STEP), _LONGEST_STEP))
        step, rate, late_after = span / steps, count / span, totals.late_after
        stay, enter = self._survival(step)
        stay_variance, enter_variance = stay * (1 - stay), enter * (1 - enter)
        capacity = slots * step / self._service
        deviation = sqrt(capacity)
        present, waiting, wait = self.running + self.waiting, self.waiting, self._wait
        to_come, elapsed, arrived_before = float(count), 0.0, self._curve[-2][1]
        for left, first, second in zip(range(steps, 0, -1), *_noise(self._random, steps), strict=True):
            new = to_come / left
            new += first * sqrt(new - new / left)
            new = 0.0 if new < 0 else to_come if new > to_come else new
            to_come -= new
            elapsed += step
            ended = capacity - deviation * second
            full = present + new - (ended if ended > 0 else 0.0)
            free = present * stay + new * enter
            free += second * sqrt(present * stay_variance + new * enter_variance)
            present = full if full > free else free
            if present < 0:
                present = 0.0
            if not waiting and present <= slots:
                continue
            earlier, started = wait, waiting + new
            waiting = present - slots if present > slots else 0.0
            started -= waiting
            if waiting <= rate * elapsed:
                wait = waiting and waiting / rate
            else:
                wait = start + elapsed - _along(self._curve, 1, arrived_before + rate * elapsed - waiting)
            totals.queued_at = start + elapsed
            totals.waited((earlier + wait) / 2, started)
            if wait > late_after or earlier > late_after:
                low, high = sorted((earlier, wait))
                totals.late += started if low >= late_after else started * (high - late_after) / (high - low)
        self.running, self.waiting, self._wait = present - waiting, waiting, wait


def _along(curve: list[tuple[float, float]], axis: int, value: float) -> float:
    """Interpolates a rising curve. It returns the other coordinate where this axis has the value."""
    index = (bisect_right if axis else bisect_left)(curve, value, key=itemgetter(axis))
    if not 0 < index < len(curve):
        return curve[min(index, len(curve) - 1)][1 - axis]
    low, high = curve[index - 1], curve[index]
    part = (value - low[axis]) / (high[axis] - low[axis])
    return low[1 - axis] + part * (high[1 - axis] - low[1 - axis])


def _noise(random: Random, count: int) -> tuple[list[float], list[float]]:
    """Returns two lists of normal deviates. Cutting them from a table is much faster than drawing them."""
    table = _normal_table()
    first, second = random.randrange(len(table) - count), random.randrange(len(table) - count)
    return table[first : first + count], table[second : second + count]


@cache
def _normal_table() -> list[float]:
    """Returns more deviates than the longest span has steps."""
    random = Random(0)
    half = [random.gauss() for _ in range(2**17)]
    return half + [-value for value in half]
