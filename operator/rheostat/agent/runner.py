"""One ResourcePlugin on this node. The loop makes its decisions, and this does whatever has to wait."""

import asyncio
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from rheostat.agent import model_server
from rheostat.agent.loop import Loop, Tick
from rheostat.agent.plugin_host import Hosted
from rheostat.agent.reclaim import Advertiser, Evictor
from rheostat.api.agent_report import NOT_SELECTED, PolicyReport
from rheostat.api.explanation import Cell, Explanation
from rheostat.api.resource_plugin import Custom, ResourcePlugin
from rheostat.api.status import Problem, ProblemError, Ready, Stalled, shorten
from rheostat.kube.waiting import Trigger
from rheostat.node.allocations import ENFORCED, Requests, Slot
from rheostat.node.arbiter import Board, Seat
from rheostat.node.plan import CPUSET
from rheostat.node.plugin import UNKNOWN, Decision
from rheostat.node.policy import Policy
from rheostat.node.state import NodeState
from rheostat.runtime.clock import Clock
from rheostat.runtime.debounce import Debounce
from rheostat.runtime.runner import Applied, Runner

log = logging.getLogger(__name__)

_PATIENCE = 3.0
"""Seconds, beyond an interval, for which an unknown value goes unreported: every new pod's usage is one."""
_EVICTION_PAUSE = 5.0
Rows = list[dict[str, Cell]]


@dataclass(frozen=True)
class Services:
    board: Board
    loop: Loop
    advertiser: Advertiser
    evictor: Evictor
    session: aiohttp.ClientSession
    clock: Clock
    notes: list[str]


class PluginRunner(Runner):
    def __init__(self, services: Services, applied: Applied[ResourcePlugin, Policy]) -> None:
        self.report: PolicyReport | None = None
        self._services = services
        self._board, self._loop = services.board, services.loop
        self._applied = applied
        self._turn = Trigger()
        self._reseated = Trigger()
        self._unknown = Debounce()
        self._loop.ticks.subscribe(self._ticked, None)
        self.edited()

    def edited(self) -> None:
        self._seat = self._board.put(self._applied.policy)
        self._running = False
        self._turn_at: float | None = None
        self._trouble: Problem | None = None
        self._reseated()
        self._loop.trigger()

    def close(self) -> None:
        self._loop.ticks.unsubscribe(self._ticked)
        self._board.remove(self._seat.policy.name)
        self._loop.trigger()

    def explain(self) -> Explanation:
        return explain(self._seat, self._loop, self.report, self._services.notes)

    def _ticked(self) -> None:
        seat, tick = self._seat, self._loop.last
        if tick is None or tick.round.seats.get(seat.policy.name) is not seat:
            return  # The policy was applied or edited while this tick ran.
        if self._running != (running := seat.barred is None):
            self._running, self._trouble = running, None
            self._reseated()
        if running and seat.turn_at != self._turn_at:
            self._turn_at = seat.turn_at
            self._turn()
        self._settle(seat, tick)

    async def run(self) -> None:
        while True:
            work = asyncio.create_task(self._work(self._seat))
            reseated = asyncio.create_task(self._reseated.wait())
            try:
                await asyncio.wait([work, reseated], return_when=asyncio.FIRST_COMPLETED)
                if work.done():
                    work.result()
            finally:
                work.cancel()
                reseated.cancel()

    def _settle(self, seat: Seat, tick: Tick) -> None:
        trouble = seat.barred or self._trouble or tick.troubles.get(seat.policy.name)
        if seat.acts and seat.decision and seat.decision.advertise is not None:
            trouble = trouble or self._services.advertiser.trouble
        unknown = trouble is not None and trouble.reason == UNKNOWN
        delay = _PATIENCE + seat.policy.spec.interval
        remaining = self._unknown.remaining(self._services.clock.monotonic(), unknown, delay)
        if (unknown and remaining) or (trouble is None and seat.decision is None):
            return
        report = PolicyReport(
            generation=self._applied.resource.metadata.generation,
            reason=trouble.reason if trouble else "",
            message=shorten(trouble.message, 300) if trouble else "",
            stalled=isinstance(trouble, Stalled),
        )
        if report != self.report and report.reason not in ("", NOT_SELECTED):
            log.warning(report.message, extra={"policy": seat.policy.name, "reason": report.reason})
        self.report = report
        self._applied.report(trouble or Ready("Running", "the plugin runs on this node"))

    async def _next_turn(self, seat: Seat) -> Tick:
        while True:
            await self._turn.wait()
            if seat is self._seat and self._running and (tick := self._loop.last):
                return tick

    async def _work(self, seat: Seat) -> None:
        if seat.policy.spec.custom is not None:
            await self._host(seat, seat.policy.spec.custom)
        while True:
            await self._follow_up(seat, await self._next_turn(seat))

    async def _follow_up(self, seat: Seat, tick: Tick) -> None:
        services, decision, state = self._services, seat.decision or Decision(), tick.round.view.state
        if decision.question is not None:
            timeout = seat.policy.spec.init_timeout
            answer = await model_server.ask(services.session, decision.question, state.name, timeout)
            seat.plugin.answered(answer)
        if decision.evict and seat.acts:
            pods = [state.pods[uid] for uid in decision.evict if uid in state.pods]
            self._trouble = await services.evictor.evict_one(seat.policy.name, pods)
            await asyncio.sleep(_EVICTION_PAUSE)
        else:
            self._trouble = None

    async def _host(self, seat: Seat, settings: Custom) -> None:
        """Ends only by raising, and the controller then calls `run` again after a delay."""
        await self._next_turn(seat)
        hosted = Hosted(seat.policy.name, settings, seat.policy.spec.init_timeout)
        try:
            await hosted.start()
            self._turn()
            while True:
                tick = await self._next_turn(seat)
                held, first = self._board.held(seat), seat.decision is None
                decision = await hosted.decide(tick.round, held)
                self._board.accept(seat, decision)
                self._trouble = None
                if first or _enforced(decision.allocations) != _enforced(held):
                    self._loop.trigger()
        except ProblemError as error:
            self._trouble = error.problem
            self._board.accept(seat, Decision(self._board.held(seat)))  # Its forecasts go; its caps stay.
            raise
        finally:
            hosted.close()


def _enforced(requests: Requests) -> Requests:
    return {slot: value for slot, value in requests.items() if slot.resource in ENFORCED}


def explain(seat: Seat, loop: Loop, report: PolicyReport | None, notes: Sequence[str]) -> Explanation:
    tick = loop.last
    if tick is None:
        return Explanation(["The agent is waiting for the API server, and keeps what was in force.", *notes])
    view, decision = tick.round.view, seat.decision or Decision()
    state, figures = view.state, view.bindings()
    summary = [f"On node {state.name}, {_standing(seat, loop, report)}.", *notes]
    if victims := [str(state.pods[uid]) for uid in decision.evict if uid in state.pods]:
        summary.append(f"evictWhen holds, and pod {victims[0]} is the first of {len(victims)} to go.")
    values = {
        **decision.figures,
        **{f"forecast.{name}": value for name, value in decision.forecasts.items()},
        **(decision.advertise or {}),
    }
    tables: dict[str, Rows] = {
        "Values": [{"name": name, "value": value} for name, value in values.items()],
        "Levels": [
            {"level": level, "pods": sum(each == level for each in view.levels.values())}
            | {
                resource + name.title(): of[resource].get(name)
                for resource in of
                for name in ("usage", "requests")
            }
            for level, of in figures["levels"].items()
        ],
        "Asked for": [
            _where(state, slot) | {"value": _cell(value)}
            for slot, value in decision.allocations.items()
            if state.has(slot.target)
        ],
        "Allocations": _allocations(tick),
        "Series": [
            {"name": each.name, "labels": _cell(each.labels), "value": each.value} for each in decision.series
        ],
    }
    return Explanation(summary, {title: rows for title, rows in tables.items() if rows})


def _standing(seat: Seat, loop: Loop, report: PolicyReport | None) -> str:
    plugin = f"the {seat.policy.type} plugin"
    if loop.restoring:
        return f"{plugin} is off: the agent was asked to restore everything"
    if report is None:
        return f"{plugin} is starting"
    if report.reason:
        return f"{plugin} reports {report.reason}: {report.message}"
    return (
        f"{plugin} is a dry run, and changes nothing" if seat.policy.spec.dry_run else f"{plugin} is running"
    )


def _allocations(tick: Tick) -> Rows:
    view, rows = tick.round.view, []
    settings = {slot: grant for slot, grant in tick.plan.settings.items() if grant.value is not None}
    for slot, grant in {**tick.round.grants, **settings}.items():
        file = tick.enforcement.files.get(slot)
        if file or slot.resource != CPUSET:
            rows.append(
                _where(view.state, slot)
                | {"level": view.levels[slot.pod], "value": _cell(grant.value), "owner": grant.owner}
                | {"written": file.wanted if file else "", "original": file.text if file else ""}
            )
    return sorted(rows, key=lambda row: (str(row["pod"]), str(row["container"]), str(row["resource"])))


def _where(state: NodeState, slot: Slot) -> dict[str, Cell]:
    return {"pod": str(state.pods[slot.pod]), "container": slot.container, "resource": slot.resource}


def _cell(value: Any) -> Cell:
    return value if isinstance(value, str | int | float | None) else json.dumps(value)
