"""Limits of the offline tools that take too long to reach for the test suite. `make limits` runs these."""

import asyncio
import gzip
import subprocess
import sys

import pytest

from rheostat.authoring.simulation.csv_reader import CsvOptions, read_arrivals, read_trace
from rheostat.authoring.simulation.prometheus import PrometheusClient
from rheostat.authoring.simulation.trace import BadTrace
from tests.support.exporter import Exporter, response


@pytest.mark.parametrize(
    ("depth", "items", "printed"),
    [(98, 1_200_000, "errors: 0"), (1, 4_000_000, "more than 2,000,000 values")],
    ids=["2.4 MB nested 98 deep", "8 MB flat"],
)
def test_validate_needs_under_300_mb_for_a_huge_list(tmp_path, depth, items, printed):
    file = tmp_path / "list.yaml"
    file.write_text("[" * depth + "1," * items + "]" * depth)
    limited = 'ulimit -d 300000 && exec "$0" -m rheostat validate "$1"'
    done = subprocess.run(
        ["sh", "-c", limited, sys.executable, file], capture_output=True, text=True, check=False
    )
    assert printed in done.stdout, done.stderr


def test_a_trace_of_more_than_256_mib_is_refused():
    with pytest.raises(BadTrace, match="256 MiB"):
        read_trace(bytes(256 * 2**20 + 1), [], CsvOptions())


@pytest.mark.parametrize(
    ("metrics", "most"), [(1, 3_000_000), (99, 15_000_000 // 100)], ids=["rows", "cells"]
)
def test_a_trace_with_one_row_too_many_is_refused(metrics, most):
    names = [f"m{number}" for number in range(metrics)]
    data = f"time,{','.join(names)}\n".encode() + (b"1767225600" + b",1.5" * metrics + b"\n") * (most + 1)
    with pytest.raises(BadTrace, match=f"more than {most:,} rows"):
        read_trace(data, names, CsvOptions())


def test_a_log_that_spans_one_step_too_many_is_refused():
    with pytest.raises(BadTrace, match="3,000,000 steps"):
        read_arrivals(b"time\n1767225600\n%d\n" % (1767225600 + 3_000_000), 1, CsvOptions())


@pytest.mark.parametrize("mib", [65, 2048])
async def test_an_answer_of_prometheus_that_unpacks_to_more_than_64_mib_is_refused(mib):
    async with Exporter(response(gzip.compress(b" " * 2**20) * mib, content_encoding="gzip")) as server:
        with pytest.raises(BadTrace, match="64 MiB"):
            await asyncio.to_thread(PrometheusClient(server.url, {}).ask, "load", "load", [0, 1], 1)
