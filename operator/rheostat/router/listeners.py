"""The ports that this router listens on, by policy."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from rheostat.kube import routers

log = logging.getLogger(__name__)

RETRY = 2.0

Close = Callable[[], None]


class ListenerSpec(NamedTuple):
    """A port is opened anew when any of this changes."""

    name: str
    serves: object = None
    tls: bool = False


class Listeners:
    def __init__(self, host: str, changed: Callable[[], object]) -> None:
        self.host = host
        self.bound: dict[int, str] = {}
        """Each port with the tag of its policy."""
        self.changed = changed
        self.finishing: set[asyncio.Task[None]] = set()

    async def tcp(self, port: int, protocol: Callable[[], asyncio.BaseProtocol]) -> Close:
        loop = asyncio.get_running_loop()
        return (await loop.create_server(protocol, self.host or None, port, backlog=4096)).close

    def finish(self, work: Coroutine[Any, Any, None]) -> None:
        """Lets the connections of a closed port end in their own time. A draining router waits for that."""
        task = asyncio.create_task(work)
        self.finishing.add(task)
        task.add_done_callback(self.finishing.discard)


class PolicyPorts:
    """One policy's ports. `listen` opens one, or raises `OSError`."""

    def __init__(
        self, listeners: Listeners, uid: str, listen: Callable[[int, ListenerSpec], Awaitable[Close]]
    ) -> None:
        self._listeners = listeners
        self._tag = routers.tag(uid)
        self._listen = listen
        self._open: dict[int, tuple[ListenerSpec, Close]] = {}
        self._failed: set[int] = set()
        self._closed = False

    def describe(self) -> str:
        ports = ", ".join(f"{port} ({listener.name})" for port, (listener, _) in self._open.items())
        return f"This router listens on {ports or 'no port'} for the policy."

    async def reconcile(self, wanted: Mapping[int, ListenerSpec]) -> float | None:
        """Returns the seconds after which to try again, if a port could not be opened."""
        for port in [port for port, (listener, _) in self._open.items() if wanted.get(port) != listener]:
            self._close_port(port)
        failed = set()
        for port, listener in wanted.items():
            if port in self._open or port not in routers.PORTS or self._closed:
                continue
            try:
                self._open[port] = (listener, await self._listen(port, listener))
            except OSError as error:
                failed.add(port)
                if port not in self._failed:
                    log.warning("cannot listen on port %d: %s", port, error)
                continue
            self._listeners.bound[port] = self._tag
            self._listeners.changed()
        self._failed = failed
        if self._closed:
            self.close()
        return RETRY if failed else None

    def close(self) -> None:
        self._closed = True
        for port in tuple(self._open):
            self._close_port(port)

    def _close_port(self, port: int) -> None:
        self._open.pop(port)[1]()
        del self._listeners.bound[port]
        self._listeners.changed()
