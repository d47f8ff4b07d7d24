"""Waits for a state to settle, as every status that must not flap does."""

import math

_FLAPS = 8


class Debounce:
    """Measures how long a state has lasted, so that its owner acts on it only once it has settled.

    The owner passes the time in, and passes the current state on every pass. A state is any value that can
    be compared. A false one, such as None, means that there is nothing to wait for.
    """

    __slots__ = ("_changes", "_state")

    def __init__(self, settled: object = None) -> None:
        """`settled` is a state that counts as having lasted already, such as one that status has stored."""
        self._state = settled
        self._changes: tuple[float, ...] = (-math.inf,)

    def remaining(self, now: float, state: object, delay: float) -> float:
        """Returns the seconds until `state` has lasted for `delay`, or 0. It is infinite for a false one."""
        if state != self._state and (state or self._state):
            self._state, self._changes = state, (*self._changes[1 - _FLAPS :], now)
        return max(self._changes[-1] + delay - now, 0.0) if state else math.inf

    def is_flapping(self, span: float) -> bool:
        """Returns whether the last eight changes of state all fell within `span` seconds."""
        return len(self._changes) == _FLAPS and self._changes[-1] - self._changes[0] < span
