"""The agent's tick: measure, let the plugins decide, and enforce."""

import asyncio
import logging
from dataclasses import dataclass

from rheostat.agent.cache import Cache, NodeObject
from rheostat.agent.cgroups import Cgroups
from rheostat.agent.enforcer import Enforcement, Enforcer
from rheostat.agent.metrics import AgentMetrics
from rheostat.agent.originals import Ledger
from rheostat.agent.usage import SHORTEST_WINDOW
from rheostat.api.status import Problem, Waiting
from rheostat.kube.waiting import KeyedNotifier, Trigger
from rheostat.node.arbiter import Board, Round
from rheostat.node.plan import Plan, plan
from rheostat.runtime.budget import THROTTLED, Account
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_IDLE_PERIOD = 5.0
_HOLDING_PERIOD = 1.0


@dataclass(frozen=True)
class Tick:
    round: Round
    plan: Plan
    enforcement: Enforcement
    troubles: dict[str, Problem]


class Loop:
    def __init__(
        self,
        cache: Cache,
        cgroups: Cgroups,
        ledger: Ledger,
        board: Board,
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
        self._ledger = ledger
        self._board = board
        self._metrics = metrics
        self._account = account
        self._clock = clock
        self._enforcer = Enforcer(cgroups, ledger, metrics)
        self._warm = False
        board.requests = dict(ledger.requests)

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
            await asyncio.to_thread(self._ledger.save)

    def _period(self) -> float:
        intervals = [seat.policy.spec.interval for seat in self._board.seats.values() if seat.barred is None]
        return min(intervals, default=_IDLE_PERIOD)

    async def _tick(self, node: NodeObject) -> None:
        if not self._warm:  # A rate takes two samples, and a restart must not look like unknown usage.
            await self._cache.measure(node)
            await asyncio.sleep(3 * SHORTEST_WINDOW)
            self._warm = True
        await self._account.turn()
        with self._metrics.tick_seconds.time():
            state, restoring = await self._cache.measure(node), self.restoring
            board = Board() if restoring else self._board
            with self._account:
                decided = board.step(state, self._clock.now().timestamp())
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
        self._metrics.seats = decided.seats
        self.ticks.notify(None)
