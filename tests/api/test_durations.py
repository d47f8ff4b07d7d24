import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.api.units import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("50ms", 0.05),
        ("1m30s", 90),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("250µs", 0.00025),
        ("72h", 259200),
    ],
)
def test_durations_are_gos(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "5 s", "1d", "-1s", "5S", "1s\n", "s", "1e3s"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="write one like 500ms"):
        parse_duration(text)


def test_a_duration_that_go_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="292 years"):
        parse_duration("2562048h")


@given(st.integers(0, 10**10))
def test_what_is_formatted_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == pytest.approx(
        milliseconds / 1000, abs=1e-6
    )


def test_zero_parts_are_left_out():
    assert [format_duration(seconds) for seconds in (0, 0.5, 190, 3600, 3601.5)] == [
        "0s",
        "500ms",
        "3m10s",
        "1h",
        "1h1.5s",
    ]
