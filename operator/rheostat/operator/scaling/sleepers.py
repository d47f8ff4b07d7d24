"""The sleep Leases: which targets a router has work for, and waking those that no policy looks after."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime

from rheostat.api.base import Key
from rheostat.api.status import ProblemError
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import LEASES
from rheostat.kube.scale import Scalable, Scale, discover
from rheostat.kube.sleep import SleepLease
from rheostat.kube.waiting import Backoff
from rheostat.operator.context import Context
from rheostat.operator.scaling.owners import Owners, TargetName
from rheostat.operator.scaling.topics import Topics
from rheostat.runtime.events import Subject

log = logging.getLogger(__name__)

_AT_ONCE = 16


class Sleepers:
    def __init__(self, context: Context, owners: Owners) -> None:
        self.topics: Topics[TargetName] = Topics()
        self.informer = Informer(
            ListWatch(context.client, LEASES, namespaces=context.namespaces, labels=sleep.LABEL),
            sleep.read_lease,
        )
        self.informer.listen(self._changed)
        self._context = context
        self._owners = owners
        self._leases: dict[TargetName, dict[str, SleepLease]] = {}
        """By the target's UID: the Lease of a deleted namesake may linger."""
        self._fresh_until: dict[Key, float] = {}
        self._writes: dict[TargetName, set[asyncio.Task[None]]] = {}
        self._releases: dict[TargetName, asyncio.Task[None]] = {}
        self._kinds: dict[tuple[str, str], Scalable] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)
        owners.on_abandoned = self._consider
        context.leadership.listen(self._consider_all)

    def lease(self, name: TargetName, target: Scale) -> SleepLease | None:
        return self._leases.get(name, {}).get(target.uid)

    def active_for(self, lease: SleepLease | None, at: float) -> float:
        """The seconds for which a router's last renewal still counts. Not positive once it has run out."""
        return -math.inf if lease is None else self._fresh_until.get(lease.key, -math.inf) - at

    def learn(self, lease: SleepLease) -> None:
        """Takes an answer of the API server that may be ahead of the watch."""
        self._changed(lease.key, None, lease)

    def await_write(self, name: TargetName, write: asyncio.Task[None]) -> None:
        """A stopped policy's last write may be the one that puts its target to sleep."""

        def done(_: object) -> None:
            self._writes[name].discard(write)
            if not self._writes[name]:
                del self._writes[name]

        self._writes.setdefault(name, set()).add(write)
        write.add_done_callback(done)

    def _changed(self, key: Key, old: SleepLease | None, new: SleepLease | None) -> None:
        lease = new or old
        assert lease is not None
        name = TargetName.of(lease.api_version, lease.kind, lease.target)
        leases = self._leases.setdefault(name, {})
        known = leases.pop(lease.target_uid, None)
        if new is None:
            self._fresh_until.pop(key, None)
            if not leases:
                del self._leases[name]
        else:
            leases[new.target_uid] = new
            if new.renew_time and (known is None or known.renew_time != new.renew_time):
                self._fresh_until[key] = time.monotonic() + new.duration - self._age(new)
            self._consider(name)
        self.topics.notify(name)

    def _age(self, lease: SleepLease) -> float:
        """A renewal is timed from when it was seen. Only for one from before our start do clocks matter."""
        if self.informer.synced.is_set():
            return 0.0
        return max((datetime.now(UTC) - datetime.fromisoformat(lease.renew_time)).total_seconds(), 0.0)

    def _consider_all(self) -> None:
        for name in self._leases:
            self._consider(name)

    def _consider(self, name: TargetName) -> None:
        if name not in self._releases and self._abandoned(name):
            self._releases[name] = asyncio.create_task(self._keep_releasing(name), name=f"wake {name.key}")

    def _abandoned(self, name: TargetName) -> list[SleepLease]:
        if self._owners.is_claimed(name) or not self._context.client.may_write:
            return []
        return [lease for lease in self._leases.get(name, {}).values() if lease.understood]

    async def _keep_releasing(self, name: TargetName) -> None:
        backoff = Backoff(longest=30)
        try:
            await self._context.policies.listed.wait()
            while self._abandoned(name):
                if name in self._writes:
                    await asyncio.wait(tuple(self._writes[name]))
                try:
                    async with self._slots:
                        for lease in self._abandoned(name):
                            await self._release(lease)
                except NotLeader:
                    pass
                except (ApiError, ProblemError) as error:
                    log.warning("cannot wake %s %s: %s", name.kind, name.key, error)
                await asyncio.sleep(backoff.delay())
        finally:
            del self._releases[name]

    async def _release(self, lease: SleepLease) -> None:
        client, kind = self._context.client, (lease.api_version, lease.kind)
        if kind not in self._kinds:
            self._kinds[kind] = await discover(client, *kind)
        if await sleep.release(client, self._kinds[kind], lease):
            message = f"scaled from 0 to {lease.replicas}: no ScalingWindow acts on it any more"
            log.info(message, extra={"kind": lease.kind, "target": str(lease.target)})
            self._context.events.post(Subject(*kind, lease.target, lease.target_uid), "Woken", message)
        self._changed(lease.key, lease, None)
