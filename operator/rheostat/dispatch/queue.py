"""Work that waits for a target, by priority and then arrival.

Work with the same needs stands in one line. When the head of a line cannot be placed, the rest of that line
is not tried, and the other lines go on: a request for a model that is full does not hold up other models.
"""

import bisect
import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)


class _Place(NamedTuple):
    """Sorts first if it is served first."""

    urgency: float
    arrival: int
    needs: Hashable


class KeyedQueue(Generic[T]):
    def __init__(self) -> None:
        self._lines: dict[Hashable, list[tuple[_Place, T]]] = {}
        self._places: dict[T, _Place] = {}
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._places)

    def has_ahead(self, priority: float, needs: Hashable) -> bool:
        """Whether a newcomer would have to let waiting work go first."""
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
        """Offers work in order. What `accept` takes leaves the queue."""
        heads = [line[0] for line in self._lines.values()]
        heapq.heapify(heads)
        while heads:
            place, work = heapq.heappop(heads)
            if accept(work):
                self.discard(work)
                if line := self._lines.get(place.needs):
                    heapq.heappush(heads, line[0])

    def regroup(self, needs: Callable[[T], Hashable]) -> None:
        """Forms the lines anew, in the same order, for rules that read something else."""
        waiting = self._places
        self._lines, self._places = {}, {}
        for work, place in waiting.items():
            self.add(work, -place.urgency, needs(work))
