"""Checks the metrics of histograms, from pods' pages to what a policy reads."""

import math
import random
import tracemalloc

import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st

from rheostat.metrics.buckets import BOUND_LIMIT, LAYOUT_LIMIT
from rheostat.metrics.coverage import DRAINING, NOT_READY, Coverage
from rheostat.metrics.merged import MergedSources, check_names
from rheostat.metrics.targets import TargetSet
from rheostat.providers.health import health
from tests.support.prometheus import prometheus
from tests.support.sources import policy
from tests.support.workloads import vllm_page

BOUNDS = (1, 2, 4)


def page(*observations, bounds=BOUNDS, name="h", labels=""):
    """Returns the buckets of a histogram that has made these observations."""
    return "".join(
        f'{name}_bucket{{{labels}le="{bound}"}} {sum(seen <= float(bound) for seen in observations)}\n'
        for bound in (*bounds, "+Inf")
    )


class Fleet:
    """Scrapes pages into a source whose metric `m` is by default the median of `h` over ten seconds."""

    def __init__(self, spec=None, **metric):
        subject = {} if metric.keys() & {"fromPreset", "histogram"} else {"histogram": "h"}
        median = {} if "above" in metric else {"quantile": 0.5}
        self.metric = {"name": "m", "over": "10s"} | subject | median | metric
        self.targets = TargetSet(policy(metrics=[self.metric], **(spec or {})))

    def scrape(self, now, new=False, **pages):
        for pod, text in pages.items():
            target = self.targets.add(pod, pod, now, new=new)
            self.targets.record(target, target.sampler.read_page(self.targets.policy, text.encode(), now))
        self.targets.expire(now)
        return self.targets.reading("m", now)

    def observe(self, bounds=BOUNDS, **observations):
        """Lets each pod make its observations during one whole period, and returns the reading."""
        self.scrape(0, **dict.fromkeys(observations, page(bounds=bounds)))
        return self.scrape(10, **{pod: page(*seen, bounds=bounds) for pod, seen in observations.items()})


def test_a_quantile_over_pods_is_that_of_prometheus():
    chance = random.Random(1)
    with prometheus() as server:
        for _ in range(150):
            bounds = sorted(chance.sample([-3, -0.5, 0, 0.1, 0.25, 1, 2.5, 10], chance.randint(1, 6)))
            quantile = chance.choice([0.01, 0.25, 0.5, 0.9, 0.95, 0.999, 1])
            pods = {pod: [chance.gauss(1, 3) for _ in range(chance.randint(1, 12))] for pod in "abc"}
            series = " or ".join(
                f"label_replace(label_replace(vector({sum(value <= float(bound) for value in seen)}), "
                f'"le", "{bound}", "", ""), "pod", "{pod}", "", "")'
                for pod, seen in pods.items()
                for bound in (*bounds, "+Inf")
            )
            query = {"query": f"histogram_quantile({quantile}, sum by (le) ({series}))"}
            answer = urllib3.request("GET", f"{server.urls['api']}/api/v1/query", fields=query).json()
            expected = float(answer["data"]["result"][0]["value"][1])
            assert Fleet(quantile=quantile).observe(bounds, **pods).value == pytest.approx(expected), query


_STEPS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from(["go on", "go on", "leave"]),
    st.lists(st.floats(0, 6), max_size=4),
)


@given(st.lists(_STEPS, max_size=30))
def test_pods_that_come_and_go_count_as_one_pod_with_all_their_observations(steps):
    fleet, seen = Fleet({"staleAfter": "1h"}, over="1h", quantile=0.9), {}
    for now, (pod, action, observations) in enumerate(steps):
        if action == "leave":
            fleet.targets.remove(pod)
            seen.pop(pod, None)
        else:
            seen[pod] = seen[pod] + observations if pod in seen else []
            fleet.scrape(now, **{pod: page(9, 9, *seen[pod])})
        everything = [value for values in seen.values() for value in values]
        assert fleet.targets.reading("m").value == Fleet(quantile=0.9).observe(a=everything).value


@given(st.lists(st.tuples(st.floats(0.01, 3), st.integers(0, 5)), min_size=1, max_size=60))
def test_the_period_is_over_long_to_within_a_slice_and_ends_empty(steps):
    fleet, now, times = Fleet(above=1), 0, []
    fleet.scrape(0, a=page())
    slack = max(1, *(pause for pause, _ in steps))
    for pause, count in steps:
        now += pause
        times += [now] * count
        counted = fleet.scrape(now, a=page(*[3] * len(times))).value * min(now, 10)
        assert sum(at > now - 10 + slack for at in times) <= counted + 1e-6
        assert sum(at > now - 10 - slack for at in times) >= counted - 1e-6
    assert fleet.scrape(now + 10, a=page(*[3] * len(times))).value == 0


@pytest.mark.parametrize(("quantile", "expected"), [(0, 1), (0.5, 2), (1, 4)])
def test_a_quantile_stays_within_the_finite_buckets_that_have_observations(quantile, expected):
    assert Fleet(quantile=quantile).observe(a=[1.5, 100]).value == expected


@pytest.mark.parametrize(("bound", "count"), [(2, 3), (3, 2), (0.5, 4.5), (0, 5), (-1, 5), (4, 1), (50, 1)])
def test_above_interpolates_in_a_bucket_and_counts_all_beyond_the_last(bound, count):
    assert Fleet(above=bound).observe(a=[0.5, 1.5, 3], b=[3, 9]).value == pytest.approx(count / 10)


def test_series_are_added_up_and_selected_by_label():
    def both(fast, slow):
        return page(*fast, labels='path="/a",') + page(*slow, labels='path="/b",')

    for selector, expected in [("h", 0.75), ('h{path="/b"}', 3), (["gone", "h"], 0.75)]:
        fleet = Fleet(histogram=selector)
        fleet.scrape(0, a=both([], [9]))
        assert fleet.scrape(10, a=both([1, 1], [9, 3])).value == expected


def test_an_idle_pod_has_no_value_of_its_own_and_leaves_the_quantile_whole():
    fleet, view = Fleet(), MergedSources(lambda: None)
    view.bind({"web": fleet.targets})
    reading = fleet.observe(a=[3], b=[], c=[1, 1, 1])
    assert (reading.value, reading.partial) == (pytest.approx(2 / 3), False)
    assert [view.pod(pod).metrics.get("m") for pod in "abc"] == [3, None, 0.5]
    assert health(fleet.targets).reason == "Measuring"
    assert [row["metrics.m"] for row in fleet.targets.sample_rows(10)] == [3, None, 0.5]


@pytest.mark.parametrize("if_absent", [None, 7])
def test_a_period_without_observations_is_absent(if_absent):
    fleet = Fleet(ifAbsent=if_absent)
    assert fleet.observe(a=[1.5], b=[]).value == 1.5
    assert fleet.scrape(19, a=page(1.5), b=page()).value == 1.5
    reading = fleet.scrape(20, a=page(1.5), b=page())
    assert (reading.value, reading.partial) == (if_absent, False)
    assert ("no observations" in reading.why) == (if_absent is None)
    assert fleet.scrape(60).value is None


def test_a_page_without_the_histogram_is_absent_and_its_first_observations_count():
    strict, lenient = Fleet(), Fleet(ifAbsent=0)
    for fleet in (strict, lenient):
        fleet.scrape(0, a=page(), b="up 1")
        assert fleet.scrape(10, a=page(1), b="up 1").partial == (fleet is strict)
        assert ("pod b: the page has no series h_bucket" in fleet.targets.reading("m").why) == (
            fleet is strict
        )
        assert fleet.scrape(12, a=page(1), b=page(3, 3, 3)).value > 2
    assert Fleet(above=1).scrape(0, a="up 1").value is None
    assert Fleet(above=1, ifAbsent=5).scrape(0, a="up 1").value == 5


def test_a_series_that_was_briefly_missing_does_not_count_its_past_again():
    fleet = Fleet(above=0, ifAbsent=0)
    for now, text in enumerate([page(*[3] * 50), "up 1", "up 1", page(*[3] * 54)]):
        reading = fleet.scrape(now, a=text)
    assert reading.value == pytest.approx(4 / 3)


def test_a_start_is_partial_for_one_period_but_a_new_pod_is_not():
    fleet = Fleet(ifAbsent=0)
    assert fleet.scrape(0, a=page(9)).value is None
    reading = fleet.scrape(5, a=page(9))
    assert (reading.value, reading.partial) == (0, True)
    assert not fleet.scrape(10, a=page(9)).partial
    assert not fleet.scrape(11, new=True, b=page()).partial
    reading = fleet.scrape(12, b=page(3))
    assert (reading.value, reading.partial) == (3, False)


@pytest.mark.parametrize(
    ("after", "count"),
    [
        (page(3), 1),
        (page(3, 3, 3, 3, 3), 5),  # The total has risen, and only the first bucket shows the reset.
        (page(3, 3, 3, 3, 3, bounds=(1.5, 5)), 5),
        (page(1, 1, 3, 2.5, bounds=(1, 2, 2.5, 4)), 1),  # Here a bucket has been added without a reset.
    ],
)
def test_a_reset_of_any_bucket_resets_its_series(after, count):
    fleet = Fleet(above=0)
    fleet.scrape(0, a=page(1, 1, 3))
    assert fleet.scrape(10, a=after).value == count / 10


def test_processes_that_answer_in_turn_make_it_unknown_and_leave_nothing_behind():
    fleet, pages = Fleet(above=0, over="1h"), [page(*[3] * 900), page(*[3] * 200)]
    for now in range(6):
        reading = fleet.scrape(now, a=pages[now % 2])
    assert reading.value is None
    assert "several processes" in reading.why
    for now in range(6, 40):
        reading = fleet.scrape(now, a=pages[1])
    assert reading.value == 0


def test_pods_with_different_bounds_are_merged_at_all_of_them():
    def quantile(wanted, old, new):
        fleet = Fleet(quantile=wanted)
        fleet.scrape(0, a=page(bounds=(2,)), b=page(bounds=(1, 4, 8)))
        return fleet.scrape(10, a=page(*old, bounds=(2,)), b=page(*new, bounds=(1, 4, 8))).value

    assert quantile(0.5, [1.5] * 4, [0.5] * 2) == pytest.approx(0.75)
    assert quantile(0.5, [1.5] * 2, [3] * 6) == pytest.approx(2)
    assert quantile(1, [100], [0.5]) == 4


@pytest.mark.parametrize(
    ("broken", "why"),
    [
        ('h_bucket{le="1"} 1\nh_bucket{le="2"} 2', "+Inf"),
        ('h_bucket{le="+Inf"} 2', "at least one other"),
        (page() + 'h_bucket{vmrange="1...2"} 2', "label le"),
        (page() + 'h_bucket{le="NaN"} 2', "label le"),
        (page() + 'h_bucket{le="-1e308"} 0', "label le"),
        (page() + 'h_bucket{le="3"} -1', "negative"),
        (page() + 'h_bucket{le="3"} 1e300', "too large"),
        (page() + 'h_bucket{le="3"} NaN', "NaN"),
        (page() + "h_bucket{le=3} 1", "cannot be read"),
        (page(bounds=range(BOUND_LIMIT + 1)), "limit of 256"),
        ("".join(page(bounds=[n], labels=f'n="{n}",') for n in range(LAYOUT_LIMIT + 1)), "16 different"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_histogram_is_unknown_and_not_absent(broken, why):
    fleet = Fleet(ifAbsent=0)
    fleet.scrape(0, a=page())
    reading = fleet.scrape(5, a=broken)
    assert reading.value is None
    assert why in reading.why
    assert fleet.scrape(10, a=page(3)).value == 3


def test_counts_that_fall_from_bucket_to_bucket_are_evened_out():
    fleet = Fleet(above=2)
    fleet.scrape(0, a=page())
    assert fleet.scrape(10, a='h_bucket{le="1"} 5\nh_bucket{le="2"} 4\nh_bucket{le="+Inf"} 6').value == 0.1


def test_too_many_layouts_among_pods_make_the_quantile_unknown_until_one_goes():
    fleet = Fleet(ifAbsent=0)
    for now, seen in [(0, []), (10, [1])]:
        reading = fleet.scrape(
            now, **{f"p{n}": page(*seen, bounds=(1, n + 2)) for n in range(LAYOUT_LIMIT + 1)}
        )
    assert reading.value is None
    assert "16 different layouts" in reading.why
    fleet.targets.remove("p0")
    assert fleet.targets.reading("m").value == 0.5


def test_bounds_that_keep_changing_start_the_period_again():
    fleet = Fleet(over="20s")
    readings = [fleet.scrape(now, a=page(1, bounds=(1, now + 2))) for now in range(LAYOUT_LIMIT + 3)]
    assert [reading.value for reading in readings[-3:]] == [0.5, None, 0.5]
    assert "16 different layouts" in readings[-2].why


def test_memory_is_bounded_at_the_shortest_interval_with_series_that_keep_changing():
    fleet = Fleet({"interval": "50ms"}, over="1m")
    tracemalloc.start()
    try:
        for step in range(1500):
            fleet.scrape(step / 20, a=page(1, 3, labels=f'id="{step}",'))
        kept = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/metrics/histograms.py")]
        )
    finally:
        tracemalloc.stop()
    assert 0 < sum(trace.size for trace in kept.traces) < 40_000


def test_a_silent_pod_makes_it_partial_unless_it_is_tolerated_as_the_slowest():
    for tolerated in (0, 1):
        fleet = Fleet({"tolerateMissing": tolerated})
        fleet.observe(a=[1] * 6, b=[3] * 2, c=[1])
        reading = fleet.scrape(16, a=page(*[1] * 6), b=page(3, 3))
        assert (reading.value, reading.partial) == (pytest.approx(2 / 3), not tolerated)
        assert (reading.estimate and reading.estimate[:2]) == (
            pytest.approx((2 / 3, 2.25)) if tolerated else None
        )


def test_unready_and_draining_pods_raise_the_high_estimate_and_surge_pods_change_nothing():
    fleet = Fleet()
    assert fleet.observe(a=[1] * 3, b=[3]).estimate is None
    assert fleet.targets.reading("m", 10, Coverage(surplus=1)).estimate is None
    assert fleet.targets.reading("m", 10, Coverage(unready=2)).estimate[1:] == (
        pytest.approx(18 / 7),
        NOT_READY,
    )
    fleet.targets.drain("b", 40)
    reading = fleet.targets.reading("m", 10)
    assert (reading.value, *reading.estimate) == (0.5, 0.5, pytest.approx(2 / 3), DRAINING)
    assert fleet.targets.reading("m", 40).estimate is None


def test_an_edit_keeps_the_observations_only_of_an_unchanged_metric():
    fleet = Fleet()
    fleet.observe(a=[3])
    fleet.targets.redefine(policy(metrics=[fleet.metric], preset="vllm"))
    assert fleet.targets.reading("m").value == fleet.scrape(11, a=page(3)).value == 3
    fleet.targets.redefine(policy(metrics=[fleet.metric | {"quantile": 0.9}], preset="vllm"))
    assert fleet.targets.reading("m").value is fleet.scrape(12, a=page(3)).value is None


def test_an_edit_makes_a_young_pod_partial_only_for_the_metrics_that_it_adds():
    fleet = Fleet(over="1h")
    fleet.scrape(0, new=True, a=page())
    assert not fleet.scrape(1, a=page(3)).partial
    for now in (2, 3):
        fleet.targets.redefine(policy(metrics=[fleet.metric, fleet.metric | {"name": "added"}]))
        assert not fleet.scrape(now, a=page(3, 3, *[3] * now)).partial
    assert fleet.targets.reading("added").partial
    fleet.targets.redefine(policy(preset="vllm"))
    fleet.targets.redefine(policy(metrics=[fleet.metric]))
    fleet.scrape(4, a=page())
    assert fleet.scrape(5, a=page(3)).partial


@pytest.mark.parametrize(
    ("preset", "histogram", "units", "counter"),
    [
        ("vllm", "vllm:time_to_first_token_seconds", 1, "vllm:generation_tokens_total"),
        ("sglang", "sglang:time_to_first_token_seconds", 1, "sglang:generation_tokens_total"),
        ("triton", "nv_inference_first_response_histogram_ms", 1000, "nv_llm_output_token_len_sum"),
    ],
)
def test_a_preset_offers_first_tokens_in_seconds_and_a_token_rate(preset, histogram, units, counter):
    latency, late = (
        Fleet({"preset": preset}, fromPreset="timeToFirstToken", **how) for how in ({}, {"above": 2})
    )
    tokens = Fleet({"preset": preset}, fromPreset="tokensPerSecond", quantile=None, over=None)
    for fleet, expected in [(latency, 2), (late, 0.1), (tokens, 50)]:
        for now, seen in [(0, []), (10, [1.5 * units, 3 * units])]:
            buckets = page(*seen, bounds=[bound * units for bound in BOUNDS], name=histogram)
            reading = fleet.scrape(now, a=f"{buckets}{counter} {now * 50}")
        assert math.isclose(reading.value, expected)


def test_a_preset_alone_neither_defines_nor_reads_what_it_offers():
    own = policy(metrics=[{"name": name, "series": "x"} for name in ("timeToFirstToken", "tokensPerSecond")])
    targets = TargetSet(policy(preset="vllm"))
    assert check_names({"preset": targets.policy, "own": own}, []) is None
    target = targets.add("a", "a")
    for now in (0, 2):
        targets.record(target, target.sampler.read_page(targets.policy, vllm_page().encode(), now))
    assert health(targets).reason == "Measuring"
    assert not any("token" in name for name in targets.policy.wanted.uses)
