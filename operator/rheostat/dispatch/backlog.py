"""Each scheduler's load and each group's members: the pods that were seen, and those that are expected.

Every operation takes constant time, however many pods wait.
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
"""A pod that has not appeared by then was refused after admission, as by a quota."""

_REPLACING_OWNERS = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"))


class SchedulingStage(StrEnum):
    GATED = "gated"
    QUEUED = "queued"
    UNSCHEDULABLE = "unschedulable"
    BOUND = "bound"


class PodGroup(NamedTuple):
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class PodSummary:
    """All that is kept of a pod."""

    uid: str
    scheduler: str
    stage: SchedulingStage
    policy: Key | None = None
    group: str = ""
    nonces: tuple[str, ...] = ()
    replaceable: bool = False
    """It got its scheduler from us, and its controller would make another in its place."""


def summarize(pod: IncomingPod, match: PolicyMatch | None) -> PodSummary | None:
    """None for a pod that matters to no choice."""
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
    pod: PodSummary
    since: float


class Backlog:
    def __init__(self) -> None:
        self._loads: Counter[str] = Counter()
        self._pods: dict[Key, BacklogEntry] = {}
        self._reservations: OrderedDict[tuple[str, str], tuple[str, BacklogEntry]] = OrderedDict()
        """By namespace and nonce, oldest first, each with the name that the pod had at admission."""
        self._waiting: dict[tuple[Key, str], dict[Key, BacklogEntry]] = {}
        self._members: dict[PodGroup, Counter[str]] = {}
        self._policies: dict[PodGroup, Counter[Key | None]] = {}
        self._split: set[PodGroup] = set()

    def load(self, scheduler: str) -> int:
        return self._loads[scheduler]

    def members(self, group: PodGroup) -> Mapping[str, int]:
        return self._members.get(group, {})

    def waiting(self, policy: Key, scheduler: str) -> Mapping[Key, BacklogEntry]:
        """A policy's pods that are neither bound nor gated."""
        return self._waiting.get((policy, scheduler), {})

    def split_groups(self, policy: Key) -> list[PodGroup]:
        return sorted(group for group in self._split if policy in self._policies[group])

    def reserve(self, pod: IncomingPod, match: PolicyMatch, token: DispatchToken, now: float) -> None:
        stage = SchedulingStage.GATED if pod.spec.get("schedulingGates") else SchedulingStage.QUEUED
        expected = PodSummary("", token.scheduler, stage, match.policy.key, match.group)
        self._reservations[pod.namespace, token.nonce] = pod.name, BacklogEntry(expected, now)
        self._count(pod.namespace, expected, 1)

    def reserved_name(self, pod: IncomingPod) -> str | None:
        """The name under which this pod's token has a reservation here, if it has one."""
        token = token_of(pod.pod)
        held = self._reservations.get((pod.namespace, token.nonce)) if token else None
        return held[0] if held else None

    def expire(self, now: float) -> None:
        """Call it before reading a load."""
        while self._reservations:
            (namespace, nonce), (_, entry) = next(iter(self._reservations.items()))
            if now - entry.since < RESERVATION_SECONDS:
                return
            self._release(namespace, nonce)

    @property
    def next_expiry(self) -> float:
        oldest = next(iter(self._reservations.values()), None)
        return oldest[1].since + RESERVATION_SECONDS if oldest else math.inf

    def observe(self, key: Key, pod: PodSummary | None, now: float) -> None:
        """Takes what a pod is now, or None if it is gone. A pod takes the place of its reservation."""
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
