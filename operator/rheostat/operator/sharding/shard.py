"""Follows the layout, and says in which namespaces this replica runs policies and may write."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from rheostat.api.base import Json, Key
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.layout import Division, Layout
from rheostat.kube.leases import LAYOUT_ANNOTATION, Lease
from rheostat.kube.resources import LEASES
from rheostat.kube.waiting import KeyedNotifier, Listener, Trigger
from rheostat.runtime.clock import Clock
from rheostat.runtime.leadership import RENEW_EVERY, WRITABLE, Leadership

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]


class Shard:
    """Holds this replica's view of the layout, and takes the replica through each move."""

    def __init__(self, index: int, leadership: Leadership, assumed: Division, clock: Clock) -> None:
        self.index = index
        self.layout = Layout(division=assumed)
        """This is the layout as it was last read. Until one exists, it is the one that is `assumed`."""
        self.known = asyncio.Event()
        """This is set after the first reading. No policy starts before that."""
        self._leadership = leadership
        self._clock = clock
        self._valid_until = -math.inf
        self._cached = self._running = assumed
        self._since_settled = [assumed]
        """These are all divisions since the last one whose policies are sure to have been started."""
        self._moved = Trigger()
        self._changes: KeyedNotifier[None] = KeyedNotifier()
        self.port_changes: KeyedNotifier[None] = KeyedNotifier()
        leadership.listen(self._changes.notify_all)

    def listen(self, listener: Listener) -> None:
        """Calls `listener` whenever this replica may have started or stopped writing in some namespace."""
        self._changes.subscribe(listener, None)

    def caches(self, namespace: str) -> bool:
        """Returns whether the pods and workloads of a namespace are kept."""
        return self._cached.shard_of(namespace) == self.index

    def runs(self, namespace: str) -> bool:
        """Returns whether the policies of a namespace run here. New ones wait until its pods are cached."""
        return self.caches(namespace) and self._running.shard_of(namespace) == self.index

    def may_write_for(self, namespace: str) -> float:
        """Returns the seconds for which this replica may still write in a namespace."""
        return self.may_publish_for(namespace) if self.layout.writer_of(namespace) == self.index else 0.0

    def may_publish_for(self, namespace: str) -> float:
        """Returns the same for the Services and EndpointSlices that lead to the routers.

        These do not wait for a move to end, because routers that are replaced meanwhile would take their
        callers with them. A late write of the old shard is corrected at once.

        A sleeper whose policy has not started looks abandoned. So for any write, the namespace must have been
        this shard's ever since its policies were started.
        """
        for division in self._since_settled:
            if division.shard_of(namespace) != self.index:
                return 0.0
        return min(self._leadership.remaining(), self._valid_until - self._clock.uptime())

    def may_hand_over_for(self, namespace: str) -> float:
        """Returns the seconds for which this replica may store what a departing policy has learned."""
        is_lost = self.runs(namespace) and self.layout.division.shard_of(namespace) != self.index
        return self._leadership.remaining() if is_lost else 0.0

    def observe(self, lease: Json | None, asked_at: float) -> None:
        """Takes the Lease of shard 0, as the API server had it after `asked_at`."""
        if lease is not None:
            try:
                layout = Layout.read(lease)
            except ValueError:
                log.warning("cannot read the annotation %s; shard 0 will write it again", LAYOUT_ANNOTATION)
            else:
                self._follow(layout, asked_at + Lease.read(lease).duration * WRITABLE)
        self.known.set()

    async def keep_reading(self, client: Client, watch: ListWatch, lease: Key, duration: float) -> None:
        """Reads the layout. Shard 0 does so only once, because its election then reads the same Lease."""
        trigger = Trigger()
        if self.index:
            Informer(watch, _annotation).start().listen(trigger)
        while True:
            asked_at = self._clock.uptime()
            try:
                found = await client.unqueued().find(LEASES.path(*lease), timeout=duration / 3)
            except ApiError as error:
                log.warning("cannot read Lease %s: %s", lease, error)
            else:
                self.observe(found, asked_at)
                if not self.index:
                    return
                if found is not None:
                    duration = Lease.read(found).duration
            await trigger.wait(duration * RENEW_EVERY)

    async def keep_moving(self, hand_over: Step, release: Step, take_over: Step) -> None:
        """Carries out each change of this shard's namespaces in three steps.

        `hand_over` stores what the policies that leave have learned. `release` stops them, and fills the
        caches for the new namespaces. `take_over` starts the policies of those.
        """
        while True:
            await self._moved.wait()
            reached, division = len(self._since_settled) - 1, self._since_settled[-1]
            if self._running.is_same_for(self.index, division):
                self._cached = self._running = division
            else:
                await hand_over()
                self._cached = division
                await release()
                self._running = division
                await take_over()
                log.info("the namespaces of shard %d have changed", self.index)
            del self._since_settled[:reached]
            self._changes.notify_all()

    def _follow(self, layout: Layout, valid_until: float) -> None:
        before, had_lapsed = self.layout, self._valid_until <= self._clock.uptime()
        self.layout, self._valid_until = layout, valid_until
        if not self.known.is_set():
            self._cached = self._running = layout.division
            self._since_settled = [layout.division]
        elif layout.division != before.division:
            self._since_settled.append(layout.division)
            self._moved()
        if had_lapsed or (layout.division, layout.previous) != (before.division, before.previous):
            self._changes.notify_all()
        if layout.ports.get(self.index) != before.ports.get(self.index):
            self.port_changes.notify_all()


def _annotation(lease: Json) -> tuple[str | None, int | None]:
    annotations = lease["metadata"].get("annotations", {})
    return annotations.get(LAYOUT_ANNOTATION), lease["spec"].get("leaseTransitions")
