"""The two ways in which a level-triggered loop waits: for a change, and before a retry."""

import asyncio
import random


class Trigger:
    """Wakes one loop. Any number of nudges while it works make it go round once more."""

    __slots__ = ("_pending", "_waiter")

    def __init__(self) -> None:
        self._pending = False
        self._waiter: asyncio.Future[None] | None = None

    def __call__(self, *_: object) -> None:
        """Takes and ignores any arguments, so that it can be passed as a listener."""
        self._pending = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        if not self._pending:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout is None else loop.call_later(max(timeout, 0.001), self)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer is not None:
                    timer.cancel()
        self._pending = False


class Backoff:
    """Delays that double up to a limit, with jitter."""

    __slots__ = ("_first", "_longest", "_next")

    def __init__(self, first: float = 0.2, longest: float = 10.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay * random.uniform(0.75, 1.0)

    def reset(self) -> None:
        self._next = self._first
