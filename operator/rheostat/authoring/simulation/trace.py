"""Metrics over time, wherever they were recorded."""

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

ROW_LIMIT = 3_000_000
"""A month of samples, one a second."""
CELL_LIMIT = 15_000_000
LAST_TIME = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
REQUESTS = "requests"
ARRIVALS = "arrivals"
"""What a `router` source calls the request rate. A log of requests gives it under both names."""


class BadTrace(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class BadCell(Exception):
    """Raised for a cell of a column, by its index."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Trace:
    times: Sequence[float]
    """Seconds since the epoch, rising. There is at least one."""
    columns: Mapping[str, Sequence[float]]
    """A value for each time. NaN is unknown."""
    notes: list[str] = field(default_factory=list)
    """What was assumed in reading it."""
    of_arrivals: bool = False


def count_arrivals(arrivals: Sequence[float], step: float, notes: list[str]) -> Trace:
    """Like a counter's rate: each sample is the requests a second of the step that ends at its time."""
    width = round(step * 1e6)
    first, last = (round(arrival * 1e6) // width for arrival in (min(arrivals), max(arrivals)))
    if last - first >= ROW_LIMIT:
        raise BadTrace(
            f"from {rfc3339(min(arrivals))} to {rfc3339(max(arrivals))} is more than {ROW_LIMIT:,} steps; "
            "raise --step, or cut the log"
        )
    counts = array("d", [0.0]) * (last - first + 1)
    for arrival in arrivals:
        counts[round(arrival * 1e6) // width - first] += 1
    times = array("d", (index * width / 1e6 for index in range(first + 1, last + 2)))
    return Trace(times, {REQUESTS: array("d", (count / step for count in counts))}, notes, of_arrivals=True)


def peaks(trace: Trace, values: Sequence[float], parts: int) -> list[float]:
    """The highest known value in each of `parts` equal spans, where a value holds until the next."""
    start, span = trace.times[0], trace.times[-1] - trace.times[0] or 1.0
    highest = [math.nan] * parts
    reached, held = 0, math.nan
    for at, value in zip(trace.times, values, strict=True):
        part = min(int((at - start) / span * parts), parts - 1)
        if part > reached:
            highest[reached + 1 : part] = [held] * (part - reached - 1)
            if at > start + span * part / parts and at < start + span:
                highest[part] = held
        if value > highest[part] or math.isnan(highest[part]):
            highest[part] = value
        reached, held = part, value
    return highest


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
