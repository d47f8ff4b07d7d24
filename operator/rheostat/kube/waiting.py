"""Helps a level-triggered loop to wait for a change, for several requests, and before a retry."""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Listener = Callable[[], object]


class Trigger:
    """Makes one loop run again. Any number of calls while the loop is busy cause one more pass."""

    __slots__ = ("_due_in", "_pending", "_waiter")

    def __init__(self) -> None:
        self._due_in = math.inf
        self._pending = False
        self._waiter: asyncio.Future[None] | None = None

    def __call__(self, *_: object) -> None:
        """Asks for another pass. It ignores any arguments, so that it can be passed as a listener."""
        self._pending = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def schedule(self, seconds: float) -> None:
        """Makes the next wait end within these seconds. A value that is not positive is ignored."""
        if 0 < seconds < self._due_in:
            self._due_in = seconds

    async def wait(self, timeout: float | None = None) -> None:
        """Returns once the trigger has been called, a scheduled pass is due, or the timeout has passed."""
        timeout, self._due_in = self._due_in if timeout is None else min(timeout, self._due_in), math.inf
        if not self._pending:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout == math.inf else loop.call_later(max(timeout, 0.001), self)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer is not None:
                    timer.cancel()
        self._pending = False


class SharedTimer:
    """Calls many listeners after about the same delay, with one timer. Each waits for at most that delay."""

    __slots__ = ("_delay", "_listeners")

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._listeners: dict[Listener, None] | None = None

    def add(self, listener: Listener) -> None:
        if self._listeners is None:
            self._listeners = {}
            asyncio.get_running_loop().call_later(self._delay, self._fire)
        self._listeners[listener] = None

    def _fire(self) -> None:
        listeners, self._listeners = self._listeners or {}, None
        _call(listeners)


class KeyedNotifier(Generic[K]):
    """Keeps listeners by key, so that a change to one object reaches only the policies that depend on it."""

    __slots__ = ("_keys", "_listeners")

    def __init__(self) -> None:
        self._listeners: dict[K, tuple[Listener, ...]] = {}
        self._keys: dict[Listener, tuple[K, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._listeners)

    def __contains__(self, key: K) -> bool:
        return key in self._listeners

    def subscribe(self, listener: Listener, *keys: K) -> None:
        """Replaces the keys for which the listener is called."""
        if keys != self._keys.get(listener, ()):
            self.unsubscribe(listener)
            for key in dict.fromkeys(keys):
                self._listeners[key] = (*self._listeners.get(key, ()), listener)
                self._keys[listener] = keys

    def unsubscribe(self, listener: Listener) -> None:
        for key in set(self._keys.pop(listener, ())):
            if others := tuple(other for other in self._listeners.pop(key) if other != listener):
                self._listeners[key] = others

    def notify(self, key: K) -> None:
        _call(self._listeners.get(key, ()))

    def notify_all(self) -> None:
        _call(tuple(self._keys))


def _call(listeners: Iterable[Listener]) -> None:
    for listener in listeners:
        try:
            listener()
        except Exception:
            log.exception("a listener failed")


async def gather_all(work: Iterable[Awaitable[T]]) -> list[T]:
    """Runs all of the work at once. Unlike `asyncio.gather`, it lets all of it end before it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


class Backoff:
    """Gives delays that double up to a limit, with jitter."""

    __slots__ = ("_first", "_longest", "_next")

    def __init__(self, first: float = 0.2, longest: float = 10.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay * random.uniform(0.75, 1.0)

    def reset(self) -> None:
        self._next = self._first
