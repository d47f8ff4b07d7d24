"""A change needs evidence about the whole workload, and a sample that is newer than the count."""

import itertools
import math

import pytest

from rheostat.metrics.coverage import Coverage, Replicas, estimate
from rheostat.metrics.samples import Estimate, Reading
from tests.support.rollouts import BY_PODS, BY_ROUTER, Deployment, Loop
from tests.support.scaling import Harness

RULE = {"rules": [BY_PODS]}
WINDOWED = {"rules": [BY_PODS | {"window": "20s"}]}


def never():
    return math.inf


@pytest.mark.parametrize("spec", [RULE, WINDOWED])
def test_a_stuck_rollout_leaves_a_saturated_fleet_alone_and_says_why(spec):
    loop = Loop(Deployment(10), spec, routed=False)
    loop.run(30, callers=80)
    loop.deployment.roll_out(never)
    loop.run(20)
    assert not loop.decision.held_long
    loop.run(100)
    assert (loop.counts, len(loop.deployment.ready)) == ([10], 8)
    assert loop.decision.held_long
    assert "not Ready count as the busiest pod" in loop.decision.held


@pytest.mark.parametrize("answers", [True, False])
def test_old_pods_that_are_finishing_their_work_keep_the_count(answers):
    loop = Loop(Deployment(10, surge=1, drain=25), RULE, routed=False)
    loop.answers_while_draining = answers
    loop.run(5, callers=80)
    loop.deployment.roll_out()
    loop.run(20, callers=0)
    assert ({pod.busy for pod in loop.deployment.ready}, loop.counts) == ({0}, [10])
    assert loop.run(10) == 1


def test_a_pod_that_never_finishes_terminating_counts_only_for_its_grace_period():
    loop = Loop(Deployment(4, surge=1, drain=10**6), RULE, routed=False)
    loop.answers_while_draining = False
    loop.run(5, callers=32)
    loop.deployment.roll_out()
    assert (loop.run(25, callers=0), loop.run(10)) == (4, 1)


def test_pods_that_can_never_be_scheduled_allow_a_fall_once_the_others_are_idle():
    loop = Loop(Deployment(3, start=never), RULE, slots=1000)
    assert loop.run(60, callers=80) == 10
    assert len(loop.deployment.ready) == 3
    assert loop.run(2, callers=0) == 1


def test_the_only_ready_pod_above_its_target_keeps_the_two_that_are_not_ready():
    deployment = Deployment(1, start=never)
    deployment.scale(3)
    loop = Loop(
        deployment, {"rules": [{"name": "cpu", "replicas": "metrics.busy / 0.6"}]}, reports=lambda _: 0.9
    )
    loop.run(60)
    assert loop.counts == [3]


def test_a_queue_in_the_router_blocks_a_fall_and_a_router_source_makes_it_grow():
    blind = Loop(Deployment(6), RULE, slots=4)
    blind.run(60, callers=100)
    assert blind.counts == [6]
    assert (blind.decision.held, blind.decision.held_long) == (
        "requests for the target wait in a router",
        True,
    )
    seeing = Loop(Deployment(6), {"rules": [BY_PODS, BY_ROUTER]}, slots=4)
    assert seeing.run(60, callers=100) == 13


@pytest.mark.parametrize("window", [{}, {"window": "5s", "aggregate": "max"}])
def test_surge_pods_do_not_raise_a_count_that_follows_memory(window):
    spec = {"rules": [{"name": "memory", "replicas": "metrics.busy / 0.65", **window}]}
    deployment = Deployment(2, surge=0.5, unavailable=0, drain=5)
    loop = Loop(deployment, spec, reports=lambda _: 0.55)
    loop.run(10)
    deployment.roll_out()
    deployment.delete, finish = lambda pod: None, deployment.delete  # As with minReadySeconds.
    loop.run(10)
    assert len(deployment.ready) == 3
    deployment.delete = finish
    loop.run(30)
    assert loop.counts == [2]


def test_an_average_is_not_diluted_by_new_pods_while_the_old_ones_drain():
    spec = {"rules": [{"name": "load", "replicas": "replicas * metrics.busy / 8.0"}]}
    loop = Loop(Deployment(10, surge=1, drain=25), spec, across="avg", routed=False)
    loop.run(5, callers=80)
    loop.deployment.roll_out()
    loop.run(20)
    assert loop.counts == [10]


def test_a_rule_on_ready_replicas_does_not_fall_for_lack_of_them():
    harness = Harness(
        {"rules": [{"name": "value", "replicas": "metrics.queue / 10.0 * readyReplicas"}]}, replicas=6
    )
    harness.ready = 0
    assert harness.run(60, queue=50) == 6
    assert harness.step(queue=0) == 1


def test_pod_churn_does_not_keep_a_window_from_filling():
    loop = Loop(Deployment(8), WINDOWED)
    for _ in range(3):
        loop.run(10)
        loop.deployment.delete(loop.deployment.ready[0])
    assert loop.counts == [8, 1]


@pytest.mark.parametrize(("tolerated", "falls"), [(0, False), (1, True), ("2%", True), ("1%", False)])
def test_one_hanging_pod_blocks_a_fall_unless_it_is_tolerated(tolerated, falls):
    loop = Loop(Deployment(50), WINDOWED, tolerateMissing=tolerated)
    loop.deployment.pods[7].silent = True
    loop.run(60)
    assert loop.counts[:2] == ([50, 1] if falls else [50])


def test_a_tolerated_pod_counts_as_the_busiest_one():
    reports = {"pod-0": 24, "pod-1": 0, "pod-2": 0}
    loop = Loop(Deployment(10), RULE, reports=lambda pod: reports.get(pod.uid, 0), tolerateMissing=2)
    loop.deployment.pods[1].silent = loop.deployment.pods[2].silent = True
    loop.run(2)
    assert loop.counts == [10, 9]


def test_a_cap_from_a_sum_over_pods_does_not_rest_on_half_of_them():
    harness = Harness({"rules": [{"name": "cap", "replicas": "20", "atMost": "metrics.busy"}]}, replicas=10)
    assert harness.step(busy=Reading(4.0, estimate=Estimate(4.0, 9.0, "some drain"))) == 9


def test_a_draining_pod_s_work_keeps_the_target_awake():
    harness = Harness({"idle": {"when": "metrics.busy == 0", "for": "2s"}})
    assert harness.run(10, busy=Reading(0.0, estimate=Estimate(0.0, 3.0, "some drain"))) == 1
    assert harness.run(4, busy=0) == 0


@pytest.mark.parametrize(
    ("rule", "counts"),
    [
        ({"when": "metrics.load > 0", "replicas": "replicas + 1.0"}, [9, 10, 11]),
        ({"when": "metrics.load > 0", "replicas": "readyReplicas + 1.0"}, [9, 10, 11]),
        ({"when": "metrics.load > 0", "replicas": "replicas - 1.0"}, [7, 6, 5]),
        ({"replicas": "replicas * metrics.load"}, [16, 32, 64]),
        ({"replicas": "replicas / metrics.load"}, [4, 2, 1]),
    ],
)
def test_a_rule_that_reads_the_count_takes_one_step_for_each_sample(rule, counts):
    harness = Harness({"rules": [{"name": "step", **rule}]}, replicas=8)
    for second in range(1, 181):
        harness.step(load=Reading(2.0, taken_at=(second - 1) // 60 * 60 + 1))
        assert not harness.decision.held_long
    assert harness.changes == list(zip((1, 61, 121), counts, strict=True))


def test_short_holds_that_keep_stabilization_going_add_up_to_a_long_one():
    spec = {"rules": [{"name": "load", "replicas": "metrics.load"}], "behavior": {}}
    harness, partial = Harness(spec, replicas=8), Reading(1.0, partial=True, why="pod a: no answer")
    for load in itertools.islice(itertools.cycle([partial] + [1] * 99), 400):
        harness.step(load=load)
    assert (harness.replicas, harness.decision.held_long) == (8, True)
    assert (harness.run(300, load=1), harness.decision.held) == (1, "")


@pytest.mark.parametrize("window", ["60s", "10m"])
def test_an_ordinary_hold_and_the_stabilization_after_it_are_not_a_long_hold(window):
    harness = Harness(
        {"rules": [{"name": "load", "window": window, "replicas": "metrics.load"}], "behavior": {}},
        replicas=8,
    )
    while harness.step(load=1) == 8:
        assert not harness.decision.held_long


def test_surge_pods_do_not_lower_a_count_that_follows_free_slots():
    spec = {"rules": [{"name": "free", "replicas": "replicas - metrics.busy / 8.0"}]}
    spec["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": 2}}  # Until the new pods are scraped.
    deployment = Deployment(10, unavailable=0)
    loop = Loop(deployment, spec, reports=lambda pod: 8 - pod.busy)
    loop.run(5, callers=80)
    deployment.roll_out()
    deployment.delete = lambda pod: None
    loop.run(20)
    assert (len(deployment.ready), loop.counts) == (13, [10])


def test_surge_pods_that_have_lost_their_readiness_do_not_hide_a_need_for_more():
    pods = {f"old-{number}": 13.0 for number in range(8)} | {f"new-{number}": 0.0 for number in range(5)}
    coverage = Coverage.of(Replicas(10, 8, {uid: uid.startswith("old") for uid in pods}), pods)
    assert estimate("sum", 104.0, pods, [], [], coverage).low == 104


def test_the_first_new_pod_after_all_were_lost_is_no_evidence_until_traffic_could_reach_it():
    starts = iter([2] + [60] * 99)
    loop = Loop(Deployment(10, start=lambda: next(starts)), RULE, routed=False)
    loop.run(5, callers=80)
    for pod in loop.deployment.ready:
        loop.deployment.delete(pod)
    loop.run(4, callers=0)
    assert len(loop.deployment.ready) == 1
    assert loop.run(30, callers=80) == 10


def test_an_average_from_elsewhere_times_the_ready_replicas_survives_a_stuck_rollout():
    harness = Harness(
        {"rules": [{"name": "load", "replicas": "metrics.average * readyReplicas / 8.0"}]}, replicas=10
    )
    harness.ready = 8
    assert harness.run(60, average=8) == 10


def test_a_source_of_other_pods_ignores_the_target_s_rollout():
    assert Coverage.of(Replicas(10, 3, {"app-1": True, "app-2": False}), {"ingress-1"}) == Coverage()
