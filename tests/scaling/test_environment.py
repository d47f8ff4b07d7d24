"""The order of an environment's sleep and wake, against a model whose operator may restart at any moment."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rheostat.api.base import Invalid
from rheostat.metrics.samples import Reading
from rheostat.scaling.environment import LAST_GROUP, EnvironmentState, LiveMember, Member, Sequencer, to_store
from rheostat.scaling.jobs import JobRecord
from tests.support.scaling import Harness, policy

MEMBERS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, LAST_GROUP])), min_size=1, max_size=5)
JOBS = {"target": {"apiVersion": "batch/v1", "kind": "CronJob", "name": "app"}, "minReplicas": 0}
LOAD = {"rules": [{"name": "load", "replicas": "metrics.load"}]}


class Model:
    """A pod starts or stops two ticks after its member was set."""

    def __init__(self, members):
        self.members = [
            Member("apps/v1", "Deployment", f"m{n}", f"m{n}", *given) for n, given in enumerate(members)
        ]
        self.set_at = dict.fromkeys((member.uid for member in self.members), -9)
        self.stored, self.sequencer, self.at = [], Sequencer(), 0

    def live(self):
        settled = {uid: self.at >= at + 2 for uid, at in self.set_at.items()}
        return [LiveMember(m, settled[m.uid], bool(m.replicas) or not settled[m.uid]) for m in self.members]

    def turn(self, to_sleep):
        if to_sleep:
            self.stored = to_store(self.stored, self.members)
        self.sequencer.turn(to_sleep=to_sleep)

    def tick(self):
        self.at += 1
        step = self.sequencer.plan(self.at, self.stored, self.live(), timeout=60)
        for written in step.writes:
            earlier = [entry for entry in self.live() if entry.member.group < written.group]
            later = [entry for entry in self.live() if entry.member.group > written.group]
            counts = {member.uid: member.replicas for member in self.stored}
            if written.replicas:
                assert all(e.ready and e.member.replicas for e in earlier if counts[e.member.uid])
            else:
                assert not any(entry.running for entry in later)
        for written in step.writes:
            self.members = [written if member.uid == written.uid else member for member in self.members]
            self.set_at[written.uid] = self.at
        self.stored = [] if step.finished else self.stored
        return step.state


@settings(max_examples=300)
@given(MEMBERS, st.lists(st.sampled_from(["sleep", "wake", "restart", "tick", "tick", "tick"]), max_size=30))
def test_the_order_holds_and_every_member_gets_back_what_it_had(members, events):
    model = Model(members)
    original = model.members
    for event in events:
        if event == "restart":
            model.sequencer = Sequencer()
        elif event != "tick":
            model.turn(event == "sleep")
        model.tick()
    model.turn(True)
    assert [model.tick() for _ in range(16)][-1] is EnvironmentState.ASLEEP
    assert not any(member.replicas for member in model.members)
    model.turn(False)
    assert [model.tick() for _ in range(16)][-1] is EnvironmentState.AWAKE
    assert model.members == original


def test_a_single_target_stays_awake_on_a_schedule():
    harness = Harness({"idle": {"for": "10s", "awake": [{"from": "00:01", "to": "00:03"}]}}, replicas=3)
    harness.run(300)
    assert harness.changes == [(12, 0), (60, 3), (180, 0)]


def test_a_job_is_not_replaced_on_a_sample_from_before_its_end():
    harness, record = Harness(JOBS | LOAD, replicas=0), JobRecord()
    assert harness.step(load=3) == 3
    record.ended(1.5, failed=False)
    harness.replicas, harness.around["jobs"] = 2, record.results
    assert harness.step(load=Reading(3.0, taken_at=1.0)) == 2
    assert harness.step(load=3) == 3


@pytest.mark.parametrize("reading", [None, Reading(5.0, partial=True, why="a partition is missing")])
def test_missing_data_creates_no_job_even_for_the_minimum(reading):
    assert Harness(JOBS | LOAD | {"minReplicas": 2}, replicas=0).run(100, load=reading) == 0


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (JOBS | LOAD | {"fallback": {"replicas": 1}}, "spec.fallback"),
        (JOBS | LOAD | {"budget": {"quota": "gpus"}}, "spec.budget"),
        ({"idle": {"when": "true"}, "scaleDownCost": "1"}, "spec.scaleDownCost"),
        (
            LOAD | {"target": {"kind": "StatefulSet", "name": "db"}, "scaleDownCost": "1"},
            "spec.scaleDownCost",
        ),
        (LOAD | {"scaleDownCost": "metrics.load"}, "spec.scaleDownCost"),
        ({"idle": {"awake": [{"days": ["Caturday"]}]}}, "spec.idle.awake[0].days"),
    ],
)
def test_a_field_that_could_not_work_is_refused(spec, field):
    with pytest.raises(Invalid) as refused:
        policy(spec)
    assert [problem.path for problem in refused.value.problems] == [field]
