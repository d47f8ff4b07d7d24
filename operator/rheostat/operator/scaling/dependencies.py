"""Holds the objects that all autoscalers of one operator share, and chooses each one's actuator."""

import asyncio
from dataclasses import dataclass, field

from rheostat.api.scaling_window import ScalingWindow
from rheostat.kube.cronjobs import Job
from rheostat.kube.informer import Informer
from rheostat.kube.waiting import SharedTimer, Trigger
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.scaling.actuator import Actuator
from rheostat.operator.scaling.environment import Environment
from rheostat.operator.scaling.following import Following
from rheostat.operator.scaling.jobs import JobTemplate
from rheostat.operator.scaling.memory import Memories
from rheostat.operator.scaling.ownership import Ownership, target_of
from rheostat.operator.scaling.quotas import Quotas
from rheostat.operator.scaling.recorder import HistoryWriter
from rheostat.operator.scaling.scale_target import ScaleTargets
from rheostat.operator.scaling.sleep_leases import SleepLeases
from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.operator.uninstall import SleepPause
from rheostat.providers.registry import SourceRegistry
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.scaling.policy import CompiledScaling

LEAST_GAP = 0.02
"""Samples that arrive within this many seconds share one decision. Their extremes are not lost."""


@dataclass(frozen=True)
class Dependencies:
    """Holds the objects that all autoscalers of one operator share."""

    clock: Clock
    budget: CpuBudget
    sources: SourceRegistry
    targets: ScaleTargets
    jobs: Informer[Job]
    quotas: Quotas
    ownership: Ownership
    leases: SleepLeases
    following: Following
    pause: SleepPause
    fronts: Fronts
    metrics: ScalingMetrics
    history: HistoryWriter
    memories: Memories
    caches_filled: asyncio.Event
    """This is set once the HPAs and the Leases have been listed, or once listing them has failed."""
    after_batch: SharedTimer = field(default_factory=lambda: SharedTimer(LEAST_GAP))

    def actuator(self, applied: Applied[ScalingWindow, CompiledScaling], trigger: Trigger) -> Actuator:
        """Starts to watch a policy's target. `trigger` is called whenever that may have changed."""
        spec, name = applied.resource.spec, target_of(applied.resource)
        if spec.target is None:
            return Environment(self.targets, self.ownership, applied, self.clock, trigger)
        if spec.makes_jobs:
            return JobTemplate(self.targets, self.jobs, name.key, self.clock, trigger)
        return self.targets.watch(name, spec.target.api_version, trigger)
