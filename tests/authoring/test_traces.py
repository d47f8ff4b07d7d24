import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from rheostat.authoring.simulation.csv_reader import CsvOptions, read_arrivals, read_trace
from rheostat.authoring.simulation.trace import BadTrace, Trace, peaks

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC).timestamp()
CLEAN = "time,queue\n2026-01-31T12:00:00Z,1.5\n2026-01-31T12:00:01Z,\n2026-01-31T12:00:02Z,1200\n"


def read(text, **options):
    return read_trace(text.encode() if isinstance(text, str) else text, ["queue"], CsvOptions(**options))


def rows(trace):
    values = [None if math.isnan(value) else value for value in trace.columns["queue"]]
    return [(time - NOON, value) for time, value in zip(trace.times, values, strict=True)]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("Z,\n", "Z,\u2013\n").encode("utf-16-be"),
        ("Übersicht\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("Z,\n", "Z,\u2013\n").encode("cp1252"),
        CLEAN.replace("Z,\n", "Z,\u2013\n"),
        ("Bericht für Köln\n" + CLEAN).encode("cp850"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200.00"'),
        "Queue report,\nDate,2026-02-01\n,\n" + CLEAN.replace("\n", "\n\n") + ",\n",
        'sep=,\n"Time","Queue"\n'
        "2026-01-31 12:00:00,1.50\n2026-01-31 12:00:01,undefined\n2026-01-31 12:00:02,1.20 K",
        "queue, host, TIMESTAMP\n1200, a, 1769860802000\nNaN, a, 1769860801000\n1.5, a, 1769860800000\n",
        "Date,Time,queue\n1/31/26,12:00:00 PM,150%\n1/31/26,12:00:01 PM\n1/31/26,12:00:02 PM,1.2E+03\n",
        CLEAN + CLEAN,
        f"```csv\n{CLEAN}# A comment, with a comma\n```\n".replace("1200", "\uff11\uff12\uff10\uff10"),
        "queue,time\n1.5,1769860800\n#DIV/0!,1769860801\n1200,1769860802\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(saved):
    assert rows(read(saved)) == [(0, 1.5), (1, None), (2, 1200)]


@pytest.mark.parametrize(
    "time",
    [
        "2026-01-31T13:00:00+01:00",
        "2026-01-31t12:00:00z",
        "2026-01-31 12:00:00.0000000",
        "2026-01-31 12:00:00 +0000 UTC",
        "2026/1/31 12:00",
        "31.01.2026 12:00:00",
        "31/01/2026 12:00",
        "Jan 31, 2026, 12:00 PM",
        "31-Jan-26 12:00",
        "Sat, 31 Jan 2026 12:00:00 GMT",
        "[31/Jan/2026:07:00:00 -0500]",
        "1769860800",
        "1769860800000000000",
        "46053.5",
    ],
)
def test_each_spelling_of_a_time_is_the_same_moment(time):
    assert rows(read(f'time,queue\n"{time}",1\n')) == [(0, 1)]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 0, "no row names a column 'time'"),
        ("time,queue\n", 1, "no row below"),
        ("time,queues\n0,1\n", 1, "did you mean queues?"),
        ("time,queue,queue\n0,1,2\n", 1, "2 columns"),
        ("time,queue\n01/02/2026 10:00,1\n", 2, "--day-first"),
        ('time,queue\n0,1\n1,"1,234"\n', 3, "--decimal-comma"),
        ("time;queue\n0;1.234\n", 2, "--decimal-comma"),
        ("time;queue\n0;1,5\n1;2.5\n", 3, "decimal mark"),
        ("time,queue\n0,1,5\n", 2, "more cells"),
        ("time,queue\n0,1_0\n", 2, "plain numbers"),
        ("time,queue\n0,250 ms\n", 2, "Formatted data"),
        ("time,queue\n0,1\n\n0,2\n", 4, "line 2 has other values"),
        ("time,queue\n2026-01-31,1\nTotal,1\n", 3, "'Total' is not a time"),
        ("time,queue\n1769860800,1\n1769860801000,1\n", 3, "unit of the others"),
        ("time,queue\n0001-01-01,1\n", 2, "1970"),
        ('time,queue,note\n0,1,"open\n1,2,\n2,3,\n', 2, "quote"),
        (b"PK\x03\x04", 0, "workbook"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(text, line, message):
    with pytest.raises(BadTrace) as raised:
        read(text)
    assert message in str(raised.value)
    assert raised.value.line == line


def test_the_user_settles_what_a_file_leaves_open():
    text = 'at,"sum(waiting)"\n01/02/2026 13:00,"1,234"\n'
    names = {"time_column": "at", "columns": {"queue": "sum(waiting)"}, "zone": ZoneInfo("Europe/Berlin")}
    assert rows(read(text, day_first=True, decimal_mark=",", **names)) == [(86_400, 1.234)]
    assert rows(read(text, day_first=False, decimal_mark=".", **names)) == [(-29 * 86_400, 1234)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "clock", [("01:30", "02:00", "02:30", "02:00", "02:30", "03:00"), ("01:00", "02:00", "02:00", "03:00")]
)
def test_the_hour_that_comes_twice_is_told_apart(order, clock):
    lines = [f"2026-10-25 {time},{index}" for index, time in enumerate(clock)][::order]
    trace = read("\n".join(["time,queue", *lines]), zone=ZoneInfo("Europe/Berlin"))
    assert list(trace.columns["queue"]) == list(range(len(clock)))
    assert len({later - earlier for earlier, later in zip(trace.times, trace.times[1:], strict=False)}) == 1


def test_arrivals_become_the_rate_of_the_step_that_has_just_ended():
    trace = read_arrivals(b"time,path\n105.9,/\n100.5,/\n100.5,/\n101.9,/\n", 2.0, CsvOptions())
    assert (list(trace.times), list(trace.columns["requests"])) == ([102, 104, 106], [1.5, 0, 0.5])


def test_too_much_is_refused():
    with pytest.raises(BadTrace, match="raise --step"):
        read_arrivals(b"time\n2020-01-01\n2026-01-01\n", 1.0, CsvOptions())
    with pytest.raises(BadTrace, match="more than 2 rows"):
        read_trace(CLEAN.encode(), ["queue"], CsvOptions(), row_limit=2)


def test_a_chart_loses_no_peak_and_holds_values_over_gaps():
    trace = Trace([0, 1, 2, 35, 45, 60], {})
    assert repr(peaks(trace, [1, 9, 2, 0, math.nan, 3], 6)) == "[9, 2, 2, 2, 0, 3]"
