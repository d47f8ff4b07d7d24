"""Tests objectives in a closed loop with a simple fluid queue, on a made-up clock."""

import copy
import json
import math
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rheostat.api.base import Invalid, Key
from rheostat.api.pin import Pin
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.kube import learned
from rheostat.kube.owned import NewerFormat, Owner, Unreadable, pack, unpack
from rheostat.metrics.samples import Reading
from rheostat.scaling.learning import Learning
from rheostat.scaling.scaler import Scaler
from tests.support.scaling import Harness, policy

START, HOUR = datetime(2026, 1, 5, tzinfo=UTC), 3600
GOAL = {"demand": "metrics.arrivals", "perReplica": "8", "late": "metrics.late"}
OWNER = Owner(Key("team", "app"), "uid")


def spec(rule=None, behavior=None, **goal):
    return {"rules": [{"name": "goal", "objective": GOAL | goal, **(rule or {})}], "behavior": behavior or {}}


class Service:
    """A replica serves `capacity` requests a second. All are late while there is a second of backlog."""

    def __init__(self, settings=None, capacity=8.0, startup=60, step=15, replicas=12):
        self.scaler = Scaler(policy(settings or spec()))
        self.workload = SimulatedWorkload(self.scaler.policy, (), replicas, startup, self.scaler)
        self.capacity, self.step = capacity, step
        self.at = self.backlog = 0.0

    @property
    def state(self):
        [state] = self.scaler.learning.learned.objectives.values()
        return state

    def run(self, seconds, demand=80.0, *, outage=False, blind=False, pin=None):
        """Returns the late share in percent, and the count after each step."""
        total, late, counts = 0.0, 0.0, []
        for _ in range(round(seconds / self.step)):
            rate = demand(self.at) if callable(demand) else demand
            served = self.workload.ready * self.capacity
            self.backlog = min(max(self.backlog + (rate - served) * self.step, 0), 30 * rate)
            missed = rate if outage or self.backlog > served else 0.0
            total, late, self.at = total + rate, late + missed, self.at + self.step
            values = dict.fromkeys(("arrivals", "late")) if blind else {"arrivals": rate, "late": missed}
            self.decision = self.workload.decide(self.at, START + timedelta(seconds=self.at), values, pin=pin)
            counts.append(self.decision.replicas)
        return 100 * late / (total or 1), counts


@pytest.fixture(scope="module")
def warm():
    service = Service(spec() | {"maxReplicas": 30})
    service.run(2 * HOUR)
    return learned.to_metadata(OWNER, service.scaler.learning.learned)


def restored(metadata, **options):
    service = Service(spec() | {"maxReplicas": 30}, replicas=11, **options)
    service.scaler.learning.restore(learned.read_learned({"metadata": metadata}))
    service.at = 2 * HOUR
    return service


def test_a_steady_demand_soon_needs_little_headroom_and_few_changes():
    late, counts = Service().run(6 * HOUR)
    assert (late, counts[0], counts[-1]) == (0, 13, 11)
    assert sum(a != b for a, b in pairwise(counts)) <= 3


@pytest.mark.parametrize(("cycle", "startup", "step"), [(HOUR, 120, 15), (40, 5, 1), (24 * HOUR, 300, 15)])
def test_replicas_are_ready_before_a_rise_that_repeats(cycle, startup, step):
    def demand(at):
        return 240.0 if 0.5 <= at % cycle / cycle < 0.7 else 80.0

    settings = spec(behavior={"scaleDown": {"stabilizationWindowSeconds": startup // 2}})
    service = Service(settings, startup=startup, step=step)
    assert service.run(cycle, demand)[0] > 0.5
    service.run((1 if cycle > HOUR else 6) * cycle, demand)
    late, counts = service.run(cycle, demand)
    assert (late, min(counts) < 20) == (0, True)


def test_a_spike_is_met_by_the_first_sample_and_noise_is_not():
    harness = Harness(spec(perReplica="0.5", startup="2m"), 2)
    counts = [harness.step(arrivals=float(second % 7 in (0, 1)) * 2, late=0) for second in range(900)]
    assert max(counts[300:]) <= 3
    assert harness.step(arrivals=20, late=0) >= 39


@pytest.mark.parametrize("capacity", [3.0, 5.0, 16.0])
def test_a_wrong_first_estimate_is_corrected(capacity):
    def demand(at):
        return 120 + 40 * math.sin(at / 5000)

    service = Service(capacity=capacity)
    service.run((40 if capacity > 8 else 8) * HOUR, demand)
    late, counts = service.run(8 * HOUR, demand)
    assert late < 1.5
    assert sum(counts) / len(counts) < 1.35 * 125 / capacity


@pytest.mark.parametrize(
    "trouble",
    [
        {"outage": True},
        {"blind": True, "demand": 200.0},
        {"pin": Pin(replicas=2, until=START + timedelta(days=1), reason="test")},
        {"pin": Pin(replicas=29, until=START + timedelta(days=1), reason="test")},
    ],
    ids=["outage", "missing data", "low pin", "high pin"],
)
def test_trouble_that_is_not_its_fault_teaches_it_nothing(warm, trouble):
    service = restored(warm)
    service.run(60)
    before = copy.copy(service.state.feedback)
    _, counts = service.run(2 * HOUR, **trouble)
    assert max(counts) <= 30 - ("pin" not in trouble) * 2
    service.run(300)
    after = service.state.feedback
    assert (after.level, after.efficiency) == pytest.approx((before.level, before.efficiency), abs=0.02)
    assert service.run(HOUR)[1][-1] <= 12


@pytest.mark.parametrize("cause", ["maximum", "atMost", "pods never start"])
def test_lateness_for_lack_of_replicas_does_not_raise_the_headroom(cause):
    limits = {"maximum": spec() | {"maxReplicas": 14}, "atMost": spec({"atMost": "14"})}
    service = Service(limits.get(cause, spec(startup="60s")))
    service.run(HOUR)
    before = service.state.feedback.level
    service.workload.startup = 60 if cause in limits else 10**6
    assert service.run(2 * HOUR, 200.0)[0] > 90
    service.run(600)
    assert service.state.feedback.level <= before
    assert service.state.feedback.efficiency == pytest.approx(1)


def test_spikes_that_it_could_have_covered_raise_the_headroom(warm):
    service = restored(warm)
    before = service.state.feedback.level
    service.run(4 * HOUR, lambda at: 130.0 if int(at // 120) ** 2 % 23 == 2 else 80.0)
    assert service.state.feedback.level > before + 0.1


def test_the_start_up_time_is_measured_unless_it_is_given():
    measured, told = Service(startup=200, replicas=1), Service(spec(startup="7m"), startup=200, replicas=1)
    for service, ahead in ((measured, "3m30s"), (told, "7m")):
        service.run(600)
        [row] = service.scaler.learning.explain(START).tables["Objectives"]
        assert (row["ahead"], row["forecast"]) == (ahead, pytest.approx(80, abs=1))
        assert {"headroom", "budgetLeft"} < row.keys()


@pytest.mark.parametrize("unknown", ["arrivals", "late"])
def test_it_does_not_fall_while_either_value_is_unknown_or_partial(unknown):
    for reading in (None, Reading(0.0, partial=True, why="a router is silent")):
        harness = Harness(spec(), 20)
        assert {harness.step(15, **{"arrivals": 8, "late": 0, unknown: reading}) for _ in range(99)} == {20}
    assert min(harness.step(15, arrivals=8, late=0) for _ in range(20)) < 5


@pytest.mark.parametrize(("given", "window"), [(None, 60), (301, 301), (0, 0)])
def test_the_default_stabilization_is_shorter_and_a_given_one_is_kept(given, window):
    behavior = {} if given is None else {"scaleDown": {"stabilizationWindowSeconds": given}}
    assert policy(spec(behavior=behavior)).spec.scale_down_window == window
    assert policy({"rules": [{"name": "a", "replicas": 1}], "behavior": {}}).spec.scale_down_window == 300


def test_an_edit_keeps_what_still_applies(warm):
    service = restored(warm)
    service.state.feedback.efficiency = 0.7
    for edit, is_known, efficiency in (
        ({"allowed": "2%"}, True, 0.7),
        ({"perReplica": "5"}, True, 1),
        ({"demand": "metrics.late"}, False, 1),
    ):
        service.scaler.edit(policy(spec(**edit)))
        assert (service.state.forecast.ticks_seen > 0, service.state.feedback.efficiency) == (
            is_known,
            efficiency,
        )


def test_a_restart_changes_no_count(warm):
    assert set(restored(warm).run(HOUR)[1]) == {11}


def test_a_lease_of_format_1_opens_whole_and_still_belongs_to_its_policy():
    lease = json.loads(Path(__file__).with_name("learned-1.json").read_text())
    idle = {"when": "metrics.arrivals == 0", "for": "1m", "learn": {"coldStartCost": "10m"}}
    learning = Scaler(policy(spec() | {"idle": idle})).learning
    learning.restore(learned.read_learned(lease))
    before, after = (
        json.loads(unpack(metadata["annotations"][learned.LABEL]))
        for metadata in (lease["metadata"], learned.to_metadata(OWNER, learning.learned))
    )
    assert (after, len(learning.gaps.state.gaps)) == (before, 5)


def test_a_damaged_or_newer_state_is_named(warm):
    def read(**annotations):
        changed = {f"rheostat.dev/{name}": value for name, value in annotations.items()}
        return learned.read_learned({"metadata": warm | {"annotations": warm["annotations"] | changed}})

    packed = warm["annotations"]["rheostat.dev/learned"]
    edits = (('"tick":15.0', '"tick":0'), ('"efficiency":', '"efficiency":-'), ('"levels":[', '"levels":[1,'))
    for damaged in (
        "",
        packed[:-40],
        "not base64",
        pack("[]"),
        *(pack(unpack(packed).replace(*e)) for e in edits),
    ):
        with pytest.raises(Unreadable, match="is damaged"):
            read(learned=damaged)
    with pytest.raises(NewerFormat):
        read(format="2")


NUMBERS = st.none() | st.sampled_from([0.0, 1e-300, 1e300, -5.0]) | st.floats(0, 1000)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([0, 0.3, 15, 700, 10**6]), NUMBERS, NUMBERS, NUMBERS), max_size=25))
def test_any_samples_give_a_count_and_a_small_state_that_can_be_stored(samples):
    harness = Harness(spec(perReplica="metrics.each"))
    for after, arrivals, late, each in samples:
        harness.start -= timedelta(seconds=50 if after == 0.3 else 0)  # The wall clock is set back.
        for _ in range(4):
            assert 1 <= harness.step(after, arrivals=arrivals, late=late, each=each) <= 100
    metadata = learned.to_metadata(OWNER, harness.scaler.learning.learned)
    assert len(str(metadata)) < 25_000
    Learning().restore(learned.read_learned({"metadata": metadata}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (spec(allowed="0%"), "from 0.01% to 50%"),
        (spec(demand="'many'"), "objective.demand"),
        ({"rules": [{"name": f"r{n}", "objective": GOAL} for n in range(5)]}, "at most 4"),
        (spec() | {"target": {"apiVersion": "batch/v1", "kind": "CronJob", "name": "a"}}, "Jobs are only"),
    ],
)
def test_a_mistake_is_refused(settings, message):
    with pytest.raises(Invalid, match=message):
        policy(settings)


def test_a_tolerance_applies_to_an_objective():
    harness = Harness(spec(behavior={"scaleUp": {"tolerance": 0.2}}), 12)
    assert [harness.step(arrivals=rate, late=0) for rate in (80, 160)] == [12, 25]


def test_a_long_history_is_kept_when_pods_start_faster(warm):
    service = restored(warm)
    service.run(HOUR)
    service.scaler.edit(policy(spec(startup="1s")))
    service.step = 1
    service.run(300)
    assert (service.state.forecast.tick, service.state.forecast.ticks_seen > 700) == (15, True)
