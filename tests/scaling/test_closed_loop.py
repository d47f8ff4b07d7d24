"""Whatever a rollout does, the count never falls below the demand, and it comes down when the demand ends."""

import math
import random

import pytest

from tests.support.rollouts import BY_PODS, BY_ROUTER, PER_REPLICA, Deployment, Loop

MOST = 40


def random_loop(dice):
    """Returns the loop, and the seconds by which its rules lag behind the demand."""
    slowest, window = dice.choice((0, 3, 20)), dice.choice((0, 0, 5, 20))
    deployment = Deployment(
        dice.randint(2, 16),
        surge=dice.choice((0, 0.25, 1)),
        unavailable=dice.choice((0, 0.25, 0.5, 1)),
        start=lambda: dice.randint(0, slowest),
        drain=dice.choice((0, 3, 25)),
    )
    shape = {"window": f"{window}s", "aggregate": dice.choice(("avg", "max", "p90"))} if window else {}
    spec = {
        "rules": [
            rule | shape for rule in dice.choice(([BY_PODS], [BY_PODS], [BY_ROUTER], [BY_PODS, BY_ROUTER]))
        ],
        "maxReplicas": MOST,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": dice.choice((0, 0, 10))}},
    }
    # With fewer slots than the rule allows for, only the router's queue shows that the pods are full.
    slots = dice.choice((PER_REPLICA // 2, PER_REPLICA, 1000))
    loop = Loop(deployment, spec, slots=slots, routed=slots < PER_REPLICA or dice.random() < 0.5)
    loop.answers_while_draining = dice.random() < 0.5
    return loop, window + 1


def disturb(deployment, dice):
    if dice.random() < 0.03:
        failing, slowest = dice.choice((0, 0, 0.3, 1)), dice.choice((0, 5, 30))
        deployment.roll_out(lambda: math.inf if dice.random() < failing else dice.randint(0, slowest))
    if dice.random() < 0.05 and len(deployment.ready) > 1:
        deployment.delete(dice.choice(deployment.ready))


@pytest.mark.parametrize("seed", range(8))
def test_the_count_covers_the_demand_and_comes_down_after_it(seed):
    falls = 0
    for case in range(seed * 20, seed * 20 + 20):
        dice = random.Random(case)
        loop, lag = random_loop(dice)
        deployment = loop.deployment
        demand, rise = [dice.randint(1, deployment.replicas * PER_REPLICA * 2)], dice.choice((0, 0, 0.3))
        for _ in range(150):
            disturb(deployment, dice)
            demand.append(demand[-1] + (dice.random() < rise))
            before, after = deployment.replicas, loop.run(1, demand[-1])
            needed = math.ceil(demand[max(len(demand) - 1 - lag, 0)] / PER_REPLICA)
            assert after >= min(before, needed), f"case {case} fell below the demand: {loop.decision}"
            falls += after < before
        for _ in range(120):
            disturb(deployment, dice)
            loop.run(1, 0)
        # With no Ready pod at all, there is nothing to show that the demand has ended.
        assert loop.run(80) == 1 or not deployment.ready, f"case {case} did not come down: {loop.decision}"
    assert falls
