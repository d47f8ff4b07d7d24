"""Replays recorded metrics through a policy. Its decisions do not change them.

Most traces have long stretches in which nothing happens, such as a night without requests. Once every window
has filled with one repeated row, a decision can change only when its own `recheck_in` has passed, so the rows
until then keep their count without a decision.
"""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import repeat

from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, Trace
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling.policy import CompiledScaling

_ROUNDING = 0.001
"""A recheck counts as due this many seconds early, so that rounding cannot make it a row late."""


def replay(
    name: str, workload: SimulatedWorkload, trace: Trace, advanced: Callable[[], object] = lambda: None
) -> ReplayResult:
    """Finds the count at each row. A count holds until the next row, so the last count costs nothing."""
    result = ReplayResult(name, peak=workload.replicas, cold_requests=0.0 if trace.step else None)
    columns = {**trace.columns, ARRIVALS: trace.columns[REQUESTS]} if trace.of_arrivals else trace.columns
    rows = zip(*columns.values(), strict=True) if columns else repeat(())
    requests = trace.columns[REQUESTS] if trace.step else repeat(0.0)
    wake, settling = workload.policy.spec.wake, _settling_time(workload.policy)
    connects, fronted = trace.of_arrivals and wake is not None, wake is not None and wake.front is not None
    start = last = decided_at = changed_at = trace.times[0]
    last_row, recheck_at = None, -math.inf
    for time, row, rate in zip(trace.times, rows, requests, strict=False):
        result.pass_time(time - last, workload, rate * trace.step)
        if row != last_row or time >= recheck_at or workload.ready != workload.replicas:
            changed_at = time
        if decided_at - changed_at <= settling:
            # Without a front, the router is in the path only until a pod is Ready.
            active = connects and rate > 0 and (fronted or not workload.ready)
            values, now = dict(zip(columns, row)), datetime.fromtimestamp(time, UTC)  # noqa: B905
            decision = workload.decide(round((time - start) * 1e6) / 1e6, now, values, active=active)
            result.record(time, decision)
            is_steady = decision.replicas == decision.target.replicas and decision.worst is None
            decided_at, recheck_at = time, time + decision.recheck_in - _ROUNDING if is_steady else time
        result.counts.append(workload.replicas)
        last, last_row = time, row
        advanced()
    return result


def _settling_time(policy: CompiledScaling) -> float:
    """Returns for how long the same samples can still change what the policy's rules see."""
    if policy.learns or policy.reads_now:
        return math.inf
    return 2 * max((rule.window for rule in policy.rules), default=0.0)  # The oldest slice may reach further.
