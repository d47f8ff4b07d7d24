"""Coverage-guided fuzzing of the reader of traces and request logs.

    pip install atheris
    python -m tests.fuzz.fuzz_trace -max_total_time=120 -timeout=5 -len_control=0 -max_len=48

It fails on an unexpected exception, on times that do not rise, on an infinite value, and on a trace that
reads differently once it has been written out cleanly.
"""

import contextlib
import math
import sys
from itertools import pairwise
from zoneinfo import ZoneInfo

import atheris

with atheris.instrument_imports(include=["rheostat.authoring"]):
    from rheostat.authoring.simulation.csv_reader import CsvOptions, read_arrivals, read_trace
    from rheostat.authoring.simulation.trace import BadTrace, peaks, rfc3339

HEADERS = [b"time,x\n", b"Time;X\n", b"date,time,x\n", b"x\ttimestamp\n", b"", b"\xff\xfe"]
OPTIONS = [CsvOptions(), CsvOptions(zone=ZoneInfo("Europe/Berlin"), day_first=True, decimal_mark=",")]
# The grammar lives in regular expressions, whose branches the fuzzer cannot see, so bytes stand for tokens.
_TOKENS = (
    "\n2026-10-25|\n31/01/26|\n1.2.2026|\nJan 31 2026|\n0001-01-01|\n9999-12-31|\n1769860800|\n46053.5|\n0|"
    ' 02:30|T23:59:59| 1:00 PM|Z|+23:59|.123456789|000|e99|E+308|,1|;1|,5|.5|"|%| K| GiB|NaN|\u2212|\u00a0|'
    "\u0661|\u00b2|\u017f|\u0130|time|x|\r"
)
TOKENS = _TOKENS.split("|")


def check(data):
    if len(data) < 2:
        return
    options = OPTIONS[data[1] % len(OPTIONS)]
    body = b"".join(TOKENS[byte % len(TOKENS)].encode() if byte > 127 else bytes([byte]) for byte in data[2:])
    text = HEADERS[data[0] % len(HEADERS)] + body
    with contextlib.suppress(BadTrace):
        assert sum(read_arrivals(text, 8_640_000, options).columns["requests"]) > 0
    try:
        trace = read_trace(text, ["x"], options)
    except BadTrace:
        return
    values = trace.columns["x"]
    assert all(earlier < later for earlier, later in pairwise(trace.times))
    assert not any(map(math.isinf, values))
    assert len(peaks(trace, values, 7)) == 7
    clean = "".join(f"\n{rfc3339(time)},{value!r}" for time, value in zip(trace.times, values, strict=True))
    assert repr(read_trace(f"time,x{clean}".encode(), ["x"], CsvOptions()).columns["x"]) == repr(values)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
