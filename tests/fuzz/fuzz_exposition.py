"""Fuzzes the page scanner, the series selectors and the sampler, guided by coverage.

    pip install atheris
    python -m tests.fuzz.fuzz_exposition -max_total_time=120 -timeout=5

It fails on an unexpected exception, on a value that is not finite, and on a page that reads differently
when it arrives in pieces.
"""

import contextlib
import math
import sys

import atheris

with atheris.instrument_imports(include=["rheostat.metrics"]):
    from rheostat.metrics.exposition import Scanner
    from rheostat.metrics.sampler import Sampler
    from rheostat.metrics.samples import FetchError
    from rheostat.metrics.series import parse_selector

from tests.support.sources import policy

POLICY = policy(
    metrics=[
        {"name": "gauge", "series": ['x{a=~"b.*"}', '{"y.z"}'], "reduce": "avg"},
        {"name": "rate", "series": "x", "counter": True, "ifAbsent": 0},
    ],
    sets=[{"name": "names", "series": "x", "label": "a"}],
)
# The grammar lives in regular expressions, whose branches the fuzzer cannot see, so bytes stand for tokens.
TOKENS = [
    *(
        b"\nx",
        b'\n{"y.z"',
        b'\nx{a="b"} ',
        b'a="',
        b'"} ',
        b"__name__=",
        b'"x"',
        b"=~",
        b"!=",
        b"\\x",
        b"\\u",
    ),
    *(b" 1", b" 1e308", b" -1e308", b" NaN", b" # ", b"\n# EOF", b"\xef\xbb\xbf", b"\xff", b"d800"),
    *(bytes([byte]) for byte in b'{}",= \t\r\n\\`'),
]


def scanned(page, size):
    scanner = Scanner(POLICY.wanted)
    try:
        for start in range(0, len(page), size):
            scanner.feed(page[start : start + size])
        return scanner.finish()
    except FetchError:
        return None


def check(data):
    text = b"".join(TOKENS[byte % len(TOKENS)] if byte > 127 else bytes([byte]) for byte in data)
    with contextlib.suppress(ValueError):
        assert parse_selector(text.decode(errors="replace")).name
    sampler = Sampler()
    for now, page in enumerate(text.split(b"\0")):
        whole = scanned(page, len(page) + 1)
        assert repr(whole) == repr(scanned(page, 1 + len(data) % 7))
        if whole is not None:
            sample = sampler.read_page(POLICY, whole, now)
            assert all(map(math.isfinite, sample.metrics.values()))
            assert sample.metrics.get("rate", 0) >= 0
            assert sample.metrics.keys() ^ sample.unknown.keys() == POLICY.metrics.keys()


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
