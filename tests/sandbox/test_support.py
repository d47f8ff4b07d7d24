"""Checks that the helpers which other tests rely on can fail."""

import math

import pytest

from benchmarks.report import Report
from tests.support.status import BrokenStatus, check_status
from tests.support.waiting import consistently, eventually, eventually_async


def test_a_wait_that_fails_shows_what_it_waited_for_and_saw():
    with pytest.raises(AssertionError, match=r"(?s)lambda: \{\}\[.absent.\].*KeyError"):
        eventually(lambda: {}["absent"], timeout=0)


def test_a_failed_assert_is_retried_and_none_never_passes():
    answers = iter([1, 2])

    def check():
        assert next(answers) == 2
        return True

    eventually(check)
    assert next(answers, "used up") == "used up"
    with pytest.raises(AssertionError, match="None"):
        eventually(lambda: None, timeout=0)


async def test_an_asynchronous_check_is_awaited():
    async def never():
        return False

    with pytest.raises(AssertionError, match="False"):
        await eventually_async(never, timeout=0)


def test_what_stops_being_true_is_caught():
    answers = iter([True, False])
    with pytest.raises(AssertionError, match="did not last"):
        consistently(lambda: next(answers), 60)


def policy(observed=2, **states):
    common = {"reason": "Why", "lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": observed}
    conditions = [{"type": kind, "status": str(state), **common} for kind, state in states.items()]
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "MetricSource",
        "metadata": {"name": "llama", "generation": 2},
        "status": {"observedGeneration": observed, "conditions": conditions},
    }


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (policy(Stalled=True), "Ready is missing"),
        (policy(Ready=True, Stalled=True), "Ready is True beside Stalled"),
        (policy(Ready=True, Reconciling=False), "present but not True"),
        (policy(Ready=False, Stalled=True, Reconciling=True), "both present"),
        (policy(observed=3, Ready=True), "observedGeneration is 3"),
    ],
)
def test_a_status_that_breaks_kstatus_is_caught(broken, fault):
    check_status(policy(Ready=False, Stalled=True))
    with pytest.raises(BrokenStatus, match=fault):
        check_status(broken)


@pytest.mark.parametrize(
    ("value", "target", "code"),
    [
        (5, {"at_most": 5}, 0),
        (6, {"at_most": 5}, 1),
        (4, {"at_least": 5}, 1),
        (5, {"ratio_at_most": 0.5}, 0),
        (5, {"ratio_at_least": 0.6}, 1),
        (math.nan, {"at_most": 5}, 1),
    ],
)
def test_a_benchmark_that_misses_its_target_fails(capsys, value, target, code):
    report = Report("Speed")
    report.add("a figure", value, "ms", peer=("the peer", 10), **target)
    assert report.finish() == code
    assert ("MISSED" in capsys.readouterr().out) == bool(code)
