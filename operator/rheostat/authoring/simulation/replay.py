"""Replays recorded metrics through a policy. Its decisions do not change them."""

from collections.abc import Callable
from datetime import UTC, datetime

from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, Trace
from rheostat.authoring.workload import Workload


def replay(
    name: str, workload: Workload, trace: Trace, advanced: Callable[[], object] = lambda: None
) -> ReplayResult:
    """Makes a decision at each row. A count holds until the next row, so the last count costs nothing."""
    result = ReplayResult(name, peak=workload.replicas, cold_requests=0.0 if trace.step else None)
    start = last = trace.times[0]
    names, wake = list(trace.columns), workload.policy.spec.wake
    connects = trace.of_arrivals and wake is not None
    fronted = wake is not None and wake.front is not None
    for time, *row in zip(trace.times, *trace.columns.values(), strict=True):
        values = dict(zip(names, row, strict=True))
        if trace.of_arrivals:
            values[ARRIVALS] = values[REQUESTS]
        result.pass_time(time - last, workload, values[REQUESTS] * trace.step if trace.step else 0.0)
        # Without a front, the router is in the path only until a pod is Ready.
        active = connects and values[REQUESTS] > 0 and (fronted or not workload.ready)
        now = datetime.fromtimestamp(time, UTC)
        decision = workload.decide(round(time - start, 6), now, values, active=active)
        result.record(time, decision)
        result.counts.append(decision.replicas)
        last = time
        advanced()
    return result
