"""Formats the results of a replay side by side, as text or as JSON."""

from collections.abc import Callable, Iterator, Sequence

from rheostat.api.base import Json
from rheostat.api.units import format_duration
from rheostat.authoring.display import CHART_MARGIN, bar_chart
from rheostat.authoring.simulation.replay import ReplayResult
from rheostat.authoring.simulation.trace import Trace, peaks, rfc3339

CAVEAT = "A replay does not model the effect of replicas on the metrics: a queue stays as long as it was."
MAX_CHARTS = 4
"""A report draws at most this many metrics."""

_CHANGES_SHOWN = 20
_SUMMARY_ROWS: dict[str, Callable[[ReplayResult], object]] = {
    "Replica-hours": lambda result: f"{result.replica_seconds / 3600:,.2f}",
    "Most replicas": lambda result: result.peak,
    "Changes": lambda result: len(result.changes),
    "Sleeps": lambda result: result.sleeps,
    "Cold starts": lambda result: result.cold_starts,
    "Waiting for a pod": lambda result: format_duration(result.unready_seconds),
    "Unknown for": lambda result: format_duration(result.unknown_seconds),
}


def as_json(trace: Trace, results: Sequence[ReplayResult], notes: Sequence[str]) -> Json:
    report = _result_as_json(results[0]) | {"start": rfc3339(trace.times[0]), "end": rfc3339(trace.times[-1])}
    compared = {"compared": _result_as_json(results[1])} if len(results) > 1 else {}
    return report | compared | {"notes": [*notes, CAVEAT]}


def _result_as_json(result: ReplayResult) -> Json:
    return {
        "policy": result.name,
        "changes": [
            {"time": rfc3339(change.time), "replicas": change.replicas, "reason": change.reason}
            for change in result.changes
        ],
        "replicaSeconds": round(result.replica_seconds, 3),
        "mostReplicas": result.peak,
        "sleeps": result.sleeps,
        "coldStarts": result.cold_starts,
        "waitingSeconds": round(result.unready_seconds, 3),
        "unknown": [
            {"start": rfc3339(span.start), "end": rfc3339(span.end), "reason": span.why}
            for span in result.unknown
        ],
    }


def as_text(trace: Trace, results: Sequence[ReplayResult], notes: Sequence[str], width: int) -> Iterator[str]:
    start, end, parts = trace.times[0], trace.times[-1], max(width - CHART_MARGIN - 1, 20)
    length = format_duration(end - start)
    yield f"{len(trace.times):,} samples from {rfc3339(start)} to {rfc3339(end)} ({length})"
    for name, values in list(trace.columns.items())[:MAX_CHARTS]:
        yield from bar_chart(f"metrics.{name}", peaks(trace, values, parts))
    most = max(result.peak for result in results)
    for result in results:
        yield from bar_chart(f"replicas of {result.name}", peaks(trace, result.counts, parts), most)
    if len(results) == 1:
        yield from _changes(results[0])
    yield ""
    rows = [["", *(result.name for result in results)]]
    rows += [[title, *(str(figure(result)) for result in results)] for title, figure in _SUMMARY_ROWS.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        yield "   ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield ""
    for result in results:
        for span in result.unknown[:1]:
            yield f"{result.name} was first unknown at {rfc3339(span.start)}, in {span.why}."
    yield from (*notes, CAVEAT)


def _changes(result: ReplayResult) -> Iterator[str]:
    if result.changes:
        yield ""
    for change in result.changes[:_CHANGES_SHOWN]:
        yield f"{rfc3339(change.time)}  {change.before:>3} -> {change.replicas:<3}  {change.reason}"
    if (more := len(result.changes) - _CHANGES_SHOWN) > 0:
        yield f"... and {more:,} more, which --output json lists"
