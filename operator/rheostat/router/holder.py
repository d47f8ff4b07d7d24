"""Holds TCP connections until a pod is Ready, and then joins them to one."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Sequence
from functools import partial

from rheostat.api.base import Key
from rheostat.api.wake import Wake
from rheostat.router import telemetry
from rheostat.router.activity import Activity
from rheostat.router.load import Load
from rheostat.router.splice import End

HELD_LIMIT = 4096
"""Connections of one ScalingWindow that may wait in one router."""
FIRST_BYTES_WAIT = 0.5
"""How long a silent caller may still turn out to be an ignored GET. Then it is waiting for the server."""

_CONNECT_TIMEOUT = 2.0
_RETRY = 0.1
_HEAD_LIMIT = 64 * 1024
_REFUSAL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

Address = tuple[str, int]


def is_ignored(start: bytes, paths: Sequence[str]) -> bool | None:
    """Whether a connection that starts so is a GET of one of `paths`, or None if it is too early to say."""
    openings = tuple(f"GET {path}{end}".encode() for path in paths for end in " ?")
    if start.startswith(openings):
        return True
    return None if any(opening.startswith(start) for opening in openings) else False


class Holder:
    """The connections of one ScalingWindow. `backends` gives the Ready pods behind a port of its Service."""

    def __init__(
        self,
        key: Key,
        wake: Wake,
        activity: Activity,
        load: Load,
        backends: Callable[[str], Sequence[Address]],
    ) -> None:
        self.wake = wake
        self.load = load
        self.callers: set[End] = set()
        self._unjoined: set[asyncio.Task[str]] = set()
        self._activity = activity
        self._backends = backends
        self._pods_changed = asyncio.Event()
        self._outcomes = telemetry.outcomes(
            telemetry.CONNECTIONS, key, "joined ignored full timeout abandoned"
        )
        self._hold_time = telemetry.HOLD_TIME.labels(*key)
        telemetry.HELD.labels(*key).set_function(lambda: self.held)

    def protocol(self, port: str) -> asyncio.BaseProtocol:
        """For a connection to the router port that stands in for this port of the Service."""
        return _Caller(self._activity, self.load, self.wake.ignore_paths, partial(self._accept, port))

    def pods_changed(self, *_: object) -> None:
        self._pods_changed.set()
        self._pods_changed = asyncio.Event()

    @property
    def held(self) -> int:
        return len(self._unjoined)

    def _accept(self, port: str, caller: "_Caller") -> None:
        if self.held >= HELD_LIMIT:
            self._outcomes["full"].inc()
            self.load.refuse()
            caller.transport.abort()
            return
        seeking = asyncio.create_task(self._seek(port, caller))
        self._unjoined.add(seeking)
        seeking.add_done_callback(partial(self._sought, caller))
        self.callers.add(caller)
        caller.closed.add_done_callback(lambda _: self.callers.discard(caller))
        caller.closed.add_done_callback(lambda _: seeking.cancel())

    async def _seek(self, port: str, caller: "_Caller") -> str:
        try:
            async with asyncio.timeout(self.wake.timeout):
                pod = await self._connect(port) or await self._hold(port, caller)
        except TimeoutError:
            return "timeout"
        if pod is None:
            caller.transport.write(_REFUSAL)
            return "ignored"
        caller.join(pod)
        return "joined"

    def _sought(self, caller: "_Caller", seeking: asyncio.Task[str]) -> None:
        self._unjoined.discard(seeking)
        if not caller.joined:
            caller.transport.close()
        self._outcomes["abandoned" if seeking.cancelled() else seeking.result()].inc()

    async def _hold(self, port: str, caller: "_Caller") -> End | None:
        """None for a caller that is to wake nothing."""
        await caller.judged.wait()
        if not caller.counted:
            return None
        self._activity.begin_waiting()
        self.load.begin_wait(caller)
        try:
            while True:
                changed = self._pods_changed
                if pod := await self._connect(port):
                    return pod
                # A pod can be Ready a moment before it listens, and nothing says when it does.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY if self._backends(port) else None):
                        await changed.wait()
        finally:
            self._activity.end_waiting()
            self._hold_time.observe(self.load.end_wait(caller))

    async def _connect(self, port: str) -> End | None:
        backends = self._backends(port)
        for address in random.sample(backends, min(len(backends), 3)):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    _, pod = await asyncio.get_running_loop().create_connection(End, *address)
                return pod
        return None


class _Caller(End):
    """A connection is activity from when it is anything but ignored GETs, until the pod has finished."""

    def __init__(
        self, activity: Activity, load: Load, ignored: Sequence[str], accept: Callable[["_Caller"], None]
    ) -> None:
        super().__init__()
        self.counted = False
        self.judged = asyncio.Event()
        self._activity = activity
        self._load = load
        self._in_flight = False
        self._ignored = ignored
        self._accept = accept
        self._unjudged = b""
        self._patience: asyncio.TimerHandle | None = None

    @property
    def joined(self) -> bool:
        return self._partner is not None

    def join(self, other: End) -> None:
        other.heard = self._heard_pod
        super().join(other)
        self._recount()
        if other.finished:
            self._heard_pod(b"")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._ignored:
            self.heard = self._judge
            self._patience = asyncio.get_running_loop().call_later(FIRST_BYTES_WAIT, self._count)
        else:
            self._count()
        self._accept(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._uncount()

    def _heard_pod(self, chunk: bytes) -> None:
        """A client's pool may hold a connection that the pod has closed for hours, without noticing."""
        if not chunk:
            self._uncount()
            self.heard = self._touch

    def _touch(self, chunk: bytes) -> None:
        if chunk:
            self._activity.begin()
            self._activity.end()

    def _uncount(self) -> None:
        self._settle()
        if self.counted:
            self.counted = False
            self._activity.end()
            self._recount()

    def _recount(self) -> None:
        in_flight = self.counted and self.joined
        self._load.in_flight += in_flight - self._in_flight
        self._in_flight = in_flight

    def _judge(self, chunk: bytes) -> None:
        if not chunk:
            if not self.judged.is_set():
                self._count()
            return
        self._unjudged += chunk
        while self._unjudged:
            ignored = is_ignored(self._unjudged, self._ignored)
            if ignored is False or len(self._unjudged) > _HEAD_LIMIT:
                self._count()
                return
            if ignored:
                self._settle()
            _, ended, rest = self._unjudged.partition(b"\r\n\r\n")
            if not ended:
                return
            self._unjudged = rest  # A scraper keeps its connection, so each request on it is judged.

    def _count(self) -> None:
        self.counted, self.heard, self._unjudged = True, None, b""
        self._activity.begin()
        self._load.arrivals += 1
        self._recount()
        self._settle()

    def _settle(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
        self.judged.set()
