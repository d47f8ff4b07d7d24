"""Defines the errors that callers see, the source positions in them, and "did you mean" suggestions."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

_CONTEXT = 60  # An error shows this many characters on each side of the caret.


class CompileError(Exception):
    """Reports that a rule is invalid. If the fault is in a variable, `variable` is that variable's name."""

    def __init__(self, message: str, variable: str | None = None) -> None:
        super().__init__(message)
        self.variable = variable


class EvalError(Exception):
    """Reports that a rule has no value for the given bindings.

    If a missing key is the cause, `missing_key` is that key. The message never quotes the bindings, because
    they may hold a request or a fetched body, and the message may be written to a status or a log.
    """

    def __init__(self, message: str, missing_key: object = None) -> None:
        super().__init__(message)
        self.missing_key = missing_key


class Malformed(EvalError):
    """Reports text that is not a valid duration, pattern or similar. For a literal, compilation fails."""


class SourceText(NamedTuple):
    """Holds the text of an expression and, if it defines a variable, that variable's name."""

    text: str
    variable: str | None = None


class Span(NamedTuple):
    """Locates a node in its source text. `caret` is the position that an error message points at."""

    source: SourceText
    start: int
    end: int
    caret: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def error(self, message: str, hint: str = "") -> CompileError:
        """Returns a CompileError that shows the source line, a caret under this position, and the hint."""
        text = self.source.text
        before = text[: self.caret].rpartition("\n")[2]
        after = text[self.caret :].partition("\n")[0]
        if "\n" in text.strip():
            line = text.count("\n", 0, self.caret) + 1
            message += f" (line {line})"
        if len(before) > _CONTEXT:
            before = "..." + before[-_CONTEXT:]
        lines = [message, f"  {before}{excerpt(after)}", f"  {' ' * len(before)}^", hint]
        return CompileError("\n".join(_printable(line) for line in lines if line), self.source.variable)


def excerpt(text: str) -> str:
    return text if len(text) <= _CONTEXT else text[:_CONTEXT] + "..."


def suggest(name: str, known: Iterable[str], listing: str = "", quote: str = "'") -> str:
    """Returns a hint with the nearest known name.

    If no name is near and `listing` is given, the hint is `listing` followed by all the known names.
    """
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    if nearest := get_close_matches(excerpt(name).lower(), by_lower, n=1):
        return f"did you mean {quote}{by_lower[nearest[0]]}{quote}?"
    return f"{listing} {', '.join(by_lower.values())}" if listing and by_lower else ""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns the hint of `suggest`, worded for a name outside CEL such as a field or a metric."""
    return suggest(name, known, "the choices are", quote="") or "there are none"


def _printable(line: str) -> str:
    """Replaces control characters with spaces, so that the caret lines up and a terminal runs no escapes."""
    return "".join(character if character.isprintable() else " " for character in line).rstrip()
