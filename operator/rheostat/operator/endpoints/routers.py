"""Keeps the routers that are alive."""

from collections.abc import Sequence

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import Route
from rheostat.kube.client import ApiError, Client
from rheostat.kube.leases import Heartbeat, Lease, Liveness
from rheostat.kube.resources import LEASES
from rheostat.kube.routers import Announcement, RouterLeases, tag
from rheostat.kube.waiting import KeyedNotifier
from rheostat.runtime.clock import Clock
from rheostat.runtime.workqueue import WorkQueue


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
        if heartbeat is None or self.informer.error or not self._client.may_write_in(key.namespace):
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
