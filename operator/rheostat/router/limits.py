"""The router's limits for one policy, and the answer to a request that exceeds one."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rheostat.dispatch.requests import parsing_cost


@dataclass(frozen=True, slots=True)
class RouterLimits:
    """Holds the limits that apply to each policy in each router. docs/limits.md lists them for users."""

    body_bytes: int = 16 * 2**20
    """This is the largest body that a rule may read."""
    buffered_bytes: int = 128 * 2**20
    """This bounds the memory of all the bodies whose requests have no pod yet."""
    http_connections: int = 16_384
    """This bounds the HTTP proxy's callers, so that one policy cannot use up all file descriptors."""
    held_connections: int = 4096
    """This bounds the TCP connections that wait for a Ready pod."""
    silence_seconds: float = 0.5
    """A caller that stays silent for this long is taken to be waiting for the server to speak first."""
    ejection_seconds: float = 1.0
    """A pod that refuses a connection gets no requests for this long."""


DEFAULT_LIMITS = RouterLimits()


class Refused(Exception):
    """Carries an error response of the router's own, in the JSON format that model servers use."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = json.dumps({"error": {"message": message, "type": "rheostat", "code": status}}).encode()
        self.headers = {"content-type": "application/json"}
        if status in (429, 503):
            self.headers["retry-after"] = "1"


class BodyBudget:
    """Bounds the memory of the bodies that one policy's rules read, until their requests have a pod."""

    def __init__(self, limits: RouterLimits, refuse: Callable[[int, str, str], Refused]) -> None:
        self.used = 0
        self._limits = limits
        self._refuse = refuse

    @contextlib.contextmanager
    def buffering(self) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the size of each chunk. It raises `Refused` past a limit."""
        size, largest = 0, self._limits.body_bytes

        def grow(more: int) -> None:
            nonlocal size
            size += more
            self.used += more
            if size > largest:
                raise self._refuse(413, "too_large", f"the body is larger than {largest >> 20} MiB")
            if self.used > self._limits.buffered_bytes:
                raise self._refuse(429, "full", "too many large requests are waiting")

        try:
            yield grow
        finally:
            self.used -= size

    @contextlib.contextmanager
    def parsing(self, body: bytes) -> Iterator[None]:
        """Reserves the memory that the body will take once it is parsed, or raises `Refused`."""
        cost = parsing_cost(body)
        if len(body) + cost > self._limits.buffered_bytes:
            raise self._refuse(413, "too_large", "the body holds too many JSON values")
        if self.used + cost > self._limits.buffered_bytes:
            raise self._refuse(429, "full", "too many large requests are waiting")
        self.used += cost
        try:
            yield
        finally:
            self.used -= cost
