"""The phases of sleep, as decisions show them."""

import itertools

import pytest

from rheostat.scaling.decision import Phase
from rheostat.scaling.sleep import LONGEST_WAKING, TRANSITIONS
from tests.support.scaling import Harness

SLEEPS = {"idle": {"when": "metrics.load == 0.0", "for": "3s"}}


def phases(harness, *loads):
    seen = [(harness.step(load=load), harness.decision.phase)[1] for load in loads]
    return " ".join(phase for phase, _ in itertools.groupby(seen))


def test_a_target_goes_through_every_phase_in_order():
    harness = Harness(SLEEPS, replicas=2)
    assert phases(harness, 1, *[0] * 8) == "Awake Idle Diverting Asleep"
    harness.ready = 0
    assert phases(harness, 1, *[0] * 8) == "Waking"
    harness.ready = None
    assert (phases(harness, 1), harness.replicas) == ("Awake", 2)


def test_work_or_a_reason_to_stay_awake_cancels_a_sleep_that_has_not_been_written():
    harness = Harness(SLEEPS)
    harness.obeys = False
    assert phases(harness, *[0] * 6, 1, *[0] * 6) == "Idle Diverting Awake Idle Diverting"
    harness.around = {"stay_awake": "no router is running"}
    assert phases(harness, 0) == "Idle"
    harness.around = {}
    assert phases(harness, 0) == "Diverting"


def test_a_wake_whose_write_fails_is_not_forgotten():
    harness = Harness(SLEEPS, replicas=0)
    harness.obeys = False
    assert phases(harness, 0, 1, 0, 0) == "Asleep Waking"


def test_a_target_that_never_gets_a_ready_pod_sleeps_again():
    harness = Harness(SLEEPS, replicas=0)
    harness.ready = 0
    assert phases(harness, 1, *[0] * (int(LONGEST_WAKING) + 9)) == "Waking Idle Diverting Asleep"


@pytest.mark.parametrize("phase", Phase)
def test_the_documented_diagram_has_exactly_the_transitions_of_the_table(phase, pytestconfig):
    lines = (pytestconfig.rootpath / "docs/architecture.md").read_text().splitlines()
    drawn = {line.split()[2].rstrip(":") for line in lines if line.strip().startswith(f"{phase} --> ")}
    assert drawn == set(TRANSITIONS[phase].values())
