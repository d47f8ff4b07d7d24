"""Adds up what one policy does during a replay."""

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling.decision import Decision


class Change(NamedTuple):
    """Records one change of the replica count."""

    time: float
    before: int
    replicas: int
    reason: str


class UnknownSpan(NamedTuple):
    """Records a period in which a rule was unknown or failed."""

    start: float
    end: float
    why: str


class WaitTimes(NamedTuple):
    """Says how long the requests have waited in the queue model."""

    requests: int
    late: int
    percentiles: Mapping[str, float]
    late_rates: Sequence[float]
    """This holds the late requests a second in each step."""

    @property
    def late_share(self) -> float:
        return self.late / self.requests if self.requests else 0.0


@dataclass
class ReplayResult:
    """Holds what one policy did during a replay."""

    name: str
    counts: "array[float]" = field(default_factory=lambda: array("d"))
    """This holds the replica count after each row."""
    changes: list[Change] = field(default_factory=list)
    unknown: list[UnknownSpan] = field(default_factory=list)
    """These are the periods in which a rule was unknown or failed."""
    replica_seconds: float = 0.0
    unready_seconds: float = 0.0
    """This is the time during which the target had replicas but none was Ready."""
    peak: int = 0
    cold_requests: float | None = None
    """This many requests have found no Ready pod. It is None if the trace is not one of requests."""
    waiting: WaitTimes | None = None
    """This is None without the queue model."""
    _is_unknown: bool = False

    @property
    def sleeps(self) -> int:
        return sum(not change.replicas for change in self.changes)

    @property
    def cold_starts(self) -> int:
        return sum(not change.before for change in self.changes)

    @property
    def unknown_seconds(self) -> float:
        return math.fsum(span.end - span.start for span in self.unknown)

    def pass_time(self, seconds: float, workload: SimulatedWorkload, requests: float = 0.0) -> None:
        """Takes a span in which the workload has not changed, and the requests that arrived in it."""
        self.replica_seconds += workload.replicas * seconds
        if not workload.ready:
            self.unready_seconds += seconds if workload.replicas else 0.0
            if self.cold_requests is not None:
                self.cold_requests += requests

    def record(self, time: float, decision: Decision) -> None:
        if decision.replicas != decision.target.replicas:
            self.changes.append(Change(time, decision.target.replicas, decision.replicas, decision.reason))
            self.peak = max(self.peak, decision.replicas)
        if self._is_unknown:
            self.unknown[-1] = self.unknown[-1]._replace(end=time)
        elif decision.worst is not None:
            self.unknown.append(UnknownSpan(time, time, f"{decision.worst.name}: {decision.worst.why}"))
        self._is_unknown = decision.worst is not None
