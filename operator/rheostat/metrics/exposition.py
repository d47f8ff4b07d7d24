"""Finds the wanted series in a page in Prometheus' text format or OpenMetrics, while the page arrives.

RE2 skips all lines that are not wanted. A page therefore costs little more than a search through it, and
only the series that were found are kept. If a wanted line cannot be read, only the metrics that use its name
become unknown.
"""

import math
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import re2

from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import NAME, UNREADABLE, Labels, Series

PAGE_LIMIT = 16 * 2**20
SERIES_LIMIT = 10_000
"""This limits the series of one answer. A series counts once for each selector that has its name."""
WANTED_BYTES_LIMIT = 2 * 2**20

Page = dict[str, Series]

_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_BRACES = rb'(\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\})'
_NUMBER = rb"([-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:inf(?:inity)?+|nan)))"
_AFTER_NAME = re.compile(
    rb"[ \t]*+(?:%b[ \t]*+)?+%b(?:[ \t]++[-+.\deE]++)?+(?:[ \t]++#.*+)?+[ \t\r]*+" % (_BRACES, _NUMBER)
)
"""This matches the rest of a line: the labels, the value, a timestamp and an exemplar."""
_LABEL = re.compile(rf"[ \t]*+(?:({NAME})|{_STRING})[ \t]*+(?:=[ \t]*+{_STRING}[ \t]*+)?+(?:,|$)")
_ESCAPE = re.compile(r'\\([\\"n])')
_SAMPLE = re.compile(rb"(?:%b)?+%b" % (NAME.encode(), _AFTER_NAME.pattern))
_FIRST_SAMPLE = re.compile(rb"\n[ \t]*+([^#\s][^\n]*+)")
_CACHED_LENGTH = 512
_USUAL = rb"(\{[^\n}]*+\}|) (-?+\d++(?:\.\d++)?+(?:e[-+]?+\d++)?+)"
"""This matches the rest of nearly every line, and is much faster than `_AFTER_NAME`."""
_NEVER = rb"[^\s\S]"


class WantedSeries:
    """Matches the lines of the wanted series. `uses` gives the number of selectors for each name."""

    def __init__(self, uses: Mapping[str, int]) -> None:
        self.uses = uses
        plain = b"|".join(name.encode() for name in uses if re.fullmatch(NAME, name)) or _NEVER
        quoted = b"|".join(re2.escape(_escaped(name)) for name in uses) or _NEVER
        self.line = re.compile(
            rb'\n[ \t]*+(?:(%b)(?![\w:.-])|(?=\{[^\n]*?"(%b)"))(?:%b(?=\n|\Z)|([^\n]*+))'
            % (plain, quoted, _USUAL)
        )
        options = re2.Options()
        options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
        self.next_line = re2.compile(
            rb'\n[ \t]*(?:(?:%b)(?:[^\w:.-]|$)|\{[^\n]*?"(?:%b)")' % (plain, quoted), options
        )
        """This finds the same lines as `line`, in half the time. It is slower at taking them apart."""


@lru_cache(maxsize=256)
def wanted_series(names: tuple[str, ...]) -> WantedSeries:
    """Returns a shared matcher for these names, because thousands of sources ask for the same few series."""
    return WantedSeries(Counter(names))


class Scanner:
    """Reads one page in chunks. Both methods raise FetchError if the page is malformed or too large."""

    __slots__ = ("_checked", "_kept", "_page", "_rest", "_series", "_size", "_wanted")

    def __init__(self, wanted: WantedSeries) -> None:
        self._wanted = wanted
        self._page: Page = {}
        self._rest = bytearray(b"\n")  # This is the unfinished line, with the newline before it.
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
            if self._rest != b"\n" or not chunk.startswith(b"#"):
                self._rest += chunk[:first]
                self._scan_rest()
            self._scan(chunk, first, last)
            self._rest = bytearray(chunk[last:])
        if len(self._rest) > WANTED_BYTES_LIMIT:
            raise FetchError(f"a line is longer than the limit of {WANTED_BYTES_LIMIT // 2**20} MiB")

    def finish(self) -> Page:
        if self._rest != b"\n":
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
        search, match = self._wanted.next_line.search, self._wanted.line.match
        while start < end and (found := search(text, start, end + 1)):  # RE2 must see the newline.
            start = found.start()
            while line := match(text, start, end):
                self._add(line)
                start = line.end()
            start += 1

    def _add(self, line: re.Match[bytes]) -> None:
        """Keeps one line. If it has the usual form, it has `braces` and `number` in place of `rest`."""
        plain, quoted, braces, number, rest = line.groups()
        name = plain.decode() if plain else _unescaped(quoted.decode())
        self._series += self._wanted.uses[name]
        self._kept += len(braces) + len(number) + 1 if rest is None else len(rest)
        if self._series > SERIES_LIMIT or self._kept > WANTED_BYTES_LIMIT:
            raise FetchError(
                f"the series that are asked for exceed the limit of {SERIES_LIMIT:,} series "
                f"or {WANTED_BYTES_LIMIT // 2**20} MiB"
            )
        if rest is not None and (parts := _AFTER_NAME.fullmatch(rest)):
            braces, number = parts.groups(b"")
        inner_name, labels = "", UNREADABLE
        if braces is not None:
            inner_name, labels = (_cached_labels if len(braces) <= _CACHED_LENGTH else _labels)(braces)
        if not plain and inner_name and inner_name != name:
            name = inner_name  # The match was a label's value, and not the series' name.
            if name not in self._wanted.uses:
                return
        value = math.nan if labels is UNREADABLE else float(number)
        if (series := self._page.get(name)) is None:
            self._page[name] = {labels: value}
        # If a series is repeated, the greater value counts, so that the order of lines cannot hide work.
        elif series.setdefault(labels, value) < value or math.isnan(value):
            series[labels] = value


def scan(wanted: WantedSeries, page: bytes) -> Page:
    scanner = Scanner(wanted)
    scanner.feed(page)
    return scanner.finish()


def _check_format(line: bytes) -> None:
    """Refuses an answer whose first line is not a sample.

    Otherwise a login page would look like a metrics page that lacks a series, and `ifAbsent` would apply.
    """
    if not _SAMPLE.fullmatch(line) or line[:1] in b"+-.0123456789":
        message = "the answer is not in Prometheus' text format or OpenMetrics; check the port and path"
        raise FetchError(message)


def _labels(braces: bytes) -> tuple[str, Labels]:
    """Parses the braces and their content. Returns the series' name, if it is there, and the labels."""
    text = braces[1:-1].decode(errors="replace").rstrip(" \t")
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
