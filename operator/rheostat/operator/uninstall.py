"""Wakes every sleeping target before Rheostat is uninstalled, while an operator may still be running.

`wake_all` first changes an annotation on the leader's Lease. An operator that sees the change puts nothing to
sleep for ten minutes. An operator that starts later ignores it, so a new installation is not held up.
"""

import asyncio
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.status import ProblemError
from rheostat.kube import scope, sleep
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import LEADER_LEASE, micro_time
from rheostat.kube.resources import ENDPOINT_SLICES, LEASES, SERVICES, Collection, key_of
from rheostat.kube.scale import Discovery
from rheostat.kube.sleep import SleepLease
from rheostat.operator.endpoints.objects import DIVERTED, MANAGED_BY, MANAGER_LABEL
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_ANNOTATION = f"{GROUP}/wake-all"
_PAUSE = 600.0
_SETTLE = 1.0
"""This gives the operator time to see the pause, and lets a write that it has already sent arrive."""
_ROUNDS = 10
_AT_ONCE = 16


class SleepPause:
    """Tells the operator that `wake_all` is running, so that it puts nothing back to sleep."""

    def __init__(self, leader_lease: ListWatch, clock: Clock) -> None:
        self.informer: Informer[str] = Informer(
            leader_lease, lambda body: body["metadata"].get("annotations", {}).get(_ANNOTATION)
        )
        self.informer.listen(self._marked)
        self._clock = clock
        self._until = -math.inf

    def holds(self, at: float) -> bool:
        return at < self._until

    def _marked(self, key: Key, old: str | None, new: str | None) -> None:
        if new and self.informer.synced.is_set():
            log.info("`rheostat wake-all` is running: nothing is put to sleep for %d seconds", _PAUSE)
            self._until = self._clock.monotonic() + _PAUSE


@dataclass
class WakeAllResult:
    """Lists the targets that were woken, and why the others could not be."""

    woken: list[SleepLease] = field(default_factory=list)
    failed: dict[SleepLease, str] = field(default_factory=dict)


async def wake_all(client: Client, own_namespace: str, watched: Sequence[str]) -> WakeAllResult:
    """Wakes targets until a round finds none asleep, and then takes the routers out of their Services."""
    mark = {"metadata": {"annotations": {_ANNOTATION: micro_time(datetime.now(UTC))}}}
    if not await client.patch_if_found(LEASES.path(own_namespace, LEADER_LEASE), mark):
        log.warning("no operator was paused: namespace %s has no Lease %s", own_namespace, LEADER_LEASE)
    namespaces = await scope.watchable(client, own_namespace, watched) or [""]
    result, discovery, slots = WakeAllResult(), Discovery(client), asyncio.Semaphore(_AT_ONCE)

    async def wake(lease: SleepLease) -> None:
        try:
            async with slots:
                if not lease.understood:
                    result.failed[lease] = "its Lease was written by a later Rheostat"
                elif await sleep.release(client, discovery, lease):
                    result.woken.append(lease)
        except (ApiError, ProblemError) as error:
            result.failed[lease] = str(error)

    for _ in range(_ROUNDS):
        await asyncio.sleep(_SETTLE)
        before = len(result.woken)
        result.failed.clear()
        leases = map(sleep.read_lease, await _list(client, LEASES, namespaces, sleep.LABEL))
        await asyncio.gather(*map(wake, filter(None, leases)))
        if len(result.woken) == before and not result.failed:
            break
    await _remove_routers(client, namespaces)
    return result


async def _remove_routers(client: Client, namespaces: Sequence[str]) -> None:
    """Takes the routers out of each ScalingWindow's Service. A policy and its slices outlive an uninstall."""
    for front in await _list(client, SERVICES, namespaces, f"{MANAGED_BY}=rheostat"):
        if _is_for_a_window(front) and DIVERTED in front["spec"].get("selector", ()):
            await client.patch(SERVICES.path(*key_of(front)), {"spec": {"selector": {DIVERTED: None}}})
    for body in await _list(client, ENDPOINT_SLICES, namespaces, f"{MANAGER_LABEL}={GROUP}"):
        if _is_for_a_window(body):
            await client.delete(ENDPOINT_SLICES.path(*key_of(body)))


def _is_for_a_window(body: Json) -> bool:
    return any(owner["kind"] == "ScalingWindow" for owner in body["metadata"].get("ownerReferences", ()))


async def _list(client: Client, collection: Collection, namespaces: Sequence[str], labels: str) -> list[Json]:
    return [
        body
        for namespace in namespaces
        for body in await client.items(collection.path(namespace), {"labelSelector": labels})
    ]
