import itertools
import math
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.metrics.window import new_window

AGGREGATES = ["avg", "min", "max", "p50", "p90", "p99"]


def rescan(samples, length, aggregate):
    """Returns the aggregate by its definition: a sample holds until the next, within the last `length`."""
    end, latest = samples[-1]
    spans = [
        (value, until - max(at, end - length))
        for (at, value), (until, _) in itertools.pairwise(samples)
        if value is not None and until > end - length
    ]
    total = sum(weight for _, weight in spans)
    if latest is None or not total:
        return latest
    if aggregate == "avg":
        return sum(value * weight for value, weight in spans) / total
    if aggregate in ("min", "max"):
        return {"min": min, "max": max}[aggregate](latest, *(value for value, _ in spans))
    seen = 0
    for value, weight in sorted(spans):
        seen += weight
        if seen * 100 >= total * int(aggregate[1:]):
            return value
    raise AssertionError


@given(
    st.sampled_from(AGGREGATES),
    st.integers(1, 120),
    st.lists(st.tuples(st.integers(1, 40), st.none() | st.integers(-9, 9).map(float)), max_size=60),
)
def test_it_agrees_with_a_rescan(aggregate, length, steps):
    window, samples, at = new_window(length, aggregate), [], 0
    for gap, value in steps:
        at += gap
        samples.append((at, value))
        window.add(at, value)
        assert window.read() == pytest.approx(rescan(samples, length, aggregate))


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("length", [2, 3600])
def test_two_thousand_samples_a_second_stay_close_to_a_rescan(aggregate, length):
    generator = random.Random(1)
    samples = [(index / 2000, generator.uniform(10, 100)) for index in range(10_000)]
    window = new_window(length, aggregate)
    for sample in samples:
        window.add(*sample)
    assert window.read() == pytest.approx(rescan(samples, length, aggregate), rel=0.03)


@pytest.mark.parametrize(("aggregate", "length"), [("avg", 10), ("p95", 10), ("avg", 1e6), ("p95", 1e6)])
def test_memory_stops_growing(aggregate, length):
    generator, window = random.Random(2), new_window(length, aggregate)

    def fill(start):
        for index in range(start, start + 5000):
            window.add(index / 100, generator.random())
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first = fill(0)
        assert fill(5000) - first < 150_000 * (length == 10) + 10_000
    finally:
        tracemalloc.stop()


def test_a_burst_of_samples_weighs_only_its_time():
    window = new_window(10, "avg")
    window.add(0, 0.0)
    for index in range(100):
        window.add(9 + index / 100, 100.0)
    window.add(10, 100.0)
    assert window.read() == pytest.approx(10)


def test_a_huge_value_leaves_no_trace():
    window = new_window(5, "avg")
    for at, value in enumerate([0.1, 1e300, *[0.1] * 6]):
        window.add(at, value)
    assert window.read() == 0.1


def test_values_of_every_magnitude_fit_in_one_slice():
    window = new_window(1e9, "p50")
    for exponent in range(-1000, 1024):
        window.add(exponent, math.ldexp(1.99, exponent))
        window.add(exponent + 0.5, -math.ldexp(1, exponent))
    assert math.isfinite(window.read())


@pytest.mark.parametrize("bad_reading", [{"value": None}, {"value": 1.0, "partial": True}])
def test_after_any_doubt_it_must_be_observed_in_full_again(bad_reading):
    window = new_window(10, "avg")
    window.add(0, 1.0)
    window.add(10, 1.0)
    assert window.missing == 0
    window.add(11, **bad_reading)
    window.add(12, 1.0)
    window.add(21, 1.0)
    assert window.missing == 1
