"""Loads the policies and the trace, makes a decision at each row, and adds up the results."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rheostat.authoring.files import read_bytes
from rheostat.authoring.simulation.csv_reader import SIZE_LIMIT, CsvOptions, read_arrivals, read_trace
from rheostat.authoring.simulation.prometheus import PrometheusClient, fetch, steps
from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, BadTrace, Trace
from rheostat.authoring.validation import NoSuchPolicy, PolicySet
from rheostat.authoring.workload import Workload
from rheostat.metrics.policy import CompiledSource
from rheostat.scaling.policy import CompiledScaling


@dataclass(frozen=True)
class ReplayedPolicy:
    """Holds a ScalingWindow to replay, with its sources and its name in the report."""

    name: str
    file: Path
    policy: CompiledScaling
    sources: Sequence[CompiledSource]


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


@dataclass
class ReplayResult:
    """Holds what one policy did during a replay."""

    name: str
    counts: Sequence[float] = ()
    """This holds the replica count after each row."""
    changes: list[Change] = field(default_factory=list)
    unknown: list[UnknownSpan] = field(default_factory=list)
    """These are the periods in which a rule was unknown or failed."""
    replica_seconds: float = 0.0
    unready_seconds: float = 0.0
    """This is the time during which the target had replicas but none was Ready."""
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


class Simulation:
    """Replays a trace through one ScalingWindow, or through two that are to be compared."""

    def __init__(self, file: Path, name: str | None, other_file: Path | None, other_name: str | None) -> None:
        windows = [_load(file, name, "--name")]
        if other_file is not None or other_name is not None:
            windows.append(_load(other_file or file, other_name or name, "--compare-name"))
            if windows[0].name == windows[1].name:  # Two versions of a policy are named by their files.
                windows = [replace(window, name=f"{window.name} ({window.file})") for window in windows]
        self._windows = windows
        self._metrics = sorted({metric for window in windows for metric in window.policy.metric_names})

    def read_csv(self, file: Path, options: CsvOptions, step: float | None) -> Trace:
        """Reads the metrics that the policies need. If `step` is given, the file is a log of requests."""
        reads_all = any(("metrics",) in window.policy.reads for window in self._windows)
        if step is not None and (
            others := [name for name in self._metrics if name not in (REQUESTS, ARRIVALS)]
        ):
            raise BadTrace(
                f"--arrivals gives only metrics.{REQUESTS} and metrics.{ARRIVALS}, "
                f"and the policy reads metrics.{others[0]}"
            )
        if not reads_all and (unread := sorted(options.columns.keys() - set(self._metrics))):
            raise BadTrace(f"--column: the policy does not read metrics.{unread[0]}")
        try:
            data = read_bytes(file, SIZE_LIMIT)
            if step is not None:
                return read_arrivals(data, step, options)
            return read_trace(data, sorted({*self._metrics, *options.columns}), options, others=reads_all)
        except OSError as error:
            raise BadTrace(f"{file}: cannot be read: {error.strerror}") from None
        except BadTrace as error:
            raise BadTrace(f"{file}:{error.line}: {error}" if error.line else f"{file}: {error}") from None

    def read_prometheus(
        self, url: str, headers: dict[str, str], queries: dict[str, str], span: tuple[float, float, float]
    ) -> Trace:
        """Reads the metrics that the policies need from Prometheus. `span` is (start, end, step)."""
        sources = [source for window in self._windows for source in window.sources]
        client = PrometheusClient(url, headers)
        return fetch(client, self._metrics, queries, sources, steps(*span), span[2])

    def run(self, trace: Trace, replicas: int | None, startup: float) -> list[ReplayResult]:
        """Replays the trace through each policy. All of them start from the same count."""
        count = max(self._windows[0].policy.spec.min_replicas, 1) if replicas is None else replicas
        return [
            replay(window.name, Workload(window.policy, window.sources, count, startup), trace)
            for window in self._windows
        ]

    def notes(self) -> Iterator[str]:
        """Warns of each policy that a trace can wake from zero, although no pod could in a cluster."""
        for window in self._windows:
            when, wake = window.policy.idle_when, window.policy.spec.wake
            from_pods = {name for source in window.sources if source.per_pod for name in source.metrics}
            if budget := window.policy.spec.budget:
                yield (
                    f"{window.name} is replayed without its budget, since a replay does not divide a quota "
                    f"between policies. These are the counts that it would ask of {budget.quota}."
                )
            if when and when.metrics and from_pods.issuperset(when.metrics) and not wake:
                yield (
                    f"{window.name} has no `wake`, and at zero no pod to measure: in a cluster, only a "
                    "DispatchPolicy's requests, a schedule or a person wakes it."
                )


def replay(name: str, workload: Workload, trace: Trace) -> ReplayResult:
    """Makes a decision at each row. A count holds until the next row, so the last count costs nothing."""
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
        if decision.worst is not None and not was_unknown:
            result.unknown.append(UnknownSpan(time, time, f"{decision.worst.name}: {decision.worst.why}"))
        counts.append(decision.replicas)
        last, was_unknown = time, decision.worst is not None
    return result


def _load(file: Path, name: str | None, option: str) -> ReplayedPolicy:
    """Loads one ScalingWindow from a file. An error tells the user to choose a name with `option`."""
    policies = PolicySet([file])
    try:
        found = policies.pick("ScalingWindow", name)
    except NoSuchPolicy as error:
        hint = f"; choose one with {option}" if name is None and policies.of_kind("ScalingWindow") else ""
        raise NoSuchPolicy(f"{file}: {error}{hint}") from None
    policy: CompiledScaling = found.policy
    if policy.spec.makes_jobs:
        raise NoSuchPolicy(f"{file}: this policy creates Jobs, and a trace does not say when they end")
    if leader := policy.spec.idle and policy.spec.idle.follows:
        raise NoSuchPolicy(f"{file}: this policy sleeps and wakes with {leader}; replay that one")
    return ReplayedPolicy(found.resource.key.name, file, policy, list(policies.sources_of(found).values()))
