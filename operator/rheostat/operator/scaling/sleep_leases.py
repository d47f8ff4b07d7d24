"""Watches the sleep Leases, and wakes the targets that no policy looks after any more.

A sleep Lease holds a target's count before sleep, and routers renew it while they have work for the target.
`kube/sleep.py` has its format.
"""

import asyncio
import logging
import math
from collections.abc import Sequence
from datetime import datetime

from rheostat.api.base import Key
from rheostat.api.status import ProblemError, Waiting
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import Heartbeat
from rheostat.kube.resources import LEASES, is_older
from rheostat.kube.scale import Discovery
from rheostat.kube.sleep import Sleeper, SleepLease
from rheostat.kube.waiting import KeyedNotifier
from rheostat.operator.scaling.ownership import Ownership, TargetName
from rheostat.runtime.clock import Clock
from rheostat.runtime.events import Events, Subject
from rheostat.runtime.workqueue import WorkQueue
from rheostat.scaling.environment import Member

log = logging.getLogger(__name__)


class SleepLeases:
    """Keeps the sleep Leases by target, each with the time of its last renewal."""

    def __init__(
        self, client: Client, namespaces: Sequence[str], ownership: Ownership, events: Events, clock: Clock
    ) -> None:
        self.changes: KeyedNotifier[TargetName] = KeyedNotifier()
        watch = ListWatch(client, LEASES, namespaces=namespaces, labels=sleep.LABEL)
        self.informer = Informer(watch, sleep.read_lease)
        self.informer.listen(self._changed)
        self.informer.changes.subscribe(self.changes.notify_all, None)
        self._client = client
        self._ownership = ownership
        self._events = events
        self._clock = clock
        self.discovery = Discovery(client)
        self._leases: dict[TargetName, dict[str, tuple[SleepLease, Heartbeat]]] = {}
        """The inner key is the target's UID, because a deleted target of the same name may leave a Lease."""
        self._environments: dict[str, str] = {}
        self._writes: dict[asyncio.Task[None], TargetName] = {}
        self._queue = WorkQueue(self._wake, workers=16, longest_delay=30)

    @property
    def problem(self) -> Waiting | None:
        if self.informer.synced.is_set():
            return None
        return Waiting("Forbidden", f"cannot list the sleep Leases: {self.informer.error}")

    def state(self, name: TargetName, uid: str) -> tuple[int | None, float]:
        """Returns a target's count before sleep, and the time until which a router has work for it."""
        if (found := self._leases.get(name, {}).get(uid)) is None:
            return None, -math.inf
        lease, heartbeat = found
        return lease.replicas, heartbeat.expires_at if lease.renewal.renewed else -math.inf

    def members(self, environment: TargetName) -> Sequence[Member]:
        """Returns what the members of an environment had before sleep. It is empty while that is awake."""
        found = self._leases.get(environment, {}).get(sleep.ENVIRONMENT)
        return found[0].members if found else ()

    def environment_of(self, uid: str) -> str:
        """Returns the name of the environment that has this workload in its record, if there is one."""
        return self._environments.get(uid, "")

    async def store(self, sleeper: Sleeper, had: int | Sequence[Member], *, exists: bool) -> None:
        """Stores what a target had before sleep, and takes the answer, which may be ahead of the watch."""
        lease = await sleep.record(self._client, sleeper, had, exists=exists)
        self._changed(lease.key, None, lease)

    def wait_for_write(self, name: TargetName, write: asyncio.Task[None]) -> None:
        """Delays waking until this write has ended, as a deleted policy's last write may scale to zero."""
        self._writes[write] = name
        write.add_done_callback(self._writes.pop)

    def wake_if_abandoned(self, name: TargetName) -> None:
        if self._abandoned(name) and name not in self._queue:
            self._queue.add(name)

    def wake_all_abandoned(self) -> None:
        for name in self._leases:
            self.wake_if_abandoned(name)

    async def run(self, policies_listed: asyncio.Event) -> None:
        await policies_listed.wait()  # Until then, every target looks abandoned.
        await self._queue.run()

    def _changed(self, key: Key, old: SleepLease | None, new: SleepLease | None) -> None:
        lease = new or old
        assert lease is not None
        name = TargetName.of(lease.api_version, lease.kind, lease.target)
        leases = self._leases.setdefault(name, {})
        known, heartbeat = leases.get(lease.target_uid, (None, Heartbeat(None, 0.0)))
        if known and new and is_older(new.resource_version, known.resource_version):
            return
        leases.pop(lease.target_uid, None)
        self._members_changed(lease.target, known.members if known else (), new.members if new else ())
        if new is not None:
            leases[new.target_uid] = new, heartbeat.after(new.renewal, self._renewed_at(new))
            self.wake_if_abandoned(name)
        elif not leases:
            del self._leases[name]
        self.changes.notify(name)

    def _members_changed(self, environment: Key, old: Sequence[Member], new: Sequence[Member]) -> None:
        if old != new:
            for member in old:
                self._environments.pop(member.uid, None)
            self._environments.update((member.uid, environment.name) for member in new)
            for member in {*old, *new}:
                self.changes.notify(TargetName.of_member(environment.namespace, member))

    def _renewed_at(self, lease: SleepLease) -> float:
        """Times a renewal from when it is seen. Only the first list compares a router's clock with ours."""
        if self.informer.synced.is_set() or not lease.renewal.renewed:
            return self._clock.monotonic()
        age = self._clock.now() - datetime.fromisoformat(lease.renewal.renewed)
        return self._clock.monotonic() - max(age.total_seconds(), 0.0)

    def _abandoned(self, name: TargetName) -> list[SleepLease]:
        if self._ownership.is_claimed(name) or not self._client.may_write_in(name.key.namespace):
            return []
        return [lease for lease, _ in self._leases.get(name, {}).values() if lease.understood]

    async def _wake(self, name: TargetName) -> bool:
        if self._abandoned(name) and (writes := [task for task, of in self._writes.items() if of == name]):
            await asyncio.wait(writes)
        try:
            for lease in self._abandoned(name):
                for member in await sleep.release(self._client, self.discovery, lease):
                    key = Key(lease.key.namespace, member.name)
                    change = "resumed" if member.is_cron_job else f"scaled from 0 to {member.replicas}"
                    message = f"{change}: no ScalingWindow acts on it any more"
                    log.info(message, extra={"kind": member.kind, "target": str(key)})
                    self._events.post(
                        Subject(member.api_version, member.kind, key, member.uid), "Woken", message
                    )
                self._changed(lease.key, lease, None)
        except NotLeader:
            pass
        except (ApiError, ProblemError) as error:
            log.warning("cannot wake %s %s: %s", name.kind, name.key, error)
        return not self._abandoned(name)
