"""Runs the agent's ticks. Each tick measures the node, lets the plugins decide, and writes the cgroups.

All plugins share one loop, because their allocations are combined and they read the same measurements. The
loop ticks at the shortest interval of any running plugin, and at once when a policy changes or a pod is
resized. Between ticks that are far apart, it only puts back the settings that something has reset. Cgroup
files are read and written on a thread. Work that waits on the network or on a custom plugin is left to each
policy's runner, so that it cannot delay a tick.
"""

import asyncio
import logging
from dataclasses import dataclass

from rheostat.agent.cache import NodeCache, NodeObject
from rheostat.agent.cgroups import Cgroups
from rheostat.agent.cpu_manager import CpuManager
from rheostat.agent.enforcer import Enforcement, Enforcer
from rheostat.agent.metrics import AgentMetrics
from rheostat.agent.originals import OriginalValues
from rheostat.agent.slow_writes import SlowWrites
from rheostat.agent.usage import SHORTEST_WINDOW
from rheostat.api.base import Key
from rheostat.api.status import Problem, Waiting
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.node.arbiter import Arbiter, NodeDecision
from rheostat.node.plan import CgroupPlan, plan
from rheostat.node.state import NodePod, Resources
from rheostat.runtime.budget import THROTTLED, Account
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_IDLE_PERIOD = 5.0
_HOLDING_PERIOD = 1.0
_REPAIR_PERIOD = 2.0
"""A setting that systemd or the kubelet has reset is put back within these seconds."""


@dataclass(frozen=True)
class Tick:
    """Holds the results of one tick, which the runners report and explain."""

    measured_at: float
    """The node was measured no earlier than this time on the monotonic clock."""
    decision: NodeDecision
    plan: CgroupPlan
    enforcement: Enforcement
    problems: dict[str, Problem]
    """This maps the name of a policy to its most important problem in this tick."""


class TickLoop:
    """Runs the ticks, and notifies the subscribers of `ticks` after each one."""

    def __init__(
        self,
        cache: NodeCache,
        cgroups: Cgroups,
        originals: OriginalValues,
        arbiter: Arbiter,
        *,
        metrics: AgentMetrics,
        account: Account,
        clock: Clock,
    ) -> None:
        self.trigger = Trigger()
        self.ticks: KeyedNotifier[None] = KeyedNotifier()
        self.last: Tick | None = None
        self.synced = False
        """This is set once all policies and pods are known. Before that, a missing one may still exist."""
        self.restoring = False
        """While this is set, no plugin runs and every original value is put back, as for an uninstall."""
        self.restored = False
        self._cache = cache
        self._cgroups = cgroups
        self._originals = originals
        self._arbiter = arbiter
        self._metrics = metrics
        self._account = account
        self._clock = clock
        self._enforcer = Enforcer(cgroups, originals, metrics, SlowWrites())
        self._warm = False
        arbiter.allocations = dict(originals.allocations)
        cache.pods.listen(self._pod_changed)

    def _pod_changed(self, _: Key, old: NodePod | None, new: NodePod | None) -> None:
        """Decides at once after a resize. A repair would otherwise put back what suited the old size."""
        if old and new and _sizes(old) != _sizes(new):
            for plugin in self._arbiter.plugins.values():
                plugin.urgent = True
            self.trigger()

    async def run(self, stopping: asyncio.Event) -> None:
        """Ticks until `stopping` is set. Before `synced`, or with no Node, it only holds saved settings."""
        due, next_tick = True, 0.0
        while not stopping.is_set():
            if (manager := self._cache.cpu_manager()) == CpuManager.REPLACED:
                log.warning(
                    "exiting, because only a new container can read the kubelet's new CPU manager state"
                )
                stopping.set()
                break
            if manager == CpuManager.STATIC:
                self._originals.give_up_cpusets()
            node = self._cache.node if self.synced else None
            try:
                await asyncio.to_thread(self._cgroups.scan)
                await (self._tick(node) if node and due else asyncio.to_thread(self._enforcer.hold))
            except OSError as error:
                log.warning("cannot read the cgroups below %s: %s", self._cgroups.root, error)
            period = _HOLDING_PERIOD if node is None else self._period()
            if due:
                next_tick = (self._clock.monotonic() // period + 1) * period
            due = await self._wait(next_tick - self._clock.monotonic())
        if self.last is not None:
            await asyncio.to_thread(self._originals.save)

    async def _wait(self, until_tick: float) -> bool:
        """Waits for the next pass, and returns whether it is a tick and not only a repair."""
        if until_tick <= _REPAIR_PERIOD:
            await self.trigger.wait(until_tick)
            return True
        try:
            async with asyncio.timeout(_REPAIR_PERIOD):
                await self.trigger.wait()
        except TimeoutError:
            return False
        return True

    def _period(self) -> float:
        running = (plugin for plugin in self._arbiter.plugins.values() if plugin.blocked is None)
        period = min((plugin.policy.spec.interval for plugin in running), default=_IDLE_PERIOD)
        unsettled = self.restoring or (self.last is not None and self.last.enforcement.unfinished)
        return min(period, _REPAIR_PERIOD) if unsettled else period

    async def _tick(self, node: NodeObject) -> None:
        if not self._warm:
            # A rate needs two samples. Without this first one, usage would be unknown after every restart.
            await self._cache.measure(node)
            await asyncio.sleep(3 * SHORTEST_WINDOW)
            self._warm = True
        await self._account.turn()
        with self._metrics.tick_seconds.time():
            measured_at = self._clock.monotonic()
            state, restoring = await self._cache.measure(node), self.restoring
            arbiter = Arbiter() if restoring else self._arbiter
            with self._account:
                decided = arbiter.step(state, self._clock.now().timestamp())
            planned = plan(decided.view, decided.grants, self._originals.pins, nested_quotas=self._cgroups.v1)
            self._originals.allocations, self._originals.pins = dict(arbiter.allocations), planned.pins
            enforcement = await asyncio.to_thread(self._enforcer.enforce, state, planned)
        problems = {**planned.problems, **decided.problems, **enforcement.problems}
        if self._account.throttled_for:
            problems = dict.fromkeys(decided.plugins, THROTTLED) | problems
        if not self._cgroups.kubepods:
            missing = Waiting("NoCgroups", f"no kubepods cgroup is below --cgroup-root {self._cgroups.root}")
            problems |= {name: missing for name, plugin in decided.plugins.items() if plugin.blocked is None}
        self.last = Tick(measured_at, decided, planned, enforcement, problems)
        self.restored = restoring and not self._originals.files
        self._metrics.plugins = decided.plugins
        self.ticks.notify(None)


def _sizes(pod: NodePod) -> list[tuple[Resources, Resources]]:
    return [(part.actual, part.desired) for part in map(pod.part, ("", *pod.containers))]
