"""The TCP proxy for sleeping workloads. It holds each connection until a pod is Ready, and then forwards it.

The proxy copies bytes without parsing them, so any protocol works. It passes on half-closes and
back-pressure. While a connection is held, only its first few bytes are read, and the rest wait in the kernel.

Those first bytes show whether the caller is an HTTP GET of one of `wake.ignorePaths`, such as a Prometheus
scrape. Such a request gets 503 from a sleeping target, and is never activity. Any other connection is
activity, and so makes the activator wake the target.
"""

import asyncio
import contextlib
import random
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from rheostat.api.base import Key
from rheostat.api.scaling_window import Wake
from rheostat.router.activator import Activity
from rheostat.router.limits import DEFAULT_LIMITS, RouterLimits
from rheostat.router.load import Load
from rheostat.router.metrics import RouterMetrics, outcome_counters

_EARLY_LIMIT = 2048
"""At most this many bytes are read from a connection that is not joined to a pod yet."""

_SCRATCH = memoryview(bytearray(128 * 1024))
"""All connections read into this buffer. That is safe because each read is copied out before the next."""
_KEEPALIVE = (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 20), ("TCP_KEEPCNT", 3))

_CONNECT_TIMEOUT = 2.0
_RETRY_SECONDS = 0.1
_HEAD_LIMIT = 64 * 1024
_REFUSAL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

Address = tuple[str, int]


def enable_keepalive(transport: asyncio.BaseTransport) -> None:
    """Turns on TCP keepalive. Without it, a peer that has vanished would keep its target awake for ever."""
    with contextlib.suppress(OSError, AttributeError):
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE:
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


class SplicedConnection(asyncio.BufferedProtocol):
    """Copies everything that one TCP connection receives to the partner that it is joined to."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.early_data = b""
        """This holds the bytes that arrived before `join`."""
        self.at_eof = False
        """This is true once the peer has closed its sending side. It may still be reading."""
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_data: Callable[[bytes], None] | None = None
        """This is called with each chunk that arrives, and with an empty chunk at EOF."""
        self._partner: SplicedConnection | None = None

    def join(self, other: "SplicedConnection") -> None:
        """Makes the two connections partners, and forwards what each has received so far."""
        self._partner, other._partner = other, self
        for source, sink in ((self, other), (other, self)):
            if source.transport.is_closing() or sink.transport.is_closing():
                sink.transport.close()
                continue
            if not source.at_eof:
                source.transport.resume_reading()
            sink.transport.write(source.early_data)
            source.early_data = b""
            if source.at_eof:
                source._forward_eof(sink)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        enable_keepalive(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _SCRATCH if self._partner else _SCRATCH[: max(_EARLY_LIMIT - len(self.early_data), 1)]

    def buffer_updated(self, nbytes: int) -> None:
        chunk = bytes(_SCRATCH[:nbytes])
        if self._partner is None:
            self.early_data += chunk
            if len(self.early_data) >= _EARLY_LIMIT:
                self.transport.pause_reading()
        elif not self._partner.transport.is_closing():
            self._partner.transport.write(chunk)
        if self.on_data is not None:
            self.on_data(chunk)

    def eof_received(self) -> bool:
        self.at_eof = True
        if self._partner is not None:
            self._forward_eof(self._partner)
        if self.on_data is not None:
            self.on_data(b"")
        return True

    def pause_writing(self) -> None:
        if self._partner is not None and not self._partner.at_eof:
            self._partner.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._partner is not None and not self._partner.at_eof:
            self._partner.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._partner is not None:
            self._partner.transport.close()
        if not self.closed.done():
            self.closed.set_result(None)

    def _forward_eof(self, sink: "SplicedConnection") -> None:
        if sink.at_eof:
            sink.transport.close()
            self.transport.close()
        elif not sink.transport.is_closing():
            sink.transport.write_eof()


def is_ignored(start: bytes, paths: Sequence[str]) -> bool | None:
    """Returns whether these first bytes are a GET of one of `paths`, or None if more are needed to tell."""
    openings = tuple(f"GET {path}{end}".encode() for path in paths for end in " ?")
    if start.startswith(openings):
        return True
    return None if any(opening.startswith(start) for opening in openings) else False


class HoldingProxy:
    """Holds one ScalingWindow's connections until a pod accepts them, and then joins them to that pod.

    `addresses` returns the addresses of the Ready pods behind one port of the policy's Service.
    """

    def __init__(
        self,
        key: Key,
        wake: Wake,
        activity: Activity,
        load: Load,
        addresses: Callable[[str], Sequence[Address]],
        metrics: RouterMetrics,
        limits: RouterLimits = DEFAULT_LIMITS,
    ) -> None:
        self.wake = wake
        self.load = load
        self.callers: set[SplicedConnection] = set()
        self._searches: set[asyncio.Task[str]] = set()
        self.activity = activity
        self._addresses = addresses
        self.limits = limits
        self._pods_changed = asyncio.Event()
        self._outcomes = outcome_counters(metrics.connections, key, "joined ignored full timeout abandoned")
        self._hold_time = metrics.hold_time.labels(*key)
        metrics.held.labels(*key).set_function(lambda: self.held)

    def protocol(self, port: str) -> asyncio.BaseProtocol:
        """Returns the protocol for a new connection that is meant for this port of the Service."""
        return _CallerConnection(self, port)

    def pods_changed(self) -> None:
        self._pods_changed.set()
        self._pods_changed = asyncio.Event()

    @property
    def held(self) -> int:
        return len(self._searches)

    def accept(self, caller: "_CallerConnection") -> None:
        """Starts to look for a pod for a new connection, or aborts it if too many are held already."""
        if self.held >= self.limits.held_connections:
            self._outcomes["full"].inc()
            self.load.refuse()
            caller.transport.abort()
            return
        search = asyncio.create_task(self._find_pod(caller))
        self._searches.add(search)
        search.add_done_callback(partial(self._search_ended, caller))
        self.callers.add(caller)
        caller.closed.add_done_callback(lambda _: self.callers.discard(caller))
        caller.closed.add_done_callback(lambda _: search.cancel())

    async def _find_pod(self, caller: "_CallerConnection") -> str:
        """Joins the caller to a pod within `wake.timeout`, and returns the outcome for the metrics."""
        try:
            async with asyncio.timeout(self.wake.timeout):
                pod = await self._connect(caller.port) or await self._hold(caller)
        except TimeoutError:
            return "timeout"
        if pod is None:
            caller.transport.write(_REFUSAL)
            return "ignored"
        caller.join(pod)
        return "joined"

    def _search_ended(self, caller: "_CallerConnection", search: asyncio.Task[str]) -> None:
        self._searches.discard(search)
        if not caller.joined:
            caller.transport.close()
        self._outcomes["abandoned" if search.cancelled() else search.result()].inc()

    async def _hold(self, caller: "_CallerConnection") -> SplicedConnection | None:
        """Waits for a pod and returns the connection to it. Returns None for a request that is ignored."""
        await caller.classified.wait()
        if not caller.counted:
            return None
        self.activity.begin_waiting()
        self.load.begin_wait(caller)
        try:
            while True:
                changed = self._pods_changed
                if pod := await self._connect(caller.port):
                    return pod
                # A pod can be Ready a moment before it listens, and no event says when it listens.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS if self._addresses(caller.port) else None):
                        await changed.wait()
        finally:
            self.activity.end_waiting()
            self._hold_time.observe(self.load.end_wait(caller))

    async def _connect(self, port: str) -> SplicedConnection | None:
        """Tries up to three Ready pods at random, and returns the first connection that succeeds."""
        addresses = self._addresses(port)
        for address in random.sample(addresses, min(len(addresses), 3)):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    _, pod = await asyncio.get_running_loop().create_connection(SplicedConnection, *address)
                return pod
        return None


class _CallerConnection(SplicedConnection):
    """Decides when a caller's connection counts as activity.

    It starts to count when the caller sends anything other than ignored GETs, or stays silent at first. It
    stops counting when the pod closes its side or the connection is lost.
    """

    def __init__(self, proxy: HoldingProxy, port: str) -> None:
        super().__init__()
        self.port = port
        self.counted = False
        self.classified = asyncio.Event()
        self._proxy = proxy
        self._in_flight = False
        self._ignored = proxy.wake.ignore_paths
        self._unclassified = b""
        self._silence_timer: asyncio.TimerHandle | None = None

    @property
    def joined(self) -> bool:
        return self._partner is not None

    def join(self, other: SplicedConnection) -> None:
        other.on_data = self._on_pod_data
        super().join(other)
        self._recount()
        if other.at_eof:
            self._on_pod_data(b"")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._ignored:
            self.on_data = self._classify
            wait = self._proxy.limits.silence_seconds
            self._silence_timer = asyncio.get_running_loop().call_later(wait, self._count)
        else:
            self._count()
        self._proxy.accept(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._uncount()

    def _on_pod_data(self, chunk: bytes) -> None:
        """Stops counting at the pod's EOF, since a client's pool may keep a closed connection for hours."""
        if not chunk:
            self._uncount()
            self.on_data = self._touch

    def _touch(self, chunk: bytes) -> None:
        """Counts each chunk that the caller sends after the pod has closed as brief activity."""
        if chunk:
            self._proxy.activity.begin()
            self._proxy.activity.end()

    def _uncount(self) -> None:
        self._mark_classified()
        if self.counted:
            self.counted = False
            self._proxy.activity.end()
            self._recount()

    def _recount(self) -> None:
        in_flight = self.counted and self.joined
        self._proxy.load.in_flight += in_flight - self._in_flight
        self._in_flight = in_flight

    def _classify(self, chunk: bytes) -> None:
        """Reads the start of each request, and counts the connection at the first that is not ignored."""
        if not chunk:
            if not self.classified.is_set():
                self._count()
            return
        self._unclassified += chunk
        while self._unclassified:
            ignored = is_ignored(self._unclassified, self._ignored)
            if ignored is False or len(self._unclassified) > _HEAD_LIMIT:
                self._count()
                return
            if ignored:
                self._mark_classified()
            _, ended, rest = self._unclassified.partition(b"\r\n\r\n")
            if not ended:
                return
            self._unclassified = rest  # A scraper keeps its connection, so each request on it is classified.

    def _count(self) -> None:
        self.counted, self.on_data, self._unclassified = True, None, b""
        self._proxy.activity.begin()
        self._proxy.load.arrivals += 1
        self._recount()
        self._mark_classified()

    def _mark_classified(self) -> None:
        if self._silence_timer is not None:
            self._silence_timer.cancel()
        self.classified.set()
