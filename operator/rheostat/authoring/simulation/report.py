"""Formats the results of a simulation side by side, as text or as JSON."""

import math
from collections.abc import Callable, Iterator, Sequence

from rheostat.api.base import Json
from rheostat.api.units import format_duration
from rheostat.authoring.display import CHART_MARGIN, bar_chart
from rheostat.authoring.simulation.results import ReplayResult, WaitTimes
from rheostat.authoring.simulation.simulation import Outcome
from rheostat.authoring.simulation.sweep import unbeaten
from rheostat.authoring.simulation.trace import REQUESTS, Trace, peaks, rfc3339

MAX_CHARTS = 4
"""A report draws at most this many metrics."""

_CAVEAT = "A replay does not model the effect of replicas on the metrics: a queue stays as long as it was."
_NOT_MEASURED = (
    "Waiting is not measured, so too few replicas only look cheap. --service-time models the queue."
)
_MODEL_CAVEAT = "Requests wait in one queue for the first free slot, and none gives up."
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


def caveat(outcome: Outcome) -> str:
    return _MODEL_CAVEAT if outcome.results[0].waiting else _CAVEAT


def as_json(outcome: Outcome) -> Json:
    trace, results, swept, _ = outcome
    report = _result_as_json(results[0]) | {"start": rfc3339(trace.start), "end": rfc3339(trace.times[-1])}
    if len(results) > 1:
        report["compared"] = _result_as_json(results[1])
    if swept:
        best = unbeaten([result for _, result in swept])
        report["sweep"] = [
            {"values": settings, "unbeaten": is_best, **_result_as_json(result)}
            for (settings, result), is_best in zip(swept, best, strict=True)
        ]
    return report | {"notes": _notes(outcome)}


def _result_as_json(result: ReplayResult) -> Json:
    figures: Json = {"policy": result.name}
    if waiting := result.waiting:
        waits = {name: round(seconds, 3) for name, seconds in waiting.percentiles.items()}
        figures |= {"requests": waiting.requests, "late": waiting.late, "waitSeconds": waits}
    if result.cold_requests is not None:
        figures["coldRequests"] = round(result.cold_requests)
    return figures | {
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


def as_text(outcome: Outcome, width: int) -> Iterator[str]:
    trace, results, _, _ = outcome
    waiting, parts = results[0].waiting, max(width - CHART_MARGIN - 1, 20)
    what = f"{waiting.requests:,} requests" if waiting else f"{len(trace.times):,} samples"
    length = format_duration(trace.times[-1] - trace.start)
    yield f"{what} from {rfc3339(trace.start)} to {rfc3339(trace.times[-1])} ({length})"
    summary = ["", *_summary(trace, results), *_sweep(outcome)]
    yield from summary if waiting else ()
    for name, values in list(trace.columns.items())[:MAX_CHARTS]:
        yield from bar_chart(
            "requests a second" if waiting else f"metrics.{name}", peaks(trace, values, parts)
        )
    most = max(result.peak for result in results)
    for result in results:
        yield from bar_chart(f"replicas of {result.name}", peaks(trace, result.counts, parts), most)
    if len(results) == 1 and not outcome.swept:
        yield from _changes(results[0])
    yield from () if waiting else summary
    yield ""
    for result in results:
        for span in result.unknown[:1]:
            yield f"{result.name} was first unknown at {rfc3339(span.start)}, in {span.why}."
    yield from _notes(outcome)


def _notes(outcome: Outcome) -> list[str]:
    return [*outcome.notes, *([] if outcome.results[0].waiting else [_NOT_MEASURED]), caveat(outcome)]


def _summary(trace: Trace, results: Sequence[ReplayResult]) -> Iterator[str]:
    rows = [["", *(result.name for result in results)]]
    if waits := [result.waiting for result in results if result.waiting]:
        rows.append(["Late", *(f"{waiting.late_share:.2%}" for waiting in waits)])
        rows += [
            [f"Wait, {name}", *(_wait(waiting, name) for waiting in waits)] for name in waits[0].percentiles
        ]
    rows += [[title, *(str(figure(result)) for result in results)] for title, figure in _SUMMARY_ROWS.items()]
    if results[0].cold_requests is not None:
        total = waits[0].requests if waits else math.fsum(trace.columns[REQUESTS]) * trace.step
        shares = (f"{(result.cold_requests or 0) / (total or 1):.2%}" for result in results)
        rows.insert(-1, ["Found no Ready pod", *shares])
    return _aligned(rows)


def _sweep(outcome: Outcome) -> Iterator[str]:
    if not outcome.swept:
        return
    results = [result for _, result in outcome.swept]
    rows = [["", "Late", "Wait, p99", "Replica-hours", "Cold starts", ""]]
    for result, is_best in zip(results, unbeaten(results), strict=True):
        assert result.waiting is not None
        figures = (str(_SUMMARY_ROWS[title](result)) for title in rows[0][3:5])
        late = f"{result.waiting.late_share:.2%}"
        rows.append([result.name, late, _wait(result.waiting, "p99"), *figures, "*" * is_best])
    yield from ("", *_aligned(rows), "* No other of these is better on both cost and lateness.")


def _wait(waiting: WaitTimes, percentile: str) -> str:
    seconds = waiting.percentiles[percentile]
    return format_duration(round(seconds, 3 if seconds < 1 else 1 if seconds < 60 else 0))


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        yield "   ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _changes(result: ReplayResult) -> Iterator[str]:
    if result.changes:
        yield ""
    for change in result.changes[:_CHANGES_SHOWN]:
        yield f"{rfc3339(change.time)}  {change.before:>3} -> {change.replicas:<3}  {change.reason}"
    if (more := len(result.changes) - _CHANGES_SHOWN) > 0:
        yield f"... and {more:,} more, which --output json lists"
