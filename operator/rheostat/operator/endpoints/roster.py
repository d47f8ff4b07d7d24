"""The routers that are alive, by their Leases, timed on our own clock."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from rheostat.api.base import Key
from rheostat.kube import routers
from rheostat.kube.client import ApiError
from rheostat.kube.leases import Heartbeat, Lease, Liveness
from rheostat.kube.resources import LEASES
from rheostat.kube.routers import Announcement
from rheostat.operator.context import Context

_Seen = tuple[Lease, Announcement]


class Roster:
    """A router seen for the first time counts as alive, so that a new leader empties no EndpointSlice."""

    def __init__(self, context: Context, changed: Callable[[], object]) -> None:
        self.alive: dict[str, Announcement] = {}
        self.queueing: frozenset[str] = frozenset()
        """The tags of the policies whose work waits for a pod in any router."""
        self.throttled: frozenset[str] = frozenset()
        self.informer = context.routers
        self.informer.listen(self._heard)
        self._client = context.client
        self._changed = changed
        self._heartbeats: dict[Key, Heartbeat] = {}
        context.leadership.listen(self._restart_clocks)

    def serving(self, port: int, uid: str) -> list[Announcement]:
        return [each for _, each in sorted(self.alive.items()) if each.ports.get(port) == routers.tag(uid)]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.informer.error is not None:
                self._restart_clocks()
            for key, heartbeat in tuple(self._heartbeats.items()):
                if heartbeat.lease and heartbeat.state(time.monotonic()) is Liveness.DEAD:
                    with contextlib.suppress(ApiError):
                        await self._strike(key, heartbeat.lease)

    async def _strike(self, key: Key, seen: Lease) -> None:
        """Asks the API server first: it may be our watch that is silent. A live router makes a new Lease."""
        if not self._client.may_write:
            return
        body = await self._client.find(LEASES.path(*key))
        if body is not None and Lease.read(body) == seen:
            version = body["metadata"]["resourceVersion"]
            await self._client.delete(LEASES.path(*key), {"resourceVersion": version})

    def _heard(self, key: Key, _: _Seen | None, new: _Seen | None) -> None:
        before, now = self.alive.pop(key.name, None), time.monotonic()
        if new is None:
            del self._heartbeats[key]
        else:
            self._heartbeats[key] = self._heartbeats.get(key, Heartbeat(None, now)).after(new[0], now)
            # Queues come and go often, and are no reason to look at every policy's EndpointSlices again.
            self.alive[key.name] = new[1].model_copy(
                update={"queueing": frozenset(), "throttled": frozenset()}
            )
        announced = [router for _, router in self.informer.items.values()]
        self.queueing = frozenset(tag for router in announced for tag in router.queueing)
        self.throttled = frozenset(tag for router in announced for tag in router.throttled)
        if self.alive.get(key.name) != before:
            self._changed()

    def _restart_clocks(self) -> None:
        """While the API server was away, no router could renew."""
        self._heartbeats = {
            key: Heartbeat(heartbeat.lease, time.monotonic()) for key, heartbeat in self._heartbeats.items()
        }
