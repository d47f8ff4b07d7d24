"""Listeners by key, so that a change to one object wakes only the policies that it concerns."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
Listener = Callable[[], object]


class Topics(Generic[K]):
    def __init__(self) -> None:
        self._listeners: dict[K, list[Listener]] = {}

    def __bool__(self) -> bool:
        return bool(self._listeners)

    def add(self, key: K, listener: Listener) -> None:
        self._listeners.setdefault(key, []).append(listener)

    def remove(self, key: K, listener: Listener) -> None:
        self._listeners[key].remove(listener)
        if not self._listeners[key]:
            del self._listeners[key]

    def notify(self, key: K, *_: object) -> None:
        for listener in self._listeners.get(key, ()):
            listener()

    def notify_all(self) -> None:
        for key in self._listeners:
            self.notify(key)
