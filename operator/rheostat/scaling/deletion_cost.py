"""Ranks a target's pods by `scaleDownCost`, so that a scale-down removes the cheapest."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rheostat import cel
from rheostat.cel.limits import StepLimit


class PodCost(NamedTuple):
    """Holds what it costs to remove one pod."""

    cost: float
    """It is infinite if it is not known, so that such a pod goes last."""
    error: str = ""


def pod_cost(
    program: cel.Program, name: str, labels: Mapping[str, str], metrics: Mapping[str, float]
) -> PodCost:
    target = {"name": name, "labels": dict(labels), "metrics": {key: float(metrics[key]) for key in metrics}}
    try:
        with StepLimit():
            cost = float(program.evaluate({"target": target}))
    except cel.EvalError as error:
        return PodCost(math.inf, str(error))
    return PodCost(cost) if math.isfinite(cost) else PodCost(math.inf, "it is not a finite number")


def ranks(costs: Mapping[str, PodCost]) -> dict[str, int]:
    """Returns each pod's rank from 0 up, as the annotation takes only whole numbers. Ties share one."""
    order = {cost: rank for rank, cost in enumerate(sorted({cost for cost, _ in costs.values()}))}
    return {name: order[cost] for name, (cost, _) in costs.items()}
