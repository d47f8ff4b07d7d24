import gc
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from rheostat.api.base import Key, parse
from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.dispatch.backlog import (
    RESERVATION_SECONDS,
    Backlog,
    PodGroup,
    PodSummary,
    SchedulingStage,
    summarize,
)
from rheostat.dispatch.pods import DispatchToken, IncomingPod, PolicyMatch, issue_token
from rheostat.dispatch.policy import compile_policy
from tests.support.dispatching import TOKEN, owned_by, pod, policy

NOW = datetime(2026, 1, 1, tzinfo=UTC)
POLICY = compile_policy(parse(DispatchPolicy, policy()))
WEB = Key("team", "web")


def candidate(*arguments, namespace="team", status=None, **spec):
    return IncomingPod(pod(*arguments, **spec) | {"status": status}, namespace, NOW)


def test_two_pods_with_one_generate_name_are_two_reservations():
    backlog = Backlog()
    for nonce in "12":
        backlog.reserve(candidate(), PolicyMatch(POLICY), DispatchToken(nonce, "a"), 0)
    assert backlog.load("a") == 2


def test_a_reservation_whose_pod_never_comes_expires_with_its_group():
    backlog = Backlog()
    backlog.reserve(candidate(), PolicyMatch(POLICY, "train"), DispatchToken("1", "a"), 0)
    backlog.expire(RESERVATION_SECONDS - 0.1)
    assert (backlog.load("a"), backlog.members(PodGroup("team", "train"))) == (1, {"a": 1})
    backlog.expire(RESERVATION_SECONDS)
    assert (backlog.load("a"), backlog.members(PodGroup("team", "train"))) == (0, {})


def test_a_pod_reserved_on_one_scheduler_seen_on_another_and_deleted_leaves_no_load():
    backlog = Backlog()
    backlog.reserve(candidate(), PolicyMatch(POLICY), DispatchToken("1", "a"), 0)
    backlog.observe(WEB, PodSummary("uid", "b", SchedulingStage.QUEUED, nonces=("1",)), 0)
    assert (backlog.load("a"), backlog.load("b")) == (0, 1)
    backlog.observe(WEB, None, 0)
    assert (backlog.load("a"), backlog.load("b")) == (0, 0)


def test_a_reinvocation_that_another_replica_answers_leaves_no_reservation_behind():
    backlog, first = Backlog(), DispatchToken("1", "a")
    backlog.reserve(candidate(), PolicyMatch(POLICY), first, 0)
    second = issue_token(pod(metadata={"annotations": {TOKEN: str(first)}}), "2", "b")
    created = candidate("web", metadata={"annotations": {TOKEN: str(second)}}, schedulerName="b")
    backlog.observe(WEB, summarize(created, PolicyMatch(POLICY)), 0)
    assert (backlog.load("a"), backlog.load("b")) == (0, 1)


def test_a_token_releases_nothing_in_another_namespace():
    backlog = Backlog()
    backlog.reserve(candidate(), PolicyMatch(POLICY), DispatchToken("1", "a"), 0)
    backlog.observe(Key("other", "web"), PodSummary("uid", "a", SchedulingStage.QUEUED, nonces=("1",)), 0)
    assert backlog.load("a") == 2


def unscheduled(reason):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


@pytest.mark.parametrize(
    ("subject", "stage"),
    [
        (candidate(), SchedulingStage.QUEUED),
        (
            candidate(schedulingGates=[{"name": "x"}], status=unscheduled("SchedulingGated")),
            SchedulingStage.GATED,
        ),
        (candidate(status=unscheduled("SchedulingGated")), SchedulingStage.QUEUED),
        (candidate(status=unscheduled("Unschedulable")), SchedulingStage.UNSCHEDULABLE),
        (candidate(status={"phase": "Failed"}), None),
        (candidate(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}), None),
        (candidate(nodeName="node-1"), None),
    ],
)
def test_a_pods_stage_is_read_from_it(subject, stage):
    seen = summarize(subject, PolicyMatch(POLICY))
    assert (seen and seen.stage) == stage


@pytest.mark.parametrize(
    ("owner", "token", "replaceable"),
    [
        (owned_by("ReplicaSet"), "1:x:a:", True),
        (owned_by("StatefulSet"), "1:x:a:", True),
        (owned_by("ReplicaSet"), "", False),
        (owned_by("StatefulSet", "apps.kruise.io/v1beta1"), "1:x:a:", False),
        (owned_by("Job", "batch/v1"), "1:x:a:", False),
        ({}, "1:x:a:", False),
    ],
)
def test_only_a_dispatched_pod_that_would_be_made_again_is_replaceable(owner, token, replaceable):
    subject = candidate(metadata=owner | {"annotations": {TOKEN: token}}, schedulerName="a")
    assert summarize(subject, PolicyMatch(POLICY)).replaceable == replaceable


def test_a_choice_takes_as_many_steps_with_100_000_waiting_pods_as_with_100():
    def steps(waiting):
        backlog, calls = Backlog(), []
        for index in range(waiting):
            backlog.observe(
                Key("team", str(index)), PodSummary("uid", "a", SchedulingStage.QUEUED, POLICY.key), 0
            )
        gc.disable()  # A collection runs callbacks and finalizers, which would count as steps.
        sys.setprofile(lambda *_: calls.append(None))
        try:
            backlog.expire(1)
            load = backlog.load("a")
            backlog.members(PodGroup("team", "train"))
            backlog.reserve(candidate(), PolicyMatch(POLICY, "train"), DispatchToken("1", "a"), 1)
        finally:
            sys.setprofile(None)
            gc.enable()
        assert load == waiting
        return len(calls)

    steps(1)
    assert steps(100_000) == steps(100)


SCHEDULERS = st.sampled_from("ab")
GROUPS = st.sampled_from(["", "x", "y"])
KEYS = st.builds(Key, st.sampled_from(["one", "two"]), st.sampled_from("pqr"))


class LoadsEqualARecount(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.backlog, self.now, self.issued = Backlog(), 0.0, 0
        self.pods, self.expected = {}, {}

    @rule(key=KEYS, scheduler=SCHEDULERS, group=GROUPS, gated=st.booleans())
    def admit(self, key, scheduler, group, gated):
        self.issued += 1
        nonce = str(self.issued)
        subject = candidate(namespace=key.namespace, schedulingGates=[{"name": "x"}] * gated)
        self.backlog.reserve(subject, PolicyMatch(POLICY, group), DispatchToken(nonce, scheduler), self.now)
        stage = SchedulingStage.GATED if gated else SchedulingStage.QUEUED
        self.expected[key.namespace, nonce] = self.now, PodSummary("", scheduler, stage, POLICY.key, group)

    @rule(
        key=KEYS, scheduler=SCHEDULERS, group=GROUPS, stage=st.sampled_from(SchedulingStage), data=st.data()
    )
    def see(self, key, scheduler, group, stage, data):
        """A pod appears, changes or is replaced, with a token that is its own, copied or absent."""
        nonce = str(data.draw(st.integers(0, self.issued)))
        self.pods[key] = PodSummary(
            data.draw(st.sampled_from("uv")), scheduler, stage, POLICY.key, group, (nonce,)
        )
        self.expected.pop((key.namespace, nonce), None)
        self.backlog.observe(key, self.pods[key], self.now)

    @precondition(lambda self: self.pods)
    @rule(data=st.data())
    def delete(self, data):
        key = data.draw(st.sampled_from(sorted(self.pods)))
        del self.pods[key]
        self.backlog.observe(key, None, self.now)

    @rule(seconds=st.sampled_from([1, 4, RESERVATION_SECONDS]))
    def wait(self, seconds):
        self.now += seconds
        self.backlog.expire(self.now)

    @invariant()
    def everything_equals_a_recount(self):
        counted = [(key.namespace, summary) for key, summary in self.pods.items()] + [
            (namespace, summary)
            for (namespace, _), (since, summary) in self.expected.items()
            if self.now - since < RESERVATION_SECONDS
        ]
        for scheduler in "ab":
            stages = Counter(summary.stage for _, summary in counted if summary.scheduler == scheduler)
            assert self.backlog.load(scheduler) == stages[SchedulingStage.QUEUED]
            assert set(self.backlog.waiting(POLICY.key, scheduler)) == {
                key
                for key, summary in self.pods.items()
                if summary.scheduler == scheduler
                and summary.stage in (SchedulingStage.QUEUED, SchedulingStage.UNSCHEDULABLE)
            }
        split = []
        for group in (PodGroup(namespace, name) for namespace in ("one", "two") for name in "xy"):
            members = Counter(
                summary.scheduler for namespace, summary in counted if (namespace, summary.group) == group
            )
            assert dict(self.backlog.members(group)) == dict(members)
            split += [group] * (len(members) > 1)
        assert self.backlog.split_groups(POLICY.key) == split


TestLoadsEqualARecount = LoadsEqualARecount.TestCase
TestLoadsEqualARecount.settings = settings(max_examples=60, stateful_step_count=40)
