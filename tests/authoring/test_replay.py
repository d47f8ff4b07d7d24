"""A replay leaves out the decisions of a steady stretch. That must never change what it reports."""

import math
import random
from datetime import UTC, datetime

import pytest

from rheostat.authoring.simulation.replay import replay
from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.simulation.trace import Trace
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling.scaler import Scaler
from tests.support.scaling import policy

START = 1_769_860_800
LOAD = {"name": "load", "replicas": "metrics.load"}
IDLE = {"when": "metrics.load == 0", "for": "70s"}
OFTEN = {"cron": "*/10 * * * *", "duration": "3m"}
ONE_POD = [{"type": "Pods", "value": 1, "periodSeconds": 45}]
SPECS = {
    "windows": {
        "rules": [LOAD | {"window": "40s"}, LOAD | {"name": "p", "window": "9s", "aggregate": "p90"}]
    },
    "stabilized": {
        "rules": [LOAD],
        "behavior": {way: {"stabilizationWindowSeconds": 50} for way in ("scaleUp", "scaleDown")},
    },
    "limited": {
        "rules": [LOAD],
        "behavior": {
            way: {"stabilizationWindowSeconds": 0, "policies": ONE_POD} for way in ("scaleUp", "scaleDown")
        },
    },
    "kept": {"rules": [LOAD | {"when": "metrics.load > 4", "keepFor": "80s"}]},
    "idle": {"rules": [LOAD | {"window": "10s"}], "idle": IDLE, "fallback": {"after": "30s", "replicas": 3}},
    "scheduled": {"rules": [LOAD, {"name": "often", "schedule": OFTEN, "replicas": "7"}], "idle": IDLE},
    "awake": {"rules": [LOAD], "idle": IDLE | {"awake": [OFTEN]}},
    "counts": {
        "rules": [
            {"name": "step", "replicas": "metrics.load > replicas ? readyReplicas + 1.0 : metrics.load"}
        ]
    },
    "clock": {"rules": [{"name": "minute", "replicas": "double(now.getMinutes() % 3) + metrics.load"}]},
}


def stretches(seed):
    """Returns a trace in which each load lasts for a while."""
    chance, loads = random.Random(seed), []
    while len(loads) < 1500:
        loads += [chance.choice([0.0, 0.0, 2.0, 5.0, 9.0, math.nan])] * chance.choice([1, 15, 90, 250])
    interval = chance.choice([0.7, 1, 5])
    return Trace([START + interval * row for row in range(len(loads))], {"load": loads})


def decided_at_every_row(workload, trace):
    result, last = ReplayResult("app", peak=workload.replicas), START
    for time, load in zip(trace.times, trace.columns["load"], strict=True):
        result.pass_time(time - last, workload)
        result.record(
            time, workload.decide(round(time - START, 6), datetime.fromtimestamp(time, UTC), {"load": load})
        )
        result.counts.append(workload.replicas)
        last = time
    return result


@pytest.mark.parametrize("name", SPECS)
def test_a_replay_reports_what_a_decision_at_every_row_gives(name):
    compiled = policy(SPECS[name])
    for seed in range(6):
        trace, startup = stretches(seed), seed % 3 * 12.5
        expected = decided_at_every_row(SimulatedWorkload(compiled, [], 1, startup), trace)
        assert expected.changes
        assert replay("app", SimulatedWorkload(compiled, [], 1, startup), trace) == expected, seed


def test_a_quiet_day_takes_few_decisions():
    class Counting(Scaler):
        decisions = 0

        def decide(self, *arguments):
            self.decisions += 1
            return super().decide(*arguments)

    scaler = Counting(policy(SPECS["idle"]))
    trace = Trace(range(START, START + 86_400), {"load": [0.0] * 86_400})
    result = replay("app", SimulatedWorkload(scaler.policy, [], 1, decider=scaler), trace)
    assert (result.sleeps, len(result.counts)) == (1, 86_400)
    assert scaler.decisions < 100
