"""Runs the HTTP/1.1 reverse proxy of one DispatchPolicy.

A `caller` connection reads each request, and an `exchange` asks the balancer for a pod and sends the request
over an `upstream` connection. Bodies stream in both directions. After a WebSocket handshake, bytes are
copied without being parsed. A caller that disconnects cancels its request at the pod.
"""

import asyncio
from collections.abc import Callable

from rheostat.kube.waiting import Trigger
from rheostat.router.balancer import Balancer
from rheostat.router.caller import CallerConnection
from rheostat.router.connection import CHECK_EVERY, Batch
from rheostat.router.upstream import ConnectionPool


class HttpProxy:
    """Serves one policy's HTTP requests. While `is_draining` is true, each answer closes its connection."""

    def __init__(self, balancer: Balancer, is_draining: Callable[[], bool] = bool) -> None:
        self.balancer = balancer
        self.batch = Batch()
        self.pool = ConnectionPool(balancer.share, self.batch, balancer.clock)
        self.is_draining = is_draining
        self.is_closing = False
        self.callers: set[CallerConnection] = set()
        self._caller_left = Trigger()
        self._timer: asyncio.TimerHandle | None = None

    def server(self) -> CallerConnection:
        """Returns the protocol for a new connection."""
        return CallerConnection(self)

    async def close(self) -> None:
        """Closes each connection once it has no request in progress, and returns when all are closed."""
        self.is_draining, self.is_closing = lambda: True, True
        for caller in tuple(self.callers):
            caller.close_if_idle()
        while self.callers:
            await self._caller_left.wait()
        self.pool.expire(0)

    def opened(self, caller: CallerConnection) -> None:
        self.callers.add(caller)
        if self._timer is None:
            self._check_callers()

    def closed(self, caller: CallerConnection) -> None:
        self.callers.discard(caller)
        self._caller_left()

    def _check_callers(self) -> None:
        """Enforces the connections' time limits, for as long as there are any connections."""
        balancer, self._timer = self.balancer, None
        if self.callers:
            interval = min(CHECK_EVERY, balancer.stall_timeout / 2, balancer.limits.head_seconds / 2)
            self._timer = asyncio.get_running_loop().call_later(interval, self._check_callers)
        now = balancer.clock.monotonic()
        for caller in tuple(self.callers):
            caller.check(now)
