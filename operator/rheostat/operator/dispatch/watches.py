"""Watches the pods that make up the backlog, and the Leases that show which schedulers are live."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from rheostat.api.base import Json, Key
from rheostat.dispatch.backlog import PodSummary
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import Heartbeat, Lease, Liveness
from rheostat.kube.resources import LEASES, PODS, key_of
from rheostat.kube.waiting import Listener
from rheostat.runtime.clock import Clock
from rheostat.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_REVIEW_GAP_SECONDS = 1.0
_FIRST_RENEWAL_SECONDS = 5.0
"""A new Lease's first renewal is awaited for this long. kube-scheduler renews its Lease every 2 s."""

_ABSENT = Heartbeat(None, 0.0)


class PodInformer(Informer[PodSummary]):
    """Keeps a summary of each pod that matters to dispatching, and reports the pods that are new.

    A pod's policy and group come from rules that may read the whole pod, but only the results are kept. When
    the policies of a namespace change, its pods must therefore be listed and summarized again. This is called
    a review.
    """

    def __init__(
        self,
        watch: ListWatch,
        summarize: Callable[[Json], PodSummary | None],
        on_arrival: Callable[[Json], None],
        clock: Clock,
    ) -> None:
        super().__init__(watch, summarize)
        self._on_arrival = on_arrival
        self._clock = clock
        self._reviews = WorkQueue(self._review, workers=1, longest_delay=_REVIEW_GAP_SECONDS)
        self._reviewing: str | None = None
        self._reviewed_at = -math.inf
        self._changed_in_review: set[Key] = set()

    def review(self, namespace: str) -> None:
        """Queues a review of the namespace. Reviews are spaced out, so a burst of edits causes few lists."""
        if self.watch.feeds(self):
            idle_for = 0.0 if self._reviewing else self._clock.monotonic() - self._reviewed_at
            self._reviews.add(namespace, _REVIEW_GAP_SECONDS - idle_for)

    def under_review(self, namespace: str) -> bool:
        """Returns whether a review of the namespace is queued or running."""
        return namespace in self._reviews or namespace == self._reviewing

    async def keep_reviewing(self) -> None:
        """Runs the queued reviews, starting when the first list of all pods has finished."""
        await self.synced.wait()
        await self._reviews.run()

    def observe(self, key: Key, body: Json | None) -> None:
        """Stores a pod from the watch, and reports it as an arrival if no summary of it is kept yet.

        The first list reports no arrivals. A later list reports the pods that the watch missed. Bound and
        terminating pods usually have no summary, so the receiver must ignore their repeated arrival.
        """
        if body and self.synced.is_set() and not self._is_known(key, body):
            try:
                self._on_arrival(body)
            except Exception:
                log.exception("cannot read pod %s", key)
        if key.namespace == self._reviewing:
            self._changed_in_review.add(key)  # The review's list may hold an older version of this pod.
        super().observe(key, body)

    def _is_known(self, key: Key, body: Json) -> bool:
        known = self.items.get(key)
        return known is not None and known.uid == body["metadata"]["uid"]

    async def _review(self, namespace: str) -> bool:
        """Lists the namespace's pods and summarizes them again. Returns False if the list must be retried."""
        self._reviewing = namespace
        try:
            async for page in self.watch.client.pages(PODS.path(namespace), self.watch.params):
                for body in page["items"]:
                    key = key_of(body)
                    # A new unbound pod is left to the watch, which reports its arrival.
                    is_new = not self._is_known(key, body) and not body["spec"].get("nodeName")
                    if not is_new and key not in self._changed_in_review:
                        super().observe(key, body)
        except ApiError as error:
            log.warning("cannot list the pods of %s: %s", namespace, error)
            return False
        finally:
            self._reviewing, self._reviewed_at = None, self._clock.monotonic()
            self._changed_in_review.clear()
            self.changes.notify(None)
        return True


def is_forbidden(error: ApiError | None) -> bool:
    """Returns whether a watch lacks permission, in which case waiting for it would not help."""
    return error is not None and error.status == 403


def is_listing(informer: Informer[Any]) -> bool:
    """Returns whether an informer's first list is still expected to finish."""
    return not informer.synced.is_set() and not is_forbidden(informer.error)


class SchedulerLeases:
    """Tracks which schedulers are live, with one watch for each namespace in which a policy names a Lease."""

    def __init__(self, client: Client, clock: Clock, on_change: Listener) -> None:
        self._client = client
        self._clock = clock
        self._on_change = on_change
        self._users: Counter[str] = Counter()
        self._watches: dict[str, Informer[Lease]] = {}
        self._heartbeats: dict[Key, Heartbeat] = {}

    def follow(self, policy: CompiledPodDispatch) -> None:
        """Watches the policy's Leases until `unfollow` is called for it."""
        for namespace, _ in policy.pods.leases.values():
            self._users[namespace] += 1
            if namespace not in self._watches:
                watch = Informer(ListWatch(self._client, LEASES, namespaces=[namespace]), Lease.read)
                watch.listen(self._changed)
                watch.changes.subscribe(self._on_change, None)
                self._watches[namespace] = watch.start()

    def unfollow(self, policy: CompiledPodDispatch) -> None:
        for namespace, _ in policy.pods.leases.values():
            self._users[namespace] -= 1
            if not self._users[namespace]:
                del self._users[namespace]
                watch = self._watches.pop(namespace)
                watch.stop()
                for key in watch.items:
                    del self._heartbeats[key]

    def heartbeat(self, lease: Key) -> Heartbeat:
        return self._heartbeats.get(lease, _ABSENT)

    def state(self, lease: Key, now: float) -> Liveness:
        """Returns the scheduler's liveness. It is undecided until the Lease's namespace has been listed."""
        watch = self._watches.get(lease.namespace)
        return self.heartbeat(lease).state(now) if watch and watch.synced.is_set() else Liveness.UNDECIDED

    def error(self, lease: Key) -> ApiError | None:
        return self._watches[lease.namespace].error

    def is_settling(self, lease: Key, now: float) -> bool:
        """Returns whether the scheduler's liveness is unknown, but is likely to be known within seconds."""
        watch, heartbeat = self._watches[lease.namespace], self.heartbeat(lease)
        is_new = heartbeat.state(now) is Liveness.UNDECIDED and now - heartbeat.since < _FIRST_RENEWAL_SECONDS
        return is_new if watch.synced.is_set() else is_listing(watch)

    def next_deadline(self, policy: CompiledPodDispatch, now: float) -> float:
        """Returns the next time at which one of the policy's Leases lapses or stops settling."""
        deadline = math.inf
        for heartbeat in map(self.heartbeat, policy.pods.leases.values()):
            if heartbeat.lease is not None and heartbeat.state(now) is not Liveness.DEAD:
                deadline = min(deadline, heartbeat.since + heartbeat.lease.duration)
                if not heartbeat.renewed and now - heartbeat.since < _FIRST_RENEWAL_SECONDS:
                    deadline = min(deadline, heartbeat.since + _FIRST_RENEWAL_SECONDS)
        return deadline

    async def is_current(self, lease: Key) -> bool:
        """Returns whether a fresh read agrees with the watch. A stale watch makes every Lease look dead."""
        body = await self._client.find(LEASES.path(*lease))
        return (Lease.read(body) if body else None) == self.heartbeat(lease).lease

    def _changed(self, key: Key, old: Lease | None, new: Lease | None) -> None:
        """Records a change to a Lease. The ordinary renewal of a live Lease is not passed on as a change."""
        before, now = self.heartbeat(key), self._clock.monotonic()
        if new is None:
            del self._heartbeats[key]
        else:
            self._heartbeats[key] = before.after(new, now)
        same_duration = old is not None and new is not None and old.duration == new.duration
        if not same_duration or before.state(now) is not self.heartbeat(key).state(now):
            self._on_change()
