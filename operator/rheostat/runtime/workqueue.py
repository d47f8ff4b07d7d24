"""Queues the writes that are retried until they succeed.

It works as client-go's rate-limited queue does. Its items are keys, and a handler looks up the current state
of a key when it runs. A key that is added many times while it waits is handled once. A key that is added
while it is being handled is handled again afterwards, and never by two workers at once.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from rheostat.kube.waiting import Backoff

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Calls `handle` for each key that is added. If it returns False, the key is retried with backoff."""

    def __init__(self, handle: Callable[[K], Awaitable[bool]], workers: int, longest_delay: float) -> None:
        self._handle = handle
        self._workers = workers
        self._longest_delay = longest_delay
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._due: set[K] = set()
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoffs: dict[K, Backoff] = {}

    def __contains__(self, key: K) -> bool:
        """Returns whether the key waits to be handled, either now or after a delay."""
        return key in self._due or key in self._timers

    def add(self, key: K, delay: float = 0.0) -> None:
        """Queues the key. Without a delay, this cuts short any delay that the key already has."""
        if delay > 0:
            if key not in self:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            return
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._due and key not in self._active:
            self._ready.put_nowait(key)
        self._due.add(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(self._workers)))

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._due.remove(key)
            self._active.add(key)
            try:
                done = await self._handle(key)
            except Exception:  # A fault in the work for one key must not stop the work for the others.
                log.exception("internal error")
                done = False
            self._active.remove(key)
            if key in self._due:
                self._ready.put_nowait(key)
            if done:
                self._backoffs.pop(key, None)
            else:
                self.add(key, self._backoffs.setdefault(key, Backoff(longest=self._longest_delay)).delay())
