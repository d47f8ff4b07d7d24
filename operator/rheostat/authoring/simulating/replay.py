"""Decides at each row of a trace, and adds up what follows."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from rheostat.authoring.simulating.trace import ARRIVALS, REQUESTS, Trace
from rheostat.authoring.workload import Workload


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
