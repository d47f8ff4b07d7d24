"""Deletes the pods that wait on a dead scheduler, so that their controllers recreate them.

A pod's `schedulerName` cannot be changed, so only a new pod can go to a live scheduler. Deleting a pod by
mistake is worse than leaving it to wait, so every deletion is first checked against the API server.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from itertools import islice

from rheostat.api.base import Key
from rheostat.dispatch.backlog import PodSummary
from rheostat.dispatch.policy import CompiledPodDispatch
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.leases import Liveness
from rheostat.kube.resources import PODS
from rheostat.kube.waiting import Trigger
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_PODS_PER_SECOND = 10
_RETRY_SECONDS = 30.0
"""A pod that could not be deleted is skipped for this long, so that it does not block the pods behind it."""


class Rescuer:
    """Rescues the pods of one policy. Its runner keeps `policy` current, and sets it to None to pause it."""

    def __init__(
        self, dispatcher: Dispatcher, client: Client, clock: Clock, event: Callable[..., None]
    ) -> None:
        self.policy: CompiledPodDispatch | None = None
        self.rescued: Counter[str] = Counter()
        self._dispatcher = dispatcher
        self._client = client
        self._clock = clock
        self._event = event
        self._dead_since: dict[tuple[str, Key], float] = {}
        self._failed_at: dict[str, float] = {}

    async def run(self) -> None:
        """Makes one pass a second while a scheduler is dead, and otherwise waits for a change or a lapse."""
        trigger = Trigger()
        while True:
            policy, now, deadline = self.policy, self._clock.monotonic(), math.inf
            self._dispatcher.on_next_change(trigger)
            if policy is None or (rescue := policy.pods.spec.rescue) is None or policy.dry_run:
                self._dead_since = {}
            else:
                deadline = self._dispatcher.leases.next_deadline(policy, now)
                self._track_dead_schedulers(policy, now)
                await self._rescue_some(policy, rescue.after, now)
            await asyncio.sleep(1)  # This keeps deletions within _PODS_PER_SECOND.
            if not self._dead_since:
                await trigger.wait(deadline - self._clock.monotonic())

    async def _rescue_some(self, policy: CompiledPodDispatch, after: float, now: float) -> None:
        """Deletes one batch of the pods that have waited on a dead scheduler for at least `after` seconds."""
        if not self._client.may_write_in(""):
            return
        self._failed_at = {uid: at for uid, at in self._failed_at.items() if now - at < _RETRY_SECONDS}
        due = (
            (lease, key, entry.pod)
            for (scheduler, lease), since in self._dead_since.items()
            if now - since >= after
            for key, entry in self._dispatcher.backlog.waiting(policy.key, scheduler).items()
            if entry.pod.replaceable and now - entry.since >= after and entry.pod.uid not in self._failed_at
        )
        for lease, key, pod in list(islice(due, _PODS_PER_SECOND)):
            try:
                await self._rescue(policy, lease, key, pod)
            except NotLeader:
                return
            except ApiError as error:
                if not error.conflict:
                    self._failed_at[pod.uid] = self._clock.monotonic()
                    log.warning("cannot rescue pod %s: %s", key, error)
                    message = f"cannot delete pods that wait on {pod.scheduler}; the operator's log says why"
                    self._event("RescueFailed", message, warning=True)

    def _track_dead_schedulers(self, policy: CompiledPodDispatch, now: float) -> None:
        """Records since when each scheduler has been dead while another one was live.

        When all of them look dead, the fault is more likely in our watch or in the API server. Once that is
        fixed, each scheduler needs time to renew its Lease.
        """
        states = {pair: self._dispatcher.leases.state(pair[1], now) for pair in policy.pods.leases.items()}
        any_live = Liveness.LIVE in states.values()
        dead = [pair for pair, state in states.items() if any_live and state is Liveness.DEAD]
        self._dead_since = {pair: self._dead_since.get(pair, now) for pair in dead}

    async def _rescue(self, policy: CompiledPodDispatch, lease: Key, key: Key, pod: PodSummary) -> None:
        """Deletes a pod if fresh reads of the pod and of the Lease agree with the watches.

        The preconditions spare a pod that is bound or replaced at the last moment.
        """
        leases = self._dispatcher.leases
        body = await self._client.find(PODS.path(*key))
        if body is None or not await leases.is_current(lease):
            return
        still_dead = leases.state(lease, self._clock.monotonic()) is Liveness.DEAD
        if not still_dead or self.policy is not policy or self._dispatcher.summarize_pod(body) != pod:
            return
        preconditions = {"uid": pod.uid, "resourceVersion": body["metadata"]["resourceVersion"]}
        await self._client.delete(PODS.path(*key), preconditions)
        self.rescued[pod.scheduler] += 1
        log.info("rescued", extra={"policy": str(policy.key), "pod": str(key), "scheduler": pod.scheduler})
        self._event("Rescued", f"deleted pods that waited on {pod.scheduler}, so that they are made again")
