"""Decides at each row of a trace, and adds up what follows."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, Trace
from rheostat.authoring.validation import NoSuchPolicy, PolicySet
from rheostat.authoring.workload import Workload
from rheostat.metrics import policy as metrics
from rheostat.scaling.policy import Policy


@dataclass(frozen=True)
class ReplayedPolicy:
    name: str
    file: Path
    policy: Policy
    sources: Sequence[metrics.Policy]

    @property
    def only_pods_wake_it(self) -> bool:
        """A trace shows demand at zero replicas, which pods that are not there could not."""
        when = self.policy.idle_when
        from_pods = {name for source in self.sources if source.per_pod for name in source.metrics}
        return bool(
            when and when.metrics and from_pods.issuperset(when.metrics) and not self.policy.spec.wake
        )


def load(file: Path, name: str | None, option: str) -> ReplayedPolicy:
    """`option` is the one that gives `name`."""
    policies = PolicySet([file])
    try:
        found = policies.pick("ScalingWindow", name)
    except NoSuchPolicy as error:
        hint = f"; choose one with {option}" if name is None and policies.of_kind("ScalingWindow") else ""
        raise NoSuchPolicy(f"{file}: {error}{hint}") from None
    policy: Policy = found.policy
    if policy.spec.idle is not None and policy.spec.idle.follows is not None:
        raise NoSuchPolicy(
            f"{file}: this policy sleeps and wakes with {policy.spec.idle.follows}; replay that one"
        )
    return ReplayedPolicy(found.resource.key.name, file, policy, list(policies.sources_of(found).values()))


def with_distinct_names(first: ReplayedPolicy, second: ReplayedPolicy) -> list[ReplayedPolicy]:
    """Two versions of one policy go by their files."""
    if first.name != second.name:
        return [first, second]
    return [replace(subject, name=f"{subject.name} ({subject.file})") for subject in (first, second)]


def notes_on(subjects: Sequence[ReplayedPolicy]) -> list[str]:
    return [
        f"{subject.name} has no `wake`, and at zero no pod to measure: in a cluster, only a "
        "DispatchPolicy's requests, a schedule or a person wakes it."
        for subject in subjects
        if subject.only_pods_wake_it
    ]


class Change(NamedTuple):
    time: float
    before: int
    replicas: int
    reason: str


class UnknownSpan(NamedTuple):
    start: float
    end: float
    why: str


@dataclass
class ReplayResult:
    name: str
    counts: Sequence[float] = ()
    """The count after each row."""
    changes: list[Change] = field(default_factory=list)
    unknown: list[UnknownSpan] = field(default_factory=list)
    """When a rule was unknown or failed."""
    replica_seconds: float = 0.0
    unready_seconds: float = 0.0
    """How long the target had replicas, and none of them Ready."""
    peak: int = 0

    @property
    def sleeps(self) -> int:
        return sum(not change.replicas for change in self.changes)

    @property
    def cold_starts(self) -> int:
        return sum(not change.before for change in self.changes)

    @property
    def unknown_seconds(self) -> float:
        return math.fsum(span.end - span.start for span in self.unknown)


def replay(name: str, workload: Workload, trace: Trace) -> ReplayResult:
    """A count holds from its row to the next, so the last row's costs nothing."""
    counts, wake = array("d"), workload.policy.spec.wake
    result = ReplayResult(name, counts, peak=workload.replicas)
    start = last = trace.times[0]
    names, was_unknown = list(trace.columns), False
    connects = trace.of_arrivals and wake is not None
    fronted = wake is not None and wake.front is not None
    for time, *row in zip(trace.times, *trace.columns.values(), strict=True):
        before, values = workload.replicas, dict(zip(names, row, strict=True))
        if trace.of_arrivals:
            values[ARRIVALS] = values[REQUESTS]
        result.replica_seconds += before * (time - last)
        if before and not workload.ready:
            result.unready_seconds += time - last
        if was_unknown:
            result.unknown[-1] = result.unknown[-1]._replace(end=time)
        # Without a front, the router is in the path only until a pod is Ready.
        active = connects and values[REQUESTS] > 0 and (fronted or not workload.ready)
        decision = workload.decide(
            round(time - start, 6), datetime.fromtimestamp(time, UTC), values, active=active
        )
        if decision.replicas != before:
            result.changes.append(Change(time, before, decision.replicas, decision.reason))
            result.peak = max(result.peak, decision.replicas)
        if decision.trouble is not None and not was_unknown:
            result.unknown.append(UnknownSpan(time, time, f"{decision.trouble.name}: {decision.trouble.why}"))
        counts.append(decision.replicas)
        last, was_unknown = time, decision.trouble is not None
    return result
