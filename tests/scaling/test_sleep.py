"""The phases of sleep, as decisions show them."""

import itertools

import pytest

from rheostat.scaling.decision import Phase
from rheostat.scaling.sleep import LONGEST_WAKING, TRANSITIONS
from tests.support.scaling import Rig

SLEEPS = {"idle": {"when": "metrics.load == 0.0", "for": "3s"}}


def phases(rig, *loads):
    seen = [(rig.step(load=load), rig.decision.phase)[1] for load in loads]
    return " ".join(phase for phase, _ in itertools.groupby(seen))


def test_a_target_goes_through_every_phase_in_order():
    rig = Rig(SLEEPS, replicas=2)
    assert phases(rig, 1, *[0] * 8) == "Awake Idle Diverting Asleep"
    rig.ready = 0
    assert phases(rig, 1, *[0] * 8) == "Waking"
    rig.ready = None
    assert (phases(rig, 1), rig.replicas) == ("Awake", 2)


def test_work_or_a_reason_to_stay_awake_cancels_a_sleep_that_has_not_been_written():
    rig = Rig(SLEEPS)
    rig.obeys = False
    assert phases(rig, *[0] * 6, 1, *[0] * 6) == "Idle Diverting Awake Idle Diverting"
    rig.around = {"stay_awake": "no router is running"}
    assert phases(rig, 0) == "Idle"
    rig.around = {}
    assert phases(rig, 0) == "Diverting"


def test_a_wake_whose_write_fails_is_not_forgotten():
    rig = Rig(SLEEPS, replicas=0)
    rig.obeys = False
    assert phases(rig, 0, 1, 0, 0) == "Asleep Waking"


def test_a_target_that_never_gets_a_ready_pod_sleeps_again():
    rig = Rig(SLEEPS, replicas=0)
    rig.ready = 0
    assert phases(rig, 1, *[0] * (int(LONGEST_WAKING) + 9)) == "Waking Idle Diverting Asleep"


@pytest.mark.parametrize("phase", Phase)
def test_the_documented_diagram_has_exactly_the_transitions_of_the_table(phase, pytestconfig):
    lines = (pytestconfig.rootpath / "docs/architecture.md").read_text().splitlines()
    drawn = {line.split()[2].rstrip(":") for line in lines if line.strip().startswith(f"{phase} --> ")}
    assert drawn == set(TRANSITIONS[phase].values())
