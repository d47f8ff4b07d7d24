"""Reconciles the Services and EndpointSlices that policies own. It never changes any other object."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rheostat.api.base import GROUP, Json, Key
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import ENDPOINT_SLICES, SERVICES
from rheostat.kube.services import Service, Services
from rheostat.operator.endpoints import objects
from rheostat.operator.endpoints.objects import DesiredObjects, OwnService, Slice
from rheostat.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)


class _Owner(NamedTuple):
    """Identifies the policy that owns some objects."""

    namespace: str
    uid: str


@dataclass
class ObjectClaim:
    """Marks a running policy's objects as in use. They are left alone until it says what it wants."""

    changed: Callable[[], object]
    wanted: DesiredObjects | None = None
    error: str = ""


class Publisher:
    """Creates, updates and deletes each policy's objects, so that they match what the policy wants.

    If no running policy claims them, the slices are deleted and the Service leads straight to the pods. The
    Service itself is left to the garbage collector, so that a suspended policy keeps its address.
    """

    def __init__(self, client: Client, namespaces: Sequence[str], services: Services) -> None:
        self.slices = Informer(
            ListWatch(
                client, ENDPOINT_SLICES, namespaces=namespaces, labels=f"{objects.MANAGER_LABEL}={GROUP}"
            ),
            Slice.read,
        )
        self._client = client
        self._services = services
        self._claims: dict[_Owner, ObjectClaim] = {}
        self._slice_names: defaultdict[_Owner, set[str]] = defaultdict(set)
        self._service_names: defaultdict[_Owner, set[str]] = defaultdict(set)
        self._queue = WorkQueue(self._handle, workers=4, longest_delay=5)
        self._unwanted: set[_Owner] = set()
        self.slices.listen(partial(self._observed, self._slice_names))
        services.informer.listen(partial(self._observed, self._service_names))

    def claim(self, namespace: str, uid: str, changed: Callable[[], object]) -> ObjectClaim:
        self._unwanted.discard(_Owner(namespace, uid))
        return self._claims.setdefault(_Owner(namespace, uid), ObjectClaim(changed))

    def release(self, namespace: str, uid: str, *, delete: bool = False) -> None:
        owner = _Owner(namespace, uid)
        if delete:
            self._unwanted.add(owner)
        if self._claims.pop(owner, None) or delete:
            self._queue.add(owner)

    def want(self, wanted: DesiredObjects) -> bool:
        """Records what a policy wants, and returns whether all of it exists already."""
        owner = _Owner(wanted.owner.key.namespace, wanted.owner.uid)
        if self._claims[owner].wanted != wanted:
            self._claims[owner].wanted = wanted
            self._queue.add(owner)
        return all(
            self.slices.items.get(Key(owner.namespace, name)) == desired
            for name, desired in wanted.slices.items()
        ) and all(
            _agrees(self._services.get(Key(owner.namespace, name)), desired)
            for name, desired in wanted.services.items()
        )

    async def run(self) -> None:
        await self._queue.run()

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
                self._queue.add(owner)
                if claim := self._claims.get(owner):
                    claim.changed()

    def reconcile_all(self) -> None:
        for owner in {*self._claims, *self._slice_names, *self._service_names}:
            self._queue.add(owner)

    async def _handle(self, owner: _Owner) -> bool:
        claim, finished, error = self._claims.get(owner), True, ""
        try:
            if self._client.may_write_in(owner.namespace):
                finished = await self._reconcile(owner, claim)
        except NotLeader:
            pass
        except ApiError as failure:
            finished = False
            if not failure.conflict:  # A conflict only means that our watch is a moment behind.
                error = str(failure)
                log.warning("cannot write a Service or EndpointSlice in %s: %s", owner.namespace, error)
        if claim and claim.error != error:
            claim.error = error
            claim.changed()
        return finished

    async def _reconcile(self, owner: _Owner, claim: ObjectClaim | None) -> bool:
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
        for name, desired in wanted.slices.items():
            key = Key(owner.namespace, name)
            if key not in self.slices.items:
                await self._client.create(
                    ENDPOINT_SLICES.path(key.namespace), desired.body(name, wanted.owner)
                )
            elif self.slices.items[key] != desired:
                await self._client.patch(ENDPOINT_SLICES.path(*key), desired.body(name, wanted.owner))
        await self._drop_services(owner, wanted.services)
        return await self._drop_slices(owner, wanted)

    async def _drop_services(self, owner: _Owner, kept: Iterable[str]) -> None:
        for name in self._service_names.get(owner, set()).difference(kept):
            found = self._services.get(key := Key(owner.namespace, name))
            if found is not None and found.owner == owner.uid:
                await self._client.delete(SERVICES.path(*key), {"uid": found.uid})

    async def _keep_service(self, key: Key, service: OwnService, wanted: DesiredObjects) -> None:
        found = self._services.get(key)
        if found is None:
            body = {"metadata": objects.metadata(key.name, wanted.owner), "spec": service.spec()}
            await self._client.create(SERVICES.path(key.namespace), body)
        elif found.owner == wanted.owner.uid and not _agrees(found, service):
            await self._rewrite(key, found, service)

    async def _bypass(self, key: Key) -> None:
        found = self._services.get(key)
        if found is not None and objects.DIVERTED in found.selector:
            selector = {name: value for name, value in found.selector.items() if name != objects.DIVERTED}
            await self._rewrite(key, found, OwnService(found.ports, selector))

    async def _rewrite(self, key: Key, found: Service, service: OwnService) -> None:
        patch: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": found.uid}]
        patch += [
            {"op": "add", "path": f"/spec/{part}", "value": new} for part, new in service.spec().items()
        ]
        await self._client.patch(SERVICES.path(*key), patch)

    async def _drop_slices(self, owner: _Owner, wanted: DesiredObjects | None) -> bool:
        finished = True
        for name in self._slice_names.get(owner, set()) - (wanted.slices.keys() if wanted else set()):
            found = self.slices.items.get(key := Key(owner.namespace, name))
            if (
                wanted
                and found
                and found.service in wanted.leaving
                and not await self._has_own_endpoint(key, found)
            ):
                finished = False
            elif (claim := self._claims.get(owner)) and claim.wanted is not wanted:
                return True  # The policy wants something else by now, and has been queued again.
            else:
                await self._client.delete(ENDPOINT_SLICES.path(*key))
        return finished

    async def _has_own_endpoint(self, key: Key, ours: Slice) -> bool:
        """Returns whether the Service lists a ready pod. A pod is Ready a moment before it is listed."""
        selector = f"{objects.SERVICE_LABEL}={ours.service},{objects.MANAGER_LABEL}!={GROUP}"
        listed = await self._client.get(ENDPOINT_SLICES.path(key.namespace), {"labelSelector": selector})
        others = [Slice.read(body) for body in listed.get("items") or ()]
        return any(
            endpoint.ready for other in others if other.family == ours.family for endpoint in other.endpoints
        )


def _agrees(found: Service | None, wanted: OwnService) -> bool:
    return found is not None and (found.ports, found.selector) == (wanted.ports, wanted.selector)
