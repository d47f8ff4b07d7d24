"""Reads the requests of a simulation from a CSV file, which either lists them or counts them."""

import math
from array import array
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise

from rheostat import cel
from rheostat.authoring.simulation.csv_reader import CsvOptions, CsvTable, picked, read_rows, trace_of
from rheostat.authoring.simulation.load import CountedLoad, RequestLog
from rheostat.authoring.simulation.trace import BadTrace, rfc3339

LONGEST_SERVICE = 86_400.0
MOST_REQUESTS = 10**15
COUNT = "count"


def compile_service_time(source: str) -> cel.Program:
    """Compiles CEL that gives one request's seconds from the numbers in its row."""
    try:
        return cel.compile(source, {"row": "map(string, double)"}, result=("double", "int", "duration"))
    except cel.CompileError as error:
        raise BadTrace(f"--service-time takes a duration such as 500ms, or CEL over `row`: {error}") from None


def read_log(data: bytes, options: CsvOptions, service: float | cel.Program) -> RequestLog:
    """Reads a log that has one row for each request."""
    table = CsvTable(data, options.time_column)
    reads = service.reads if isinstance(service, cel.Program) else ()
    if ("row",) in reads:
        raise BadTrace("--service-time must name its columns, as in row.tokens or row['output tokens']")
    names = sorted({path[1] for path in reads})
    places = {name: table.column(name, f"--service-time reads row.{name}") for name in names}
    lines, times, columns, notes = read_rows(table, places, options)
    if not isinstance(service, cel.Program):
        return RequestLog(array("d", sorted(times)), service, notes)
    seconds = [
        _service_time(service, dict(zip(names, row, strict=True)), line)
        for line, *row in zip(lines, *columns.values(), strict=True)
    ]
    order = sorted(range(len(times)), key=times.__getitem__)
    return RequestLog(picked(times, order), picked(seconds, order), notes)


def read_counts(data: bytes, options: CsvOptions, service: float) -> CountedLoad:
    """Reads the number of requests in each interval. The last interval is as long as the one before it."""
    if others := options.columns.keys() - {COUNT}:
        raise BadTrace(f"--column: a load has only the column {COUNT}, and no {min(others)}")
    table = CsvTable(data, options.time_column)
    place = table.column(
        options.columns.get(COUNT, COUNT), "--load reads a count", "Give --column count=COLUMN."
    )
    trace = trace_of(table, {COUNT: place}, options)
    times, counts = trace.times, trace.columns[COUNT]
    if len(times) < 2:
        raise BadTrace("one row does not say how long its interval is; add a row for the time after it")
    for time, count in zip(times, counts, strict=True):
        if not 0 <= count <= MOST_REQUESTS:
            what = "unknown" if math.isnan(count) else f"{count:g}"
            raise BadTrace(
                f"the count at {rfc3339(time)} is {what}; give a number from 0 to {MOST_REQUESTS:g}"
            )
    return CountedLoad([*times, 2 * times[-1] - times[-2]], counts, service, trace.notes + _uneven(times))


def _service_time(program: cel.Program, row: dict[str, float], line: int) -> float:
    if unknown := [name for name, value in row.items() if math.isnan(value)]:
        raise BadTrace(f"{unknown[0]} is unknown, and --service-time needs it", line)
    try:
        value = program.evaluate({"row": row})
    except cel.EvalError as error:
        raise BadTrace(f"--service-time fails: {error}", line) from None
    seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
    if not 0 <= seconds <= LONGEST_SERVICE:
        raise BadTrace(f"--service-time gives {seconds:g} seconds, and must give from 0 to a day", line)
    return seconds


def _uneven(times: Sequence[float]) -> list[str]:
    spacings = [later - earlier for earlier, later in pairwise(times)]
    if max(spacings) < 1.5 * min(spacings):
        return []
    return [
        "The rows are not evenly spaced, and each count was spread up to the next row. If a missing row "
        "means no requests, add it with a count of 0."
    ]
