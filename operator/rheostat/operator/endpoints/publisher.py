"""Makes the cluster's Services and EndpointSlices what the policies want. It touches only their own."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from rheostat.api.base import GROUP, Json, Key
from rheostat.kube.client import ApiError, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import ENDPOINT_SLICES, SERVICES
from rheostat.kube.services import Service, Services
from rheostat.kube.waiting import Backoff
from rheostat.operator.context import Context
from rheostat.operator.endpoints.objects import (
    DIVERTED,
    MANAGER_LABEL,
    SERVICE_LABEL,
    OwnService,
    Slice,
    Wanted,
    metadata,
)

log = logging.getLogger(__name__)

_WORKERS = 4


class _Owner(NamedTuple):
    namespace: str
    uid: str


@dataclass
class Claim:
    """A running policy's hold on its objects. Until it says what it wants, they are left as they are."""

    changed: Callable[[], object]
    wanted: Wanted | None = None
    error: str = ""
    backoff: Backoff = field(default_factory=partial(Backoff, longest=5))


class Publisher:
    """What no policy claims leads to no router: its slices go, and its front leads straight to the pods.

    A Service goes with its policy, by garbage collection, so that a suspended policy's keeps its address.
    """

    def __init__(self, context: Context, services: Services) -> None:
        self.slices = Informer(
            ListWatch(
                context.client,
                ENDPOINT_SLICES,
                namespaces=context.namespaces,
                labels=f"{MANAGER_LABEL}={GROUP}",
            ),
            Slice.read,
        )
        self._client = context.client
        self._services = services
        self._claims: dict[_Owner, Claim] = {}
        self._slice_names: defaultdict[_Owner, set[str]] = defaultdict(set)
        self._service_names: defaultdict[_Owner, set[str]] = defaultdict(set)
        self._queue: asyncio.Queue[_Owner] = asyncio.Queue()
        self._unwanted: set[_Owner] = set()
        self._queued: set[_Owner] = set()
        self.slices.listen(partial(self._observed, self._slice_names))
        services.informer.listen(partial(self._observed, self._service_names))
        context.leadership.listen(self._revisit_all)

    def claim(self, namespace: str, uid: str, changed: Callable[[], object]) -> Claim:
        self._unwanted.discard(_Owner(namespace, uid))
        return self._claims.setdefault(_Owner(namespace, uid), Claim(changed))

    def release(self, namespace: str, uid: str, *, delete: bool = False) -> None:
        owner = _Owner(namespace, uid)
        if delete:
            self._unwanted.add(owner)
        if self._claims.pop(owner, None) or delete:
            self._revisit(owner)

    def want(self, wanted: Wanted) -> bool:
        """Returns whether all of it exists."""
        owner = _Owner(wanted.owner.key.namespace, wanted.owner.uid)
        if self._claims[owner].wanted != wanted:
            self._claims[owner].wanted = wanted
            self._revisit(owner)
        return all(
            self.slices.items.get(Key(owner.namespace, name)) == each for name, each in wanted.slices.items()
        ) and all(
            _agrees(self._services.get(Key(owner.namespace, name)), each)
            for name, each in wanted.services.items()
        )

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WORKERS)))

    def _observed(
        self,
        names: defaultdict[_Owner, set[str]],
        key: Key,
        old: Service | Slice | None,
        new: Service | Slice | None,
    ) -> None:
        for seen, note in ((old, set.discard), (new, set.add)):
            if seen is not None and seen.owner is not None:
                owner = _Owner(key.namespace, seen.owner)
                note(names[owner], key.name)
                if not names[owner]:
                    del names[owner]
                self._revisit(owner)
                if claim := self._claims.get(owner):
                    claim.changed()

    def _revisit(self, owner: _Owner) -> None:
        if owner not in self._queued:
            self._queued.add(owner)
            self._queue.put_nowait(owner)

    def _revisit_all(self) -> None:
        for owner in {*self._claims, *self._slice_names, *self._service_names}:
            self._revisit(owner)

    async def _work(self) -> None:
        while True:
            owner = await self._queue.get()
            self._queued.discard(owner)
            claim, finished, error = self._claims.get(owner), True, ""
            try:
                if self._client.may_write:
                    finished = await self._reconcile(owner, claim)
            except NotLeader:
                pass
            except ApiError as failure:
                finished = False
                if not failure.conflict:  # A conflict only says that our watch is a moment behind.
                    error = str(failure)
                    log.warning("cannot write a Service or EndpointSlice in %s: %s", owner.namespace, error)
            if not finished:
                delay = claim.backoff.delay() if claim else 5
                asyncio.get_running_loop().call_later(delay, self._revisit, owner)
            elif claim:
                claim.backoff.reset()
            if claim and claim.error != error:
                claim.error = error
                claim.changed()

    async def _reconcile(self, owner: _Owner, claim: Claim | None) -> bool:
        if claim is None:
            if owner in self._unwanted:
                await self._drop_services(owner, ())
                self._unwanted.discard(owner)
            for name in tuple(self._service_names.get(owner, ())):
                await self._bypass(Key(owner.namespace, name))
            return await self._drop_slices(owner, None)
        if (wanted := claim.wanted) is None:
            return True
        for name, service in wanted.services.items():
            await self._keep_service(Key(owner.namespace, name), service, wanted)
        for name, each in wanted.slices.items():
            key = Key(owner.namespace, name)
            if key not in self.slices.items:
                await self._client.create(ENDPOINT_SLICES.path(key.namespace), each.body(name, wanted.owner))
            elif self.slices.items[key] != each:
                await self._client.patch(ENDPOINT_SLICES.path(*key), each.body(name, wanted.owner))
        await self._drop_services(owner, wanted.services)
        return await self._drop_slices(owner, wanted)

    async def _drop_services(self, owner: _Owner, kept: Iterable[str]) -> None:
        for name in self._service_names.get(owner, set()).difference(kept):
            found = self._services.get(key := Key(owner.namespace, name))
            if found is not None and found.owner == owner.uid:
                await self._client.delete(SERVICES.path(*key), {"uid": found.uid})

    async def _keep_service(self, key: Key, service: OwnService, wanted: Wanted) -> None:
        found = self._services.get(key)
        if found is None:
            body = {"metadata": metadata(key.name, wanted.owner), "spec": service.spec()}
            await self._client.create(SERVICES.path(key.namespace), body)
        elif found.owner == wanted.owner.uid and not _agrees(found, service):
            await self._rewrite(key, found, service)

    async def _bypass(self, key: Key) -> None:
        found = self._services.get(key)
        if found is not None and DIVERTED in found.selector:
            selector = {name: value for name, value in found.selector.items() if name != DIVERTED}
            await self._rewrite(key, found, OwnService(found.ports, selector))

    async def _rewrite(self, key: Key, found: Service, service: OwnService) -> None:
        patch: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": found.uid}]
        patch += [
            {"op": "add", "path": f"/spec/{part}", "value": new} for part, new in service.spec().items()
        ]
        await self._client.patch(SERVICES.path(*key), patch)

    async def _drop_slices(self, owner: _Owner, wanted: Wanted | None) -> bool:
        finished = True
        for name in self._slice_names.get(owner, set()) - (wanted.slices.keys() if wanted else set()):
            found = self.slices.items.get(key := Key(owner.namespace, name))
            if (
                wanted
                and found
                and found.service == wanted.leaving
                and not await self._stands_alone(key, found)
            ):
                finished = False
            elif (claim := self._claims.get(owner)) and claim.wanted is not wanted:
                return True  # It wants something else by now, and is in the queue again.
            else:
                await self._client.delete(ENDPOINT_SLICES.path(*key))
        return finished

    async def _stands_alone(self, key: Key, ours: Slice) -> bool:
        """A pod is Ready before Kubernetes lists it, and a Service with no endpoint refuses connections."""
        selector = f"{SERVICE_LABEL}={ours.service},{MANAGER_LABEL}!={GROUP}"
        listed = await self._client.get(ENDPOINT_SLICES.path(key.namespace), {"labelSelector": selector})
        others = [Slice.read(each) for each in listed.get("items") or ()]
        return any(ready for each in others if each.family == ours.family for _, ready in each.endpoints)


def _agrees(found: Service | None, wanted: OwnService) -> bool:
    return found is not None and (found.ports, found.selector) == (wanted.ports, wanted.selector)
