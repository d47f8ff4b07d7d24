"""The agent's tick: measure, let the plugins decide, and enforce."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Gauge, Histogram

from rheostat.agent.cache import Cache, NodeObject
from rheostat.agent.cgroups import Cgroups
from rheostat.agent.enforcer import Enforcement, Enforcer
from rheostat.agent.ledger import Ledger
from rheostat.agent.meter import SHORTEST_WINDOW
from rheostat.api.status import Problem, Waiting
from rheostat.kube.waiting import Trigger
from rheostat.node.board import Board, Round
from rheostat.node.plan import Plan, plan
from rheostat.node.state import NodeState
from rheostat.runtime.budget import THROTTLED, Account

log = logging.getLogger(__name__)

_IDLE_PERIOD = 5.0
_HOLDING_PERIOD = 1.0

_TICKS = Histogram(
    "rheostat_agent_tick_seconds", "How long a tick takes.", buckets=(0.01, 0.03, 0.1, 0.3, 1, 3)
)
_CHANGED = Gauge("rheostat_agent_changed_files", "The cgroup files whose originals the agent is keeping.")


@dataclass(frozen=True)
class Tick:
    round: Round
    plan: Plan
    enforcement: Enforcement
    troubles: dict[str, Problem]


class Loop:
    def __init__(
        self, cache: Cache, cgroups: Cgroups, ledger: Ledger, board: Board, account: Account
    ) -> None:
        self.board = board
        self.trigger = Trigger()
        self.last: Tick | None = None
        self.restoring = False
        """Set to have everything put back, as before an uninstall."""
        self.restored = False
        self.listeners: list[Callable[[], object]] = []
        """Called after each tick."""
        self._account = account
        self._cache = cache
        self._cgroups = cgroups
        self._ledger = ledger
        self._enforcer = Enforcer(cgroups, ledger)
        self._warm = False
        board.requests = dict(ledger.requests)
        _CHANGED.set_function(lambda: len(ledger.originals))

    async def run(self, informed: Callable[[], bool], stopping: asyncio.Event) -> None:
        """Until `informed`, an empty list of policies or pods is no evidence, so nothing is released."""
        while not stopping.is_set():
            node = self._cache.node if informed() else None
            try:
                await asyncio.to_thread(self._cgroups.scan)
                if node is None:
                    await asyncio.to_thread(self._enforcer.hold)
                else:
                    await self._tick(node)
            except OSError as error:
                log.warning("cannot read the cgroups below %s: %s", self._cgroups.root, error)
            period = _HOLDING_PERIOD if node is None else self._period()
            await self.trigger.wait(period - time.monotonic() % period)
        if self.last is not None:
            await asyncio.to_thread(self._ledger.save)

    def _period(self) -> float:
        intervals = [seat.policy.spec.interval for seat in self.board.seats.values() if seat.barred is None]
        return min(intervals, default=_IDLE_PERIOD)

    async def _measure(self, node: NodeObject) -> NodeState:
        return await asyncio.to_thread(self._cache.measure, node, list(self._cache.pods.items.values()))

    async def _tick(self, node: NodeObject) -> None:
        if not self._warm:  # A rate takes two samples, and a restart must not look like unknown usage.
            await self._measure(node)
            await asyncio.sleep(3 * SHORTEST_WINDOW)
            self._warm = True
        await self._account.turn()
        with _TICKS.time():
            state, restoring = await self._measure(node), self.restoring
            board = Board() if restoring else self.board
            with self._account:
                decided = board.step(state, time.time())
            planned = plan(decided.view, decided.grants, self._ledger.pins, nested_quotas=self._cgroups.v1)
            self._ledger.requests, self._ledger.pins = dict(board.requests), planned.pins
            enforcement = await asyncio.to_thread(self._enforcer.enforce, state, planned)
        troubles = {**planned.troubles, **decided.troubles, **enforcement.troubles}
        if self._account.throttled_for:
            troubles = dict.fromkeys(decided.seats, THROTTLED) | troubles
        if not self._cgroups.kubepods:
            missing = Waiting("NoCgroups", f"no kubepods cgroup is below --cgroup-root {self._cgroups.root}")
            troubles |= {name: missing for name, seat in decided.seats.items() if seat.barred is None}
        self.last = Tick(decided, planned, enforcement, troubles)
        self.restored = restoring and not self._ledger.originals
        for listener in self.listeners:
            listener()
