"""Reads columns of numbers and of times, as programs, spreadsheets and Grafana write them.

The decimal mark and the order of day and month are inferred from the whole file. If the file leaves one of
them ambiguous, the error names the option that settles it.
"""

import contextlib
import functools
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo

from rheostat.authoring.simulation.trace import LAST_TIME, BadCell

_UNKNOWN = frozenset(
    {"", *"-\u2013\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "undefined", "unknown", "no data"}
)
_NO_VALUE = re.compile(r"[-+]?(inf|infinity|∞)|#(div/0|value|num|ref|null)!|#name\?")
_UNITS = {"%": 0.01, "K": 1e3, "k": 1e3, "Mil": 1e6, "Bil": 1e9, "kB": 1e3, "MB": 1e6, "GB": 1e9}
_UNITS |= dict.fromkeys(("", "B", "req/s", "ops/s", "c/s"), 1.0)
_UNITS |= {f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMGT", 1)}
_PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SHORT = r"-?+[0-9]{1,20}+(?:\.[0-9]{1,20}+)?+"
_PLAIN_COLUMN = re.compile(rf"{_SHORT}(?:\n{_SHORT})*+")
_FORMATTED = re.compile(r"([-+]?[0-9.,](?:[0-9.,]|[ '][0-9]{3})*(?:[eE][-+]?[0-9]+)?) ?(.*)")
_NUMBER_FORMS = {
    ".": re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3})(\.[0-9]*)?([eE].*)?"),
    ",": re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]*)?([eE].*)?"),
}
"""This maps each decimal mark to the pattern of the numbers that use it."""
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '") | {
    full_width: full_width - 0xFEE0 for full_width in range(0xFF0B, 0xFF1A)
}
_CELL_LENGTH_LIMIT = 64

_NUMBER = re.compile(r"[0-9]{1,19}(?:[.,][0-9]*)?(?:[eE]\+?[0-9]{1,2})?|[0-9]{1,3}(?:,[0-9]{3}){2,5}")
_CLOCK = re.compile(
    r"(.*?)(?:(?:^|[T ,:_]+| at )([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)?"
    r"\s*(?:([AP])\.?M\.?)?\s*(Z|UTC|GMT)?\s*([-+][0-9]{2}(?::?[0-9]{2})?)?(?: UTC)?)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.]) ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})(?![0-9])")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_DATE_FORMS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_SERIAL_DAYS = (36_526, 73_051)
"""These are the years 2000 to 2099 as a spreadsheet's day numbers."""
_SERIAL_ZERO = datetime(1899, 12, 30)


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Returns the decimal mark of the first unambiguous number, or None if the file does not settle it."""
    with_comma = False
    for cell in cells:
        if ("," in cell or "." in cell) and (parts := _split(cell)):
            fitting = [mark for mark, form in _NUMBER_FORMS.items() if form.fullmatch(parts[0])]
            if len(fitting) == 1:
                return fitting[0]
            with_comma = with_comma or "," in cell
    return None if with_comma or separator == ";" else "."


def read_numbers(cells: Sequence[str], mark: str | None, notes: list[str]) -> "array[float]":
    """Returns the numbers of one column, with NaN for each unknown value."""
    if mark == "." and _PLAIN_COLUMN.fullmatch(text := "\n".join(cells)) and text.count("\n") < len(cells):
        return array("d", map(float, cells))
    numbers, percent = array("d"), False
    for index, cell in enumerate(cells):
        if len(cell) <= _CELL_LENGTH_LIMIT and _PLAIN.fullmatch(cell) and (mark == "." or "." not in cell):
            number = float(cell)
        else:
            number, percent = _number(cell, mark, index), percent or cell.endswith("%")
        numbers.append(number if math.isfinite(number) else math.nan)
    if percent and (note := "Percentages were read as fractions: 50% is 0.5.") not in notes:
        notes.append(note)
    return numbers


def _split(cell: str) -> tuple[str, str] | None:
    """Splits a cell into its digits and the unit that follows them."""
    found = _FORMATTED.fullmatch(cell.translate(_TYPOGRAPHY)) if len(cell) <= _CELL_LENGTH_LIMIT else None
    return (found[1].replace(" ", "").replace("'", ""), found[2]) if found else None


def _number(cell: str, mark: str | None, index: int) -> float:
    if cell.lower() in _UNKNOWN or _NO_VALUE.fullmatch(cell.lower()):
        return math.nan
    digits, unit = _split(cell) or ("", "")
    if not any(map(str.isdigit, digits)):
        message = f"{cell[:_CELL_LENGTH_LIMIT]!r} is not a number; leave the cell empty if it is unknown"
        raise BadCell(message, index)
    if unit not in _UNITS:
        message = f"{cell!r} has a unit; write plain numbers (in Grafana, turn off Formatted data)"
        raise BadCell(message, index)
    if mark is None and ("," in digits or "." in digits):
        message = f"{cell!r} may be a fraction or thousands; give --decimal-point or --decimal-comma"
        raise BadCell(message, index)
    if not _NUMBER_FORMS[mark or "."].fullmatch(digits):
        raise BadCell(f"{cell!r} is not a number with the decimal mark {mark!r}, which this file uses", index)
    number = float(digits.replace(".", "").replace(",", ".") if mark == "," else digits.replace(",", ""))
    return number / 100 if unit == "%" else number * _UNITS[unit]


def looks_like_time(cell: str) -> bool:
    if len(cell) > _CELL_LENGTH_LIMIT:
        return False
    for day_first in (True, False):
        with contextlib.suppress(ValueError, OverflowError):
            return bool(_NUMBER.fullmatch(cell) or _moment(cell, day_first))
    return False


def read_times(
    cells: Sequence[str], zone: tzinfo | None, day_first: bool | None, notes: list[str]
) -> "array[float]":
    """Returns the times of one column in seconds since the epoch. `zone` applies to times without one."""
    if _NUMBER.fullmatch(cells[0]):
        return _from_numbers(cells, zone or UTC, notes)
    if day_first is None:
        day_first = _day_comes_first(cells)
    times, wall_clock = array("d"), _WallClock(zone or UTC)
    for index, cell in enumerate(cells):
        try:
            moment = _moment(cell, day_first)
            times.append(moment.timestamp() if moment.tzinfo else wall_clock.seconds(moment))
        except (ValueError, OverflowError):
            message = f"{cell[:_CELL_LENGTH_LIMIT]!r} is not a time; write one like 2026-01-31T09:00:00Z"
            raise BadCell(message, index) from None
        if not 0 <= times[-1] < LAST_TIME:
            raise BadCell(f"{cell!r} is not between the years 1970 and 2199", index)
    if wall_clock.seen and zone is None:
        notes.append("Times that name no zone were read as UTC; --time-zone names another.")
    return times


class _WallClock:
    """Converts local times to seconds. When clocks go back an hour repeats, and row order tells which."""

    def __init__(self, zone: tzinfo) -> None:
        self.seen = False
        self._zone = zone
        self._last = self._stride = 0.0

    def seconds(self, moment: datetime) -> float:
        seconds = moment.replace(tzinfo=self._zone).timestamp()
        if self._zone is not UTC and self.seen:
            later = moment.replace(tzinfo=self._zone, fold=1).timestamp()
            if later > seconds:
                expected = self._last + self._stride
                seconds = min(
                    seconds, later, key=lambda option: (abs(option - expected), option == self._last)
                )
            self._stride = seconds - self._last
        self.seen, self._last = True, seconds
        return seconds


def _from_numbers(cells: Sequence[str], zone: tzinfo, notes: list[str]) -> "array[float]":
    numbers = array("d")
    for index, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell):
            raise BadCell(f"{cell[:_CELL_LENGTH_LIMIT]!r} is not a number, as the times above it are", index)
        numbers.append(float(cell.replace(",", "." if cell.count(",") == 1 else "")))
    least, most = min(numbers), max(numbers)
    if _SERIAL_DAYS[0] <= least <= most < _SERIAL_DAYS[1] and not all(
        number.is_integer() for number in numbers
    ):
        notes.append("Times were read as a spreadsheet's day numbers, to the second.")
        moments = (_SERIAL_ZERO + timedelta(seconds=round(number * 86_400)) for number in numbers)
        return array("d", map(_WallClock(zone).seconds, moments))
    for per_second in (1, 1e3, 1e6, 1e9):
        if most / per_second < LAST_TIME and (per_second == 1 or least / per_second > LAST_TIME / 10):
            if least < 1e8:
                notes.append("Times were read as seconds since 1970-01-01, a Thursday, for schedules too.")
            return array("d", (number / per_second for number in numbers))
    index = numbers.index(most)
    raise BadCell(f"{cells[index]!r} is not a Unix time in the unit of the others, or is after 2199", index)


def _day_comes_first(cells: Sequence[str]) -> bool:
    unclear = None
    for index, found in enumerate(map(_YEAR_LAST.match, cells)):
        if found:
            first, second = int(found[1]), int(found[3])
            if first > 12 or second > 12 or found[2] == ".":
                return second <= 12
            if first != second and unclear is None:
                unclear = index
    if unclear is not None:
        raise BadCell(
            f"{cells[unclear][:_CELL_LENGTH_LIMIT]!r} is ambiguous; give --day-first or --month-first",
            unclear,
        )
    return True


def _moment(cell: str, day_first: bool) -> datetime:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        found = _CLOCK.fullmatch(cell.strip("[]")) if len(cell) <= _CELL_LENGTH_LIMIT else None
        if found is None:
            raise
    day, hour, minute, second, fraction, half, utc, offset = found.groups("")
    hours = int(hour or 0)
    if half and not 1 <= hours <= 12:
        raise ValueError(cell)
    if half:
        hours = hours % 12 + 12 * (half.upper() == "P")
    clock = f"{hours:02}:{minute or '00'}:{second or '00'}.{fraction or 0}{offset or ('Z' if utc else '')}"
    return datetime.fromisoformat(f"{_day(day, day_first)}T{clock}")


@functools.lru_cache(maxsize=4096)
def _day(text: str, day_first: bool) -> date:
    if found := _YEAR_LAST.fullmatch(text):
        day, month = map(int, (found[1], found[3]) if day_first else (found[3], found[1]))
        return date(int(found[4]) + (2000 if len(found[4]) == 2 else 0), month, day)
    words = " ".join(re.sub(r"[-/.,]", " ", _WEEKDAY.sub("", text)).split())
    for form in _DATE_FORMS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, form).date()
    raise ValueError(text)
