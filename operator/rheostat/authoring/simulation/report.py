"""The outcomes of a replay, side by side, as text and as JSON."""

import math
from collections.abc import Callable, Iterator, Sequence

from rheostat.api.base import Json
from rheostat.api.units import format_duration
from rheostat.authoring.simulation.replay import Outcome
from rheostat.authoring.simulation.trace import Trace, peaks, rfc3339

CAVEAT = "A replay does not model the effect of replicas on the metrics: a queue stays as long as it was."
MOST_CHARTS = 4
"""Of metrics."""

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 4
_MARGIN = 9
_CHANGES_SHOWN = 20
_FIGURES: dict[str, Callable[[Outcome], object]] = {
    "Replica-hours": lambda each: f"{each.replica_seconds / 3600:,.2f}",
    "Most replicas": lambda each: each.peak,
    "Changes": lambda each: len(each.changes),
    "Sleeps": lambda each: each.sleeps,
    "Cold starts": lambda each: each.cold_starts,
    "Waiting for a pod": lambda each: format_duration(each.unready_seconds),
    "Unknown for": lambda each: format_duration(each.unknown_seconds),
}


def as_json(trace: Trace, outcomes: Sequence[Outcome], notes: Sequence[str]) -> Json:
    report = _outcome(outcomes[0]) | {"start": rfc3339(trace.times[0]), "end": rfc3339(trace.times[-1])}
    compared = {"compared": _outcome(outcomes[1])} if len(outcomes) > 1 else {}
    return report | compared | {"notes": [*notes, CAVEAT]}


def _outcome(outcome: Outcome) -> Json:
    return {
        "policy": outcome.name,
        "changes": [
            {"time": rfc3339(each.time), "replicas": each.replicas, "reason": each.reason}
            for each in outcome.changes
        ],
        "replicaSeconds": round(outcome.replica_seconds, 3),
        "mostReplicas": outcome.peak,
        "sleeps": outcome.sleeps,
        "coldStarts": outcome.cold_starts,
        "waitingSeconds": round(outcome.unready_seconds, 3),
        "unknown": [
            {"start": rfc3339(each.start), "end": rfc3339(each.end), "reason": each.why}
            for each in outcome.unknown
        ],
    }


def as_text(trace: Trace, outcomes: Sequence[Outcome], notes: Sequence[str], width: int) -> Iterator[str]:
    start, end, parts = trace.times[0], trace.times[-1], max(width - _MARGIN - 1, 20)
    length = format_duration(end - start)
    yield f"{len(trace.times):,} samples from {rfc3339(start)} to {rfc3339(end)} ({length})"
    for name, values in list(trace.columns.items())[:MOST_CHARTS]:
        yield from _chart(f"metrics.{name}", peaks(trace, values, parts))
    most = max(each.peak for each in outcomes)
    for each in outcomes:
        yield from _chart(f"replicas of {each.name}", peaks(trace, each.counts, parts), most)
    if len(outcomes) == 1:
        yield from _changes(outcomes[0])
    yield ""
    rows = [["", *(each.name for each in outcomes)]]
    rows += [[title, *(str(figure(each)) for each in outcomes)] for title, figure in _FIGURES.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        yield "   ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield ""
    for each in outcomes:
        for span in each.unknown[:1]:
            yield f"{each.name} was first unknown at {rfc3339(span.start)}, in {span.why}."
    yield from (*notes, CAVEAT)


def _chart(title: str, values: Sequence[float], top: float = 0.0) -> Iterator[str]:
    """Bars from zero. Anything above zero shows, and a question mark is unknown."""
    top = max([top, *(each for each in values if each > 0)])
    eighths = [math.ceil(each / top * _HEIGHT * 8) if each > 0 else 0 for each in values]
    yield from ("", title)
    for row in reversed(range(_HEIGHT)):
        bars = (
            "?" if not row and math.isnan(value) else _BLOCKS[min(max(height - row * 8, 0), 8)]
            for value, height in zip(values, eighths, strict=True)
        )
        label = f"{top:.4g}" if row == _HEIGHT - 1 else "" if row else "0"
        yield f"{label:>{_MARGIN}}│{''.join(bars)}".rstrip()


def _changes(outcome: Outcome) -> Iterator[str]:
    if outcome.changes:
        yield ""
    for each in outcome.changes[:_CHANGES_SHOWN]:
        yield f"{rfc3339(each.time)}  {each.before:>3} -> {each.replicas:<3}  {each.reason}"
    if (more := len(outcome.changes) - _CHANGES_SHOWN) > 0:
        yield f"... and {more:,} more, which --output json lists"
