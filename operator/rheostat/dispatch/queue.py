"""The order in which waiting work gets a backend: by priority, and then by arrival.

Work with the same needs waits in one line. If the first item of a line cannot be placed, the rest of that
line is skipped and the other lines go on. Requests for a model that is full therefore do not delay requests
for other models.
"""

import bisect
import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)


class _Place(NamedTuple):
    """Holds an item's position. The item with the smallest position is served first."""

    urgency: float
    arrival: int
    needs: Hashable


class KeyedQueue(Generic[T]):
    """Keeps waiting work in one priority queue for each distinct value of `needs`."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, list[tuple[_Place, T]]] = {}
        self._places: dict[T, _Place] = {}
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._places)

    def has_ahead(self, priority: float, needs: Hashable) -> bool:
        """Returns whether new work with this priority and these needs must wait behind other work."""
        line = self._lines.get(needs)
        return line is not None and line[0][0].urgency <= -priority

    def add(self, work: T, priority: float, needs: Hashable) -> None:
        place = self._places[work] = _Place(-priority, next(self._arrivals), needs)
        bisect.insort(self._lines.setdefault(needs, []), (place, work))

    def discard(self, work: T) -> None:
        if (place := self._places.pop(work, None)) is None:
            return
        line = self._lines[place.needs]
        del line[bisect.bisect_left(line, (place,))]
        if not line:
            del self._lines[place.needs]

    def serve(self, accept: Callable[[T], bool]) -> None:
        """Offers the work to `accept` in order, and removes each item for which it returns True."""
        heads = [line[0] for line in self._lines.values()]
        heapq.heapify(heads)
        while heads:
            place, work = heapq.heappop(heads)
            if accept(work):
                self.discard(work)
                if line := self._lines.get(place.needs):
                    heapq.heappush(heads, line[0])

    def regroup(self, needs: Callable[[T], Hashable]) -> None:
        """Sorts all work into new lines, in the same order, after an edit has changed what it needs."""
        waiting = self._places
        self._lines, self._places = {}, {}
        for work, place in waiting.items():
            self.add(work, -place.urgency, needs(work))
