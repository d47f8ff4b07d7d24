"""Reads and writes a target's sleep Lease, which holds its count before sleep and the routers' activity.

The Lease is named for the target's UID and owned by the target, so it is deleted with the target and
outlives any policy. The target is asleep when its count is zero and its Lease has a count. This is format 1:

    metadata.labels       rheostat.dev/sleep: "true"
    metadata.annotations  rheostat.dev/format: "1", and from the first sleep on rheostat.dev/replicas
    spec                  renewTime and leaseDurationSeconds, written by routers alone

A later format must keep the label and the spec. This release neither reads nor overwrites its count.
"""

from dataclasses import dataclass
from datetime import datetime

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.status import ProblemError, Stalled
from rheostat.kube.client import ApiError, Client
from rheostat.kube.leases import Lease, micro_time
from rheostat.kube.resources import LEASES, key_of
from rheostat.kube.scale import Discovery, Scalable, Scale, read_scale, write_scale

LABEL = f"{GROUP}/sleep"
_FORMAT = f"{GROUP}/format"
_REPLICAS = f"{GROUP}/replicas"
_THIS_FORMAT = "1"


@dataclass(frozen=True, slots=True)
class SleepLease:
    """Holds the contents of one sleep Lease."""

    key: Key
    resource_version: str
    api_version: str
    kind: str
    target: Key
    target_uid: str
    replicas: int | None
    """This is the count before sleep. It is None if the target has not slept."""
    understood: bool
    """This is false for a format that a later release wrote."""
    renewal: Lease


def lease_key(target: Scale) -> Key:
    return Key(target.key.namespace, _name(target.uid))


def read_lease(body: Json) -> SleepLease | None:
    """Returns the contents of a sleep Lease, or None for any other Lease."""
    key, metadata = key_of(body), body["metadata"]
    owner = next((ref for ref in metadata.get("ownerReferences", ()) if _name(ref["uid"]) == key.name), None)
    if owner is None:
        return None
    annotations = metadata.get("annotations", {})
    understood = annotations.get(_FORMAT, _THIS_FORMAT) == _THIS_FORMAT
    count = annotations.get(_REPLICAS, "")
    return SleepLease(
        key=key,
        resource_version=metadata["resourceVersion"],
        api_version=owner["apiVersion"],
        kind=owner["kind"],
        target=Key(key.namespace, owner["name"]),
        target_uid=owner["uid"],
        replicas=_count(count) if understood and count else None,
        understood=understood,
        renewal=Lease.read(body),
    )


async def find_lease(client: Client, target: Scale) -> SleepLease | None:
    body = await client.find(LEASES.path(*lease_key(target)))
    return None if body is None else read_lease(body)


async def record(client: Client, target: Scale, replicas: int) -> SleepLease:
    """Stores the count before sleep, and returns the Lease as the API server has it now."""
    body = await client.find(LEASES.path(*lease_key(target)))
    if body and body["metadata"].get("annotations", {}).get(_FORMAT, _THIS_FORMAT) != _THIS_FORMAT:
        message = f"Lease {lease_key(target).name} was written by a later Rheostat; upgrade, or delete it"
        raise ProblemError(Stalled("NewerFormat", message))
    metadata = _metadata(target)
    metadata["annotations"][_REPLICAS] = str(replicas)
    if body is None:
        body = await client.create(LEASES.path(target.key.namespace), {"metadata": metadata})
    else:
        body = await client.patch(LEASES.path(*lease_key(target)), {"metadata": metadata})
    lease = read_lease(body)
    assert lease is not None
    return lease


async def renew(client: Client, target: Scale, seconds: int, now: datetime) -> None:
    """Says that the target has work for the next `seconds`. It does not touch the stored count."""
    spec = {"renewTime": micro_time(now), "leaseDurationSeconds": seconds}
    path = LEASES.path(*lease_key(target))
    if await client.patch_if_found(path, {"spec": spec}):
        return
    try:
        await client.create(LEASES.path(target.key.namespace), {"metadata": _metadata(target), "spec": spec})
    except ApiError as error:
        if not error.conflict:
            raise
        await client.patch(path, {"spec": spec})


async def release(client: Client, discovery: Discovery, lease: SleepLease) -> bool:
    """Gives a sleeping target its count back, and then deletes the Lease. Returns whether it was asleep."""
    scalable = await discovery.find(lease.api_version, lease.kind)
    woken = lease.replicas is not None and await _wake(client, scalable, lease, lease.replicas)
    await client.delete(LEASES.path(*lease.key))
    return woken


async def _wake(client: Client, scalable: Scalable, lease: SleepLease, replicas: int) -> bool:
    try:
        scale = await read_scale(client, scalable, lease.target)
    except ApiError as error:
        if error.not_found:
            return False
        raise
    if scale.replicas or scale.uid != lease.target_uid:
        return False
    await write_scale(client, scale, replicas)
    return True


def _name(uid: str) -> str:
    return f"rheostat-sleep-{uid}"


def _count(text: str) -> int:
    """Parses a stored count. A damaged one reads as 1, so that the target is not left at zero."""
    return max(int(text), 1) if text.isascii() and text.isdecimal() and len(text) < 10 else 1


def _metadata(target: Scale) -> Json:
    kind = {"apiVersion": target.scalable.collection.api_version, "kind": target.scalable.kind}
    return {
        "name": _name(target.uid),
        "labels": {LABEL: "true"},
        "annotations": {_FORMAT: _THIS_FORMAT},
        "ownerReferences": [kind | {"name": target.key.name, "uid": target.uid}],
    }
