"""Elects one operator replica as the leader, by a Lease.

No two clocks are compared. A standby takes over once the Lease has not changed for its whole duration on
the standby's own clock. The leader counts two thirds of that from before it sent its last renewal, so it
has stopped writing by then, whether it was cut off, stuck in a request or frozen.
"""

import asyncio
import contextlib
import logging
import math
import secrets
import socket
from collections.abc import Callable, Mapping

from rheostat.api.base import Json, Key
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import micro_time
from rheostat.kube.resources import LEASES
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

WRITABLE = 2 / 3
RENEW_EVERY = 1 / 7.5
"""These are parts of the Lease's duration."""


def watch_lease(client: Client, lease: Key) -> ListWatch:
    return ListWatch(client, LEASES, namespaces=[lease.namespace], fields=f"metadata.name={lease.name}")


class Leadership:
    """Competes for the Lease, and says for how long this replica may still write."""

    def __init__(
        self,
        client: Client,
        lease: Key,
        duration: float,
        clock: Clock,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.watch = watch_lease(client, lease)
        """This is the process's one watch of the Lease, which other informers may share."""
        self.readers: list[Callable[[Json | None, float], None]] = []
        """Each is given the Lease after every read and write, with the time at which that was sent."""
        self.annotate: Callable[[Json], Mapping[str, str | None]] = lambda spec: {}
        """This returns the annotations to set with a renewal. None removes one."""
        self._labels = dict(labels or {})
        self._clock = clock
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._client = client.unqueued()
        self._key = lease
        self._duration = math.ceil(duration)
        self._deadline = 0.0
        self._announced = False
        self._changes: KeyedNotifier[None] = KeyedNotifier()
        self._lease: Json | None = None
        self._changed_at = -math.inf

    @property
    def leading(self) -> bool:
        return self.remaining() > 0

    def remaining(self) -> float:
        """Returns the seconds for which this replica may still write."""
        return self._deadline - self._clock.uptime()

    def listen(self, listener: Callable[[], object]) -> None:
        """Calls `listener` whenever this replica starts or stops leading."""
        self._changes.subscribe(listener, None)

    async def run(self) -> None:
        """Competes until cancelled, and then hands over."""
        trigger = Trigger()
        holder = Informer(self.watch, lambda body: body.get("spec", {}).get("holderIdentity", "")).start()
        holder.listen(trigger)
        try:
            while True:
                try:
                    await self._try_to_hold()
                except ApiError as error:
                    if not error.conflict:
                        log.warning("cannot read or renew Lease %s: %s", self._key, error)
                self._announce()
                await trigger.wait(self._duration * RENEW_EVERY / (1 if self.leading else 2))
        finally:
            holder.stop()
            await self._release()

    async def _try_to_hold(self) -> None:
        await self._read()
        spec = self._lease["spec"] if self._lease else {}
        if spec.get("holderIdentity") != self.identity:
            self._deadline = 0.0
            if not self._is_free(spec):
                return
            spec = {
                "holderIdentity": self.identity,
                "acquireTime": micro_time(self._clock.now()),
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        sent_at = self._clock.uptime()
        spec = spec | {"renewTime": micro_time(self._clock.now()), "leaseDurationSeconds": self._duration}
        await self._write(spec, self.annotate(spec))
        self._announce()  # If the deadline passed meanwhile, listeners learn of the gap.
        self._deadline = sent_at + self._duration * WRITABLE

    def _is_free(self, spec: Json) -> bool:
        """Returns whether the Lease may be taken. Even a deleted one must expire first."""
        released = self._lease is not None and not spec.get("holderIdentity")
        duration: float = spec.get("leaseDurationSeconds", self._duration)
        return released or self._clock.uptime() - self._changed_at >= duration

    async def _read(self) -> None:
        sent_at = self._clock.uptime()
        lease = await self._client.find(LEASES.path(*self._key), timeout=self._duration / 3)
        if (lease and lease["spec"]) != (self._lease and self._lease["spec"]):
            self._changed_at = self._clock.uptime()
        self._take(lease, sent_at)

    async def _write(self, spec: Json, changed: Mapping[str, str | None]) -> None:
        if self._lease is None:
            method, path = "POST", LEASES.path(self._key.namespace)
        else:
            method, path = "PUT", LEASES.path(*self._key)
        metadata: Json = self._lease["metadata"] if self._lease else {"name": self._key.name}
        annotations = {**metadata.get("annotations", {}), **changed}
        metadata = metadata | {
            "labels": metadata.get("labels", {}) | self._labels,
            "annotations": {name: text for name, text in annotations.items() if text is not None},
        }
        body, sent_at = {"metadata": metadata, "spec": spec}, self._clock.uptime()
        self._take(await self._client.request(method, path, body=body, timeout=self._duration / 3), sent_at)
        self._changed_at = self._clock.uptime()

    def _take(self, lease: Json | None, sent_at: float) -> None:
        self._lease = lease
        for reader in self.readers:
            reader(lease, sent_at)

    async def _release(self) -> None:
        self._deadline = 0.0
        self._announce()
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                await self._read()  # A renewal may have been cancelled after it reached the server.
                if self._lease and self._lease["spec"].get("holderIdentity") == self.identity:
                    await self._write(self._lease["spec"] | {"holderIdentity": ""}, {})

    def _announce(self) -> None:
        if self.leading != self._announced:
            self._announced = not self._announced
            log.info("started leading" if self._announced else "stopped leading")
            self._changes.notify_all()
