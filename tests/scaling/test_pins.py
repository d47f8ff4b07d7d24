"""Pins in the pure decision, and the annotation that holds them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from rheostat.api.pin import BadPin, Pin, read_pin
from rheostat.scaling.pin import PinState
from rheostat.scaling.scaler import Scaler
from tests.support.scaling import NO_PODS, Harness

RULES = {"maxReplicas": 10, "minReplicas": 2, "rules": [{"name": "load", "replicas": "metrics.load"}]}
SLEEPS = {"idle": {"when": "metrics.load == 0.0", "for": "60s"}}
NOW = datetime(2026, 1, 31, tzinfo=UTC)


def pin(harness, replicas, seconds):
    until = harness.start + timedelta(seconds=harness.at + seconds)
    harness.around["pin"] = Pin(replicas=replicas, until=until, reason="why")


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("load", [None, 0, 7])
def test_a_pin_holds_whatever_the_rules_bounds_fallback_and_idle_say(count, load):
    harness = Harness(RULES | SLEEPS | {"fallback": {"replicas": 4, "after": "1s"}}, replicas=3)
    pin(harness, count, 500)
    harness.run(499, load=load)
    assert harness.changes == [(1, count)]
    assert (harness.decision.rule, harness.decision.recheck_in) == ("pin", 1)


def test_the_rules_take_over_through_the_usual_stabilization():
    harness = Harness(RULES | {"behavior": {}}, replicas=3)
    pin(harness, 8, 1000)
    harness.run(2000, load=3)
    assert harness.changes == [(1, 8), (1300, 3)]


def test_a_policy_without_rules_returns_to_its_count_and_then_sleeps_as_usual():
    harness = Harness(SLEEPS, replicas=3)
    pin(harness, 8, 100)
    harness.run(200, load=0)
    harness.step(load=1)
    assert [count for _, count in harness.changes] == [8, 3, 0, 3]
    assert 160 <= harness.changes[2][0] <= 165


def test_the_count_before_a_pin_is_taken_from_status_after_a_restart():
    harness = Harness(SLEEPS, replicas=8)
    harness.scaler = Scaler(harness.scaler.policy, PinState(8, 3))
    assert harness.run(5, load=1) == 3
    harness.replicas = 8
    assert harness.run(5, load=1) == 8


@pytest.mark.parametrize(
    ("spec", "count"), [(SLEEPS, 3), (RULES | SLEEPS, 2), (RULES | {"minReplicas": 0}, 1)]
)
def test_the_end_of_a_pin_to_zero_starts_a_target_that_has_no_pods_to_measure(spec, count):
    harness = Harness(spec, replicas=3)
    pin(harness, 0, 100)
    harness.run(110, load=NO_PODS)
    assert harness.changes == [(1, 0), (100, count)]


def test_a_pin_without_a_count_wakes_the_target_and_leaves_the_count_to_the_rules():
    harness = Harness(RULES | SLEEPS, replicas=0)
    pin(harness, None, 500)
    assert [harness.run(10, load=0), harness.run(10, load=6), harness.run(479, load=0)] == [2, 6, 2]
    assert harness.step(load=0) == 0


def annotation(**fields):
    return json.dumps({"replicas": 2, "until": "2026-01-31T02:00:00+01:00", "reason": "why"} | fields)


def test_an_annotation_applies_until_its_time():
    assert str(read_pin(annotation(), NOW)) == "pinned to 2 until 2026-01-31T01:00:00Z (why)"
    assert read_pin(annotation(), NOW + timedelta(hours=1)) is None


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("5", "malformed"),
        ("", "malformed"),
        ("[" * 4000, "malformed"),
        (" " * 5000, "longer than 4,096"),
        ('{"replicas": 2, "reason": "why"}', "until"),
        (annotation(until="2026-01-31T01:00:00"), "timezone"),
        (annotation(until="2026-02-08T00:00:00Z"), "within 7 days"),
        (annotation(until="9999-12-31T23:59:59-23:00"), "within 7 days"),
        (annotation(replicas=-1), "replicas"),
        (annotation(replicas=True), "replicas"),
        (annotation(replica=3), "replica"),
        (annotation(reason=" "), "reason"),
    ],
    ids=lambda value: value[:70],
)
def test_a_bad_annotation_is_refused_with_its_cause(text, named):
    with pytest.raises(BadPin, match=named):
        read_pin(text, NOW)
