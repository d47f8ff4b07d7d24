"""Decides in which order the members of an environment go to sleep and wake.

To the scaler, an environment is one target: its count is zero from the moment that it starts to go to sleep,
and the sum of its members' counts from the moment that it starts to wake. `Sequencer.plan` then gives the
writes that bring the members into line, one group at a time.

What each member had is stored before the first is changed, and the record is cleared only after the last has
it back. Nothing else is stored. If a record exists, the environment is asleep while all members are down, and
waking otherwise. An operator that starts in the middle of either change therefore wakes it.
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from rheostat.api.scaling_window import CRON_JOB

MEMBER_LIMIT = 200
LAST_GROUP = 100
"""This is the group of the members that `wakeOrder` does not select."""
_REACHABLE_AFTER = 2.0
"""A Ready pod can be reached only once its Service's endpoints and kube-proxy have followed."""


class Member(NamedTuple):
    """Names a member with a count. A CronJob's count is 0 if it is suspended, and otherwise 1."""

    api_version: str
    kind: str
    name: str
    uid: str
    replicas: int
    group: int

    @property
    def is_cron_job(self) -> bool:
        return (self.api_version, self.kind) == CRON_JOB

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class LiveMember(NamedTuple):
    """Describes a member as it is now."""

    member: Member
    ready: bool
    running: bool
    """It still has a pod, or a Job that has not finished."""


class EnvironmentState(Enum):
    """Names the states of an environment as a whole."""

    AWAKE = auto()
    GOING_TO_SLEEP = auto()
    ASLEEP = auto()
    WAKING = auto()


class Step(NamedTuple):
    """Says what state an environment is in, and what is to be written now."""

    state: EnvironmentState
    writes: Sequence[Member] = ()
    """Each of these members is to be set to its `replicas`."""
    wait: float = math.inf
    """After this many seconds, the group that is being waited for has run out of time."""
    finished: bool = False
    """After these writes every member has its count back, and the record can be cleared."""


def total(members: Iterable[Member]) -> int:
    """Returns the count of an environment that is awake. It is at least 1, since 0 means asleep."""
    return max(sum(member.replicas for member in members if not member.is_cron_job), 1)


def to_store(stored: Iterable[Member], live: Iterable[Member]) -> list[Member]:
    """Returns the record for these members. One that is down already keeps the count that was stored."""
    record = {member.uid: member for member in stored}
    for member in live:
        before = record.get(member.uid, member)
        record[member.uid] = member._replace(replicas=member.replicas or before.replicas)
    return sorted(record.values())


class Progress:
    """Moves through the groups in turn. It goes past one once that is done or has run out of time."""

    def __init__(self) -> None:
        self.passed: set[int] = set()
        self.late: set[int] = set()
        self._since: dict[int, float] = {}
        self._ready_since: dict[int, float] = {}

    def wait(self, at: float, group: int, timeout: float, *, done: bool) -> float:
        """Returns the seconds for which to go on waiting for the group, or 0 to go past it."""
        if not done:
            if (left := self._since.setdefault(group, at) + timeout - at) > 0:
                return left
            self.late.add(group)
        self.passed.add(group)
        return 0.0

    def wait_until_reachable(self, at: float, group: int, timeout: float, *, ready: bool) -> float:
        """Works as `wait` does, but also gives a group that is Ready the time to be reachable."""
        if ready and (left := self._ready_since.setdefault(group, at) + _REACHABLE_AFTER - at) > 0:
            return left
        return self.wait(at, group, timeout, done=ready)


class Sequencer:
    """Keeps which way one environment is going, and how far it has come."""

    def __init__(self) -> None:
        self.late: set[int] = set()
        """The last wake went on without these groups, and they are still not Ready."""
        self._progress = Progress()
        self._lowered: set[str] | None = None
        """These members have been seen down during this sleep. It is None unless the environment sleeps."""
        self._told_to_wake = False

    def turn(self, *, to_sleep: bool) -> None:
        """Takes the policy's decision to sleep or to wake."""
        if to_sleep == (self._lowered is None):
            self._progress, self._lowered = Progress(), set() if to_sleep else None
        self._told_to_wake = not to_sleep

    def plan(self, at: float, stored: Sequence[Member], live: Sequence[LiveMember], timeout: float) -> Step:
        self.late &= {member.group for member, ready, _ in live if member.replicas and not ready}
        if not stored:
            self._progress, self._lowered, self._told_to_wake = Progress(), None, False
            return Step(EnvironmentState.AWAKE)
        counts = {member.uid: member.replicas for member in stored}
        up = {member.uid for member, *_ in live if member.replicas}
        if any(member.uid not in counts for member, *_ in live) or up & (self._lowered or set()):
            self.turn(to_sleep=False)
        elif not up and not self._told_to_wake:
            self.turn(to_sleep=True)
        if self._lowered is None:
            return self._wake(at, counts, live, timeout)
        self._lowered |= counts.keys() - up
        return self._sleep(at, live, timeout) if up else Step(EnvironmentState.ASLEEP)

    def _sleep(self, at: float, live: Sequence[LiveMember], timeout: float) -> Step:
        """CronJobs stop first, as their Jobs may need any workload. The groups then go in reverse."""
        stages: dict[int, list[LiveMember]] = {}
        for entry in live:
            stage = LAST_GROUP + 1 if entry.member.is_cron_job else entry.member.group
            stages.setdefault(stage, []).append(entry)
        for stage, entries in sorted(stages.items(), reverse=True):
            if writes := [member._replace(replicas=0) for member, *_ in entries if member.replicas]:
                return Step(EnvironmentState.GOING_TO_SLEEP, writes)
            if wait := self._progress.wait(
                at, stage, timeout, done=not any(entry.running for entry in entries)
            ):
                return Step(EnvironmentState.GOING_TO_SLEEP, wait=wait)
        return Step(EnvironmentState.ASLEEP)

    def _wake(self, at: float, counts: dict[str, int], live: Sequence[LiveMember], timeout: float) -> Step:
        groups = sorted({member.group for member, *_ in live} - self._progress.passed)
        for group in groups:
            entries = [entry for entry in live if entry.member.group == group]
            writes = [
                member._replace(replicas=counts[member.uid])
                for member, *_ in entries
                if counts.get(member.uid) and not member.replicas
            ]
            if writes or group == groups[-1]:
                return Step(EnvironmentState.WAKING, writes, finished=group == groups[-1])
            ready = all(entry.ready for entry in entries if entry.member.replicas)
            if wait := self._progress.wait_until_reachable(at, group, timeout, ready=ready):
                return Step(EnvironmentState.WAKING, wait=wait)
            self.late |= self._progress.late & {group}
        return Step(EnvironmentState.WAKING, finished=True)
