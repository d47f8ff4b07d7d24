"""Tests `idle.learn` on a made-up clock."""

import math
from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from rheostat.api.pin import Pin
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling.gaps import KEPT, cheapest_plan
from rheostat.scaling.scaler import Scaler
from tests.support.scaling import policy

START = datetime(2026, 1, 5, tzinfo=UTC)
IDLE = {"when": "metrics.work == 0", "for": "5m", "learn": {"coldStartCost": "10m"}}


class Function:
    def __init__(self):
        self.scaler = Scaler(policy({"idle": IDLE}))
        self.workload = SimulatedWorkload(self.scaler.policy, (), 0, 60, self.scaler)
        self.at = 0

    @property
    def gaps(self):
        return self.scaler.learning.gaps.state.gaps

    def hold(self, seconds, work, **around):
        """Returns the seconds awake."""
        awake = 0
        for _ in range(seconds // 10):
            self.decision = self.workload.decide(self.at, self.now, {"work": work}, **around)
            self.at, awake = self.at + 10, awake + 10 * bool(self.workload.replicas)
        return awake

    @property
    def now(self):
        return START + timedelta(seconds=self.at)

    def calls(self, *gaps):
        """Works before each gap. Returns whether each next call finds a Ready pod, and the time awake."""
        results = []
        for gap in gaps:
            self.hold(70, 1)
            awake = self.hold(gap, 0)
            results.append((bool(self.workload.ready), awake))
        return results


def test_a_regular_caller_finds_a_ready_pod_and_a_missed_call_costs_one_window():
    function = Function()
    results = function.calls(*[3600] * 10)
    assert results[:3] == [(False, 310)] * 3
    assert all(is_warm and awake < 330 for is_warm, awake in results[3:])
    assert "a regular caller is expected" in str(function.decision.holds)
    [(is_warm, awake)] = function.calls(4 * 3600)
    assert (is_warm, awake < 330) == (False, True)
    assert "From 10 gaps" in function.scaler.learning.explain(function.now).summary[0]


def test_it_stays_awake_through_gaps_that_cost_less_than_a_cold_start():
    results = Function().calls(400, 480, 420, 450, 400, 470, 3000)
    assert [is_warm for is_warm, _ in results] == [False] * 3 + [True] * 3 + [False]
    assert results[-1][1] < 700


def test_it_sleeps_soon_if_the_gaps_are_long_and_irregular():
    assert Function().calls(*(int(2000 * 1.4**n) for n in (3, 0, 5, 1, 6, 2, 4, 7)))[-1] == (False, 100)


def test_a_gap_with_a_pin_or_without_data_is_not_learned_and_unknown_never_sleeps():
    function = Function()
    function.calls(100, 100, 100)
    function.hold(70, 1)
    function.hold(50, 0)
    assert function.hold(1000, None) == 1000
    function.calls(20)
    function.hold(100, 0, pin=Pin(replicas=0, until=function.now + timedelta(hours=1), reason="test"))
    function.hold(70, 1)
    assert function.gaps == [100] * 3


def test_only_the_latest_gaps_are_kept():
    function = Function()
    function.calls(*[20] * (KEPT + 10))
    assert len(function.gaps) == KEPT


@given(st.lists(st.floats(16, 20_000), min_size=3, max_size=12), st.sampled_from([60, 600, 7200]))
def test_no_fixed_time_would_have_been_much_cheaper(gaps, cost):
    def total(keep, wake_at=math.inf, until=math.inf):
        return sum(
            min(gap, keep)
            + max(min(gap, until) - wake_at, 0)
            + cost * (gap > keep and not wake_at + 60 <= gap <= until)
            for gap in gaps
        )

    best = min(total(keep + max(keep * 0.02, 30)) for keep in gaps)
    assert total(*cheapest_plan(gaps, cost, 60, 15)) <= best + cost + len(gaps)
