"""Reads a trace or a request log from a CSV file."""

import contextlib
import csv
import io
import json
import re
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain, islice, pairwise
from operator import itemgetter

from rheostat.api.documents import decode
from rheostat.authoring.simulation import trace
from rheostat.authoring.simulation.cells import decimal_mark, looks_like_time, read_numbers, read_times
from rheostat.authoring.simulation.trace import CELL_LIMIT, ROW_LIMIT, BadCell, BadTrace, Trace
from rheostat.cel.errors import suggestion

SIZE_LIMIT = 256 * 2**20
_CODE_PAGES = ("cp1252", "latin_1")
"""Latin-1 accepts any bytes, so a title or a note in another code page does not make a file unreadable."""
_HEAD = 50
"""The header must be among this many rows at the top of the file."""
_END = "\ud800"
"""This marker follows the last line, so that an unclosed quote can be detected. Decoded text never has it."""
_TIME_NAMES = ("time", "timestamp", "datetime", "timeutc", "ts", "date")


@dataclass(frozen=True)
class CsvOptions:
    """Holds what the user says about a CSV file. An option that is None is inferred from the file."""

    time_column: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """This maps a metric to its column, if the column has another name."""
    zone: tzinfo | None = None
    day_first: bool | None = None
    decimal_mark: str | None = None


def read_trace(
    data: bytes,
    metrics: Collection[str],
    options: CsvOptions,
    *,
    others: bool = False,
    row_limit: int = ROW_LIMIT,
) -> Trace:
    """Reads the columns of `metrics` as a trace. If `others` is true, it reads all other columns too."""
    table = CsvTable(data, options.time_column, row_limit)
    places = {
        name: table.column(
            options.columns.get(name, name),
            f"the policy reads metrics.{name}",
            f"Rename one or give --column {name}=COLUMN. For a log of requests, give --arrivals.",
        )
        for name in metrics
    }
    if others:
        taken = {*places.values(), *table.time_columns}
        places = {name: at for at, name in enumerate(table.header) if name and at not in taken} | places
    return trace_of(table, places, options)


def read_rows(
    table: "CsvTable", places: Mapping[str, int], options: CsvOptions
) -> tuple[Sequence[int], Sequence[float], dict[str, Sequence[float]], list[str]]:
    """Returns the rows in the file's order: their lines, their times, the named columns, and any notes."""
    lines, time_cells, cells = table.read(list(places.values()))
    notes: list[str] = []
    with _located(lines, "time"):
        times = read_times(time_cells, options.zone, options.day_first, notes)
    mark = options.decimal_mark or decimal_mark(chain(*cells), table.separator)
    columns: dict[str, Sequence[float]] = {}
    for name, column in zip(places, cells, strict=True):
        with _located(lines, name):
            columns[name] = read_numbers(column, mark, notes)
    return lines, times, columns, notes


def trace_of(table: "CsvTable", places: Mapping[str, int], options: CsvOptions) -> Trace:
    """Reads the columns at these places as a trace, in order of time."""
    lines, times, columns, notes = read_rows(table, places, options)
    if all(earlier < later for earlier, later in pairwise(times)):
        return Trace(times, columns, notes)
    order = _in_order(times, columns.values(), lines)
    return Trace(
        picked(times, order), {name: picked(column, order) for name, column in columns.items()}, notes
    )


def read_arrivals(data: bytes, step: float, options: CsvOptions) -> Trace:
    """Reads a log that has one row for each request, and returns the request rate in each `step`."""
    _, times, _, notes = read_rows(CsvTable(data, options.time_column), {}, options)
    return trace.count_arrivals(times, step, notes)


@contextlib.contextmanager
def _located(lines: Sequence[int], column: str) -> Iterator[None]:
    try:
        yield
    except BadCell as error:
        raise BadTrace(f"{column}: {error}", lines[error.index]) from None


def _in_order(
    times: Sequence[float], columns: Collection[Sequence[float]], lines: Sequence[int]
) -> list[int]:
    """Returns the row indexes in order of time. It drops identical rows, as from overlapping exports."""
    order: list[int] = []
    for row in sorted(range(len(times)), key=times.__getitem__):
        if not order or times[row] != times[order[-1]]:
            order.append(row)
        elif any(repr(column[row]) != repr(column[order[-1]]) for column in columns):
            raise BadTrace(
                f"line {lines[order[-1]]} has other values for the same time, {trace.rfc3339(times[row])}. "
                "Export times in full and with their zone; for a log with a row for each request, "
                "give --arrivals",
                lines[row],
            )
    return order


def picked(values: Sequence[float], order: Sequence[int]) -> Sequence[float]:
    return array("d", map(values.__getitem__, order))


def _normalized(name: str) -> str:
    """Returns a column's name without differences in letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold().removeprefix("metrics."))


class CsvTable:
    """Finds the separator and the header of a CSV file, below any title, and reads its rows."""

    def __init__(self, data: bytes, time_column: str | None, row_limit: int = ROW_LIMIT) -> None:
        if len(data) > SIZE_LIMIT:
            raise BadTrace(f"the file is larger than {SIZE_LIMIT >> 20} MiB; cut it, or drop unused columns")
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise BadTrace("this is a workbook or an archive; save or unpack it as CSV")
        # The rows are read several times from UTF-8, because a StringIO takes four bytes for each character.
        utf8 = decode(data, (json.detect_encoding(data).removesuffix("-sig"), *_CODE_PAGES)).encode()
        self._data = data if utf8 == data else utf8  # Most files then need no second copy in memory.
        self._row_limit = row_limit
        self._time_names = (_normalized(time_column),) if time_column else _TIME_NAMES
        found = [header for separator in ",;\t|" if (header := self._find_header(separator))]
        if not found:
            raise BadTrace(
                f"no row names a column {time_column or 'time'!r}; add a header such as `time,queue`, "
                "or name the column with --time-column"
            )
        _, _, self.separator, self.line, self.header = max(found, key=lambda header: header[:2])
        self.time_columns = self._time_columns(self.header)

    def column(self, wanted: str, need: str, advice: str = "") -> int:
        """Returns a column's index. If there is none, the error says what needs it and gives the advice."""
        names = {at: name for at, name in enumerate(self.header) if name and at not in self.time_columns}
        found = [at for at, name in names.items() if name == wanted]
        found = found or [at for at, name in names.items() if _normalized(name) == _normalized(wanted)]
        if len(found) > 1:
            raise BadTrace(f"{len(found)} columns are named {wanted!r}; keep one, or their sum", self.line)
        if not found:
            hint = suggestion(wanted, [name[:80] for name in names.values()][:50])
            raise BadTrace(f"{need}, and no column is named {wanted!r}; {hint}\n{advice}".strip(), self.line)
        return found[0]

    def read(self, columns: Sequence[int]) -> tuple["array[int]", list[str], list[list[str]]]:
        """Returns each row's line number, each row's time, and the cells of each of `columns`."""
        lines, kept, wanted = array("L"), list[str](), [*self.time_columns, *columns]
        width, most = len(self.header), min(self._row_limit, CELL_LIMIT // (len(columns) + 1))
        if self._data.count(b"\n") + self._data.count(b"\r") > most:  # Count the rows before storing any.
            for line, _ in islice(self._body(), most, None):
                raise BadTrace(f"the trace has more than {most:,} rows; cut it, or keep fewer samples", line)
        pick = itemgetter(*wanted) if len(wanted) > 1 else itemgetter(slice(wanted[0], wanted[0] + 1))
        for line, row in self._body():
            if len(row) != width:
                if any(_stripped(row[width:])):
                    message = f"more cells than the header's {width}; quote any that holds {self.separator!r}"
                    raise BadTrace(message, line)
                row.extend([""] * (width - len(row)))
            lines.append(line)
            kept += pick(row)
        if not lines:
            raise BadTrace("there is no row below the header", self.line)
        times, *cells = (_stripped(kept[at :: len(wanted)]) for at in range(len(wanted)))
        if len(self.time_columns) > 1:
            times = [_time(parts, (0, 1)) for parts in zip(times, cells.pop(0), strict=True)]
        return lines, times, cells

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the rows below the header, without empty rows, comments and repeated headers."""
        starts_with_name = not self.header[0][:1].isdigit()
        for line, row in self._rows(self.separator):
            if line > self.line and ((starts_with_name and row[0][:1].isdigit()) or self._is_data(row)):
                yield line, row

    def _is_data(self, row: Sequence[str]) -> bool:
        """Returns whether a row is data. One with a time is no comment, even if it starts with #N/A."""
        cells = _stripped(row)
        is_comment = cells[0].startswith(("#", "```")) and not _has_time(cells, self.time_columns)
        return any(cells) and cells != self.header and not is_comment

    def _find_header(self, separator: str) -> tuple[bool, int, str, int, list[str]] | None:
        """Returns the best header for this separator, after the two values that rank it.

        A title may have a cell "Date" too, so a row with a time directly below it ranks first.
        """
        head: list[tuple[int, list[str]]] = []
        with contextlib.suppress(BadTrace):  # If this separator is right, `read` raises the error again.
            rows = ((line, _stripped(row)) for line, row in self._rows(separator))
            head.extend(islice((entry for entry in rows if any(entry[1])), _HEAD))
        found = []
        for (line, row), (_, below) in zip(head, [*head[1:], (0, [])], strict=False):
            if columns := self._time_columns(row):
                found.append((_has_time(below, columns), len(row), separator, line, row))
        return max(found, key=lambda header: header[:2], default=None)

    def _time_columns(self, row: Sequence[str]) -> list[int]:
        names = list(map(_normalized, row))
        if "date" in self._time_names and "date" in names and "time" in names:
            return [names.index("date"), names.index("time")]
        return [names.index(name) for name in self._time_names if name in names][:1]

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        text = io.TextIOWrapper(io.BytesIO(self._data), "utf-8", newline="")
        reader = csv.reader(chain(text, [_END]), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                if row and _END in row[-1]:
                    if row == [_END]:
                        return
                    raise BadTrace("a quote is opened here and never closed", line)
                if row:
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise BadTrace(f"not CSV ({error}); is a quote left open?", line) from None


def _stripped(cells: Sequence[str]) -> list[str]:
    return list(map(str.strip, cells))


def _has_time(row: Sequence[str], columns: Sequence[int]) -> bool:
    return len(row) > max(columns) and looks_like_time(_time(row, columns))


def _time(row: Sequence[str], columns: Sequence[int]) -> str:
    """Returns the text of a row's time. The date and the time of day may be in separate columns."""
    last = row[columns[-1]]
    if len(columns) == 1 or not re.match(r"[0-9]{1,2}:", last):
        return last
    return f"{row[columns[0]]} {last}"
