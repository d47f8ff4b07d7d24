"""Rules, the unknown hold, fallback and bounds."""

import math

import pytest

from rheostat.api.base import Invalid
from rheostat.metrics.samples import Reading
from rheostat.scaling.decision import DataQuality, explain
from tests.support.scaling import NO_PODS, Harness, policy

LOAD = {"name": "load", "replicas": "metrics.load"}


def test_the_highest_rule_that_applies_wins_and_is_named_with_its_inputs():
    harness = Harness("""
        rules:
        - {name: base, replicas: 2}
        - {name: burst, when: metrics.queue > 4.0 * replicas, replicas: variables.needed}
        variables: [{name: needed, expression: metrics.queue / 4.0}]
    """)
    assert (harness.step(queue=1), harness.decision.rule) == (2, "base")
    assert (harness.step(queue=21), harness.decision.rule) == (6, "burst")
    assert harness.decision.inputs == {"metrics.queue": 21, "replicas": 2, "readyReplicas": 2}


def test_with_no_rule_applying_the_count_is_the_minimum():
    harness = Harness({"minReplicas": 2, "rules": [{**LOAD, "when": "false"}]}, replicas=7)
    assert (harness.step(load=None), harness.decision.rule) == (2, "minReplicas")


@pytest.mark.parametrize(
    ("rule", "count"), [("14.0 / 50.0 * 25.0", 7), ("7.000001", 8), ("1e300", 10), ("-3", 1), (4, 4)]
)
def test_counts_are_rounded_up_and_bounded_without_surprises(rule, count):
    assert Harness({"maxReplicas": 10, "rules": [{"name": "r", "replicas": rule}]}).step() == count


@pytest.mark.parametrize("answer", [None, math.nan, math.inf, -math.inf])
def test_an_hour_without_a_number_changes_nothing(answer):
    harness = Harness({"minReplicas": 0, "rules": [LOAD]}, replicas=5)
    assert {harness.step(60, load=answer) for _ in range(60)} == {5}
    assert harness.decision.worst.why.startswith("metrics.load is unknown")


@pytest.mark.parametrize("rule", ["metrics.load / 0.0", "0.0 / 0.0", "1 / int(metrics.load - 1.0)"])
def test_a_failing_rule_holds_the_count(rule):
    harness = Harness({"rules": [{"name": "r", "replicas": rule}]}, replicas=5)
    assert harness.step(load=1) == 5
    assert harness.decision.worst.quality == DataQuality.ERROR


def test_a_partial_value_may_raise_the_count_but_not_lower_it():
    harness = Harness({"rules": [LOAD]}, replicas=5)
    assert harness.step(load=Reading(1, partial=True)) == 5
    assert harness.step(load=Reading(9, partial=True)) == 9


@pytest.mark.parametrize(
    "rule",
    [
        {"replicas": "metrics.?load.orValue(0.0)"},
        {"replicas": 9, "when": "metrics.load > 1 && false"},
        {"replicas": "metrics.map(name, metrics[name]).sum()"},
    ],
)
def test_cel_that_gets_past_a_missing_metric_still_cannot_lower_the_count(rule):
    harness = Harness({"rules": [{"name": "r", **rule}]}, replicas=5)
    assert harness.step(load=None, other=1) == 5
    assert harness.step(load=0, other=1) == 1


def test_slow_pods_do_not_double_the_count_twice():
    rule = {"name": "cpu", "replicas": "readyReplicas * metrics.cpu / metrics.cpuRequest / 0.5"}
    harness = Harness({"rules": [rule]}, replicas=4)
    harness.ready = 4
    harness.run(60, cpu=4, cpuRequest=4)
    assert harness.changes == [(1, 8)]


def test_after_a_restart_a_whole_window_is_seen_before_any_fall():
    harness = Harness({"rules": [{**LOAD, "window": "60s"}]}, replicas=10)
    harness.run(100, load=10)
    harness.restart()
    harness.run(100, load=1)
    assert harness.changes == [(161, 1)]


def test_a_window_that_is_still_filling_may_raise_the_count():
    assert Harness({"rules": [{**LOAD, "window": "1h"}]}).step(load=6) == 6


@pytest.mark.parametrize(
    "gap",
    [
        lambda harness: harness.step(load=None),
        lambda harness: harness.step(load=Reading(5, interrupted=True)),
        lambda harness: harness.step(load=Reading(5, origin="another source")),
        lambda harness: (harness.step(load=Reading(5, stale_at=harness.at + 3)), harness.step(600, load=5)),
    ],
    ids=["unknown", "dropped", "redefined", "frozen"],
)
def test_after_a_gap_the_window_fills_again(gap):
    harness = Harness({"rules": [{**LOAD, "window": "10s", "aggregate": "min"}]}, replicas=5)
    harness.run(20, load=5)
    gap(harness)
    assert harness.run(9, load=1) == 5
    assert harness.run(2, load=1) == 1


def test_a_peak_between_two_decisions_counts_for_max():
    harness = Harness({"rules": [{**LOAD, "window": "10s", "aggregate": "max"}]})
    assert harness.step(load=Reading(1, highest=7, lowest=1)) == 7


def test_an_edit_keeps_the_windows_that_it_still_reads():
    harness = Harness({"rules": [{**LOAD, "window": "10s"}]}, replicas=8)
    harness.run(20, load=8)
    harness.scaler.edit(
        policy({"rules": [{"name": "half", "window": "10s", "replicas": "metrics.load / 2.0"}]})
    )
    assert harness.step(load=8) == 4
    harness.scaler.edit(
        policy({"rules": [{"name": "long", "window": "20s", "replicas": "metrics.load / 4.0"}]})
    )
    assert harness.run(20, load=8) == 4
    assert harness.step(load=8) == 2


def test_at_most_caps_the_others_at_once_but_not_below_the_minimum():
    rules = [LOAD, {"name": "cap", "atMost": "metrics.cap"}]
    harness = Harness({"minReplicas": 2, "rules": rules, "behavior": {}}, replicas=9)
    assert (harness.step(load=9, cap=5.9), harness.decision.rule) == (5, "cap")
    assert harness.step(load=9, cap=Reading(3, partial=True)) == 5
    assert harness.step(load=9, cap=0) == 2


@pytest.mark.parametrize("spec", [{"rules": [LOAD]}, {"idle": {"when": "metrics.load == 0"}}])
def test_the_fallback_wakes_a_target_whose_source_is_down(spec):
    harness = Harness({"minReplicas": 0, "fallback": {"after": "1m", "replicas": 1}, **spec}, replicas=0)
    harness.run(200, load=None)
    assert harness.changes == [(61, 1)]


def test_the_fallback_is_only_a_floor():
    rules = [LOAD, {"name": "other", "replicas": "metrics.other"}]
    harness = Harness({"rules": rules, "fallback": {"after": "5s", "replicas": 3}})
    assert harness.run(20, load=8, other=None) == 8


def test_one_failing_metric_of_two_causes_one_change():
    rules = [{"name": "sum", "replicas": "metrics.a + metrics.b"}]
    harness = Harness({"rules": rules, "fallback": {"after": "3s", "replicas": 5}}, replicas=2)
    harness.run(5, a=1, b=1)
    harness.run(20, a=1, b=None)
    assert harness.changes == [(9, 5)]


def test_lack_of_pods_is_no_trouble_while_asleep_or_waking():
    harness = Harness(
        {"rules": [LOAD], "idle": {"when": "metrics.load == 0"}, "fallback": {"replicas": 4}}, 0
    )
    harness.ready = 0
    assert harness.run(100, load=NO_PODS) == 0
    harness.replicas = 1
    assert harness.run(599, load=NO_PODS) == 1
    assert harness.decision.worst is None
    assert harness.run(62, load=NO_PODS) == 4


def test_an_explanation_gives_each_rule_and_what_holds_the_count():
    harness = Harness(
        {"rules": [{**LOAD, "window": "1m"}], "idle": {"when": "metrics.load < 3", "for": "5m"}}
    )
    harness.run(191, load=1.5)
    told = explain(harness.scaler.policy, harness.decision, {"load": Reading(1.5, taken_at=190)}, 192)
    assert told.summary[1:] == ["The policy wants 2: rule load asks for 2.", "Idle for 3m10s of 5m."]
    assert told.tables["Rules"][0]["inputs"] == "metrics.load = 1.5 (avg over 1m)"
    assert told.tables["Inputs"] == [{"metric": "load", "value": 1.5, "age": "2s", "note": ""}]


@pytest.mark.parametrize(
    ("spec", "path", "hint"),
    [
        ({"rules": [{"name": "r", "replicas": "metrics.queue / 4"}]}, "spec.rules[0].replicas", "4.0"),
        ({"rules": [LOAD, {"name": "r", "atMost": "replica"}]}, "spec.rules[1].atMost", "replicas"),
        ({"rules": [{**LOAD, "when": "metrics.queue"}]}, "spec.rules[0].when", "bool"),
        ({"idle": {"when": "variables.quiet"}}, "spec.idle.when", "variables"),
        ({"idle": {"follows": "app"}}, "spec.idle.follows", "itself"),
        ({"behavior": {"scaleUp": {"tolerance": "10%"}}}, "spec.behavior.scaleUp.tolerance", "0.1"),
    ],
)
def test_what_is_wrong_is_refused_by_field(spec, path, hint):
    with pytest.raises(Invalid) as raised:
        policy(spec)
    (problem,) = raised.value.problems
    assert problem.path == path
    assert hint in problem.message


PANIC = {"name": "panic", "when": "metrics.load > 10", "keepFor": "60s", "replicas": "metrics.load"}


def test_keep_for_holds_the_highest_count_until_when_has_been_false_for_that_long():
    harness = Harness({"rules": [PANIC]})
    assert [harness.step(load=load) for load in (5, 20, 30, 15)] == [1, 20, 30, 30]
    assert harness.run(60, load=2) == 30
    assert "keepFor holds its highest count for 1s more" in harness.decision.reason
    assert harness.decision.recheck_in == 1
    assert [harness.step(load=load) for load in (2, 12)] == [1, 12]


def test_keep_for_starts_again_whenever_when_is_true_and_follows_a_rise_meanwhile():
    harness = Harness({"rules": [PANIC | {"when": "metrics.alarm > 0"}]})
    harness.step(alarm=1, load=4)
    assert harness.run(50, alarm=0, load=7) == 7
    harness.step(alarm=1, load=2)
    assert (harness.run(60, alarm=0, load=2), harness.step(alarm=0, load=2)) == (7, 1)


def test_keep_for_survives_an_edit_of_another_rule_but_not_of_its_own():
    harness = Harness({"rules": [PANIC]})
    harness.step(load=20)
    harness.scaler.edit(policy({"rules": [{"name": "floor", "replicas": "2"}, PANIC]}))
    assert harness.step(load=0) == 20
    harness.scaler.edit(policy({"rules": [PANIC | {"replicas": "metrics.load / 2.0"}]}))
    assert harness.step(load=0) == 1


def test_keep_for_ends_when_the_rule_s_schedule_closes():
    harness = Harness({"rules": [PANIC | {"schedule": {"from": "00:00", "to": "00:01"}}]})
    assert (harness.run(59, load=20), harness.step(load=20)) == (20, 1)


def test_the_rules_of_one_decision_share_a_step_limit():
    items = str(list(range(55)))
    costly = f"size({items}.map(a, {items}.map(b, {items}.map(c, metrics.load)))) / 55"
    assert Harness({"rules": [{"name": "one", "replicas": costly}]}, replicas=5).step(load=1) == 1
    harness = Harness(
        {"rules": [{"name": f"r{number}", "replicas": costly} for number in range(32)]}, replicas=5
    )
    assert harness.step(load=1) == 5
    assert "the rules together take more than 2,000,000 steps" in harness.decision.worst.why


def test_a_rule_that_applies_while_the_target_sleeps_says_why_it_wakes_nothing():
    harness = Harness(
        {"rules": [{"name": "warm", "when": "true", "replicas": "1"}], "idle": {"when": "true"}}, replicas=0
    )
    assert harness.step() == 0
    assert (
        "rule warm asks for 1, but a rule wakes a sleeping target only by its schedule"
        in harness.decision.holds[0]
    )
