from datetime import UTC, datetime
from random import Random

import pytest

from rheostat.api.base import Invalid, parse
from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.pods import (
    GROUP_KEYS,
    DispatchToken,
    IncomingPod,
    match_policies,
    place,
    serves,
    token_of,
    token_patch,
)
from rheostat.dispatch.policy import compile_policy
from tests.support.dispatching import TOKEN, owned_by, pod, policy

NOW = datetime(2026, 1, 1, tzinfo=UTC)
LIVE = [Backend("batch-a", {"gpu": "true"}, 5), Backend("batch-b", {}, 1)]


def compiled(*arguments, **spec):
    body = policy(*arguments, **spec)
    body["metadata"]["namespace"] = "team"
    return compile_policy(parse(DispatchPolicy, body))


def candidate(*arguments, **spec):
    return IncomingPod(pod(*arguments, **spec), "team", NOW)


def placed(policy, pod, live=LIVE, members=None, seed=0):
    (match,) = match_policies([policy], pod)
    return place(match, pod, live, members or {}, Random(seed))


@pytest.mark.parametrize(
    ("spec", "path", "hint"),
    [
        ({"score": "target.laod"}, "spec.score", "load"),
        ({"score": "target.load / 4"}, "spec.score", "4.0"),
        ({"score": "target.name"}, "spec.score", "string"),
        (
            {"filters": [{"name": "f", "expression": "pod.spec.priority"}]},
            "spec.filters[0].expression",
            "bool",
        ),
        ({"pods": {"match": "pod.metadata.lables.x == ''"}}, "spec.pods.match", "labels"),
        ({"pods": {"match": "target.load > 1"}}, "spec.pods.match", "target"),
        ({"pods": {"group": 7}}, "spec.pods.group", "string"),
        ({"variables": [{"name": "v", "expression": "pod."}]}, "spec.variables[0].expression", "^"),
        (
            {"schedulers": ["a", {"name": "b", "lease": {"name": "a"}}]},
            "spec.pods.schedulers[1].lease",
            "its own",
        ),
    ],
)
def test_what_is_wrong_in_itself_is_refused_by_field(spec, path, hint):
    with pytest.raises(Invalid) as refusal:
        compiled(**spec)
    (problem,) = refusal.value.problems
    assert problem.path == path
    assert hint in problem.message


@pytest.mark.parametrize(
    ("subject", "exempt"),
    [
        (candidate(), False),
        (candidate(schedulerName="default-scheduler"), False),
        (candidate(metadata=owned_by("ReplicaSet")), False),
        (candidate(schedulerName="batch-a", metadata={"annotations": {TOKEN: "1:x:batch-a:"}}), False),
        (candidate(schedulerName="volcano", metadata={"annotations": {TOKEN: "1:x:batch-a:"}}), True),
        (candidate(schedulerName="batch-a", metadata={"annotations": {TOKEN: "batch-a"}}), True),
        (candidate(schedulerName="volcano"), True),
        (candidate(nodeName="node-1"), True),
        (candidate(metadata=owned_by("DaemonSet")), True),
        (candidate(metadata={"annotations": {"kubernetes.io/config.mirror": "x"}}), True),
    ],
)
def test_pods_that_have_made_their_own_choice_are_exempt(subject, exempt):
    assert (subject.exemption is not None) == exempt


def test_the_highest_priority_wins_and_then_the_name():
    policies = [
        compiled("b"),
        compiled("a"),
        compiled("z", priority=1, pods={"match": "'vip' in pod.metadata.labels"}),
    ]
    assert [match.policy.key.name for match in match_policies(policies, candidate())] == ["a"]
    assert [match.policy.key.name for match in match_policies(policies, candidate(labels={"vip": ""}))] == [
        "z"
    ]


def test_a_dry_run_rehearses_beside_the_winner_whatever_its_priority():
    policies = [compiled("high", priority=9, dryRun=True), compiled("real"), compiled("trial", dryRun=True)]
    assert [match.policy.key.name for match in match_policies(policies, candidate())] == [
        "real",
        "high",
        "trial",
    ]


def test_a_policy_serves_its_own_namespace_or_those_it_selects():
    assert serves(compiled(), "team", None)
    assert not serves(compiled(), "other", {})
    wide = compiled(pods={"namespaceSelector": {"matchLabels": {"tier": "batch"}}})
    assert serves(wide, "other", {"tier": "batch"})
    assert not serves(wide, "team", {})
    assert not serves(compiled(pods={"namespaceSelector": {}}), "other", None)


@pytest.mark.parametrize(
    "spec",
    [
        {"pods": {"match": "pod.metadata.labels.job == 'x'"}},
        {"pods": {"group": "pod.metadata.labels.job"}},
        {"filters": [{"name": "f", "expression": "target.labels.gpu == 'true'", "soft": True}]},
        {"score": "double(pod.metadata.labels.job)"},
    ],
)
def test_a_failing_rule_leaves_the_pod_as_it_is_and_no_other_policy_takes_it(spec):
    (match,) = match_policies([compiled(priority=1, **spec), compiled("other")], candidate())
    placement = place(match, candidate(), LIVE, {}, Random(0))
    assert (placement.scheduler, placement.failed) == (None, True)


def test_rules_see_quantities_as_doubles_through_variables():
    heavy = compiled(
        variables=[
            {"name": "big", "expression": "pod.spec.containers.exists(c, c.resources.requests.cpu > 1)"}
        ],
        filters=[{"name": "gpu", "expression": "!variables.big || 'gpu' in target.labels"}],
    )
    for cpu, scheduler in (("1500m", "batch-a"), ("900m", "batch-b")):
        subject = candidate(containers=[{"name": "c", "resources": {"requests": {"cpu": cpu}}}])
        assert placed(heavy, subject).scheduler == scheduler


def test_a_bound_pod_is_matched_as_it_was_at_admission():
    fresh = compiled(pods={"match": "pod.spec.nodeName == '' && pod.metadata.namespace == 'team'"})
    assert match_policies([fresh], candidate(nodeName="node-1"))


def test_with_no_live_scheduler_the_pod_is_left_as_it_is():
    assert placed(compiled(), candidate(), live=[]).scheduler is None


@pytest.mark.parametrize("part", ["labels", "annotations"])
@pytest.mark.parametrize("key", GROUP_KEYS)
def test_the_default_group_follows_the_conventions_unless_the_policy_has_its_own(key, part):
    subject = candidate(metadata={part: {key: "train"}})
    assert match_policies([compiled()], subject)[0].group == "train"
    assert match_policies([compiled(pods={"group": "''"})], subject)[0].group == ""


def test_long_groups_are_cut_short_but_stay_apart():
    first, second = (
        match_policies([compiled()], candidate(metadata={"annotations": {GROUP_KEYS[0]: "x" * 9999 + end}}))[
            0
        ].group
        for end in "12"
    )
    assert first != second
    assert len(first) < 200


def test_a_members_live_scheduler_wins_over_filters_and_score():
    picky = compiled(filters=[{"name": "none", "expression": "!('gpu' in target.labels)"}])
    member = candidate(labels={GROUP_KEYS[0]: "train"})
    assert placed(picky, member, members={"batch-a": 1}).scheduler == "batch-a"
    assert placed(picky, member, members={"batch-a": 2, "batch-b": 1}).scheduler == "batch-a"
    assert placed(picky, member, members={"dead": 9}).scheduler == "batch-b"


def test_replicas_agree_on_a_first_member_whatever_loads_they_see():
    homes = set()
    for group in map(str, range(20)):
        member = candidate(labels={GROUP_KEYS[0]: group})
        views = (
            [Backend("batch-a", {}, 99), Backend("batch-b")],
            [Backend("batch-b", {}, 99), Backend("batch-a")],
        )
        (home,) = {placed(compiled(), member, live, seed=seed).scheduler for seed, live in enumerate(views)}
        homes.add(home)
    assert homes == {"batch-a", "batch-b"}


def test_the_rules_of_one_choice_share_a_step_limit():
    items = str(list(range(55)))
    costly = compiled(score=f"size({items}.map(a, {items}.map(b, {items}.map(c, target.load))))")
    assert placed(costly, candidate(), [Backend("batch-a")]).scheduler == "batch-a"
    many = placed(costly, candidate(), [Backend(f"batch-{number}") for number in range(64)])
    assert many.failed
    assert "the rules together take more than 2,000,000 steps" in many.reason


def test_a_token_is_stored_in_its_first_format():
    token = DispatchToken("00ff", "batch-a")
    assert token_patch(pod(), token)[1]["value"] == {TOKEN: "1:00ff:batch-a:"}
    assert token_of(pod(metadata={"annotations": {TOKEN: "1:00ff:batch-a:"}})) == token
