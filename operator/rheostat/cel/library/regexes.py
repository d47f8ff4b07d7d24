"""Regular expressions, on RE2: `matches`, and Kubernetes' `find` and `findAll`."""

from functools import lru_cache
from typing import Any

from rheostat.cel.errors import Malformed
from rheostat.cel.library.conversions import bytes_from_string
from rheostat.cel.limits import MAX_PATTERN, Meter
from rheostat.cel.overloads import Declarations

declare = Declarations()

_MAX_MEMORY = 256 << 10  # about 20,000 instructions; compiling can take time in the square of that


@lru_cache(maxsize=128)
def _compile(pattern: str) -> Any:
    """The compiled pattern, or why there is none."""
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MAX_MEMORY, False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        return reason.partition(":")[0]  # the rest quotes the pattern


def _compile_steps(compiled: Any) -> int:
    if isinstance(compiled, str):
        return 250_000 if "too large" in compiled else 1_000
    size: int = compiled.programsize
    return 4 * size + size * size // 250


def _pattern(meter: Meter, pattern: str) -> Any:
    """An evaluation pays for each pattern once, cached or not, so that its cost is always the same."""
    if len(pattern) > MAX_PATTERN:
        raise Malformed(f"a regular expression may have at most {MAX_PATTERN:,} characters")
    if meter.patterns is None:
        meter.patterns = {}
    compiled = meter.patterns.get(pattern)
    if compiled is None:
        meter.spend(200 + 10 * len(pattern) + 2_000 * pattern.lower().count("\\p"))
        compiled = meter.patterns[pattern] = _compile(pattern)
        meter.left -= _compile_steps(compiled)
    if isinstance(compiled, str):
        raise Malformed(f"not a regular expression: {compiled}")
    return compiled


def _search(meter: Meter, compiled: Any, data: bytes, start: int = 0) -> Any:
    meter.spend(25 + (len(data) - start) * compiled.programsize // 64)  # RE2's worst case
    return compiled.search(data, start)


@declare.function("matches(string, string) -> bool", steps=8)
@declare.method("matches(string, string) -> bool", steps=8, vet=_pattern)
def matches(meter: Meter, text: str, pattern: str) -> bool:
    return _search(meter, _pattern(meter, pattern), bytes_from_string(meter, text)) is not None


@declare.method("find(string, string) -> string", steps=10, vet=_pattern)
def find(meter: Meter, text: str, pattern: str) -> str:
    return "".join(find_all(meter, text, pattern, 1))


@declare.method(
    "findAll(string, string) -> list(string)",
    "findAll(string, string, int) -> list(string)",
    steps=10,
    vet=_pattern,
)
def find_all(meter: Meter, text: str, pattern: str, limit: int = -1) -> list[str]:
    compiled, data = _pattern(meter, pattern), bytes_from_string(meter, text)
    found: list[str] = []
    position, last_end = 0, -1
    while len(found) != limit and position <= len(data):
        match = _search(meter, compiled, data, position)
        if match is None:
            break
        start, end = match.span()
        if end != last_end:  # as in Go, an empty match right after another does not count
            found.append(data[start:end].decode(errors="replace"))
        position = last_end = end
        if start == end:
            position += 1
            while position < len(data) and data[position] & 0xC0 == 0x80:  # within a character
                position += 1
    return found
