"""Reads and writes sleep Leases, which hold what a target had before sleep, and the routers' activity.

A single target's Lease is named for its UID and owned by it, so it is deleted with the target and outlives
any policy. The target is asleep when its count is zero and its Lease has a count. This is format 1:

    metadata.labels       rheostat.dev/sleep: "true"
    metadata.annotations  rheostat.dev/format: "1", and from the first sleep on rheostat.dev/replicas
    spec                  renewTime and leaseDurationSeconds, written by routers alone

An environment's Lease is named for its policy and has no owner, as it must outlive the policy. It has two
other annotations in place of the count:

    rheostat.dev/environment  the policy's name
    rheostat.dev/members      while it is not awake, a JSON list with each `Member` as a list of its fields

A later format must keep the label and the spec. This release neither reads nor overwrites its counts.
"""

import asyncio
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from rheostat.api.base import API_VERSION, GROUP, Json, Key
from rheostat.api.status import ProblemError, Stalled
from rheostat.kube.client import ApiError, Client
from rheostat.kube.cronjobs import read_cron_job, set_suspended
from rheostat.kube.leases import Lease, micro_time
from rheostat.kube.resources import CRON_JOBS, LEASES, key_of
from rheostat.kube.scale import Discovery, Scale, read_scale, write_scale
from rheostat.scaling.environment import Member, total

LABEL = f"{GROUP}/sleep"
ENVIRONMENT = "Environment"
"""An environment has this in place of a target's kind, and also in place of its UID."""
_FORMAT, _REPLICAS, _POLICY, _MEMBERS = (
    f"{GROUP}/{name}" for name in ("format", "replicas", "environment", "members")
)
_THIS_FORMAT = "1"
_MEMBER_LIST = TypeAdapter(tuple[Member, ...])


class Sleeper(NamedTuple):
    """Names the target or the environment that a sleep Lease is about."""

    api_version: str
    kind: str
    key: Key
    uid: str

    @classmethod
    def of(cls, scale: Scale) -> "Sleeper":
        return cls(scale.scalable.collection.api_version, scale.scalable.kind, scale.key, scale.uid)

    @classmethod
    def environment(cls, policy: Key) -> "Sleeper":
        return cls(API_VERSION, ENVIRONMENT, policy, ENVIRONMENT)

    @property
    def lease(self) -> Key:
        namespace, name = self.key
        if self.uid != ENVIRONMENT:
            return Key(namespace, f"rheostat-sleep-{self.uid}")
        return Key(
            namespace, f"rheostat-environment-{name[:200].rstrip('.-')}-{zlib.crc32(name.encode()):08x}"
        )

    def metadata(self, annotations: Json | None = None) -> Json:
        owner = {"apiVersion": self.api_version, "kind": self.kind, "name": self.key.name, "uid": self.uid}
        whose = {_POLICY: self.key.name} if self.uid == ENVIRONMENT else {}
        return {
            "name": self.lease.name,
            "labels": {LABEL: "true"},
            "annotations": {_FORMAT: _THIS_FORMAT, **whose, **(annotations or {})},
            "ownerReferences": [] if whose else [owner],
        }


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
    """This is false for a format that a later release wrote, and for a damaged list of members."""
    renewal: Lease
    members: tuple[Member, ...] = ()


def read_lease(body: Json) -> SleepLease | None:
    """Returns the contents of a sleep Lease, or None for any other Lease."""
    key, metadata = key_of(body), body["metadata"]
    annotations = metadata.get("annotations", {})
    candidates = [
        Sleeper(owner["apiVersion"], owner["kind"], Key(key.namespace, owner["name"]), owner["uid"])
        for owner in metadata.get("ownerReferences", ())
    ] + [Sleeper.environment(Key(key.namespace, annotations.get(_POLICY, "")))]
    if (sleeper := next((candidate for candidate in candidates if candidate.lease == key), None)) is None:
        return None
    understood = annotations.get(_FORMAT, _THIS_FORMAT) == _THIS_FORMAT
    count = annotations.get(_REPLICAS, "") if understood else ""
    try:
        members = _MEMBER_LIST.validate_json(annotations.get(_MEMBERS, "[]")) if understood else ()
    except ValidationError:
        members, understood = (), False
    replicas = total(members) if members else _count(count) if count else None
    return SleepLease(
        key, metadata["resourceVersion"], *sleeper, replicas, understood, Lease.read(body), members
    )


async def find_lease(client: Client, sleeper: Sleeper) -> SleepLease | None:
    body = await client.find(LEASES.path(*sleeper.lease))
    return None if body is None else read_lease(body)


async def find_writable(client: Client, sleeper: Sleeper) -> SleepLease | None:
    """Returns the Lease if there is one, and raises `ProblemError` if this release must not overwrite it."""
    lease = await find_lease(client, sleeper)
    if lease is not None and not lease.understood:
        message = f"Lease {lease.key.name} was written by a later Rheostat; upgrade, or delete it"
        raise ProblemError(Stalled("NewerFormat", message))
    return lease


async def record(
    client: Client, sleeper: Sleeper, had: int | Sequence[Member], *, exists: bool
) -> SleepLease:
    """Stores a count or an environment's members, and returns the Lease as the API server has it now."""
    metadata = sleeper.metadata(
        {_REPLICAS: str(had)} if isinstance(had, int) else {_MEMBERS: json.dumps(had)}
    )
    if exists:
        body = await client.patch(LEASES.path(*sleeper.lease), {"metadata": metadata})
    else:
        body = await client.create(LEASES.path(sleeper.key.namespace), {"metadata": metadata})
    lease = read_lease(body)
    assert lease is not None
    return lease


async def renew(client: Client, sleeper: Sleeper, seconds: int, now: datetime) -> None:
    """Says that the target has work for the next `seconds`. It does not touch the stored count."""
    spec = {"renewTime": micro_time(now), "leaseDurationSeconds": seconds}
    path = LEASES.path(*sleeper.lease)
    if await client.patch_if_found(path, {"spec": spec}):
        return
    try:
        await client.create(
            LEASES.path(sleeper.key.namespace), {"metadata": sleeper.metadata(), "spec": spec}
        )
    except ApiError as error:
        if not error.conflict:
            raise
        await client.patch(path, {"spec": spec})


async def release(client: Client, discovery: Discovery, lease: SleepLease) -> list[Member]:
    """Gives back what was stored, and then deletes the Lease. Returns the workloads that were asleep.

    An environment's groups are started in order, but none is waited for.
    """
    members, unchanged = lease.members, {}
    if lease.kind == ENVIRONMENT:
        current = await find_writable(client, Sleeper.environment(lease.target))
        members = current.members if current else ()
        # A newer record must not be lost.
        unchanged = {"resourceVersion": (current or lease).resource_version}
    elif lease.replicas is not None:
        members = (
            Member(lease.api_version, lease.kind, lease.target.name, lease.target_uid, lease.replicas, 0),
        )
    groups = groupby(sorted(members, key=lambda member: member.group), lambda member: member.group)
    results: list[tuple[Member, bool | BaseException]] = []
    for group in (list(grouped) for _, grouped in groups):
        restoring = (restore(client, discovery, lease.key.namespace, member) for member in group)
        results += zip(group, await asyncio.gather(*restoring, return_exceptions=True), strict=True)
    for _, result in results:
        if isinstance(result, BaseException):  # One member's failure has not kept the others asleep.
            raise result
    await client.delete(LEASES.path(*lease.key), unchanged)
    return [member for member, woken in results if woken]


async def restore(client: Client, discovery: Discovery, namespace: str, member: Member) -> bool:
    """Gives a workload its stored count, and returns True, unless it is up already or is gone."""
    if not member.replicas:
        return False
    key = Key(namespace, member.name)
    try:
        if member.is_cron_job:
            cron_job = read_cron_job(await client.get(CRON_JOBS.path(*key)))
            if asleep := cron_job.suspended and cron_job.uid == member.uid:
                await set_suspended(client, key, cron_job, suspended=False)
            return asleep
        scale = await read_scale(client, await discovery.find(member.api_version, member.kind), key)
        if asleep := not scale.replicas and scale.uid == member.uid:
            await write_scale(client, scale, member.replicas)
        return asleep
    except ApiError as error:
        if error.not_found:
            return False
        raise


def _count(text: str) -> int:
    """Parses a stored count. A damaged one reads as 1, so that the target is not left at zero."""
    return max(int(text), 1) if text.isascii() and text.isdecimal() and len(text) < 10 else 1
