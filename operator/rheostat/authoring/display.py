"""Prepares users' text, CEL values, tables and charts for a terminal or a JSON report."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from rheostat.api.explanation import Cell

if TYPE_CHECKING:
    from rheostat import cel

TRACE_WIDTH = 100
_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 4
CHART_MARGIN = 9


def printable(text: str) -> str:
    """Returns `text` as one line, without any character that could control a terminal."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def clip(text: str) -> str:
    """Shortens text that is too long for one line of a CEL trace."""
    return text if len(text) <= TRACE_WIDTH else text[: TRACE_WIDTH - 3] + "..."


def step_as_json(step: "cel.Step") -> dict[str, Any]:
    outcome = {"value": as_json(step.value)} if step.error is None else {"error": step.error}
    return {"text": step.text, **outcome}


def as_json(value: Any) -> Any:
    """Converts a CEL value to JSON. A value that JSON lacks becomes a string, as in protobuf's mapping."""
    match value:
        case dict():
            plain = {key if isinstance(key, str) else json.dumps(key): as_json(value[key]) for key in value}
            return plain if len(plain) == len(value) else as_json(list(map(list, value.items())))
        case list():
            return list(map(as_json, value))
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case bytes():
            return b64encode(value).decode()
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return value


def table(rows: Sequence[Mapping[str, Cell]]) -> Iterator[str]:
    """Lays rows out as kubectl does. A column whose cells are all empty is left out."""
    columns = [
        [_heading(name), *(_cell(row.get(name, "")) for row in rows)]
        for name in dict.fromkeys(name for row in rows for name in row)
    ]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for cells in zip(*columns, strict=True):
        yield "  " + "   ".join(map(str.ljust, cells, widths)).rstrip()


def _heading(name: str) -> str:
    return printable(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).upper())


def _cell(cell: Cell) -> str:
    match cell:
        case None:
            return "unknown"
        case bool():
            return "yes" if cell else "no"
        case float():
            return f"{cell:.0f}" if 1e6 <= abs(cell) < 1e15 else f"{cell:.6g}"
        case _:
            return printable(str(cell))


def bar_chart(title: str, values: Sequence[float], top: float = 0.0) -> Iterator[str]:
    """Yields a bar chart that starts at zero. Every positive value is visible, and `?` marks unknown."""
    top = max([top, *(value for value in values if value > 0)])
    eighths = [math.ceil(value / top * _HEIGHT * 8) if value > 0 else 0 for value in values]
    yield from ("", title)
    for row in reversed(range(_HEIGHT)):
        bars = (
            "?" if not row and math.isnan(value) else _BLOCKS[min(max(height - row * 8, 0), 8)]
            for value, height in zip(values, eighths, strict=True)
        )
        label = f"{top:.4g}" if row == _HEIGHT - 1 else "" if row else "0"
        yield f"{label:>{CHART_MARGIN}}│{''.join(bars)}".rstrip()
