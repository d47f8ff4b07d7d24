"""How `rheostat status` judges a policy, and how it fits thousands of them on one screen."""

import pytest

from rheostat import kinds
from rheostat.api.base import Key
from rheostat.oncall import screen
from rheostat.oncall.advice import ADVICE
from rheostat.oncall.status import KINDS, Entry, Overview, State, entry_of

DOWN = Entry("operator", Key("home", "rheostat-operator"), State.FAILING, "OperatorDown", "no leader")


def window(ready="True", reason="Active", count=3, generation=1, **spec):
    condition = {"type": "Ready", "status": ready, "reason": reason, "message": "so"}
    return {
        "metadata": {"namespace": "team", "name": "web", "generation": generation},
        "spec": {"minReplicas": 1, "maxReplicas": 5, "rules": [{}], **spec},
        "status": {"observedGeneration": 1, "currentReplicas": count, "conditions": [condition]},
    }


@pytest.mark.parametrize(
    ("policy", "state"),
    [
        (window(), "awake"),
        (window(count=0), "asleep"),
        (window(count=5), "at maximum"),
        (window(count=5, minReplicas=5), "awake"),
        (window("False", "ScaleDownHeld"), "held"),
        (window("False", "TargetNotFound"), "failing"),
        (window(generation=2), "failing"),
        (window(suspend=True), "suspended"),
        (window(dryRun=True), "dry run"),
    ],
)
def test_the_state_of_a_policy(policy, state):
    assert entry_of("ScalingWindow", policy).state == state


def test_the_names_of_the_kinds_are_those_of_the_models():
    assert {
        name: (kind.model.names.plural, kind.model.names.short) for name, kind in kinds.KINDS.items()
    } == KINDS


@pytest.mark.parametrize(("width", "height"), [(80, 23), (200, 60), (40, 12)])
@pytest.mark.parametrize("reasons", [1, 3, 25])
def test_thousands_of_policies_fit_one_screen_with_the_operator_first(width, height, reasons):
    names = [listed.split()[0] for listed in ADVICE][:reasons]
    policies = [
        Entry(
            "ScalingWindow",
            Key("team", f"app-{number}"),
            State.FAILING,
            names[number % reasons],
            "a\x1b " * 500,
        )
        for number in range(3000)
    ]
    lines = screen.one_screen(Overview(policies, DOWN, []), width, height)
    assert len(lines) <= height
    assert max(map(len, lines)) <= width
    assert lines[0].startswith("OperatorDown (1): Check")
    assert lines[-1] == "ScalingWindow: 3,000 failing"
    assert "\x1b" not in "".join(lines)
    assert len(screen.problems(Overview(policies, DOWN, []))) == 3001 + reasons + 1
