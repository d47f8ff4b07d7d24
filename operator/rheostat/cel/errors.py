"""The two errors that callers see, and the positions that they point at."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

_CONTEXT = 60  # characters shown on each side of the caret


class CompileError(Exception):
    """A rule is wrong in itself. `variable` names the variable at fault, if one is."""

    def __init__(self, message: str, variable: str | None = None) -> None:
        super().__init__(message)
        self.variable = variable


class EvalError(Exception):
    """A rule has no value for these bindings. `missing_key` is the absent key, if that is why.

    The message never quotes the bindings: they may hold a request or a fetched body, and
    the message may end up in a status or a log.
    """

    def __init__(self, message: str, missing_key: object = None) -> None:
        super().__init__(message)
        self.missing_key = missing_key


class Malformed(EvalError):
    """Text that is no duration, pattern or the like. When it is a literal, the rule is refused."""


class SourceText(NamedTuple):
    text: str
    variable: str | None = None


class Span(NamedTuple):
    """The part of a source that a node covers. `caret` is where an error should point."""

    source: SourceText
    start: int
    end: int
    caret: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def error(self, message: str, hint: str = "") -> CompileError:
        text = self.source.text
        before = text[: self.caret].rpartition("\n")[2]
        after = text[self.caret :].partition("\n")[0]
        if "\n" in text.strip():
            line = text.count("\n", 0, self.caret) + 1
            message += f" (line {line})"
        if len(before) > _CONTEXT:
            before = "..." + before[-_CONTEXT:]
        lines = [message, f"  {before}{shorten(after)}", f"  {' ' * len(before)}^", hint]
        return CompileError("\n".join(_printable(line) for line in lines if line), self.source.variable)


def shorten(text: str) -> str:
    return text if len(text) <= _CONTEXT else text[:_CONTEXT] + "..."


def suggest(name: str, known: Iterable[str], listing: str = "", quote: str = "'") -> str:
    """Offers the nearest known name. If none is near, it lists them all after `listing`, if that is given."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    if nearest := get_close_matches(shorten(name).lower(), by_lower, n=1):
        return f"did you mean {quote}{by_lower[nearest[0]]}{quote}?"
    return f"{listing} {', '.join(by_lower.values())}" if listing and by_lower else ""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Words `suggest` for a name outside CEL, such as that of a field or a metric."""
    return suggest(name, known, "the choices are", quote="") or "there are none"


def _printable(line: str) -> str:
    """One column per character, so that the caret lines up and a terminal obeys nothing in it."""
    return "".join(character if character.isprintable() else " " for character in line).rstrip()
