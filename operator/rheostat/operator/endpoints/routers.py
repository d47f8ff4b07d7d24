"""Keeps the routers that are alive, and which policy has which router port."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import Route
from rheostat.kube.client import ApiError, Client
from rheostat.kube.leases import Heartbeat, Lease, Liveness
from rheostat.kube.resources import LEASES
from rheostat.kube.routers import PORTS, Announcement, RouterLeases, tag
from rheostat.kube.waiting import KeyedNotifier
from rheostat.runtime.clock import Clock
from rheostat.runtime.workqueue import WorkQueue

REUSE_AFTER = 600.0
"""A freed port stays unused for this many seconds, because some kube-proxy may still send traffic to it."""


class RouterRegistry:
    """Lists the routers by their Leases, and deletes the Lease of a router that has stopped renewing it.

    A router that is seen for the first time counts as alive, so that a new leader empties no EndpointSlice.
    """

    def __init__(self, client: Client, leases: RouterLeases, clock: Clock) -> None:
        self.alive: dict[str, Announcement] = {}
        self.queueing: frozenset[str] = frozenset()
        """These are the tags of the policies whose work waits for a pod in any router."""
        self.throttled: frozenset[str] = frozenset()
        self.changes: KeyedNotifier[str] = KeyedNotifier()
        """This notifies a policy's tag when its throttling changes, and every tag when the routers change."""
        self.informer = leases
        self._client = client
        self._clock = clock
        self._heartbeats: dict[Key, Heartbeat] = {}
        self._queue = WorkQueue(self._remove_if_dead, workers=1, longest_delay=1)
        leases.listen(self._changed)
        leases.changes.subscribe(self.restart_timers, None)

    def serving(self, port: int, uid: str) -> list[Announcement]:
        return [router for _, router in sorted(self.alive.items()) if router.ports.get(port) == tag(uid)]

    def ejected(self, policy: str) -> set[str]:
        """Returns the pods that any router has ejected for the policy with this tag."""
        return {pod for _, router in self.informer.items.values() for pod in router.ejected.get(policy, ())}

    def queueing_routes(self, policy: str, routes: Sequence[Route]) -> list[Route]:
        """Returns those of a policy's routes whose work may wait for a pod in any router."""
        names: set[str] = set()
        for _, router in self.informer.items.values():
            if policy in router.queueing:
                names.update(router.queueing_routes.get(policy) or (route.name for route in routes))
        return [route for route in routes if route.name in names]

    def restart_timers(self) -> None:
        """Gives every router a whole Lease duration, because none could renew during an outage."""
        for key, heartbeat in self._heartbeats.items():
            self._heartbeats[key] = Heartbeat(heartbeat.lease, self._clock.monotonic())
            self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run()

    async def _remove_if_dead(self, key: Key) -> bool:
        heartbeat, now = self._heartbeats.get(key), self._clock.monotonic()
        if heartbeat is None or self.informer.error or not self._client.may_write:
            return True
        if heartbeat.state(now) is not Liveness.DEAD:
            self._queue.add(key, heartbeat.expires_at - now)
            return True
        try:  # Our watch may be the one that is silent. A router that is alive would create a new Lease.
            body = await self._client.find(LEASES.path(*key))
            if body is not None and Lease.read(body) == heartbeat.lease:
                await self._client.delete(
                    LEASES.path(*key), {"resourceVersion": body["metadata"]["resourceVersion"]}
                )
        except ApiError:
            pass
        return False  # The key is checked again until the watch shows a deletion or a renewal.

    def _changed(self, key: Key, _: object, new: tuple[Lease, Announcement] | None) -> None:
        before, was_throttled, now = self.alive.pop(key.name, None), self.throttled, self._clock.monotonic()
        if new is None:
            del self._heartbeats[key]
        else:
            self._heartbeats[key] = self._heartbeats.get(key, Heartbeat(None, now)).after(new[0], now)
            self._queue.add(key)
            # Queues come and go often, and are no reason to check every policy's EndpointSlices again.
            self.alive[key.name] = new[1].model_copy(
                update={
                    "queueing": frozenset(),
                    "queueing_routes": {},
                    "throttled": frozenset(),
                    "ejected": {},
                }
            )
        announced = [router for _, router in self.informer.items.values()]
        self.queueing = frozenset(policy for router in announced for policy in router.queueing)
        self.throttled = frozenset(policy for router in announced for policy in router.throttled)
        if self.alive.get(key.name) != before:
            self.changes.notify_all()
        for policy in was_throttled ^ self.throttled:
            self.changes.notify(policy)


class PortAllocator:
    """Assigns router ports to policies. A port that a policy's status has stored always comes first."""

    def __init__(self, ports: range = PORTS) -> None:
        self._range = ports
        self._held: dict[str, dict[str, int]] = {}
        self._holder: dict[int, str] = {}
        self._freed_at: dict[int, float] = {}

    def assign(
        self, uid: str, names: Iterable[str], stored: Mapping[str, int], now: float, *, leading: bool
    ) -> dict[str, int]:
        """Returns the policy's ports from now on. Only the leader assigns new ones, while any are left."""
        before = self._held.pop(uid, {})
        for port in before.values():
            del self._holder[port]
        held: dict[str, int] = {}
        names = list(names)
        for source in (stored, before if leading else {}):
            for name in names:
                if (
                    name not in held
                    and source.get(name, 0) in self._range
                    and source[name] not in self._holder
                ):
                    held[name], self._holder[source[name]] = source[name], uid
        self._freed_at.update((port, now) for port in before.values() if port not in self._holder)
        for name in names:
            if leading and name not in held and (free := self._free(f"{uid}/{name}", now)):
                held[name], self._holder[free] = free, uid
        if held:
            self._held[uid] = held
        return {name: held[name] for name in names if name in held}

    def _free(self, seed: str, now: float) -> int | None:
        """Finds a free port. A restart forgets the freed ports, so the search starts at a hashed place."""
        start, size = zlib.crc32(seed.encode()), len(self._range)
        for step in range(size):
            port = self._range[(start + step) % size]
            if port not in self._holder and now - self._freed_at.get(port, -math.inf) >= REUSE_AFTER:
                return port
        return None
