"""Reads a trace or a request log from CSV."""

import contextlib
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain, pairwise

from rheostat.authoring.simulating.numbers import decimal_mark, read_numbers
from rheostat.authoring.simulating.table import Table, plain
from rheostat.authoring.simulating.times import read_times
from rheostat.authoring.simulating.trace import ROW_LIMIT, BadCell, BadTrace, Trace, count_arrivals, rfc3339
from rheostat.cel.errors import suggestion


@dataclass(frozen=True)
class Spelling:
    """What the user says of a file. What is None is worked out from it."""

    time_column: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column of each metric that has another name in the file."""
    zone: tzinfo | None = None
    day_first: bool | None = None
    decimal_mark: str | None = None


def read_trace(
    data: bytes,
    metrics: Collection[str],
    spelling: Spelling,
    *,
    others: bool = False,
    row_limit: int = ROW_LIMIT,
) -> Trace:
    """Only the columns of `metrics` are read, unless `others` asks for all."""
    table, notes = Table(data, spelling.time_column, row_limit), list[str]()
    places = {name: _place(table, name, spelling.columns.get(name, name)) for name in metrics}
    if others:
        taken = {*places.values(), *table.time_columns}
        places = {name: at for at, name in enumerate(table.header) if name and at not in taken} | places
    lines, time_cells, cells = table.read(list(places.values()))
    with _located(lines, "time"):
        times = read_times(time_cells, spelling.zone, spelling.day_first, notes)
    mark = spelling.decimal_mark or decimal_mark(chain(*cells), table.separator)
    columns = {}
    for name, column in zip(places, cells, strict=True):
        with _located(lines, name):
            columns[name] = read_numbers(column, mark, notes)
    if all(earlier < later for earlier, later in pairwise(times)):
        return Trace(times, columns, notes)
    order = _in_order(times, columns.values(), lines)
    return Trace(_picked(times, order), {name: _picked(each, order) for name, each in columns.items()}, notes)


def read_arrivals(data: bytes, step: float, spelling: Spelling) -> Trace:
    lines, cells, _ = Table(data, spelling.time_column).read([])
    notes: list[str] = []
    with _located(lines, "time"):
        return count_arrivals(read_times(cells, spelling.zone, spelling.day_first, notes), step, notes)


@contextlib.contextmanager
def _located(lines: Sequence[int], column: str) -> Iterator[None]:
    try:
        yield
    except BadCell as error:
        raise BadTrace(f"{column}: {error}", lines[error.index]) from None


def _place(table: Table, metric: str, column: str) -> int:
    names = {at: name for at, name in enumerate(table.header) if name and at not in table.time_columns}
    found = [at for at, name in names.items() if name == column]
    found = found or [at for at, name in names.items() if plain(name) == plain(column)]
    if len(found) > 1:
        raise BadTrace(f"{len(found)} columns are named {column!r}; keep one, or their sum", table.line)
    if not found:
        hint = suggestion(column, [name[:80] for name in names.values()][:50])
        raise BadTrace(
            f"the policy reads metrics.{metric}, and no column is named {column!r}; {hint}\n"
            f"Rename one or give --column {metric}=COLUMN. For a log of requests, give --arrivals.",
            table.line,
        )
    return found[0]


def _in_order(
    times: Sequence[float], columns: Collection[Sequence[float]], lines: Sequence[int]
) -> list[int]:
    """The rows by time. Of rows that say the same, as where two exports overlap, one is kept."""
    order: list[int] = []
    for row in sorted(range(len(times)), key=times.__getitem__):
        if not order or times[row] != times[order[-1]]:
            order.append(row)
        elif any(repr(each[row]) != repr(each[order[-1]]) for each in columns):
            raise BadTrace(
                f"line {lines[order[-1]]} has other values for the same time, {rfc3339(times[row])}. Export "
                "times in full and with their zone; for a log with a row for each request, give --arrivals",
                lines[row],
            )
    return order


def _picked(values: Sequence[float], order: Sequence[int]) -> Sequence[float]:
    return array("d", map(values.__getitem__, order))
