"""What a source measures: a `Sample` of one pod, and a `Reading` of one metric across pods.

Every value is finite. What is missing, stale, NaN or infinite is unknown, and never zero.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Sample:
    """One good answer of one pod, or of a source that has no pods. The dicts are as CEL takes them."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    """Only those that are known."""
    sets: Mapping[str, list[str]] = field(default_factory=dict)
    unknown: Mapping[str, str] = field(default_factory=dict)
    """Why each of the other metrics is not known."""
    taken_at: float = -math.inf
    incomplete: str = ""
    """Why its values are partial, if a source without pods says that they are."""


NO_SAMPLE = Sample()
"""Stands for a pod that has not answered yet, or whose last answer is stale."""


class Estimate(NamedTuple):
    """What a metric may really be, when the measured pods are not exactly a workload's replicas."""

    low: float
    high: float
    why: str
    """Why they differ from the measured value. It holds no live figure."""


@dataclass(slots=True)
class Reading:
    """One metric across pods, as one policy sees it now and has missed since it last looked."""

    value: float | None = None
    """None is unknown."""
    partial: bool = False
    """The value leaves out pods that are unknown, beyond those that are new or tolerated."""
    why: str = ""
    """Why it is unknown or partial. It holds no live figure, so it may go into a status."""
    estimate: Estimate | None = None
    no_pods: bool = False
    """Unknown only because the source selects no pod that has been Ready."""
    origin: str = ""
    """Changes when the source is replaced or this metric's meaning is edited: history is then void."""
    taken_at: float = -math.inf
    """When the oldest sample in the value was taken: every pod has been seen since then."""
    stale_at: float = math.inf
    """When the oldest sample in the value goes stale, unless it is renewed."""
    lowest: float | None = None
    highest: float | None = None
    """The extremes since the last look, so that a counter that moved between two decisions is not lost."""
    interrupted: bool = False
    """It has been unknown or partial at some moment since the last look."""


class FetchError(Exception):
    """An answer that gives no sample. The message goes into status, so it quotes nothing of the answer."""


BadAnswer = FetchError  # old name
