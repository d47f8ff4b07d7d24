"""`string.format(list)`."""

import math
import re
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.library import conversions, times
from rheostat.cel.limits import Meter
from rheostat.cel.overloads import Declarations
from rheostat.cel.types import NUMBERS

declare = Declarations()

_CLAUSE = re.compile(r"%(?:\.([0-9]{1,9}))?(.?)", re.DOTALL)
_MAX_PRECISION = 100
_WHOLE = frozenset({"int", "uint"})
_TEXT = frozenset({"string", "bytes"})
_ACCEPTED = {
    "d": NUMBERS,
    "f": NUMBERS,
    "e": NUMBERS,
    "b": _WHOLE | {"bool"},
    "o": _WHOLE,
    "x": _WHOLE | _TEXT,
    "X": _WHOLE | _TEXT,
}


@declare.method("format(string, list(dyn)) -> string", steps=10)
def format_text(meter: Meter, template: str, args: Any) -> str:
    meter.scan(len(template))
    remaining = iter(values.as_list(meter, args))
    length = len(template)

    def fill(clause: re.Match[str]) -> str:
        nonlocal length
        meter.spend(15)
        if clause[0] == "%%":
            return "%"
        value = next(remaining, values.ABSENT)
        if value is values.ABSENT:
            raise EvalError("format() has more clauses than values")
        text = _clause(meter, clause[2], int(clause[1] or 6), value)
        length += len(text)
        meter.scan(len(text))
        meter.check_text(length)
        return text

    return _CLAUSE.sub(fill, template)


def _clause(meter: Meter, verb: str, precision: int, value: Any) -> str:
    if verb == "s":
        return _show(meter, value)
    kind = values.kind_of(value)
    if verb not in _ACCEPTED:
        raise EvalError("format() knows %s, %d, %f, %e, %b, %o, %x, %X and %%")
    if kind not in _ACCEPTED[verb]:
        raise EvalError(f"%{verb} does not apply to a value of type {kind}")
    if kind in _TEXT:
        meter.build_text(2 * len(value))
        digits: str = (conversions.bytes_from_string(meter, value) if kind == "string" else value).hex()
        return digits.upper() if verb == "X" else digits
    if verb == "d" or (kind == "double" and not math.isfinite(value)):
        return _show(meter, value)
    if verb in "fe":
        if precision > _MAX_PRECISION:
            raise EvalError(f"format() shows at most {_MAX_PRECISION} decimal places")
        meter.spend(40)
        return format(float(value), f".{precision}{verb}")
    return format(int(value), verb)


def _show(meter: Meter, value: Any) -> str:
    meter.spend(10)
    kind = values.kind_of(value)
    if kind == "list":
        return _enclose(meter, "[]", [_show(meter, item) for item in values.as_list(meter, value)])
    if kind == "map":
        pairs = sorted((_show(meter, key), _show(meter, item)) for key, item in values.entries(value))
        return _enclose(meter, "{}", [f"{key}: {item}" for key, item in pairs])
    if kind in _TEXT:
        meter.scan(len(value))
        return str(value if kind == "string" else value.decode(errors="replace"))
    if kind not in _SCALARS:
        raise EvalError(f"%s does not apply to a value of type {kind}")
    meter.spend(25 if kind == "timestamp" else 0)
    return str(_SCALARS[kind](value))


def _enclose(meter: Meter, brackets: str, parts: list[str]) -> str:
    meter.build_text(sum(map(len, parts)) + 2 * len(parts))
    return brackets[0] + ", ".join(parts) + brackets[1]


_SCALARS: dict[str, Any] = {
    "null_type": lambda _: "null",
    "bool": lambda value: "true" if value else "false",
    "int": conversions.string_from_whole,
    "uint": conversions.string_from_whole,
    "double": conversions.string_from_double,
    "timestamp": times.string_from_timestamp,
    "duration": times.string_from_duration,
    "type": lambda value: value.name,
}
