"""Declares the functions on strings: the standard ones, the strings extension, and regular expressions.

Positions count code points. Regular expressions run on RE2, whose time is linear in the length of the text.
"""

import math
import re
from functools import lru_cache
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError, Malformed
from rheostat.cel.library import conversions, times
from rheostat.cel.limits import MAX_PATTERN, CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.types import NUMBERS

declare = Declarations()

# These are Unicode's White_Space characters, which differ slightly from those that Python strips.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ESCAPES = str.maketrans(
    {raw: f"\\{name}" for raw, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)

declare.inline("startsWith(string, string) -> bool", "A.startswith(B)", is_method=True)
declare.inline("endsWith(string, string) -> bool", "A.endswith(B)", is_method=True)


def _pay_for_search(budget: CostBudget, text: str, part: str) -> None:
    """Charges for a substring search.

    Python may compare a short substring at every position, but it finds a long one in linear time.
    """
    budget.spend(len(text) * (8 + min(len(part), 128)) >> 8)


def _within(text: str, position: int) -> int:
    if not 0 <= position <= len(text):
        raise EvalError("the position is outside the string")
    return position


@declare.method("contains(string, string) -> bool")
def contains(budget: CostBudget, text: str, part: str) -> bool:
    if len(text) > 32:
        _pay_for_search(budget, text, part)
    return part in text


@declare.method("charAt(string, int) -> string")
def char_at(text: str, position: int) -> str:
    return text[_within(text, position) : position + 1]


@declare.method("indexOf(string, string) -> int", "indexOf(string, string, int) -> int")
def index_of(budget: CostBudget, text: str, part: str, start: int = 0) -> int:
    _pay_for_search(budget, text, part)
    return text.find(part, _within(text, start))


@declare.method("lastIndexOf(string, string) -> int", "lastIndexOf(string, string, int) -> int", steps=6)
def last_index_of(budget: CostBudget, text: str, part: str, start: int | None = None) -> int:
    _pay_for_search(budget, text, part)
    budget.scan(len(text) + len(part))
    if start is not None:
        text = text[: _within(text, start) + len(part)]
    found = text[::-1].find(part[::-1])  # str.rfind can take quadratic time.
    return found if found < 0 else len(text) - found - len(part)


@declare.method("lowerAscii(string) -> string", steps=4)
def lower_ascii(budget: CostBudget, text: str) -> str:
    budget.build_text(len(text))
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


@declare.method("upperAscii(string) -> string", steps=4)
def upper_ascii(budget: CostBudget, text: str) -> str:
    budget.build_text(len(text))
    return text.encode(errors="surrogatepass").upper().decode(errors="surrogatepass")


@declare.method(
    "replace(string, string, string) -> string", "replace(string, string, string, int) -> string", steps=8
)
def replace(budget: CostBudget, text: str, old: str, new: str, limit: int = -1) -> str:
    _pay_for_search(budget, text, old)
    count = text.count(old) if limit < 0 else min(limit, text.count(old))
    budget.spend(count // 8)
    budget.build_text(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


@declare.method(
    "split(string, string) -> list(string)", "split(string, string, int) -> list(string)", steps=8
)
def split(budget: CostBudget, text: str, separator: str, limit: int = -1) -> list[str]:
    _pay_for_search(budget, text, separator)
    budget.scan(len(text))
    count = text.count(separator) + 1 if separator else len(text)
    count = count if limit < 0 else min(limit, count)
    budget.build_list(count)
    if count == 0:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


@declare.method("substring(string, int) -> string", "substring(string, int, int) -> string", steps=4)
def substring(budget: CostBudget, text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else _within(text, end)
    if _within(text, start) > end:
        raise EvalError("the substring ends before it starts")
    budget.build_text(end - start)
    return text[start:end]


@declare.method("trim(string) -> string")
def trim(budget: CostBudget, text: str) -> str:
    budget.build_text(len(text))
    return text.strip(_SPACE)


@declare.method("reverse(string) -> string")
def reverse(budget: CostBudget, text: str) -> str:
    budget.build_text(len(text))
    return text[::-1]


@declare.method("join(list(string)) -> string", "join(list(string), string) -> string", steps=8)
def join(budget: CostBudget, items: Any, separator: str = "") -> str:
    budget.spend(len(items))
    if not all(isinstance(item, str) for item in items):
        raise EvalError("join() needs a list of strings")
    budget.build_text(sum(map(len, items)) + len(separator) * max(len(items) - 1, 0))
    return separator.join(values.as_list(budget, items))


@declare.function("strings.quote(string) -> string", steps=5)
def quote(budget: CostBudget, text: str) -> str:
    budget.spend(len(text) // 2)
    return f'"{text.translate(_ESCAPES)}"'


_MAX_MEMORY = 256 << 10  # This allows about 20,000 instructions. Compile time can be quadratic in that.


@lru_cache(maxsize=128)
def _compile(pattern: str) -> Any:
    """Returns the compiled pattern, or a string that says why the pattern is invalid."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MAX_MEMORY, False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        return reason.partition(":")[0]  # The rest of the message quotes the pattern.


def _compile_steps(compiled: Any) -> int:
    if isinstance(compiled, str):
        return 250_000 if "too large" in compiled else 1_000
    size: int = compiled.programsize
    return 4 * size + size * size // 250


def _pattern(budget: CostBudget, pattern: str) -> Any:
    """Returns a compiled pattern, or raises Malformed.

    Each evaluation pays once for each pattern, even a cached one, so that its cost is always the same.
    """
    if len(pattern) > MAX_PATTERN:
        raise Malformed(f"a regular expression may have at most {MAX_PATTERN:,} characters")
    if budget.patterns is None:
        budget.patterns = {}
    compiled = budget.patterns.get(pattern)
    if compiled is None:
        budget.spend(200 + 10 * len(pattern) + 2_000 * pattern.lower().count("\\p"))
        compiled = budget.patterns[pattern] = _compile(pattern)
        budget.left -= _compile_steps(compiled)
    if isinstance(compiled, str):
        raise Malformed(f"not a regular expression: {compiled}")
    return compiled


def _search(budget: CostBudget, compiled: Any, data: bytes, start: int = 0) -> Any:
    budget.spend(25 + (len(data) - start) * compiled.programsize // 64)  # This is RE2's worst case.
    return compiled.search(data, start)


@declare.function("matches(string, string) -> bool", steps=8)
@declare.method("matches(string, string) -> bool", steps=8, validate=_pattern)
def matches(budget: CostBudget, text: str, pattern: str) -> bool:
    return _search(budget, _pattern(budget, pattern), conversions.bytes_from_string(budget, text)) is not None


@declare.method("find(string, string) -> string", steps=10, validate=_pattern)
def find(budget: CostBudget, text: str, pattern: str) -> str:
    return "".join(find_all(budget, text, pattern, 1))


@declare.method(
    "findAll(string, string) -> list(string)",
    "findAll(string, string, int) -> list(string)",
    steps=10,
    validate=_pattern,
)
def find_all(budget: CostBudget, text: str, pattern: str, limit: int = -1) -> list[str]:
    compiled, data = _pattern(budget, pattern), conversions.bytes_from_string(budget, text)
    found: list[str] = []
    position, last_end = 0, -1
    while len(found) != limit and position <= len(data):
        match = _search(budget, compiled, data, position)
        if match is None:
            break
        start, end = match.span()
        if end != last_end:  # As in Go, an empty match directly after another match does not count.
            found.append(data[start:end].decode(errors="replace"))
        position = last_end = end
        if start == end:
            position += 1
            while position < len(data) and data[position] & 0xC0 == 0x80:  # Skip UTF-8 continuation bytes.
                position += 1
    return found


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
def format_text(budget: CostBudget, template: str, args: Any) -> str:
    budget.scan(len(template))
    remaining = iter(values.as_list(budget, args))
    length = len(template)

    def fill(clause: re.Match[str]) -> str:
        nonlocal length
        budget.spend(15)
        if clause[0] == "%%":
            return "%"
        value = next(remaining, values.ABSENT)
        if value is values.ABSENT:
            raise EvalError("format() has more clauses than values")
        text = _clause(budget, clause[2], int(clause[1] or 6), value)
        length += len(text)
        budget.scan(len(text))
        budget.check_text(length)
        return text

    return _CLAUSE.sub(fill, template)


def _clause(budget: CostBudget, verb: str, precision: int, value: Any) -> str:
    """Formats one value for a clause of `format`, such as `%.2f`."""
    if verb == "s":
        return _show(budget, value)
    kind = values.kind_of(value)
    if verb not in _ACCEPTED:
        raise EvalError("format() knows %s, %d, %f, %e, %b, %o, %x, %X and %%")
    if kind not in _ACCEPTED[verb]:
        raise EvalError(f"%{verb} does not apply to a value of type {kind}")
    if kind in _TEXT:
        budget.build_text(2 * len(value))
        digits: str = (conversions.bytes_from_string(budget, value) if kind == "string" else value).hex()
        return digits.upper() if verb == "X" else digits
    if verb == "d" or (kind == "double" and not math.isfinite(value)):
        return _show(budget, value)
    if verb in "fe":
        if precision > _MAX_PRECISION:
            raise EvalError(f"format() shows at most {_MAX_PRECISION} decimal places")
        budget.spend(40)
        return format(float(value), f".{precision}{verb}")
    return format(int(value), verb)


def _show(budget: CostBudget, value: Any) -> str:
    """Formats a value as `%s` does."""
    budget.spend(10)
    kind = values.kind_of(value)
    if kind == "list":
        return _enclose(budget, "[]", [_show(budget, item) for item in values.as_list(budget, value)])
    if kind == "map":
        pairs = sorted((_show(budget, key), _show(budget, item)) for key, item in values.entries(value))
        return _enclose(budget, "{}", [f"{key}: {item}" for key, item in pairs])
    if kind in _TEXT:
        budget.scan(len(value))
        return str(value if kind == "string" else value.decode(errors="replace"))
    if kind not in _SCALARS:
        raise EvalError(f"%s does not apply to a value of type {kind}")
    budget.spend(25 if kind == "timestamp" else 0)
    return str(_SCALARS[kind](value))


def _enclose(budget: CostBudget, brackets: str, parts: list[str]) -> str:
    budget.build_text(sum(map(len, parts)) + 2 * len(parts))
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
