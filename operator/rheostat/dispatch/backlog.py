"""Counts each scheduler's load and each group's members.

The counts cover the pods that the watch has delivered, and also reservations. The webhook makes a reservation
when it chooses a scheduler, so that the next pod of a burst sees the higher load before the first has been
stored. The pod replaces its reservation when it appears. Every step of a choice takes constant time, however
many pods wait.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from sys import intern
from typing import NamedTuple

from rheostat.api.base import Key
from rheostat.dispatch.pods import DispatchToken, IncomingPod, PolicyMatch, token_of, was_dispatched
from rheostat.dispatch.policy import DEFAULT_SCHEDULER

RESERVATION_SECONDS = 10.0
"""A pod that has not appeared within this time was refused after admission, for example by a quota."""

_REPLACING_OWNERS = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"))


class SchedulingStage(StrEnum):
    """Says how far the scheduling of a pod has come. Only a queued pod counts as load."""

    GATED = "gated"
    QUEUED = "queued"
    UNSCHEDULABLE = "unschedulable"
    BOUND = "bound"


class PodGroup(NamedTuple):
    """Identifies a set of pods that must all go to the same scheduler."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class PodSummary:
    """Holds the few facts about a pod that dispatching needs to keep."""

    uid: str
    scheduler: str
    stage: SchedulingStage
    policy: Key | None = None
    group: str = ""
    nonces: tuple[str, ...] = ()
    replaceable: bool = False
    """This is true if Rheostat chose the pod's scheduler and its controller would recreate it."""


def summarize(pod: IncomingPod, match: PolicyMatch | None) -> PodSummary | None:
    """Returns the pod's summary, or None if the pod affects neither a load nor a group."""
    stage = _stage(pod)
    group = match.group if match and not match.policy.dry_run else ""
    ended = (pod.pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    if ended or pod.metadata.get("deletionTimestamp") or (stage is SchedulingStage.BOUND and not group):
        return None
    token = token_of(pod.pod)
    return PodSummary(
        uid=pod.metadata.get("uid", ""),
        scheduler=intern(pod.spec.get("schedulerName") or DEFAULT_SCHEDULER),
        stage=stage,
        policy=match.policy.key if match else None,
        group=group,
        nonces=(token.nonce, token.replaces) if token else (),
        replaceable=pod.controller in _REPLACING_OWNERS and was_dispatched(pod.pod),
    )


def _stage(pod: IncomingPod) -> SchedulingStage:
    if pod.spec.get("nodeName"):
        return SchedulingStage.BOUND
    if pod.spec.get("schedulingGates"):
        return SchedulingStage.GATED
    conditions = (pod.pod.get("status") or {}).get("conditions") or ()
    reasons = {condition["type"]: condition.get("reason") for condition in conditions}
    return (
        SchedulingStage.UNSCHEDULABLE
        if reasons.get("PodScheduled") == "Unschedulable"
        else SchedulingStage.QUEUED
    )


@dataclass(frozen=True, slots=True)
class BacklogEntry:
    """Pairs a pod with the time at which it was first seen or reserved."""

    pod: PodSummary
    since: float


class Backlog:
    """Indexes pods and reservations by scheduler, by policy and by group, for all policies together."""

    def __init__(self) -> None:
        self._loads: Counter[str] = Counter()
        self._pods: dict[Key, BacklogEntry] = {}
        self._reservations: OrderedDict[tuple[str, str], tuple[str, BacklogEntry]] = OrderedDict()
        """This maps a namespace and a nonce to the pod's name at admission and its entry, oldest first."""
        self._waiting: dict[tuple[Key, str], dict[Key, BacklogEntry]] = {}
        self._members: dict[PodGroup, Counter[str]] = {}
        self._policies: dict[PodGroup, Counter[Key | None]] = {}
        self._split: set[PodGroup] = set()

    def load(self, scheduler: str) -> int:
        """Returns the number of queued pods and reservations that the scheduler has."""
        return self._loads[scheduler]

    def members(self, group: PodGroup) -> Mapping[str, int]:
        """Returns how many pods of the group each scheduler has."""
        return self._members.get(group, {})

    def waiting(self, policy: Key, scheduler: str) -> Mapping[Key, BacklogEntry]:
        """Returns the policy's pods on this scheduler that are neither bound nor gated."""
        return self._waiting.get((policy, scheduler), {})

    def split_groups(self, policy: Key) -> list[PodGroup]:
        """Returns the policy's groups that have pods on more than one scheduler."""
        return sorted(group for group in self._split if policy in self._policies[group])

    def reserve(self, pod: IncomingPod, match: PolicyMatch, token: DispatchToken, now: float) -> None:
        """Counts a pod that has just been admitted, until it appears or its reservation expires."""
        stage = SchedulingStage.GATED if pod.spec.get("schedulingGates") else SchedulingStage.QUEUED
        expected = PodSummary("", token.scheduler, stage, match.policy.key, match.group)
        self._reservations[pod.namespace, token.nonce] = pod.name, BacklogEntry(expected, now)
        self._count(pod.namespace, expected, 1)

    def reserved_name(self, pod: IncomingPod) -> str | None:
        """Returns the name under which the pod's token has a reservation here, or None if it has none."""
        token = token_of(pod.pod)
        held = self._reservations.get((pod.namespace, token.nonce)) if token else None
        return held[0] if held else None

    def expire(self, now: float) -> None:
        """Drops the reservations that are too old. Call this before reading a load."""
        while self._reservations:
            (namespace, nonce), (_, entry) = next(iter(self._reservations.items()))
            if now - entry.since < RESERVATION_SECONDS:
                return
            self._release(namespace, nonce)

    @property
    def next_expiry(self) -> float:
        """Returns the time at which the oldest reservation expires, or infinity if there is none."""
        oldest = next(iter(self._reservations.values()), None)
        return oldest[1].since + RESERVATION_SECONDS if oldest else math.inf

    def observe(self, key: Key, pod: PodSummary | None, now: float) -> None:
        """Records a pod's current state, or its removal if `pod` is None, and releases its reservation."""
        old = self._pods.pop(key, None)
        if old is not None:
            self._count(key.namespace, old.pod, -1)
            if old.pod.policy and (waiting := self._waiting.get((old.pod.policy, old.pod.scheduler))):
                waiting.pop(key, None)
                if not waiting:
                    del self._waiting[old.pod.policy, old.pod.scheduler]
        if pod is None:
            return
        for nonce in pod.nonces:
            self._release(key.namespace, nonce)
        entry = self._pods[key] = BacklogEntry(pod, old.since if old and old.pod.uid == pod.uid else now)
        self._count(key.namespace, pod, 1)
        if pod.policy and pod.stage in (SchedulingStage.QUEUED, SchedulingStage.UNSCHEDULABLE):
            self._waiting.setdefault((pod.policy, pod.scheduler), {})[key] = entry

    def _release(self, namespace: str, nonce: str) -> None:
        if held := self._reservations.pop((namespace, nonce), None):
            self._count(namespace, held[1].pod, -1)

    def _count(self, namespace: str, pod: PodSummary, amount: int) -> None:
        """Adds `amount`, which is 1 or -1, to the load and the group that the pod belongs to."""
        if pod.stage is SchedulingStage.QUEUED:
            self._loads[pod.scheduler] += amount
            if not self._loads[pod.scheduler]:
                del self._loads[pod.scheduler]
        if not pod.group:
            return
        group = PodGroup(namespace, pod.group)
        members = self._members.get(group) or self._members.setdefault(group, Counter())
        policies = self._policies.get(group) or self._policies.setdefault(group, Counter())
        members += {pod.scheduler: amount}  # Adding in place drops the counts that reach zero.
        policies += {pod.policy: amount}
        (self._split.add if len(members) > 1 else self._split.discard)(group)
        if not members:
            del self._members[group], self._policies[group]
