"""When each fetch starts. One that waits has no task or timer of its own, which would outweigh its pod."""

import asyncio
import math
import random
from collections.abc import Callable, Coroutine
from itertools import islice
from typing import Any

from rheostat.kube.waiting import Backoff
from rheostat.runtime.clock import Clock

_START_GAP = 0.001
_STARTS_A_TURN = 32
_COARSEST_GRID = 0.05


class Timetable:
    """Shared by all polls of a process."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._slots: dict[float, dict[Poll, None]] = {}
        self._timers: dict[float, asyncio.TimerHandle] = {}
        self._due: dict[Poll, None] = {}
        self._starting = False
        self._next_first = 0.0

    def first_start(self, interval: float) -> float:
        """Now for one new pod, while the thousands of a restart are spread over their interval."""
        now = self.clock.monotonic()
        if self._next_first - now > interval:
            return now + random.uniform(0, interval)
        start = max(self._next_first, now)
        self._next_first = start + _START_GAP
        return start

    def add(self, poll: "Poll", at: float) -> None:
        if at not in self._slots:
            self._slots[at] = {}
            self._timers[at] = asyncio.get_running_loop().call_later(
                at - self.clock.monotonic(), self._reached, at
            )
        self._slots[at][poll] = None

    def remove(self, poll: "Poll", at: float) -> None:
        self._due.pop(poll, None)
        if poll in self._slots.get(at, ()):
            del self._slots[at][poll]
            if not self._slots[at]:
                del self._slots[at]
                self._timers.pop(at).cancel()

    def _reached(self, at: float) -> None:
        del self._timers[at]
        self._due |= self._slots.pop(at)
        if not self._starting:
            self._start_some()

    def _start_some(self) -> None:
        """Lets only so many fetches start in one turn of the event loop. A hung one holds no place.

        Short of CPU, fetches then come late. Otherwise all would start, and time out waiting for each other.
        """
        polls = list(islice(self._due, _STARTS_A_TURN))
        for poll in polls:
            del self._due[poll]
            poll.start()
        self._starting = bool(polls)
        if polls:
            asyncio.get_running_loop().call_soon(self._start_some)


class Poll:
    """Calls `attempt`, which says whether it went well, until closed: at `phase` in each interval if so."""

    __slots__ = ("_attempt", "_backoff", "_due", "_interval", "_phase", "_slot", "_task", "_timetable")

    def __init__(
        self,
        timetable: Timetable,
        interval: float,
        phase: float,
        attempt: Callable[[], Coroutine[Any, Any, bool]],
    ) -> None:
        self._timetable, self._interval, self._phase, self._attempt = timetable, interval, phase, attempt
        self._backoff: Backoff | None = None
        self._task: asyncio.Task[None] | None = None
        self._due = self._slot = timetable.first_start(interval)
        timetable.add(self, self._slot)

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def close(self) -> None:
        self._timetable.remove(self, self._slot)
        del self._attempt  # Or a cycle through its owner would wait for the garbage collector.
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _run(self) -> None:
        went_well = await self._attempt()
        if self._task is None:
            return  # Closed by something that the attempt set off.
        self._task, now = None, self._timetable.clock.monotonic()
        if went_well:
            self._due, self._backoff = next_due(self._due, now, self._interval, self._phase), None
        else:
            self._backoff = self._backoff or _backoff(self._interval)
            self._due = now + self._backoff.delay()
        # On a grid, fetches share a turn of the loop, and waking costs more than a scrape does.
        step = min(self._interval / 5, _COARSEST_GRID)
        self._slot = math.ceil(self._due / step) * step
        self._timetable.add(self, self._slot)


def next_due(due: float, now: float, interval: float, phase: float) -> float:
    """The first moment of this phase after `due`, so never more than an interval later.

    A slow target gets a rest, which also keeps a rate from being taken over an instant.
    """
    beats = math.floor((due - phase) / interval + 1e-3) + 1  # Rounding must not make one beat come twice.
    return max(phase + beats * interval, now + interval / 4)


def _backoff(interval: float) -> Backoff:
    """The first retry comes before the sample is stale, but not so soon that failures multiply the load."""
    return Backoff(first=min(max(interval / 2, min(interval, 1)), 10), longest=min(max(interval, 5), 30))
