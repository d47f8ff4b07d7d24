"""A target's sleep Lease: where its count before sleep is kept, and where routers say that it has work.

The Lease is named for the target's UID and owned by the target, so it goes with it and outlives any policy.
The target is asleep when its count is zero and its Lease has a count. Stored format 1:

    metadata.labels       rheostat.dev/sleep: "true"
    metadata.annotations  rheostat.dev/format: "1", and from the first sleep on rheostat.dev/replicas
    spec                  renewTime and leaseDurationSeconds, written by routers alone

Later formats keep the label and the spec. Their count is neither read nor overwritten.
"""

from dataclasses import dataclass
from datetime import datetime

from rheostat.api.base import GROUP, Json, Key
from rheostat.api.status import ProblemError, Stalled
from rheostat.kube.client import ApiError, Client
from rheostat.kube.leases import micro_time
from rheostat.kube.resources import LEASES, key_of
from rheostat.kube.scale import Scalable, Scale, read_scale, write_scale

LABEL = f"{GROUP}/sleep"
_FORMAT = f"{GROUP}/format"
_REPLICAS = f"{GROUP}/replicas"
_THIS_FORMAT = "1"


@dataclass(frozen=True, slots=True)
class SleepLease:
    key: Key
    resource_version: str
    api_version: str
    kind: str
    target: Key
    target_uid: str
    replicas: int | None
    """The count before sleep. None if the target has not slept."""
    understood: bool
    """False for a format that a later release wrote."""
    renew_time: str
    duration: int


def lease_key(target: Scale) -> Key:
    return Key(target.key.namespace, _name(target.uid))


def read_lease(body: Json) -> SleepLease | None:
    """None for a Lease that is not a sleep Lease."""
    key, metadata, spec = key_of(body), body["metadata"], body.get("spec", {})
    owner = next(
        (each for each in metadata.get("ownerReferences", ()) if _name(each["uid"]) == key.name), None
    )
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
        renew_time=spec.get("renewTime") or "",
        duration=spec.get("leaseDurationSeconds") or 0,
    )


async def find_lease(client: Client, target: Scale) -> SleepLease | None:
    body = await client.find(LEASES.path(*lease_key(target)))
    return None if body is None else read_lease(body)


async def record(client: Client, target: Scale, replicas: int) -> SleepLease:
    """Stores the count before sleep, and returns the Lease as the API server has it now."""
    body = await client.find(LEASES.path(*lease_key(target)))
    if (
        body is not None
        and body["metadata"].get("annotations", {}).get(_FORMAT, _THIS_FORMAT) != _THIS_FORMAT
    ):
        raise ProblemError(
            Stalled(
                "NewerFormat",
                f"Lease {lease_key(target).name} was written by a later Rheostat; upgrade, or delete it",
            )
        )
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
    """Says that the target has work for the next `seconds`. Any process may; the count is left alone."""
    spec = {"renewTime": micro_time(now), "leaseDurationSeconds": seconds}
    path = LEASES.path(*lease_key(target))
    try:
        await client.patch(path, {"spec": spec})
        return
    except ApiError as error:
        if not error.not_found:
            raise
    try:
        await client.create(LEASES.path(target.key.namespace), {"metadata": _metadata(target), "spec": spec})
    except ApiError as error:
        if not error.conflict:
            raise
        await client.patch(path, {"spec": spec})


async def release(client: Client, scalable: Scalable, lease: SleepLease) -> bool:
    """Gives a sleeping target its count back, and then deletes the Lease. Returns whether it was asleep."""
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
    """A damaged count still marks a sleeper, which is better woken to 1 than left at zero."""
    return max(int(text), 1) if text.isascii() and text.isdecimal() and len(text) < 10 else 1


def _metadata(target: Scale) -> Json:
    owner = {
        "apiVersion": target.scalable.collection.api_version,
        "kind": target.scalable.kind,
        "name": target.key.name,
        "uid": target.uid,
    }
    return {
        "name": _name(target.uid),
        "labels": {LABEL: "true"},
        "annotations": {_FORMAT: _THIS_FORMAT},
        "ownerReferences": [owner],
    }
