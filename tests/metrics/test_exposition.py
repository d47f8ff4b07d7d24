import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Metric, exposition, parser
from prometheus_client.openmetrics import exposition as open_metrics
from prometheus_client.openmetrics import parser as open_metrics_parser

from rheostat.metrics.exposition import PAGE_LIMIT, SERIES_LIMIT, Scanner, WantedSeries, scan
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import UNREADABLE
from tests.support.sources import as_page


def found(page, *names):
    return scan(WantedSeries(Counter(names)), page.encode() if isinstance(page, str) else page)


_AWKWARD = st.text('ab_"\\\n{},= #n\té😀', max_size=6)
_NAMES = st.sampled_from(["foo", "foo_total", "foo_total_bytes", "a:b", "foo.bar", "foo bar", "größe"])
_LABELS = st.dictionaries(st.sampled_from(["a", "le_x", "foo", "a.b", "é"]), _AWKWARD | _NAMES, max_size=3)
_SAMPLES = st.tuples(_LABELS, st.floats(), st.none() | st.integers(0, 2**31))
_FAMILIES = st.dictionaries(
    _NAMES, st.lists(_SAMPLES, max_size=3, unique_by=lambda line: str(sorted(line[0].items()))), max_size=4
)


class Families:
    def __init__(self, families):
        self._families = families

    def collect(self):
        for name, samples in self._families.items():
            family = Metric(name, 'help with foo{a="b"} 1', "gauge")
            for labels, value, at in samples:
                family.add_sample(name, labels, value, at)
            yield family


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (exposition.generate_latest, parser.text_string_to_metric_families),
        (open_metrics.generate_latest, open_metrics_parser.text_string_to_metric_families),
    ],
    ids=["text", "openmetrics"],
)
@settings(max_examples=150)
@given(families=_FAMILIES, names=st.sets(_NAMES, min_size=1), size=st.integers(1, 200))
def test_agrees_with_prometheus_client_however_the_page_is_cut(write, read, families, names, size):
    registry = CollectorRegistry()
    registry.register(Families(families))
    page = write(registry, escaping="allow-utf-8")
    scanner = Scanner(WantedSeries(Counter(names)))
    for start in range(0, len(page), size):
        scanner.feed(page[start : start + size])
    expected = {name: series for name, series in as_page(read(page.decode())).items() if name in names}
    assert repr(scanner.finish()) == repr(expected)


def test_each_series_is_read_as_itself():
    page = 'foo_total_bytes 9\nfoo_total{a="}",b="x,y",c="\\"",d="\\\\n"} 1\nxfoo_total 8\n# foo_total 7\n'
    labels = (("a", "}"), ("b", "x,y"), ("c", '"'), ("d", "\\n"))
    assert found(page, "foo_total") == {"foo_total": {labels: 1}}


@pytest.mark.parametrize(
    "page",
    [
        'x{a="1"} 5',
        '\ufeffx{a="1"} 5\r\n\r\n',
        '\ufeff# HELP x y\r\nx{a="1"} 5\r\n',
        ' \tx \t{ a = "1" , } \t+5.0e0 \t-1500 \n',
        'x{a="1",empty=""}5.\n',
        'x{a="1"} 5 1.5 # {trace_id="} 7"} 0.2 1.5\n# EOF\n',
        '{"x",a="1"} 5\n',
        '{"a"="1", "x"} 5\n',
        '{__name__="x",a="1"} 5\n',
        'x{a="1"} 4 100\nx{a="1"} 5 200\n',
        'ok 1\nother{broken 1\n{"y",a="x"} 2\nx{a="1"} 5\nx.y 3\n',
    ],
)
def test_reads_a_line_as_exporters_write_it(page):
    assert found(page, "x") == {"x": {(("a", "1"),): 5}}


@pytest.mark.parametrize(
    "line", ["x", "x five", "x 1_0", "x 1 2 3", 'x{a="1} 2', "x{a=1} 2", "x{a} 1", "x 0x1"]
)
def test_a_broken_line_spoils_only_its_own_name(line):
    page = found(f"y 1\n{line}\n", "x", "y")
    assert page["y"] == {(): 1}
    assert math.isnan(page["x"][UNREADABLE])


@pytest.mark.parametrize(
    "page", ["<html>\nx 1\n", "ok", '{"x": 1}', "{}", "404", "Not found", b"\x1f\x8b\x08"]
)
def test_refuses_what_is_not_a_metrics_page(page):
    with pytest.raises(FetchError, match="not in Prometheus' text format"):
        found(page, "x")


@pytest.mark.parametrize("page", ["", "\n", "# HELP x nothing yet\n# EOF\n"])
def test_a_page_may_be_empty(page):
    assert found(page, "x") == {}


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        (lambda: b"y 1\n" * (PAGE_LIMIT // 4 + 1), "16 MiB"),
        (lambda: b"x 1\n" * (SERIES_LIMIT + 1), "10,000 series"),
        (lambda: b'x{a="%b"} 1\n' % (b"a" * 2**20) * 3, "2 MiB"),
        (lambda: b"y 1\n" + b"y" * 2**22, "a line is longer"),
    ],
)
def test_refuses_a_page_past_a_limit(page, complaint):
    with pytest.raises(FetchError, match=complaint):
        found(page(), "x")


def test_series_that_nobody_asks_for_do_not_count():
    assert found(b"y 1\n" * 5 * SERIES_LIMIT + b"x 2\n", "x") == {"x": {(): 2}}


@pytest.mark.parametrize("step", [1, -1])
def test_of_a_series_that_is_repeated_the_greatest_value_counts_in_either_order(step):
    lines = [b"x 0", b'x{engine=""} 7', b"y 1", b"y NaN"]
    page = scan(WantedSeries({"x": 1, "y": 1}), b"\n".join(lines[::step]))
    assert page["x"] == {(): 7}
    assert math.isnan(page["y"][()])
