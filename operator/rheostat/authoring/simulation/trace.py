"""Defines a trace, which holds metrics over time, independently of where they were recorded."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

ROW_LIMIT = 3_000_000
"""This allows a month of samples at one a second."""
CELL_LIMIT = 15_000_000
LAST_TIME = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
REQUESTS = "requests"
ARRIVALS = "arrivals"
"""A `router` source uses this name for the request rate. A request log provides both names."""


class BadTrace(Exception):
    """Is raised when a trace cannot be read. `line` is 0 if no single line is at fault."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class BadCell(Exception):
    """Is raised for a cell that cannot be read, with the index of the cell in its column."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Trace:
    """Holds the values of some metrics at a series of times."""

    times: Sequence[float]
    """The times are seconds since the epoch, in rising order. There is at least one."""
    columns: Mapping[str, Sequence[float]]
    """Each metric has a value for each time. NaN means unknown."""
    notes: list[str] = field(default_factory=list)
    """These tell the user what was assumed when the trace was read."""
    of_arrivals: bool = False
    step: float = 0.0
    """In a trace of request rates for a replay, each is the mean over this many seconds."""
    began: float | None = None
    """In the queue model, the first step began at this time."""

    @property
    def start(self) -> float:
        return self.times[0] if self.began is None else self.began


def count_steps(seconds: float, step: float) -> int:
    if (count := max(math.ceil(round(seconds / step, 6)), 1)) > ROW_LIMIT:
        raise BadTrace(f"the load lasts for more than {ROW_LIMIT:,} steps; raise --step, or cut the file")
    return count


def step_ends(seconds: float, step: float) -> Iterator[float]:
    """Yields the end of each step of a span that starts at 0. The last step may be shorter."""
    return (min(number * step, seconds) for number in range(1, count_steps(seconds, step) + 1))


def count_arrivals(arrivals: Sequence[float], step: float, notes: list[str]) -> Trace:
    """Turns arrival times into a trace. Each sample is the request rate in the step that ends there."""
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
    rates = array("d", (count / step for count in counts))
    return Trace(times, {REQUESTS: rates}, notes, of_arrivals=True, step=step)


def peaks(trace: Trace, values: Sequence[float], parts: int) -> list[float]:
    """Returns the highest known value in each of `parts` equal spans. A value holds until the next one."""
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
