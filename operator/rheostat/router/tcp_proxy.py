"""Holds each TCP connection for a sleeping workload until a pod is Ready, and then forwards it.

The proxy copies bytes without parsing them, so any protocol works. It passes on half-closes, resets and
back-pressure. While a connection is held, only its first bytes are read, and the rest wait in the kernel.

Those first bytes show whether the caller is an HTTP GET or HEAD of one of `wake.ignorePaths` or
`wake.healthPaths`, such as a Prometheus scrape. While no pod is Ready, the router answers such a request
itself, and it is never activity. Any other connection is activity, so the activator wakes the target.

An environment's members call each other, and keep such connections open. So a connection from a pod of the
same namespace wakes an environment if it has to wait, but is never activity that keeps it awake.
"""

import asyncio
import contextlib
import random
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from rheostat.api.base import Key
from rheostat.api.scaling_window import Wake
from rheostat.kube.pods import Pod
from rheostat.router.activator import Activity
from rheostat.router.capacity import Share
from rheostat.router.connection import CHECK_EVERY, CONNECT_TIMEOUT, Connection
from rheostat.router.http_messages import END_OF_HEAD
from rheostat.router.limits import DEFAULT_LIMITS, RouterLimits
from rheostat.router.load import Load
from rheostat.router.metrics import RouterMetrics, outcome_counters

_RETRY_SECONDS = 0.1
_HEAD_LIMIT = 64 * 1024
_ANSWER = b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

Address = tuple[str, int]


class SplicedConnection(Connection):
    """Copies everything that one TCP connection receives to the partner that it is joined to."""

    def __init__(self, share: Share) -> None:
        super().__init__(share)
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_data: Callable[[bytes], None] | None = None
        """This is called with each chunk that arrives, and with an empty chunk at EOF."""

    def join(self, other: "SplicedConnection") -> None:
        """Makes the two connections partners, and forwards what each has received so far."""
        self.partner, other.partner = other, self
        for source, target in ((self, other), (other, self)):
            source.sink = target.write
            target.write(bytes(source.inbox))
            source.inbox.clear()
            source.update_flow()
        for source in (self, other):
            source._forward_end()

    def received(self, data: bytes) -> None:
        if self.on_data is not None:
            self.on_data(data)
        super().received(data)

    def eof_received(self) -> bool:
        super().eof_received()
        self._forward_end()
        if self.on_data is not None and self.at_eof:
            self.on_data(b"")
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._forward_end()
        if not self.closed.done():
            self.closed.set_result(None)

    def _forward_end(self) -> None:
        """Tells the partner's peer how this one's data has ended, if it has."""
        partner = self.partner
        if partner is None or partner.closing:
            return
        if self.was_cut:
            partner.reset()
        elif self.closing or (self.at_eof and partner.at_eof):
            partner.close()
            self.close()
        elif self.at_eof:
            partner.write_eof()


@lru_cache(maxsize=256)
def _openings(paths: tuple[str, ...]) -> tuple[bytes, ...]:
    return tuple(
        f"{method} {path}{end}".encode() for method in ("GET", "HEAD") for path in paths for end in " ?"
    )


def asks_for(start: bytes, paths: Sequence[str]) -> bool | None:
    """Returns whether these first bytes are a GET or HEAD of one of `paths`, or None if it is too early."""
    openings = _openings(tuple(paths))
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
        share: Share,
        addresses: Callable[[str], Sequence[Address]],
        metrics: RouterMetrics,
        limits: RouterLimits = DEFAULT_LIMITS,
    ) -> None:
        self.wake = wake
        self.neighbour: Callable[[str], Pod | None] | None = None
        """For an environment, this returns the pod of its namespace that has an address."""
        self.load = load
        self.callers: set[SplicedConnection] = set()
        self.share = share
        self._searches: dict[_CallerConnection, asyncio.Task[str]] = {}
        self._half_closed: OrderedDict[_CallerConnection, None] = OrderedDict()
        """These held callers have closed their sending side. Most such callers have given up."""
        self.activity = activity
        self._addresses = addresses
        self.limits = limits
        self._pods_changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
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
        """Starts to look for a pod for a new connection, or closes it if there is no room for it."""
        while self.held >= self.limits.held_connections or not caller.admit():
            if not self._half_closed:
                self.refuse(caller)
                return
            dropped, _ = self._half_closed.popitem(last=False)
            self._searches.pop(dropped).cancel()
            dropped.reset()
        search = self._searches[caller] = asyncio.create_task(self._find_pod(caller))
        search.add_done_callback(partial(self._search_ended, caller))
        self.callers.add(caller)
        if self._timer is None:
            self._measure_backlogs()
        caller.closed.add_done_callback(lambda _: self.callers.discard(caller))
        caller.closed.add_done_callback(lambda _: search.cancel())

    def refuse(self, caller: "_CallerConnection") -> None:
        """Closes a connection for which there is no room."""
        self._outcomes["full"].inc()
        self.load.refuse()
        caller.was_refused = True
        caller.close()

    def half_closed(self, caller: "_CallerConnection") -> None:
        if caller in self._searches and not caller.joined:
            self._half_closed[caller] = None

    def _measure_backlogs(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(CHECK_EVERY, self._measure_backlogs) if self.callers else None
        for caller in tuple(self.callers):
            if caller.partner is not None:
                caller.measure_backlog()
                caller.partner.measure_backlog()

    async def _find_pod(self, caller: "_CallerConnection") -> str:
        """Joins the caller to a pod within `wake.timeout`, and returns the outcome for the metrics."""
        try:
            async with asyncio.timeout(self.wake.timeout):
                pod = await self._connect(caller.port) or await self._hold(caller)
        except TimeoutError:
            return "timeout"
        if pod is None:
            is_health_check = asks_for(bytes(caller.inbox), self.wake.health_paths)
            caller.write(_ANSWER % (b"200 OK" if is_health_check else b"503 Service Unavailable"))
            return "ignored"
        self._half_closed.pop(caller, None)
        caller.join(pod)
        return "joined"

    def _search_ended(self, caller: "_CallerConnection", search: asyncio.Task[str]) -> None:
        self._searches.pop(caller, None)
        self._half_closed.pop(caller, None)
        if not caller.joined:
            caller.close()
        if not caller.was_refused:
            self._outcomes["abandoned" if search.cancelled() else search.result()].inc()

    async def _hold(self, caller: "_CallerConnection") -> SplicedConnection | None:
        """Waits for a pod and returns the connection to it. Returns None for a request that is ignored."""
        await caller.classified.wait()
        if caller.neighbour is not None and caller.wants_pod:
            return await self._hold_neighbour(caller.port, wakes=not caller.neighbour.terminating)
        if not caller.counted:
            return None
        self.activity.begin_waiting()
        self.load.begin_wait(caller)
        try:
            return await self._wait_for_pod(caller.port)
        finally:
            self.activity.end_waiting()
            self._hold_time.observe(self.load.end_wait(caller))

    async def _hold_neighbour(self, port: str, *, wakes: bool) -> SplicedConnection:
        """Holds a pod's connection to its own environment. A pod that is being stopped wakes nothing."""
        if not wakes:
            return await self._wait_for_pod(port)
        self.activity.begin_waiting()
        try:
            return await self._wait_for_pod(port)
        finally:
            self.activity.end_waiting()

    async def _wait_for_pod(self, port: str) -> SplicedConnection:
        while True:
            changed = self._pods_changed
            if pod := await self._connect(port):
                return pod
            # A pod can be Ready a moment before it listens, and no event says when it listens.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self._addresses(port) else None):
                    await changed.wait()

    async def _connect(self, port: str) -> SplicedConnection | None:
        """Tries up to three Ready pods at random, and returns the first connection that succeeds."""
        addresses = self._addresses(port)
        for address in random.sample(addresses, min(len(addresses), 3)):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    _, pod = await asyncio.get_running_loop().create_connection(
                        partial(SplicedConnection, self.share), *address
                    )
                return pod
        return None


class _CallerConnection(SplicedConnection):
    """Decides when a caller's connection counts as activity.

    It starts to count when the caller sends anything other than ignored requests, or stays silent at first.
    It stops counting when the pod closes its side or the connection is lost.
    """

    def __init__(self, proxy: HoldingProxy, port: str) -> None:
        super().__init__(proxy.share)
        self.port = port
        self.neighbour: Pod | None = None
        self.wants_pod = self.counted = self.was_refused = False
        self.classified = asyncio.Event()
        self._proxy = proxy
        self._in_flight = False
        self._ignored = proxy.wake.ignore_paths + proxy.wake.health_paths
        self._unclassified = b""
        self._ignored_bytes = 0
        """This counts what has arrived of the head of an ignored request that has not ended yet."""
        self._silence_timer: asyncio.TimerHandle | None = None

    @property
    def joined(self) -> bool:
        return self.partner is not None

    def join(self, other: SplicedConnection) -> None:
        other.on_data = self._on_pod_data
        super().join(other)
        self._recount()
        if other.at_eof:
            self._on_pod_data(b"")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._proxy.neighbour is not None and (peer := transport.get_extra_info("peername")):
            self.neighbour = self._proxy.neighbour(peer[0])
        if self._ignored:
            self.on_data = self._classify
            wait = self._proxy.limits.silence_seconds
            self._silence_timer = asyncio.get_running_loop().call_later(wait, self._count)
        else:
            self._count()
        self._proxy.accept(self)

    def eof_received(self) -> bool:
        super().eof_received()
        self._proxy.half_closed(self)
        return True

    def overflowed(self) -> None:
        self._proxy.refuse(self)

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
        if chunk and self.neighbour is None:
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
        data = self._unclassified + chunk
        while data:
            ignored = bool(self._ignored_bytes) or asks_for(data, self._ignored)
            if ignored is False or self._ignored_bytes > _HEAD_LIMIT:
                self._count()
                return
            if ignored is None:
                break
            self._mark_classified()
            # A scraper keeps its connection, so each request on it is classified.
            head, ended, data = data.partition(END_OF_HEAD)
            self._ignored_bytes = 0 if ended else self._ignored_bytes + len(chunk)
            if not ended:
                data = head[1 - len(END_OF_HEAD) :]
                break
        self._unclassified = data

    def _count(self) -> None:
        self.wants_pod, self.on_data, self._unclassified = True, None, b""
        if self.neighbour is None:
            self.counted = True
            self._proxy.activity.begin()
            self._proxy.load.arrivals += 1
            self._recount()
        self._mark_classified()

    def _mark_classified(self) -> None:
        if self._silence_timer is not None:
            self._silence_timer.cancel()
        self.classified.set()
