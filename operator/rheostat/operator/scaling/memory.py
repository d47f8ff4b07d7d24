"""Keeps what each ScalingWindow has learned in a Lease, so that it survives a restart and a failover.

Every replica reads the Lease when the policy starts, and then learns by itself. A replica reads it again when
it becomes the leader, and keeps the version that has been watching for longer. Only the leader writes: after
half a minute, then each time that the policy's age has doubled, then hourly, and just before it exits
or the namespace moves to another shard.
"""

import asyncio
import contextlib
import logging
from dataclasses import replace
from datetime import datetime

from rheostat.api.explanation import Explanation, sentence
from rheostat.api.scaling_window import ScalingWindow
from rheostat.kube import learned
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.owned import NewerFormat, Owner, Unreadable, write_lease
from rheostat.kube.resources import LEASES
from rheostat.kube.waiting import Listener, gather_all
from rheostat.runtime.runner import Applied
from rheostat.runtime.workqueue import WorkQueue
from rheostat.scaling.learning import Learned, Learning
from rheostat.scaling.policy import CompiledScaling

log = logging.getLogger(__name__)

_FIRST_WRITE, _LONGEST_WAIT = 30.0, 3600.0
_AHEAD = 5.0
"""A stored version replaces this replica's own only if it has been watching for this much longer."""


class Memory:
    """Connects one policy's `Learning` with its Lease. It calls `restored` when it has replaced the state."""

    def __init__(self, applied: Applied[ScalingWindow, CompiledScaling], restored: Listener) -> None:
        self.learning = Learning()
        self.namespace = applied.resource.metadata.namespace
        self._note = "What it had learned before has not been read yet."
        self._applied = applied
        self._restored = restored
        self._owner = Owner(applied.resource.key, applied.resource.metadata.uid)
        self._has_read = False

    def explain(self, now: datetime) -> Explanation:
        found = self.learning.explain(now)
        return Explanation([*filter(None, [self._note]), *found.summary], found.tables)

    async def sync(self, client: Client, *, is_last: bool = False) -> None:
        """Reads the Lease, and either takes it over or, as the leader, writes to it if that is due."""
        lease, stored = await client.find(LEASES.path(*learned.lease_of(self._owner))), Learned()
        if not self._has_read:
            self._note, self._has_read = "", True
        try:
            stored = stored if lease is None else learned.read_learned(lease)
        except NewerFormat as error:
            self._report(client, f"it learns by itself and stores nothing, because {error}")
            return
        except Unreadable as error:
            self._report(client, f"what it had stored is lost, because {error}")
            is_last = True
        own = self.learning.learned
        if stored.seconds > own.seconds + _AHEAD:
            self.learning.restore(stored)
            self._restored()
        elif client.may_write_in(self.namespace) and (is_last or _is_worth_writing(own, stored)):
            await write_lease(client, self._owner, learned.to_metadata(self._owner, own), lease)

    def _report(self, client: Client, problem: str) -> None:
        self._note = sentence(problem)
        log.warning(problem, extra={"policy": str(self._owner.key)})
        if client.may_write_in(self.namespace):
            self._applied.event("LearningLost", problem, warning=True)


def _is_worth_writing(own: Learned, stored: Learned) -> bool:
    return own.seconds > stored.seconds + _FIRST_WRITE / 2 and replace(own, seconds=stored.seconds) != stored


class Memories:
    """Reads and writes the Leases of all policies that learn, in the background."""

    def __init__(self, client: Client) -> None:
        self._client = client.in_background()
        self._memories: set[Memory] = set()
        self._queue = WorkQueue(self._sync, workers=4, longest_delay=60)

    def add(self, memory: Memory) -> None:
        self._memories.add(memory)
        self._queue.add(memory)

    def remove(self, memory: Memory) -> None:
        self._memories.discard(memory)
        self._queue.add(memory)  # This cancels its timer, which would keep it in memory.

    def leadership_changed(self) -> None:
        for memory in self._memories:
            if self._client.may_write_in(memory.namespace):
                self._queue.add(memory)

    async def run(self) -> None:
        await self._queue.run()

    async def flush(self, client: Client, timeout: float) -> None:
        """Writes as much as it can for the namespaces in which `client` may write."""
        memories = [memory for memory in self._memories if client.may_write_in(memory.namespace)]
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout(timeout):
                await gather_all([memory.sync(client, is_last=True) for memory in memories])

    async def _sync(self, memory: Memory) -> bool:
        if memory not in self._memories:
            return True
        try:
            await memory.sync(self._client)
        except NotLeader:
            return True
        except ApiError as error:
            log.warning("cannot read or store what a policy has learned: %s", error)
            return False
        if self._client.may_write_in(memory.namespace):
            self._queue.add(memory, min(max(memory.learning.learned.seconds, _FIRST_WRITE), _LONGEST_WAIT))
        return True
