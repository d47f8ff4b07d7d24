"""Waking every sleeper before Rheostat goes, while an operator may still be running.

`wake_all` first changes an annotation on the leader Lease. An operator that sees it change puts nothing to
sleep for a while. One that starts later ignores it, so a new installation is not held up.
"""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.status import ProblemError
from rheostat.kube import scope, sleep
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import LEADER_LEASE, micro_time
from rheostat.kube.resources import LEASES
from rheostat.kube.scale import Scalable, discover
from rheostat.kube.sleep import SleepLease
from rheostat.operator.endpoints.leaving import leave_services

log = logging.getLogger(__name__)

_ANNOTATION = f"{GROUP}/wake-all"
_PAUSE = 600.0
_SETTLE = 1.0
"""Time for the operator to hear of the pause, and for a write that it has sent already to land."""
_ROUNDS = 10
_AT_ONCE = 16


class Pause:
    """The operator's side."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.informer = Informer(
            ListWatch(client, LEASES, namespaces=[namespace], fields=f"metadata.name={LEADER_LEASE}"), _mark
        )
        self.informer.listen(self._marked)
        self._until = -math.inf

    def holds(self, at: float) -> bool:
        return at < self._until

    def _marked(self, key: Key, old: str | None, new: str | None) -> None:
        if new and self.informer.synced.is_set():
            log.info("`rheostat wake-all` is running: nothing is put to sleep for %d seconds", _PAUSE)
            self._until = time.monotonic() + _PAUSE


def _mark(body: Json) -> str | None:
    mark: str | None = body["metadata"].get("annotations", {}).get(_ANNOTATION)
    return mark


@dataclass
class Result:
    woken: list[SleepLease] = field(default_factory=list)
    failed: dict[SleepLease, str] = field(default_factory=dict)


async def wake_all(client: Client, own_namespace: str, watched: Sequence[str]) -> Result:
    """Goes round until a round finds nobody asleep, and then takes the routers out of their Services."""
    try:
        mark = {"metadata": {"annotations": {_ANNOTATION: micro_time(datetime.now(UTC))}}}
        await client.patch(LEASES.path(own_namespace, LEADER_LEASE), mark)
    except ApiError as error:
        if not error.not_found:
            raise
        log.warning("no operator was paused: namespace %s has no Lease %s", own_namespace, LEADER_LEASE)
    namespaces = await scope.watchable(client, own_namespace, watched) or [""]
    waker = _Waker(client)
    for _ in range(_ROUNDS):
        await asyncio.sleep(_SETTLE)
        before = len(waker.result.woken)
        waker.result.failed.clear()
        await asyncio.gather(*map(waker.wake, await _leases(client, namespaces)))
        if len(waker.result.woken) == before and not waker.result.failed:
            break
    await leave_services(client, namespaces)
    return waker.result


async def _leases(client: Client, namespaces: Sequence[str]) -> list[SleepLease]:
    return [
        lease
        for namespace in namespaces
        async for page in client.pages(LEASES.path(namespace), {"labelSelector": sleep.LABEL})
        for body in page["items"]
        if (lease := sleep.read_lease(body)) is not None
    ]


class _Waker:
    def __init__(self, client: Client) -> None:
        self.result = Result()
        self._client = client
        self._kinds: dict[tuple[str, str], Scalable] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def wake(self, lease: SleepLease) -> None:
        if not lease.understood:
            self.result.failed[lease] = "its Lease was written by a later Rheostat"
            return
        kind = (lease.api_version, lease.kind)
        try:
            async with self._slots:
                if kind not in self._kinds:
                    self._kinds[kind] = await discover(self._client, *kind)
                if await sleep.release(self._client, self._kinds[kind], lease):
                    self.result.woken.append(lease)
        except (ApiError, ProblemError) as error:
            self.result.failed[lease] = str(error)
