"""Opens and closes the ports on which the router takes traffic for its policies."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from rheostat.kube import routers
from rheostat.kube.waiting import Trigger
from rheostat.router.load import Load
from rheostat.runtime.runner import Runner

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0

Close = Callable[[], object]


class ListenerSpec(NamedTuple):
    """Describes what a port serves. The port is closed and opened again when any field changes."""

    name: str
    owner: object = None
    tls: bool = False


class Listeners:
    """Tracks all the router's open ports, and the work that remains after a port has closed."""

    def __init__(self, host: str, changed: Callable[[], object]) -> None:
        self.host = host
        self.bound: dict[int, str] = {}
        """This maps each open port to the tag of its policy."""
        self.changed = changed
        """Calling this has the router's Lease written soon."""
        self._draining: set[asyncio.Task[None]] = set()

    async def tcp(self, port: int, protocol: Callable[[], asyncio.BaseProtocol]) -> Close:
        """Listens on a TCP port, and returns the function that stops listening."""
        loop = asyncio.get_running_loop()
        return (await loop.create_server(protocol, self.host or None, port, backlog=4096)).close

    def drain(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work`, which finishes a closed port's connections. The router waits for it at exit."""
        task = asyncio.create_task(work)
        self._draining.add(task)
        task.add_done_callback(self._draining.discard)
        return task

    async def until_drained(self, timeout: float) -> None:
        if self._draining and (await asyncio.wait(self._draining, timeout=timeout))[1]:
            log.warning("closing the connections that are still open after --drain-timeout")


class RouterRunner(Runner):
    """Opens and closes one policy's ports as the policy changes. Both kinds of runner extend it."""

    def __init__(self, listeners: Listeners, uid: str) -> None:
        self.tag = routers.tag(uid)
        self.load: Load | None = None
        """This counts the policy's requests or connections. It is None while the router takes none."""
        self._listeners = listeners
        self._trigger = Trigger()
        self._open: dict[int, tuple[ListenerSpec, Close]] = {}
        self._failed: set[int] = set()
        self._stopped = False

    @property
    @abstractmethod
    def prepared(self) -> bool:
        """Returns whether the runner knows enough to take traffic. Readiness waits for this."""

    @property
    def route_loads(self) -> Mapping[str, Load]:
        """Returns the part of `load` that each route has, by the route's name."""
        return {}

    @abstractmethod
    def wanted_ports(self) -> Mapping[int, ListenerSpec]: ...

    @abstractmethod
    async def listen(self, port: int, listener: ListenerSpec) -> Close:
        """Opens one port and returns the function that closes it, or raises `OSError`."""

    async def run(self) -> None:
        while True:
            await self._reconcile(self.wanted_ports())
            await self._trigger.wait(_RETRY_SECONDS if self._failed else None)

    def observed(self) -> None:
        self._trigger()

    def stop_listening(self) -> None:
        """Closes all ports for good. The connections that are open are still served."""
        self._stopped = True
        for port in tuple(self._open):
            self._close_port(port)

    def describe_ports(self) -> str:
        ports = ", ".join(f"{port} ({listener.name})" for port, (listener, _) in self._open.items())
        return f"This router listens on {ports or 'no port'} for the policy."

    async def _reconcile(self, wanted: Mapping[int, ListenerSpec]) -> None:
        for port in [port for port, (listener, _) in self._open.items() if wanted.get(port) != listener]:
            self._close_port(port)
        failed = set()
        for port, listener in wanted.items():
            if port in self._open or port not in routers.PORTS or self._stopped:
                continue
            try:
                self._open[port] = (listener, await self.listen(port, listener))
            except OSError as error:
                failed.add(port)
                if port not in self._failed:
                    log.warning("cannot listen on port %d: %s", port, error)
                continue
            self._listeners.bound[port] = self.tag
            self._listeners.changed()
            if self._stopped:  # The runner was stopped while the port was being opened.
                self._close_port(port)
        self._failed = failed

    def _close_port(self, port: int) -> None:
        self._open.pop(port)[1]()
        del self._listeners.bound[port]
        self._listeners.changed()
