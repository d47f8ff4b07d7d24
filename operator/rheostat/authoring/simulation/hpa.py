"""Decides as a HorizontalPodAutoscaler with default settings does, for `simulate --compare hpa:70%`."""

import math
from collections.abc import Mapping
from datetime import datetime

from rheostat.api.scaling_window import ScalingWindowSpec
from rheostat.metrics.samples import Reading
from rheostat.scaling.behavior import Stabilizer
from rheostat.scaling.decision import Decision, Draft, Phase, TargetState

BUSY_SLOTS = "busy-slots"
"""The queue model gives the mean number of busy slots under this name, which no policy can read."""
_SYNC_PERIOD = 15.0
_TOLERANCE = 0.1
SCALE_UP_LIMITS = (
    {"type": "Percent", "value": 100, "periodSeconds": 15},
    {"type": "Pods", "value": 4, "periodSeconds": 15},
)
_DEFAULTS = ScalingWindowSpec.model_validate({"behavior": {"scaleUp": {"policies": SCALE_UP_LIMITS}}})


class Hpa:
    """Scales on the part of the Ready pods' slots that is busy, which stands for their CPU utilisation.

    It sees that with no delay, which flatters it: a real HPA reads samples that are up to a minute old.
    """

    def __init__(self, utilisation: float, slots: int, least: int, most: int) -> None:
        self._per_replica, self._least, self._most = utilisation * slots, least, most
        self._stabilizer: Stabilizer | None = None
        self._synced_at = self._at = self._busy_seconds = 0.0
        self._ready = 0

    def decide(
        self, at: float, _: datetime, readings: Mapping[str, Reading], target: TargetState
    ) -> Decision:
        current, draft = target.replicas, Draft(target.replicas, target, "hpa", "")
        if self._stabilizer is None:
            self._stabilizer, self._ready = Stabilizer(current), target.ready_replicas
        stabilizer = self._stabilizer
        self._busy_seconds += (readings[BUSY_SLOTS].value or 0.0) * (at - self._at)
        self._at = at
        if round(at - self._synced_at, 6) >= _SYNC_PERIOD:
            wanted = self._busy_seconds / (at - self._synced_at) / self._per_replica
            # Pods that are not Ready count as idle in a scale-up, and must not turn it into a scale-down.
            is_reversed = self._ready < wanted < current or not self._ready
            count = current if is_reversed or abs(wanted - current) <= _TOLERANCE * current else wanted
            draft.choose(math.ceil(count), "hpa", f"its utilisation asks for {math.ceil(count)}")
            stabilizer.apply(at, _DEFAULTS.behavior, _DEFAULTS.scale_down_window, draft)
            draft.limit(min(max(draft.replicas, self._least), self._most), "within the policy's bounds")
            if draft.replicas != current:
                stabilizer.changed(at, current, _DEFAULTS.behavior)
            self._synced_at, self._busy_seconds = at, 0.0
        self._ready = min(target.ready_replicas, draft.replicas)
        return draft.freeze(Phase.AWAKE)
