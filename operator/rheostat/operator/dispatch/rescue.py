"""Deletes the pods that wait on a dead scheduler, where a controller will make them again."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from itertools import islice

from rheostat.api.base import Key
from rheostat.dispatch.backlog import Seen
from rheostat.dispatch.policy import Policy
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.leases import Liveness
from rheostat.kube.resources import PODS
from rheostat.kube.waiting import Trigger
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

PODS_A_SECOND = 10
_RETRY_REFUSED = 30.0


class Rescuer:
    def __init__(
        self, dispatcher: Dispatcher, client: Client, clock: Clock, event: Callable[..., None]
    ) -> None:
        self.policy: Policy | None = None
        self.rescued: Counter[str] = Counter()
        self._dispatcher = dispatcher
        self._client = client
        self._clock = clock
        self._event = event
        self._dead_since: dict[tuple[str, Key], float] = {}
        self._refused_at: dict[str, float] = {}

    async def run(self) -> None:
        trigger = Trigger()
        while True:
            policy, now, deadline = self.policy, self._clock.monotonic(), math.inf
            self._dispatcher.on_next_change(trigger)
            if policy is None or (rescue := policy.pods.spec.rescue) is None or policy.dry_run:
                self._dead_since = {}
            else:
                deadline = self._dispatcher.leases.next_deadline(policy, now)
                self._note_deaths(policy, now)
                await self._rescue_some(policy, rescue.after, now)
            await asyncio.sleep(1)  # This keeps deletions within PODS_A_SECOND.
            if not self._dead_since:
                await trigger.wait(deadline - self._clock.monotonic())

    async def _rescue_some(self, policy: Policy, after: float, now: float) -> None:
        if not self._client.may_write:
            return
        self._refused_at = {uid: at for uid, at in self._refused_at.items() if now - at < _RETRY_REFUSED}
        due = (
            (lease, key, entry.pod)
            for (scheduler, lease), since in self._dead_since.items()
            if now - since >= after
            for key, entry in self._dispatcher.backlog.waiting(policy.key, scheduler).items()
            if entry.pod.replaceable and now - entry.since >= after and entry.pod.uid not in self._refused_at
        )
        for lease, key, pod in list(islice(due, PODS_A_SECOND)):
            try:
                await self._rescue(policy, lease, key, pod)
            except NotLeader:
                return
            except ApiError as error:
                if not error.conflict:
                    self._refused_at[pod.uid] = self._clock.monotonic()
                    log.warning("cannot rescue pod %s: %s", key, error)
                    message = f"cannot delete pods that wait on {pod.scheduler}; the operator's log says why"
                    self._event("RescueFailed", message, warning=True)

    def _note_deaths(self, policy: Policy, now: float) -> None:
        """Time counts only while another scheduler is live. When all seem dead, the likelier fault is
        in our watch or the API server, and once that is mended each needs time to renew."""
        states = {pair: self._dispatcher.leases.state(pair[1], now) for pair in policy.pods.leases.items()}
        any_live = Liveness.LIVE in states.values()
        dead = [pair for pair, state in states.items() if any_live and state is Liveness.DEAD]
        self._dead_since = {pair: self._dead_since.get(pair, now) for pair in dead}

    async def _rescue(self, policy: Policy, lease: Key, key: Key, pod: Seen) -> None:
        """Trusts neither watch. Preconditions spare a pod that is bound or replaced at the last moment."""
        leases = self._dispatcher.leases
        body = await self._client.find(PODS.path(*key))
        if body is None or not await leases.confirmed(lease):
            return
        still_dead = leases.state(lease, self._clock.monotonic()) is Liveness.DEAD
        if not still_dead or self.policy is not policy or self._dispatcher.judge(body) != pod:
            return
        preconditions = {"uid": pod.uid, "resourceVersion": body["metadata"]["resourceVersion"]}
        await self._client.delete(PODS.path(*key), preconditions)
        self.rescued[pod.scheduler] += 1
        log.info("rescued", extra={"policy": str(policy.key), "pod": str(key), "scheduler": pod.scheduler})
        self._event("Rescued", f"deleted pods that waited on {pod.scheduler}, so that they are made again")
