import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.api.base import Resource, Spec
from rheostat.api.status import Ready, Waiting
from rheostat.metrics.merged import MergedSources
from rheostat.metrics.samples import NO_SAMPLE, Sample
from rheostat.metrics.targets import SINGLE_TARGET, TargetSet
from rheostat.providers.health import StatusDebounce, health
from tests.support.scaling import Harness
from tests.support.sources import policy
from tests.support.workloads import vllm_page


class Watched:
    """Holds a target set whose samples go stale after 6 s, and a policy's view of it."""

    def __init__(self, **spec):
        self.view = MergedSources(lambda: None)
        self.targets = TargetSet(policy(**(spec or {"preset": "vllm"})))
        self.view.bind({"web": self.targets})

    def scrape(self, pod, now, page=None, **values):
        target = self.targets.add(pod, pod)
        page = vllm_page(**values) if page is None else page
        self.targets.record(target, target.sampler.read_page(self.targets.policy, page.encode(), now))


_REDUCE = {"sum": sum, "avg": lambda values: sum(values) / len(values), "min": min, "max": max}
_VALUES = st.floats(-1e300, 1e300) | st.sampled_from([0.0, 0.1, 0.2, None])
_STEPS = st.tuples(st.sampled_from(["record", "record", "fail", "remove"]), st.sampled_from("abc"), _VALUES)


@pytest.mark.parametrize("how", _REDUCE)
@given(st.lists(st.tuples(_STEPS, st.integers(0, 4)), max_size=25))
def test_the_value_is_always_exactly_that_of_the_fresh_samples(how, history):
    targets = TargetSet(policy(metrics=[{"name": "m", "series": "x", "acrossPods": how}]))
    now, last = 0, {}
    for (step, pod, value), pause in history:
        now += pause
        target = targets.add(pod, pod)
        last.setdefault(pod, (None, now))
        if step == "record":
            targets.record(target, Sample({} if value is None else {"m": value}, taken_at=now))
            last[pod] = (value, now)
        elif step == "fail":
            targets.fail(target, "down")
        else:
            targets.remove(pod)
            del last[pod]
        targets.expire(now)
        known = [Fraction(value) for value, at in last.values() if value is not None and now < at + 6]
        reading = targets.reading("m")
        assert reading.value == (float(_REDUCE[how](known)) if known else None)
        assert reading.partial == (0 < len(known) < len(last))
        assert reading.no_pods == (not last)
        assert bool(reading.why) == (not known or reading.partial)


def test_a_failed_scrape_keeps_the_sample_until_it_is_stale():
    web = Watched()
    web.scrape("a", 0, queue=2)
    web.scrape("b", 3, queue=5)
    web.targets.fail(web.targets.active["a"], "no answer")
    queue = web.view.take(5.9)["queue"]
    assert (queue.value, queue.partial, queue.taken_at, queue.stale_at) == (7, False, 0, 6)
    queue = web.view.take(6)["queue"]
    assert (queue.value, queue.partial, queue.why) == (5, True, "pod a: no answer")
    assert web.view.pod("a") is NO_SAMPLE
    queue = web.view.take(9)["queue"]
    assert (queue.value, queue.no_pods, queue.stale_at) == (None, False, math.inf)


def test_a_silent_pod_is_not_idle_because_another_keeps_answering():
    web = Watched(preset="vllm", staleAfter="1h")
    harness = Harness({"idle": {"when": "metrics.queue == 0", "for": "1m"}}, replicas=2)

    def count_after_a_scrape_of(pod):
        web.scrape(pod, harness.at + 1, queue=0)
        return harness.step(queue=web.view.take(harness.at + 1)["queue"])

    assert {count_after_a_scrape_of(pod) for pod in "a" + "b" * 200} == {2}
    assert count_after_a_scrape_of("a") == 0


def test_a_scrape_that_answers_after_its_pod_was_deleted_is_dropped():
    targets = Watched().targets
    target = targets.add("a", "a")
    targets.remove("a")
    targets.record(target, Sample({"queue": 9}, taken_at=0))
    targets.fail(target, "down")
    assert targets.reading("queue").no_pods


def test_pods_that_have_not_been_listed_are_not_no_pods():
    targets = Watched().targets
    targets.set_discovery_error("cannot list pods")
    assert not targets.reading("queue").no_pods


def test_a_counter_that_moved_between_two_looks_is_not_lost():
    web = Watched()
    for now in (0, 1):
        web.scrape("a", now, requests=5)
    web.view.take(1)
    for now in (2, 3):
        web.scrape("a", now, requests=6)
    requests = web.view.take(3)["requests"]
    assert (requests.value, requests.lowest, requests.highest, requests.interrupted) == (0, 0, 1, False)
    assert web.view.take(3)["requests"].highest == 0


def test_a_counter_that_moved_during_an_outage_is_not_lost_and_neither_is_the_outage():
    web = Watched()
    for now in (0, 1):
        web.scrape("a", now, requests=5)
    web.view.take(1)
    web.targets.expire(50)
    web.scrape("a", 101, requests=6)
    requests = web.view.take(101)["requests"]
    assert (requests.value, requests.interrupted) == (0.01, True)
    assert not web.view.take(101)["requests"].interrupted


def test_an_edit_keeps_the_values_and_counters_that_mean_the_same():
    web = Watched()
    web.scrape("a", 0, queue=2, running=3, requests=5)
    web.targets.redefine(policy(preset="vllm", metrics="[{name: queue, series: other}]"))
    readings = web.view.take(0)
    assert (readings["queue"].value, readings["running"].value) == (None, 3)
    web.scrape("a", 1, requests=7)
    assert web.view.take(1)["requests"].value == 2


def test_a_view_merges_sources_for_each_pod():
    web = Watched()
    shared = TargetSet(policy(http={"url": "http://queue"}, metrics="[{name: backlog, value: body}]"))
    web.view.bind({"web": web.targets, "shared": shared})
    web.scrape("a", 0, queue=2)
    assert "backlog" not in web.view.pod("a").metrics
    shared.record(shared.add(SINGLE_TARGET, SINGLE_TARGET), Sample({"backlog": 8}, taken_at=0))
    assert web.view.pod("a").metrics.items() >= {"queue": 2, "backlog": 8}.items()
    assert web.view.pod("a") is web.view.pod("a")
    assert web.view.pod("stranger").metrics == {"backlog": 8}
    web.scrape("a", 1, queue=3)
    assert web.view.pod("a").metrics["queue"] == 3
    assert [(row["source"], row["pod"]) for row in web.view.explain(1)] == [("web", "a"), ("shared", "")]


def test_a_name_that_two_sources_define_is_reported_and_unknown():
    web, other = Watched(), Watched(metrics="[{name: queue, series: x}]")
    web.view.bind({"web": web.targets, "other": other.targets})
    web.scrape("a", 0, queue=2, running=1)
    assert (
        web.view.problem().message == "the MetricSources web and other both define metrics.queue; rename one"
    )
    assert [web.view.take(0)[name].value for name in ("queue", "running")] == [None, 1]
    assert "queue" not in web.view.pod("a").metrics


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (("metrics", "qeue"), "no source defines metrics.qeue; did you mean queue?"),
        (("target", "sets", "adapter"), "no source defines sets.adapter; did you mean adapters?"),
        (
            ("metrics", "zz"),
            "no source defines metrics.zz; the choices are kvCache, queue, requests, running",
        ),
        *((fine, None) for fine in (("metrics",), ("target",), ("target", "metrics", "queue"), ("now",))),
    ],
)
def test_an_unknown_name_is_reported_with_the_nearest(read, message):
    assert Watched().view.problem([read]) == (message and Waiting("UnknownMetric", message))


def test_health_does_not_count_a_new_pod_or_a_first_sample_as_a_fault():
    web = Watched()
    web.targets.add("a", "a")
    assert health(web.targets) is None
    web.scrape("b", 0)
    assert health(web.targets).reason == "Measuring"


def test_a_preset_is_unready_only_when_it_finds_nothing():
    web = Watched()
    web.scrape("a", 0, "vllm:num_requests_waiting 1")
    assert isinstance(health(web.targets), Ready)
    web.scrape("a", 1, "sglang:num_queue_reqs 1")
    assert health(web.targets) == Waiting(
        "MetricUnknown", "queue is unknown: pod a: the page has no series vllm:num_requests_waiting"
    )


def test_health_that_keeps_changing_stays_at_its_worst_until_it_has_calmed():
    web, debounce, reports = Watched(metrics=[{"name": "m", "series": "x"}]), StatusDebounce(), []
    resource = Resource(spec=Spec())
    for now in range(0, 800, 2):
        web.scrape("a", now, "x NaN" if now < 600 and now % 4 else "x 1")
        outcome = health(web.targets)
        if not debounce.delay(now, outcome, web.targets, resource) and (
            not reports or reports[-1][1] != outcome.reason
        ):
            reports.append((now, outcome.reason))
    assert [now for now, _ in reports] == [0, 2, 4, 6, 8, 10, 12, 14, 616]
    assert [reason for _, reason in reports[-2:]] == ["MetricUnknown", "Measuring"]
