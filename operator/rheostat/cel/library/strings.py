"""The standard string functions and the strings extension. Positions count code points."""

from typing import Any

from rheostat.cel.errors import EvalError
from rheostat.cel.limits import Meter
from rheostat.cel.overloads import Declarations
from rheostat.cel.values import as_list

declare = Declarations()

# Unicode's White_Space, which is not quite what Python strips.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ESCAPES = str.maketrans(
    {raw: f"\\{name}" for raw, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)

declare.inline("startsWith(string, string) -> bool", "A.startswith(B)", is_method=True)
declare.inline("endsWith(string, string) -> bool", "A.endswith(B)", is_method=True)


def _pay_for_search(meter: Meter, text: str, part: str) -> None:
    """Python's search can compare a short part at every position; a long one it finds in linear time."""
    meter.spend(len(text) * (8 + min(len(part), 128)) >> 8)


def _within(text: str, position: int) -> int:
    if not 0 <= position <= len(text):
        raise EvalError("the position is outside the string")
    return position


@declare.method("contains(string, string) -> bool")
def contains(meter: Meter, text: str, part: str) -> bool:
    if len(text) > 32:
        _pay_for_search(meter, text, part)
    return part in text


@declare.method("charAt(string, int) -> string")
def char_at(text: str, position: int) -> str:
    return text[_within(text, position) : position + 1]


@declare.method("indexOf(string, string) -> int", "indexOf(string, string, int) -> int")
def index_of(meter: Meter, text: str, part: str, start: int = 0) -> int:
    _pay_for_search(meter, text, part)
    return text.find(part, _within(text, start))


@declare.method("lastIndexOf(string, string) -> int", "lastIndexOf(string, string, int) -> int", steps=6)
def last_index_of(meter: Meter, text: str, part: str, start: int | None = None) -> int:
    _pay_for_search(meter, text, part)
    meter.scan(len(text) + len(part))
    if start is not None:
        text = text[: _within(text, start) + len(part)]
    found = text[::-1].find(part[::-1])  # str.rfind is quadratic at worst
    return found if found < 0 else len(text) - found - len(part)


@declare.method("lowerAscii(string) -> string", steps=4)
def lower_ascii(meter: Meter, text: str) -> str:
    meter.build_text(len(text))
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


@declare.method("upperAscii(string) -> string", steps=4)
def upper_ascii(meter: Meter, text: str) -> str:
    meter.build_text(len(text))
    return text.encode(errors="surrogatepass").upper().decode(errors="surrogatepass")


@declare.method(
    "replace(string, string, string) -> string", "replace(string, string, string, int) -> string", steps=8
)
def replace(meter: Meter, text: str, old: str, new: str, limit: int = -1) -> str:
    _pay_for_search(meter, text, old)
    count = text.count(old) if limit < 0 else min(limit, text.count(old))
    meter.spend(count // 8)
    meter.build_text(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


@declare.method(
    "split(string, string) -> list(string)", "split(string, string, int) -> list(string)", steps=8
)
def split(meter: Meter, text: str, separator: str, limit: int = -1) -> list[str]:
    _pay_for_search(meter, text, separator)
    meter.scan(len(text))
    count = text.count(separator) + 1 if separator else len(text)
    count = count if limit < 0 else min(limit, count)
    meter.build_list(count)
    if count == 0:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


@declare.method("substring(string, int) -> string", "substring(string, int, int) -> string", steps=4)
def substring(meter: Meter, text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else _within(text, end)
    if _within(text, start) > end:
        raise EvalError("the substring ends before it starts")
    meter.build_text(end - start)
    return text[start:end]


@declare.method("trim(string) -> string")
def trim(meter: Meter, text: str) -> str:
    meter.build_text(len(text))
    return text.strip(_SPACE)


@declare.method("reverse(string) -> string")
def reverse(meter: Meter, text: str) -> str:
    meter.build_text(len(text))
    return text[::-1]


@declare.method("join(list(string)) -> string", "join(list(string), string) -> string", steps=8)
def join(meter: Meter, items: Any, separator: str = "") -> str:
    meter.spend(len(items))
    if not all(isinstance(item, str) for item in items):
        raise EvalError("join() needs a list of strings")
    meter.build_text(sum(map(len, items)) + len(separator) * max(len(items) - 1, 0))
    return separator.join(as_list(meter, items))


@declare.function("strings.quote(string) -> string", steps=5)
def quote(meter: Meter, text: str) -> str:
    meter.spend(len(text) // 2)
    return f'"{text.translate(_ESCAPES)}"'
