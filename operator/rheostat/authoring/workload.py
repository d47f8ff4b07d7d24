"""Simulates the target of a ScalingWindow, for `rheostat test` and `rheostat simulate`."""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Protocol

from rheostat.api.pin import Pin
from rheostat.metrics.coverage import NOT_READY
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.samples import Estimate, Reading
from rheostat.scaling.decision import Decision, TargetState, readings_of
from rheostat.scaling.jobs import JobRecord
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.scaler import Scaler


class Decider(Protocol):
    """Describes what sets a workload's count, which is a `Scaler` or a stand-in for another autoscaler."""

    def decide(
        self, at: float, now: datetime, readings: Mapping[str, Reading], target: TargetState, /
    ) -> Decision: ...


class SimulatedWorkload:
    """Simulates a workload that follows every decision of its policy.

    A new pod becomes Ready after `startup` seconds, and a scale-down removes the youngest pods first.
    """

    def __init__(
        self,
        policy: CompiledScaling,
        sources: Collection[CompiledSource],
        replicas: int,
        startup: float = 0.0,
        decider: Decider | None = None,
    ) -> None:
        self.policy = policy
        self.replicas = self.ready = replicas
        self.from_pods = frozenset(name for source in sources if source.per_pod for name in source.metrics)
        """These metrics come from pods, so they are unknown while the target has no pods."""
        self._summed = [
            name
            for source in sources
            if source.per_pod
            for name, metric in source.metrics.items()
            if metric.spec.across_pods == "sum" and metric.quantile is None
        ]
        self._sees_router = any(source.provider == "router" for source in sources)
        self._is_held_by_queue = not (policy.judges_queue and (self._sees_router or not sources))
        self._scaler = decider or Scaler(policy)
        self.jobs = JobRecord()
        self.startup = startup
        self._starting: deque[tuple[float, int]] = deque()
        """Each entry holds the time at which a batch of pods becomes Ready, and the Ready count after
        that."""

    @property
    def next_ready(self) -> float:
        """Returns when more pods become Ready."""
        return self._starting[0][0] if self._starting else math.inf

    def advance(self, at: float) -> None:
        while self._starting and self._starting[0][0] <= at:
            self.ready = self._starting.popleft()[1]

    def decide(
        self,
        at: float,
        now: datetime,
        values: Mapping[str, float | None],
        *,
        active: bool = False,
        queued: bool = False,
        followed_asleep: bool | None = None,
        pin: Pin | None = None,
        limit: Callable[[Decision], Decision] | None = None,
    ) -> Decision:
        """Makes one decision and applies it. A value of None or NaN is unknown."""
        self.advance(at)
        readings = readings_of(values, at)
        if not self.ready:
            for name in self.from_pods:
                if name not in readings or readings[name].value is None:
                    readings[name] = Reading(why="no selected pod has been Ready", no_pods=True)
        elif self.ready < self.replicas:
            self._estimate(readings)
        queued = queued or (self._sees_router and (values.get("waiting") or 0) > 0)
        target = TargetState(
            self.replicas,
            self.ready,
            followed_asleep=followed_asleep,
            active=active,
            queueing=queued and self._is_held_by_queue,
            pin=pin,
            jobs=self.jobs.results,
        )
        decision = self._scaler.decide(at, now, readings, target)
        decision = limit(decision) if limit else decision
        if decision.replicas != self.replicas:
            self.scale(at, decision.replicas)
        return decision

    def _estimate(self, readings: Mapping[str, Reading]) -> None:
        """Estimates each sum for all replicas, assuming that the Ready pods share it equally."""
        for name in self._summed:
            if (reading := readings.get(name)) and reading.value:
                reading.estimate = Estimate(
                    reading.value, reading.value * self.replicas / self.ready, NOT_READY
                )

    def scale(self, at: float, replicas: int) -> None:
        ready_at = at + self.startup if replicas > self.replicas else math.inf
        while self._starting and self._starting[-1][1] >= replicas:
            ready_at = self._starting.pop()[0]
        self.replicas = replicas
        self.ready = min(self.ready, replicas) if self.startup else replicas
        if self.ready < replicas and ready_at < math.inf:
            self._starting.append((ready_at, replicas))
