import pytest

from rheostat.metrics.samples import Reading
from tests.support.scaling import NO_PODS, Harness, policy

IDLE = {"when": "metrics.requests == 0", "for": "300s"}
LOAD = {"name": "load", "replicas": "metrics.load"}
MORNING = {"name": "morning", "schedule": {"from": "00:10", "to": "00:20"}}


def test_a_long_idle_target_stays_up_for_the_whole_window_and_then_goes_straight_to_zero():
    slowly = {"scaleDown": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 1800}]}}
    harness = Harness({"idle": IDLE, "rules": [LOAD], "minReplicas": 2, "behavior": slowly}, replicas=6)
    harness.run(400, requests=0, load=6)
    assert harness.changes == [(302, 0)]


def test_only_idleness_reaches_zero():
    assert Harness({"idle": IDLE, "rules": [LOAD], "minReplicas": 0}, 3).run(9, requests=1, load=0) == 1


@pytest.mark.parametrize("later", [None, Reading(0, taken_at=1)], ids=["stale", "not yet stale"])
def test_one_idle_sample_and_then_silence_is_not_idleness(later):
    harness = Harness({"idle": IDLE})
    harness.step(requests=0)
    assert harness.run(900, requests=later) == 1


@pytest.mark.parametrize(
    "once",
    [
        1 / 60,
        None,
        Reading(0, partial=True),
        Reading(0, interrupted=True),
        Reading(0, lowest=0, highest=0.5),
    ],
    ids=["a request", "unknown", "partial", "dropped", "a request between two decisions"],
)
def test_once_a_minute_is_enough_to_stay_awake(once):
    harness = Harness({"idle": IDLE})
    for _ in range(15):
        harness.run(59, requests=0)
        harness.step(requests=once)
    assert harness.changes == []


def test_a_failed_write_keeps_the_idle_history():
    harness = Harness({"idle": IDLE})
    harness.obeys = False
    assert [harness.run(302, requests=0), harness.step(requests=0)] == [0, 0]


def test_a_failed_write_does_not_lose_a_wake():
    harness = Harness({"idle": IDLE}, replicas=0)
    harness.obeys = False
    assert [harness.step(requests=1), harness.step(requests=0)] == [1, 1]


def test_without_rules_the_count_is_left_alone_and_comes_back():
    harness = Harness({"idle": IDLE, "maxReplicas": 3}, replicas=7)
    harness.run(400, requests=0)
    harness.run(5, requests=None)
    harness.step(requests=1)
    assert harness.changes == [(302, 0), (406, 7)]


def test_after_a_restart_it_wakes_to_the_recorded_count():
    harness = Harness({"idle": IDLE}, replicas=0)
    harness.around["before_sleep"] = 4
    assert harness.step(requests=1) == 4


def test_with_rules_it_wakes_to_what_they_ask_whatever_the_behavior():
    behavior = {"scaleUp": {"stabilizationWindowSeconds": 600}}
    harness = Harness({"idle": IDLE, "rules": [LOAD], "behavior": behavior}, replicas=0)
    assert [harness.step(requests=0, load=5), harness.step(requests=1, load=5)] == [0, 5]


@pytest.mark.parametrize(("ready_after", "asleep_at"), [(100, 403), (10_000, 903)])
def test_after_waking_the_clock_starts_with_a_ready_pod_or_after_ten_minutes(ready_after, asleep_at):
    harness = Harness({"idle": IDLE}, replicas=0)
    harness.ready = 0
    harness.step(requests=0)
    harness.replicas = 1
    for second in range(1000):
        harness.ready = min(int(second >= ready_after), harness.replicas)
        harness.step(requests=0)
    assert harness.changes == [(asleep_at, 0)]


def test_an_unknown_rule_keeps_it_awake():
    harness = Harness({"idle": IDLE, "rules": [LOAD]})
    assert harness.run(400, requests=0, load=None) == 1
    assert harness.step(requests=0, load=0) == 0


@pytest.mark.parametrize("replicas", [3, "metrics.load"])
def test_a_schedule_wakes_it_and_keeps_it_awake(replicas):
    harness = Harness(
        {"idle": IDLE, "minReplicas": 3, "rules": [{**MORNING, "replicas": replicas}]}, replicas=0
    )
    for _ in range(1300):
        harness.step(requests=0, load=3 if harness.replicas else NO_PODS)
    assert harness.changes == [(600, 3), (1200, 0)]


@pytest.mark.parametrize("rule", [{"replicas": 0}, {"atMost": 3}, {"replicas": 3, "when": "false"}])
def test_a_schedule_that_asks_for_no_replicas_does_not_wake_it(rule):
    assert Harness({"idle": IDLE, "rules": [{**MORNING, **rule}]}, replicas=0).step(700, requests=0) == 0


def test_a_router_s_work_wakes_it_and_restarts_the_clock():
    harness = Harness({"idle": IDLE}, replicas=0)
    harness.around["active"] = True
    harness.run(400, requests=0)
    harness.around["active"] = False
    harness.run(400, requests=0)
    assert harness.changes == [(1, 1), (702, 0)]


def test_an_edit_keeps_the_clock_unless_idleness_means_something_else():
    harness = Harness({"idle": IDLE})
    harness.obeys = False
    harness.run(200, requests=0)
    harness.scaler.edit(policy({"idle": {**IDLE, "for": "100s"}}))
    assert harness.step(requests=0) == 0
    harness.scaler.edit(policy({"idle": {"when": "metrics.requests < 1", "for": "100s"}}))
    assert harness.step(requests=0) == 1


def follow(harness, asleep, seconds=1):
    harness.around["followed_asleep"] = asleep
    return harness.run(seconds)


def test_a_follower_sleeps_and_wakes_with_the_other_and_not_on_a_guess():
    harness = Harness({"idle": {"follows": "web"}}, replicas=2)
    states = [False, None, True, None, False, True]
    assert [follow(harness, state) for state in states] == [2, 2, 0, 0, 2, 2]
    assert [follow(harness, False), follow(harness, True)] == [2, 0]


def test_a_follower_that_is_woken_alone_stays_up_for_its_own_time():
    harness = Harness({"idle": {"follows": "web", "for": "1m"}})
    follow(harness, True, 5)
    harness.replicas = 1
    assert follow(harness, True, 60) == 1
    assert follow(harness, True, 2) == 0


def test_a_standby_that_sees_the_follower_sleep_first_does_not_wake_it_later():
    harness = Harness({"idle": {"follows": "web"}}, replicas=0)
    harness.obeys = False
    assert [follow(harness, False), follow(harness, True)] == [1, 0]
