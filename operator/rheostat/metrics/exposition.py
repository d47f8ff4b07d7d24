"""Finds the wanted series in Prometheus' text format or OpenMetrics, as the page arrives.

One regular expression skips every other line, so a page costs little more than a search through it, and
only the series found are held. A wanted line that cannot be read spoils its own name and no other.
"""

import math
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import NAME, UNREADABLE, Labels, Series

PAGE_LIMIT = 16 * 2**20
SERIES_LIMIT = 10_000
"""Of one answer. A series counts once for each selector that has its name."""
WANTED_BYTES_LIMIT = 2 * 2**20

Page = dict[str, Series]

_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_BRACES = rb'\{((?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+)\}'
_NUMBER = rb"([-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:inf(?:inity)?+|nan)))"
_AFTER_NAME = re.compile(
    rb"[ \t]*+(?:%b[ \t]*+)?+%b(?:[ \t]++[-+.\deE]++)?+(?:[ \t]++#.*+)?+[ \t\r]*+" % (_BRACES, _NUMBER)
)
"""Labels, the value, a timestamp, an exemplar."""
_LABEL = re.compile(rf"[ \t]*+(?:({NAME})|{_STRING})[ \t]*+(?:=[ \t]*+{_STRING}[ \t]*+)?+(?:,|$)")
_ESCAPE = re.compile(r'\\([\\"n])')
_LEADING_NAME = re.compile(rb"(?:%b)?+" % NAME.encode())
_FIRST_SAMPLE = re.compile(rb"\n[ \t]*+([^#\s][^\n]*+)")
_CACHED_LENGTH = 512


class WantedSeries:
    """The names to find, each with how many selectors have it."""

    def __init__(self, uses: Mapping[str, int]) -> None:
        self.uses = uses
        plain = b"|".join(name.encode() for name in uses if re.fullmatch(NAME, name)) or b"(?!)"
        quoted = b"|".join(re.escape(_escaped(name)) for name in uses) or b"(?!)"
        self.lines = re.compile(
            rb'\n[ \t]*+(?:(%b)(?![\w:.-])|(?=\{[^\n]*?"(%b)"))([^\n]*+)' % (plain, quoted)
        )


@lru_cache(maxsize=256)
def wanted_series(names: tuple[str, ...]) -> WantedSeries:
    """Returns a shared matcher for these names, because thousands of sources ask for the same few series."""
    return WantedSeries(Counter(names))


class Scanner:
    """Reads one page. Both methods raise FetchError."""

    __slots__ = ("_checked", "_kept", "_page", "_rest", "_series", "_size", "_wanted")

    def __init__(self, wanted: WantedSeries) -> None:
        self._wanted = wanted
        self._page: Page = {}
        self._rest = bytearray(b"\n")  # The unfinished line, after the newline that leads to it.
        self._checked = False
        self._size = self._series = self._kept = 0

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > PAGE_LIMIT:
            raise FetchError(f"the page is larger than the limit of {PAGE_LIMIT // 2**20} MiB")
        first, last = chunk.find(b"\n"), chunk.rfind(b"\n")
        if first < 0:
            self._rest += chunk
        else:
            self._rest += chunk[:first]
            self._scan_rest()
            self._scan(chunk, first, last)
            self._rest = bytearray(chunk[last:])
        if len(self._rest) > WANTED_BYTES_LIMIT:
            raise FetchError(f"a line is longer than the limit of {WANTED_BYTES_LIMIT // 2**20} MiB")

    def finish(self) -> Page:
        self._scan_rest()
        return self._page

    def _scan_rest(self) -> None:
        line = bytes(self._rest)
        if not self._checked and line.startswith(BOM_UTF8, 1):
            line = b"\n" + line[1 + len(BOM_UTF8) :]
        self._scan(line, 0, len(line))

    def _scan(self, text: bytes, start: int, end: int) -> None:
        if not self._checked and (first := _FIRST_SAMPLE.search(text, start, end)):
            _check_format(first[1])
            self._checked = True
        for line in self._wanted.lines.finditer(text, start, end):
            self._add(*line.groups())

    def _add(self, plain: bytes | None, quoted: bytes | None, rest: bytes) -> None:
        name = plain.decode() if plain else _unescaped((quoted or b"").decode())
        self._series += self._wanted.uses[name]
        self._kept += len(rest)
        if self._series > SERIES_LIMIT or self._kept > WANTED_BYTES_LIMIT:
            raise FetchError(
                f"the series that are asked for exceed the limit of {SERIES_LIMIT:,} series "
                f"or {WANTED_BYTES_LIMIT // 2**20} MiB"
            )
        labels, value = UNREADABLE, math.nan
        if parts := _AFTER_NAME.fullmatch(rest):
            inside = parts[1] or b""
            inner_name, labels = (_cached_labels if len(inside) <= _CACHED_LENGTH else _labels)(inside)
            if not plain and inner_name and inner_name != name:
                name = inner_name  # What was found is the text of a label.
                if name not in self._wanted.uses:
                    return
            if labels is not UNREADABLE:
                value = float(parts[2])
        series = self._page.setdefault(name, {})
        if labels not in series or value > series[labels] or math.isnan(value):  # Order must not hide work.
            series[labels] = value


def scan(wanted: WantedSeries, page: bytes) -> Page:
    scanner = Scanner(wanted)
    scanner.feed(page)
    return scanner.finish()


def _check_format(line: bytes) -> None:
    """A login page or `ok` must not pass for a page that merely lacks a series, or ifAbsent would apply."""
    if not _AFTER_NAME.fullmatch(_LEADING_NAME.sub(b"", line, count=1)) or line[:1] in b"+-.0123456789":
        raise FetchError(
            "the answer is not in Prometheus' text format or OpenMetrics; check the port and path"
        )


def _labels(inside: bytes) -> tuple[str, Labels]:
    """What is between the braces: the series' name, if it is there, and the labels."""
    text = inside.decode(errors="replace").rstrip(" \t")
    labels: dict[str, str] = {}
    position = 0
    while position < len(text):
        found = _LABEL.match(text, position)
        if not found or (found[1] and found[3] is None):
            return "", UNREADABLE
        position = found.end()
        name = found[1] or _unescaped(found[2])
        if found[3] is None:
            labels["__name__"] = name
        elif found[3]:
            labels[name] = _unescaped(found[3])
    return labels.pop("__name__", ""), tuple(sorted(labels.items()))


_cached_labels = lru_cache(maxsize=4096)(_labels)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1].replace("n", "\n"), text) if "\\" in text else text


def _escaped(name: str) -> bytes:
    return name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").encode()
