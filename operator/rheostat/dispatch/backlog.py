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
from rheostat.dispatch.pods import Candidate, Claim, Token, token_of, was_dispatched
from rheostat.dispatch.policy import DEFAULT_SCHEDULER

RESERVATION_SECONDS = 10.0
"""A pod that has not appeared by then was refused after admission, as by a quota."""

_REPLACING = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"))


class Stage(StrEnum):
    GATED = "gated"
    QUEUED = "queued"
    UNSCHEDULABLE = "unschedulable"
    BOUND = "bound"


class Group(NamedTuple):
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Seen:
    """All that is kept of a pod."""

    uid: str
    scheduler: str
    stage: Stage
    policy: Key | None = None
    group: str = ""
    nonces: tuple[str, ...] = ()
    replaceable: bool = False
    """It got its scheduler from us, and its controller would make another in its place."""


def summarize(pod: Candidate, claim: Claim | None) -> Seen | None:
    """None for a pod that matters to no choice."""
    stage = _stage(pod)
    group = claim.group if claim and not claim.policy.dry_run else ""
    ended = (pod.pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    if ended or pod.metadata.get("deletionTimestamp") or (stage is Stage.BOUND and not group):
        return None
    token = token_of(pod.pod)
    return Seen(
        uid=pod.metadata.get("uid", ""),
        scheduler=intern(pod.spec.get("schedulerName") or DEFAULT_SCHEDULER),
        stage=stage,
        policy=claim.policy.key if claim else None,
        group=group,
        nonces=(token.nonce, token.replaces) if token else (),
        replaceable=pod.controller in _REPLACING and was_dispatched(pod.pod),
    )


def _stage(pod: Candidate) -> Stage:
    if pod.spec.get("nodeName"):
        return Stage.BOUND
    if pod.spec.get("schedulingGates"):
        return Stage.GATED
    conditions = (pod.pod.get("status") or {}).get("conditions") or ()
    reasons = {condition["type"]: condition.get("reason") for condition in conditions}
    return Stage.UNSCHEDULABLE if reasons.get("PodScheduled") == "Unschedulable" else Stage.QUEUED


@dataclass(frozen=True, slots=True)
class Entry:
    pod: Seen
    since: float


@dataclass(slots=True)
class _Members:
    schedulers: Counter[str]
    policies: Counter[Key | None]


class Backlog:
    def __init__(self) -> None:
        self._loads: Counter[str] = Counter()
        self._pods: dict[Key, Entry] = {}
        self._expected: OrderedDict[tuple[str, str], tuple[str, Entry]] = OrderedDict()
        """By namespace and nonce, oldest first, each with the name that the pod had at admission."""
        self._waiting: dict[tuple[Key, str], dict[Key, Entry]] = {}
        self._groups: dict[Group, _Members] = {}
        self._split: set[Group] = set()

    def load(self, scheduler: str) -> int:
        return self._loads[scheduler]

    def members(self, group: Group) -> Mapping[str, int]:
        return self._groups[group].schedulers if group in self._groups else {}

    def waiting(self, policy: Key, scheduler: str) -> Mapping[Key, Entry]:
        """A policy's pods that are neither bound nor gated."""
        return self._waiting.get((policy, scheduler), {})

    def split_groups(self, policy: Key) -> list[Group]:
        return sorted(group for group in self._split if policy in self._groups[group].policies)

    def reserve(self, pod: Candidate, claim: Claim, token: Token, now: float) -> None:
        stage = Stage.GATED if pod.spec.get("schedulingGates") else Stage.QUEUED
        expected = Seen("", token.scheduler, stage, claim.policy.key, claim.group)
        self._expected[pod.namespace, token.nonce] = pod.name, Entry(expected, now)
        self._count(pod.namespace, expected, 1)

    def reserved_name(self, pod: Candidate) -> str | None:
        """The name under which this pod's token has a reservation here, if it has one."""
        token = token_of(pod.pod)
        held = self._expected.get((pod.namespace, token.nonce)) if token else None
        return held[0] if held else None

    def expire(self, now: float) -> None:
        """Call it before reading a load."""
        while self._expected:
            (namespace, nonce), (_, entry) = next(iter(self._expected.items()))
            if now - entry.since < RESERVATION_SECONDS:
                return
            self._release(namespace, nonce)

    @property
    def next_expiry(self) -> float:
        oldest = next(iter(self._expected.values()), None)
        return oldest[1].since + RESERVATION_SECONDS if oldest else math.inf

    def observe(self, key: Key, pod: Seen | None, now: float) -> None:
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
        entry = self._pods[key] = Entry(pod, old.since if old and old.pod.uid == pod.uid else now)
        self._count(key.namespace, pod, 1)
        if pod.policy and pod.stage in (Stage.QUEUED, Stage.UNSCHEDULABLE):
            self._waiting.setdefault((pod.policy, pod.scheduler), {})[key] = entry

    def _release(self, namespace: str, nonce: str) -> None:
        if held := self._expected.pop((namespace, nonce), None):
            self._count(namespace, held[1].pod, -1)

    def _count(self, namespace: str, pod: Seen, amount: int) -> None:
        if pod.stage is Stage.QUEUED:
            self._loads[pod.scheduler] += amount
            if not self._loads[pod.scheduler]:
                del self._loads[pod.scheduler]
        if not pod.group:
            return
        group = Group(namespace, pod.group)
        members = self._groups.get(group) or self._groups.setdefault(group, _Members(Counter(), Counter()))
        members.schedulers += {pod.scheduler: amount}  # Adding in place drops what has reached zero.
        members.policies += {pod.policy: amount}
        (self._split.add if len(members.schedulers) > 1 else self._split.discard)(group)
        if not members.schedulers:
            del self._groups[group]
