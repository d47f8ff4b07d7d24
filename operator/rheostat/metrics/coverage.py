"""Estimates a metric for a workload whose measured pods are not exactly its replicas.

A sum over pods is too low while replicas are starting, stuck or draining, and too high while a rollout has
added surge pods. So such a metric gets two estimates beside its measured value. The count may fall only as
far as the high estimate allows, and rise only as far as the low one does.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rheostat.metrics.policy import Reduction
from rheostat.metrics.samples import Estimate

NOT_READY = "replicas that are not Ready count as the busiest pod"
NO_DATA = "pods that give no data count as the busiest one"
DRAINING = "pods that are shutting down still count"
SURGE = "the surge pods of a rollout do not count"


@dataclass(frozen=True, slots=True, eq=False)
class Replicas:
    """What a scaled workload should have, and what it has."""

    wanted: int
    ready: int
    pods: Mapping[str, bool] | None = None
    """Whether each pod that is not terminating is Ready, by UID. None if the pods cannot be told."""


@dataclass(frozen=True, slots=True)
class Coverage:
    """How the pods of one source relate to a workload's replicas."""

    unready: int = 0
    """The replicas that lack a Ready pod."""
    surplus: int = 0
    """How many more of the workload's pods are measured than it should have."""
    pods: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, replicas: Replicas, measured: Collection[str]) -> "Coverage":
        """A source that measures none of the workload's pods, such as its ingress, is not affected by it."""
        if replicas.pods is None:
            return cls(max(replicas.wanted - replicas.ready, 0))
        own = sum(uid in measured for uid in replicas.pods)
        if not own:
            return COMPLETE
        ready = sum(replicas.pods.values())
        return cls(max(replicas.wanted - ready, 0), max(own - replicas.wanted, 0), replicas.pods)


COMPLETE = Coverage()


def estimate(
    reduction: Reduction,
    value: float,
    live: Mapping[str, float],
    draining: Sequence[float | None],
    silent: Collection[str],
    coverage: Coverage,
) -> Estimate | None:
    """Returns None if both estimates equal `value`, which is the reduction of the `live` pods' values.

    `live` is keyed by UID. `silent` holds the UIDs of the pods that give no value, and a draining
    pod without one is None.
    """
    leaving = [known for known in draining if known is not None]
    busiest = max(*live.values(), *leaving, -math.inf)
    # A silent pod that is not Ready is already among the unready replicas.
    unmeasured = sum(coverage.pods.get(uid, True) for uid in silent)
    assumed = coverage.unready + unmeasured + len(draining) - len(leaving)
    low = high = value
    if reduction == "sum":
        high = value + sum(leaving) + assumed * busiest
        low = _without_surplus(value, live, coverage.surplus - len(silent), coverage.pods)
    elif reduction == "avg":
        total = value * len(live) + sum(leaving) + assumed * busiest
        high = min(total / (len(live) + coverage.unready + unmeasured), busiest)
    elif reduction == "max":
        high = busiest
    if low == high == value or not math.isfinite(high):
        return None
    why = NOT_READY if coverage.unready else NO_DATA if unmeasured else DRAINING if draining else SURGE
    return Estimate(low, high, why)


def _without_surplus(
    total: float, live: Mapping[str, float], surplus: int, pods: Mapping[str, bool]
) -> float:
    """Pods that are not Ready get no traffic, so they are taken out first, each with its own value."""
    if surplus <= 0:
        return total
    unready = sorted(value for uid, value in live.items() if pods.get(uid) is False)[:surplus]
    others = max(len(live) - len(unready), 1)
    return (total - sum(unready)) * (1 - (surplus - len(unready)) / others)
