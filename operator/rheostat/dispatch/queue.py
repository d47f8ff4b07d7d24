"""Orders the work that waits for a backend: by priority, then by the turn of its key, then by arrival.

Work with the same needs waits in one line. If the first item of a line cannot be placed, the rest of that
line is skipped and the other lines go on. Requests for a model that is full therefore do not delay requests
for other models.

Within one priority, keys take turns by self-clocked fair queueing. Each key counts the cost of the work that
it has been served, and the next item is the one whose key would then have the lowest count. A key that begins
to wait starts from the count of the latest item. It is charged only for what is served, so work that gives up
costs it nothing, and nothing is kept about a key that has no work.
"""

import bisect
import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)

MOST_KEYS = 1024
"""While this many keys have waiting work, any further ones share one turn."""

_arrivals = itertools.count()


class _Place(NamedTuple):
    """Holds an item's position. Among the items of one key, the smallest position is served first."""

    urgency: float
    arrival: int
    needs: Hashable
    key: Hashable
    cost: float


@dataclass(slots=True)
class _Flow(Generic[T]):
    """Holds the waiting work of one key at one priority, in order of arrival."""

    served: float
    work: dict[T, None] = field(default_factory=dict)


@dataclass(slots=True)
class _Turns(Generic[T]):
    """Holds the keys that wait at one priority."""

    clock: float = 0.0
    flows: dict[Hashable, _Flow[T]] = field(default_factory=dict)


class KeyedQueue(Generic[T]):
    """Keeps waiting work in one priority queue for each distinct value of `needs` and each key."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, dict[Hashable, list[tuple[_Place, T]]]] = {}
        self._places: dict[T, _Place] = {}
        self._turns: dict[float, _Turns[T]] = {}
        self._keys = 0

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[T]:
        return iter(self._places)

    def has_ahead(self, priority: float, needs: Hashable) -> bool:
        """Returns whether new work with this priority and these needs must wait behind other work."""
        return any(line[0][0].urgency <= -priority for line in self._lines.get(needs, {}).values())

    def add(self, work: T, priority: float, needs: Hashable, key: Hashable = None, cost: float = 0.0) -> None:
        turns, key = self._turns.setdefault(-priority, _Turns()), self._admitted(priority, key)
        if key not in turns.flows:
            turns.flows[key] = _Flow(turns.clock)
            self._keys += 1
        turns.flows[key].work[work] = None
        self._enter(work, _Place(-priority, next(_arrivals), needs, key, cost))

    def discard(self, work: T) -> None:
        if (place := self._places.pop(work, None)) is None:
            return
        lines, turns = self._lines[place.needs], self._turns[place.urgency]
        line, flow = lines[place.key], turns.flows[place.key]
        del line[bisect.bisect_left(line, (place,))], flow.work[work]
        if not line:
            del lines[place.key]
        if not lines:
            del self._lines[place.needs]
        if not flow.work:
            del turns.flows[place.key]
            self._keys -= 1
        if not turns.flows:
            del self._turns[place.urgency]

    def serving(self, accept: Callable[[T], bool]) -> Iterator[tuple[float, int]]:
        """Does this queue's part of `serve`. It yields each item's position just before it offers it."""
        heads = [self._head(line) for lines in self._lines.values() for line in lines.values()]
        heapq.heapify(heads)
        stuck: set[Hashable] = set()
        while heads and len(stuck) < len(self._lines):
            *_, place, work = heapq.heappop(heads)
            if place.needs in stuck:
                continue
            yield place.urgency, place.arrival
            if not accept(work):
                stuck.add(place.needs)
                continue
            turns = self._turns[place.urgency]
            flow = turns.flows[place.key]
            # A key whose work could not be placed has fallen behind, and must not make up for that.
            flow.served = turns.clock = max(flow.served + place.cost, turns.clock)
            self.discard(work)
            if line := self._lines.get(place.needs, {}).get(place.key):
                heapq.heappush(heads, self._head(line))

    def displaced_by(self, priority: float, key: Hashable) -> T | None:
        """Returns the work that should leave a full queue for new work, so that no key can fill it alone.

        That is the latest of the key with the most, unless it has a higher priority or hardly more work.
        """
        key, own, longest = self._admitted(priority, key), 0, None
        for urgency, turns in self._turns.items():
            for other, flow in turns.flows.items() if urgency >= -priority else ():
                if other == key:
                    own += len(flow.work)
                elif longest is None or len(flow.work) > len(longest):
                    longest = flow.work
        return next(reversed(longest)) if longest and len(longest) > own + 1 else None

    def regroup(self, needs: Callable[[T], Hashable]) -> None:
        """Sorts all work into new lines, in the same order, after an edit has changed what it needs."""
        self._lines = {}
        for work, old in tuple(self._places.items()):
            self._enter(work, old._replace(needs=needs(work)))

    def _enter(self, work: T, place: _Place) -> None:
        self._places[work] = place
        bisect.insort(self._lines.setdefault(place.needs, {}).setdefault(place.key, []), (place, work))

    def _admitted(self, priority: float, key: Hashable) -> Hashable:
        turns = self._turns.get(-priority)
        return key if self._keys < MOST_KEYS or (turns and key in turns.flows) else None

    def _head(self, line: list[tuple[_Place, T]]) -> tuple[float, float, _Place, T]:
        place, work = line[0]
        served = self._turns[place.urgency].flows[place.key].served
        return place.urgency, served + place.cost, place, work


def serve(queues: Iterable[KeyedQueue[T]], accept: Callable[[T], bool]) -> None:
    """Offers the work to `accept` in order, and removes each item for which it returns True.

    Queues may compete for the same backends, so the one whose next item is the most urgent or oldest goes on.
    """
    for _ in heapq.merge(*(queue.serving(accept) for queue in queues)):
        pass
