"""The agent's tick: measure, let the plugins decide, and enforce."""

import asyncio
import logging
from dataclasses import dataclass

from rheostat.agent.cache import NodeCache, NodeObject
from rheostat.agent.cgroups import Cgroups
from rheostat.agent.enforcer import Enforcement, Enforcer
from rheostat.agent.metrics import AgentMetrics
from rheostat.agent.originals import OriginalValues
from rheostat.agent.usage import SHORTEST_WINDOW
from rheostat.api.status import Problem, Waiting
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.node.arbiter import Arbiter, NodeDecision
from rheostat.node.plan import CgroupPlan, plan
from rheostat.runtime.budget import THROTTLED, Account
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_IDLE_PERIOD = 5.0
_HOLDING_PERIOD = 1.0


@dataclass(frozen=True)
class Tick:
    decision: NodeDecision
    plan: CgroupPlan
    enforcement: Enforcement
    problems: dict[str, Problem]


class TickLoop:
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
        self.restoring = False
        self.restored = False
        self._cache = cache
        self._cgroups = cgroups
        self._originals = originals
        self._arbiter = arbiter
        self._metrics = metrics
        self._account = account
        self._clock = clock
        self._enforcer = Enforcer(cgroups, originals, metrics)
        self._warm = False
        arbiter.allocations = dict(originals.allocations)

    async def run(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            node = self._cache.node if self.synced else None
            try:
                await asyncio.to_thread(self._cgroups.scan)
                if node is None:
                    await asyncio.to_thread(self._enforcer.hold)
                else:
                    await self._tick(node)
            except OSError as error:
                log.warning("cannot read the cgroups below %s: %s", self._cgroups.root, error)
            period = _HOLDING_PERIOD if node is None else self._period()
            await self.trigger.wait(period - self._clock.monotonic() % period)
        if self.last is not None:
            await asyncio.to_thread(self._originals.save)

    def _period(self) -> float:
        running = (plugin for plugin in self._arbiter.plugins.values() if plugin.blocked is None)
        return min((plugin.policy.spec.interval for plugin in running), default=_IDLE_PERIOD)

    async def _tick(self, node: NodeObject) -> None:
        if not self._warm:  # A rate takes two samples, and a restart must not look like unknown usage.
            await self._cache.measure(node)
            await asyncio.sleep(3 * SHORTEST_WINDOW)
            self._warm = True
        await self._account.turn()
        with self._metrics.tick_seconds.time():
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
        self.last = Tick(decided, planned, enforcement, problems)
        self.restored = restoring and not self._originals.files
        self._metrics.plugins = decided.plugins
        self.ticks.notify(None)
