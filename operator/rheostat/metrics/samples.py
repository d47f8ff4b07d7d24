"""Defines what a source measures: a `Sample` of one pod, and a `Reading` of one metric across pods.

Every value is finite. A value that is missing, stale, NaN or infinite is unknown, and never zero.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rheostat.metrics.buckets import Buckets


class Period(NamedTuple):
    """Holds what one target's histogram has observed during a metric's `over`."""

    buckets: Buckets | None
    """This is None if there were no observations."""
    seconds: float
    """The target has been watched for this much of the period."""
    whole: bool


@dataclass(slots=True, eq=False)
class Sample:
    """Holds the values from one answer of one target. It is never changed, as CEL reads its dicts."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    """This holds only the metrics that are known."""
    sets: Mapping[str, list[str]] = field(default_factory=dict)
    unknown: Mapping[str, str] = field(default_factory=dict)
    """This says why each of the other metrics is unknown."""
    taken_at: float = -math.inf
    incomplete: str = ""
    """This says why the values are partial, if the server of a source without pods reports that they are."""
    periods: Mapping[str, Period] | None = None
    """This holds the period of each histogram that could be read, even if it has no observations."""
    cache_tokens: int = 0
    """This is the size of a model server's prefix cache, or 0 if that is not known."""

    def period(self, metric: str) -> Period | None:
        return self.periods.get(metric) if self.periods else None


NO_SAMPLE = Sample()
"""This stands for a pod that has not answered yet, or whose last answer is stale."""


class Estimate(NamedTuple):
    """Bounds what a metric may really be, when the measured pods are not exactly a workload's replicas."""

    low: float
    high: float
    why: str
    """This says why the bounds differ from the measured value. It holds no figure that keeps changing."""


@dataclass(slots=True)
class Reading:
    """Describes one metric across pods: its value now, and its range since the policy's last reading."""

    value: float | None = None
    """None means that the value is unknown."""
    partial: bool = False
    """A partial value leaves out pods that give no data, other than new or tolerated ones."""
    why: str = ""
    """This says why the value is unknown or partial. It holds no changing figure, so status may show it."""
    estimate: Estimate | None = None
    no_pods: bool = False
    """This is true if the value is unknown only because no selected pod has been Ready."""
    origin: str = ""
    """This changes when the source is replaced or the metric is redefined. Its history is then dropped."""
    taken_at: float = -math.inf
    """This is when the oldest sample in the value was taken. Every pod has been seen since then."""
    stale_at: float = math.inf
    """This is when the oldest sample in the value goes stale, unless a newer one replaces it."""
    lowest: float | None = None
    highest: float | None = None
    """These are the extremes since the last reading, so that activity between two decisions is not lost."""
    interrupted: bool = False
    """This is true if the value was unknown or partial at any moment since the last reading."""

    @property
    def is_steady(self) -> bool:
        """This is true if the metric has had no other value since the last reading."""
        return self.lowest == self.highest and (self.lowest is None or self.lowest == self.value)


class FetchError(Exception):
    """Reports a fetch that gave no sample. Status shows the message, so it must not quote the answer."""


def too_large(limit: int) -> str:
    """Returns the message for an answer of more than `limit` bytes."""
    size = f"{limit >> 20} MiB" if limit >= 2**20 else f"{limit >> 10} KiB"
    return f"the answer is larger than the limit of {size}"
