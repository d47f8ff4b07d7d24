"""One ResourcePlugin on this node. The loop makes its decisions, and this does whatever has to wait."""

import asyncio
import logging
import time
from dataclasses import dataclass

import aiohttp

from rheostat.agent import evictions, model_server
from rheostat.agent.advertising import Advertiser
from rheostat.agent.explaining import explain
from rheostat.agent.hosting import Hosted
from rheostat.agent.loop import Loop, Tick
from rheostat.api.agent_report import NOT_SELECTED, PolicyReport
from rheostat.api.explanation import Explanation
from rheostat.api.resource_plugin import Custom, ResourcePlugin
from rheostat.api.status import Problem, ProblemError, Ready, Stalled, shorten
from rheostat.kube.client import Client
from rheostat.kube.waiting import Trigger
from rheostat.node.allocations import ENFORCED, Requests
from rheostat.node.board import Seat
from rheostat.node.formula import UNKNOWN
from rheostat.node.plugin import Decision
from rheostat.node.policy import Policy
from rheostat.runtime.events import Events
from rheostat.runtime.runner import Applied, Runner

log = logging.getLogger(__name__)

_PATIENCE = 3.0
"""Seconds, beyond an interval, for which an unknown value goes unreported: every new pod's usage is one."""


@dataclass(frozen=True)
class Services:
    client: Client
    events: Events
    session: aiohttp.ClientSession
    loop: Loop
    advertiser: Advertiser
    notes: list[str]
    """About the node as a whole, for `explain`."""


class PluginRunner(Runner):
    def __init__(self, services: Services, applied: Applied[ResourcePlugin, Policy]) -> None:
        self.report: PolicyReport | None = None
        """None until something is known."""
        self._services = services
        self._applied = applied
        self._turn = Trigger()
        self._reseated = Trigger()
        self._unknown_since: float | None = None
        self._crash: str | None = None
        self.edited()

    @property
    def uid(self) -> str:
        return self._applied.resource.metadata.uid

    def edited(self) -> None:
        self._seat = self._services.loop.board.put(self._applied.policy)
        self._running = False
        self._turn_at: float | None = None
        self._trouble: Problem | None = None
        self._reseated()
        self._services.loop.trigger()

    def close(self) -> None:
        self._services.loop.board.remove(self._seat.policy.name)
        self._services.loop.trigger()

    def explain(self) -> Explanation:
        return explain(self._seat, self._services.loop, self.report, self._services.notes)

    def ticked(self, tick: Tick) -> None:
        seat = self._seat
        seated = tick.round.seats.get(seat.policy.name) is seat
        if self._running != (running := seated and seat.barred is None):
            self._running, self._trouble = running, None
            self._reseated()
        if running and seat.turn_at != self._turn_at:
            self._turn_at = seat.turn_at
            self._turn()
        if self._crash != (crash := type(seat.crash).__name__ if seat.crash else None):
            self._crash = crash
            if crash:
                log.error("internal error", exc_info=seat.crash, extra={"policy": seat.policy.name})
        if seated:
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
        if trouble is None or trouble.reason != UNKNOWN:
            self._unknown_since = None
        elif time.monotonic() - self._first_unknown() < _PATIENCE + seat.policy.spec.interval:
            return
        if trouble is None and seat.decision is None:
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

    def _first_unknown(self) -> float:
        self._unknown_since = self._unknown_since or time.monotonic()
        return self._unknown_since

    async def _next_turn(self, seat: Seat) -> Tick:
        while True:
            await self._turn.wait()
            if seat is self._seat and self._running and (tick := self._services.loop.last):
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
            seat.plugin.answered(
                await model_server.ask(services.session, decision.question, state.name, timeout)
            )
        if decision.evict and seat.acts:
            pods = [state.pods[uid] for uid in decision.evict if uid in state.pods]
            self._trouble = await evictions.evict_one(
                services.client, services.events, seat.policy.name, pods
            )
            await asyncio.sleep(evictions.PAUSE)
        else:
            self._trouble = None

    async def _host(self, seat: Seat, settings: Custom) -> None:
        """Ends only by raising, and the controller then calls `run` again after a delay."""
        loop = self._services.loop
        await self._next_turn(seat)
        hosted = Hosted(seat.policy.name, settings, seat.policy.spec.init_timeout)
        try:
            await hosted.start()
            self._turn()
            while True:
                tick = await self._next_turn(seat)
                held, first = loop.board.held(seat), seat.decision is None
                decision = await hosted.decide(tick.round, held)
                loop.board.accept(seat, decision)
                self._trouble = None
                if first or _enforced(decision.allocations) != _enforced(held):
                    loop.trigger()
        except ProblemError as error:
            self._trouble = error.problem
            loop.board.accept(seat, Decision(loop.board.held(seat)))  # Its forecasts go; its caps stay.
            raise
        finally:
            hosted.close()


def _enforced(requests: Requests) -> Requests:
    return {slot: value for slot, value in requests.items() if slot.resource in ENFORCED}
