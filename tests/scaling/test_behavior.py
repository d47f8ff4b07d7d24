import pytest

from tests.support.scaling import Harness

LOAD = {"name": "load", "replicas": "metrics.load"}
PODS = {"type": "Pods", "value": 4, "periodSeconds": 60}
PERCENT = {"type": "Percent", "value": 10, "periodSeconds": 60}


def rig_with(replicas, up=None, down=None, rules=(LOAD,), **spec):
    behavior = {"scaleUp": up or {}, "scaleDown": {"stabilizationWindowSeconds": 0, **(down or {})}}
    return Harness({"rules": list(rules), "behavior": behavior, **spec}, replicas)


def counts(harness):
    return [count for _, count in harness.changes]


def test_by_default_it_rises_at_once_and_falls_after_five_minutes():
    harness = Harness({"rules": [LOAD], "behavior": {}})
    harness.step(load=90)
    harness.run(100, load=40)
    assert harness.decision.recheck_in == 201
    harness.run(400, load=2)
    assert harness.changes == [(1, 90), (302, 40), (402, 2)]


def test_a_start_counts_as_a_recommendation_of_the_current_count():
    harness = Harness({"rules": [LOAD], "behavior": {}}, replicas=10)
    harness.run(400, load=1)
    assert harness.changes == [(301, 1)]


def test_stabilization_both_ways_keeps_the_count_between_the_recommendations():
    window = {"stabilizationWindowSeconds": 300}
    harness = rig_with(2, window, window)
    assert [harness.step(load=3), harness.step(load=1)] == [2, 2]
    harness.run(301, load=3)
    assert harness.changes == [(303, 3)]


@pytest.mark.parametrize(
    ("select", "steps"), [("Max", [72, 64, 57, 51]), ("Min", [76, 72, 68, 64]), ("Disabled", [])]
)
def test_rate_limits_on_falling(select, steps):
    harness = rig_with(80, down={"policies": [PODS, PERCENT], "selectPolicy": select})
    harness.run(240, load=10)
    assert harness.changes == list(zip((1, 61, 121, 181), steps, strict=False))


@pytest.mark.parametrize(
    ("select", "steps"), [("Max", [14, 18, 22]), ("Min", [11, 13, 15]), ("Disabled", [])]
)
def test_rate_limits_on_rising(select, steps):
    harness = rig_with(10, up={"policies": [PODS, PERCENT], "selectPolicy": select})
    harness.run(180, load=99)
    assert counts(harness) == steps


def test_small_steps_share_one_period_s_allowance():
    harness = rig_with(1, up={"policies": [PODS]})
    assert [harness.step(load=load) for load in (3, 4, 9, 9)] == [3, 4, 5, 5]


def test_a_standby_counts_the_changes_that_the_leader_made():
    harness = rig_with(1, up={"policies": [PODS]})
    harness.obeys = False
    harness.step(load=50)
    harness.replicas = 5
    assert harness.run(59, load=50) == 5
    assert harness.step(load=50) == 9


def test_a_percentage_can_leave_zero():
    assert rig_with(0, up={"policies": [PERCENT]}, minReplicas=0).step(load=5) == 1


@pytest.mark.parametrize("tenth", [0.1, "0.1", "100m"])
def test_tolerance_is_per_direction(tenth):
    harness = rig_with(20, up={"tolerance": tenth})
    assert [harness.step(load=load) for load in (22, 19, 21)] == [20, 19, 21]


def test_tolerance_leaves_fixed_counts_exact():
    assert rig_with(20, up={"tolerance": 0.1}, rules=[{"name": "fixed", "replicas": 21}]).step() == 21
