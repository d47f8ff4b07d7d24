"""Keeps the Lease on which a router tells the operator about itself."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Callable

from rheostat.api.base import Json, Key
from rheostat.kube import routers
from rheostat.kube.client import ApiError, Client
from rheostat.kube.leases import micro_time
from rheostat.kube.resources import LEASES
from rheostat.kube.routers import Announcement
from rheostat.kube.waiting import Trigger
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_DURATION = 10
_RENEW_EVERY = 2.5
_LEAST_GAP = 0.1


class Announcer:
    """Keeps this router's Lease, which tells the operator its addresses and the ports that it listens on.

    Each process gets a Lease with a new name, so the operator can tell a dead router from its successor.
    """

    def __init__(
        self, client: Client, clock: Clock, namespace: str, announcement: Callable[[], Announcement]
    ) -> None:
        self.changed = Trigger()
        self.name = f"rheostat-router-{secrets.token_hex(5)}"
        self._client = client.unqueued()
        self._clock = clock
        self._key = Key(namespace, self.name)
        self._announcement = announcement

    async def run(self) -> None:
        while True:
            wait = _RENEW_EVERY
            try:
                async with asyncio.timeout(_DURATION / 2):
                    await self._announce()
            except (ApiError, TimeoutError) as error:
                log.warning("cannot renew Lease %s: %s", self._key, str(error) or "no answer")
                wait = 1
            await asyncio.sleep(_LEAST_GAP)
            await self.changed.wait(wait)

    async def leave(self) -> None:
        """Deletes the Lease. If that fails, the Lease simply expires."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                await self._client.delete(LEASES.path(*self._key))

    async def _announce(self) -> None:
        lease: Json = {
            "metadata": {
                "name": self._key.name,
                "labels": {routers.LABEL: "true"},
                "annotations": {routers.ANNOTATION: self._announcement().model_dump_json()},
            },
            "spec": {
                "holderIdentity": socket.gethostname(),
                "renewTime": micro_time(self._clock.now()),
                "leaseDurationSeconds": _DURATION,
            },
        }
        if not await self._client.patch_if_found(LEASES.path(*self._key), lease):
            await self._client.create(LEASES.path(self._key.namespace), lease)
