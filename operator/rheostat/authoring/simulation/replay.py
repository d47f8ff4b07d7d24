"""Decides at each row of a trace, and adds up what follows."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, Trace
from rheostat.authoring.validation import NoSuchPolicy, Shelf
from rheostat.authoring.workload import Workload
from rheostat.metrics import policy as metrics
from rheostat.scaling.policy import Policy


@dataclass(frozen=True)
class Subject:
    name: str
    file: Path
    policy: Policy
    sources: Sequence[metrics.Policy]

    @property
    def only_pods_wake_it(self) -> bool:
        """A trace shows demand at zero replicas, which pods that are not there could not."""
        when = self.policy.idle_when
        from_pods = {name for each in self.sources if each.per_pod for name in each.metrics}
        return bool(
            when and when.metrics and from_pods.issuperset(when.metrics) and not self.policy.spec.wake
        )


def load(file: Path, name: str | None, option: str) -> Subject:
    """`option` is the one that gives `name`."""
    shelf = Shelf([file])
    try:
        found = shelf.pick("ScalingWindow", name)
    except NoSuchPolicy as error:
        hint = f"; choose one with {option}" if name is None and shelf.of_kind("ScalingWindow") else ""
        raise NoSuchPolicy(f"{file}: {error}{hint}") from None
    policy: Policy = found.policy
    if policy.spec.idle is not None and policy.spec.idle.follows is not None:
        raise NoSuchPolicy(
            f"{file}: this policy sleeps and wakes with {policy.spec.idle.follows}; replay that one"
        )
    return Subject(found.resource.key.name, file, policy, list(shelf.sources_of(found).values()))


def told_apart(first: Subject, second: Subject) -> list[Subject]:
    """Two versions of one policy go by their files."""
    if first.name != second.name:
        return [first, second]
    return [replace(each, name=f"{each.name} ({each.file})") for each in (first, second)]


def notes_on(subjects: Sequence[Subject]) -> list[str]:
    return [
        f"{each.name} has no `wake`, and at zero no pod to measure: in a cluster, only a "
        "DispatchPolicy's requests, a schedule or a person wakes it."
        for each in subjects
        if each.only_pods_wake_it
    ]


class Change(NamedTuple):
    time: float
    before: int
    replicas: int
    reason: str


class Span(NamedTuple):
    start: float
    end: float
    why: str


@dataclass
class Outcome:
    name: str
    counts: Sequence[float] = ()
    """The count after each row."""
    changes: list[Change] = field(default_factory=list)
    unknown: list[Span] = field(default_factory=list)
    """When a rule was unknown or failed."""
    replica_seconds: float = 0.0
    unready_seconds: float = 0.0
    """How long the target had replicas, and none of them Ready."""
    peak: int = 0

    @property
    def sleeps(self) -> int:
        return sum(not each.replicas for each in self.changes)

    @property
    def cold_starts(self) -> int:
        return sum(not each.before for each in self.changes)

    @property
    def unknown_seconds(self) -> float:
        return math.fsum(each.end - each.start for each in self.unknown)


def replay(name: str, workload: Workload, trace: Trace) -> Outcome:
    """A count holds from its row to the next, so the last row's costs nothing."""
    counts, wake = array("d"), workload.policy.spec.wake
    outcome = Outcome(name, counts, peak=workload.replicas)
    start = last = trace.times[0]
    names, troubled = list(trace.columns), False
    connects = trace.of_arrivals and wake is not None
    fronted = wake is not None and wake.front is not None
    for time, *row in zip(trace.times, *trace.columns.values(), strict=True):
        before, values = workload.replicas, dict(zip(names, row, strict=True))
        if trace.of_arrivals:
            values[ARRIVALS] = values[REQUESTS]
        outcome.replica_seconds += before * (time - last)
        if before and not workload.ready:
            outcome.unready_seconds += time - last
        if troubled:
            outcome.unknown[-1] = outcome.unknown[-1]._replace(end=time)
        # Without a front, the router is in the path only until a pod is Ready.
        active = connects and values[REQUESTS] > 0 and (fronted or not workload.ready)
        decision = workload.decide(
            round(time - start, 6), datetime.fromtimestamp(time, UTC), values, active=active
        )
        if decision.replicas != before:
            outcome.changes.append(Change(time, before, decision.replicas, decision.reason))
            outcome.peak = max(outcome.peak, decision.replicas)
        if decision.trouble is not None and not troubled:
            outcome.unknown.append(Span(time, time, f"{decision.trouble.name}: {decision.trouble.why}"))
        counts.append(decision.replicas)
        last, troubled = time, decision.trouble is not None
    return outcome
