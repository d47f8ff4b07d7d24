"""Works out the state of every policy, and of the operator, for `rheostat status`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from rheostat.api.base import API_VERSION, Json, Key, pin_of
from rheostat.api.units import format_duration
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import LAYOUT_ANNOTATION, LEADER_LEASE, Lease
from rheostat.kube.resources import LEASES, Collection, key_of
from rheostat.kube.waiting import Trigger
from rheostat.oncall.policies import ready_condition

KINDS = {
    "ScalingWindow": ("scalingwindows", "sw"),
    "MetricSource": ("metricsources", "msrc"),
    "DispatchPolicy": ("dispatchpolicies", "dpol"),
    "ResourcePlugin": ("resourceplugins", "rp"),
}
"""This repeats each kind's names, because importing the models would take longer than the whole command."""
_HOLDS = ("ScaleDownHeld", "ScaleUpBlocked")
_CLOCK_SKEW = 5.0


class State(StrEnum):
    """Names what a policy is doing. They are in the order in which they are shown."""

    FAILING = "failing"
    HELD = "held"
    AT_MAXIMUM = "at maximum"
    PINNED = "pinned"
    AWAKE = "awake"
    READY = "ready"
    ASLEEP = "asleep"
    DRY_RUN = "dry run"
    SUSPENDED = "suspended"


class Entry(NamedTuple):
    """Describes one policy, or the operator."""

    kind: str
    key: Key
    state: State
    reason: str
    message: str
    pin: str = ""
    """This describes the pin, which a policy in any state may have."""

    @property
    def is_problem(self) -> bool:
        return self.state in (State.FAILING, State.HELD)


@dataclass(frozen=True)
class Overview:
    """Holds all that `rheostat status` shows."""

    policies: list[Entry]
    operator: Entry | None
    """This is None if the user may not read the operator's Lease."""
    unreadable: list[str]
    """This has a message for each kind that could not be read."""

    @property
    def problems(self) -> list[Entry]:
        return [entry for entry in (self.operator, *self.policies) if entry and entry.is_problem]


def entry_of(kind: str, policy: Json) -> Entry:
    spec, status, ready = policy["spec"], policy.get("status", {}), ready_condition(policy)
    reason, message, pin = ready.get("reason", ""), ready.get("message", ""), _pin(policy)
    entry = partial(Entry, kind, key_of(policy), pin=pin)
    if not ready or status.get("observedGeneration") != policy["metadata"]["generation"]:
        return entry(State.FAILING, "NotSeen", "no operator has reported on its latest spec")
    if ready["status"] != "True":
        return entry(State.HELD if reason in _HOLDS else State.FAILING, reason, message)
    if spec.get("suspend") or spec.get("dryRun"):
        return entry(State.SUSPENDED if spec.get("suspend") else State.DRY_RUN, reason, message)
    if bool(pin) != ("pin" in status):
        return entry(
            State.FAILING, "NotSeen", f"no operator has acted on {'its' if pin else 'the end of its'} pin"
        )
    if pin or kind != "ScalingWindow":
        return entry(State.PINNED if pin else State.READY, reason, message)
    count = status.get("currentReplicas", 0)
    if reason == "LimitedByBudget":
        return entry(
            State.AT_MAXIMUM, reason, f"it asks for {status.get('budget', {}).get('asked')}, and has {count}"
        )
    if spec.get("rules") and count >= spec["maxReplicas"] > spec["minReplicas"]:
        return entry(State.AT_MAXIMUM, "AtMaximum", f"it has {count} replicas, which is its maxReplicas")
    return entry(State.AWAKE if count else State.ASLEEP, reason, message)


def _pin(policy: Json) -> str:
    if (text := pin_of(policy)) is None:
        return ""
    from rheostat.api.pin import pin_in_force

    return str(pin_in_force(text, datetime.now(UTC)) or "")


async def read_operator(client: Client, home: str, namespace: str = "") -> Entry | None:
    """Judges the shard of a namespace, or all shards. Returns None if a Lease may not be read."""
    entry = partial(Entry, "operator", Key(home, LEADER_LEASE))
    try:
        first = await client.find(LEASES.path(home, LEADER_LEASE))
        if first is None:
            message = f"none has run in namespace {home}; --operator-namespace names another"
            return entry(State.FAILING, "OperatorDown", message)
        leases = await _shard_leases(client, first, namespace)
    except ApiError as error:
        if error.status == 403:
            return None
        return entry(State.FAILING, "OperatorDown", f"its Lease cannot be read: {error}")
    leaders = []
    for of_shard, body in leases.items():
        if why := _why_leaderless(body, of_shard):
            return entry(State.FAILING, "OperatorDown", f"{why}, so all that follows may be stale")
        leaders.append(f"{Lease.read(body or first).host} is the leader{of_shard}")
    return entry(State.READY, "Leading", "; ".join(leaders))


async def _shard_leases(client: Client, first: Json, namespace: str) -> dict[str, Json | None]:
    """Returns the Leases to judge, each under the words that name its shard."""
    if LAYOUT_ANNOTATION not in first["metadata"].get("annotations", {}):
        return {"": first}
    from rheostat.kube.layout import Layout, lease_name

    try:
        division = Layout.read(first).division
    except ValueError:
        return {"": first}
    shards = [division.shard_of(namespace)] if namespace else range(division.shards)
    home = first["metadata"]["namespace"]
    found = await asyncio.gather(*(client.find(LEASES.path(home, lease_name(shard))) for shard in shards))
    return {f" of shard {shard}": lease for shard, lease in zip(shards, found, strict=True)}


def _why_leaderless(body: Json | None, of_shard: str) -> str:
    """Judges a Lease by this machine's clock."""
    if body is None:
        return f"there has never been a leader{of_shard}"
    lease = Lease.read(body)
    age = (datetime.now(UTC) - datetime.fromisoformat(lease.renewed)).total_seconds() if lease.renewed else 0
    if lease.holder and age < lease.duration + _CLOCK_SKEW:
        return ""
    return f"there has been no leader{of_shard} for {format_duration(round(age))}"


def _collections(namespace: str) -> dict[str, Collection]:
    """Returns the kinds to show. ResourcePlugins belong to no namespace, so they are shown only with all."""
    kinds = [kind for kind in KINDS if kind != "ResourcePlugin" or not namespace]
    return {kind: Collection(API_VERSION, KINDS[kind][0]) for kind in kinds}


async def fetch(client: Client, namespace: str, home: str) -> Overview:
    """Returns the state of the policies in one namespace, or in all if it is empty."""
    unreadable: list[str] = []

    async def entries(kind: str, collection: Collection) -> list[Entry]:
        try:
            # One answer is faster than pages, which the API server would have to send in turn.
            listed = await client.get(collection.path(namespace), timeout=60)
        except ApiError as error:
            if kind == "ScalingWindow" or error.status != 403:
                raise
            unreadable.append(f"You may not list {collection.plural}.")
            return []
        return [entry_of(kind, policy) for policy in listed["items"]]

    lists = asyncio.gather(*(entries(*kind) for kind in _collections(namespace).items()))
    found, operator = await asyncio.gather(lists, read_operator(client, home, namespace))
    return Overview([entry for entries in found for entry in entries], operator, unreadable)


async def follow(client: Client, namespace: str, home: str) -> AsyncIterator[Overview]:
    """Yields the state after each change and every few seconds, but at most twice a second."""
    changed = Trigger()
    informers = {
        kind: Informer(ListWatch(client, collection, namespaces=[namespace]), _without_managed_fields).start()
        for kind, collection in _collections(namespace).items()
    }
    try:
        for informer in informers.values():
            informer.listen(changed)
            await informer.synced_or_failed.wait()
        while True:
            policies = [entry_of(kind, body) for kind in informers for body in informers[kind].items.values()]
            errors = [
                f"Cannot watch {kind}: {found.error}" for kind, found in informers.items() if found.error
            ]
            yield Overview(policies, await read_operator(client, home, namespace), errors)
            await asyncio.sleep(0.5)
            await changed.wait(3)
    finally:
        for informer in informers.values():
            informer.stop()


def _without_managed_fields(body: Json) -> Json:
    return body | {"metadata": body["metadata"] | {"managedFields": None}}
