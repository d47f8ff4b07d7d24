"""Seats the policies of one node, lets each decide in its turn, and settles what they ask for."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rheostat.api.agent_report import NOT_SELECTED
from rheostat.api.resource_plugin import PLUGIN_TYPES
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.cel.limits import StepLimit
from rheostat.node.allocations import Grant, Requests, Slot, settle
from rheostat.node.builtin.overcommit import taken
from rheostat.node.plugin import Builtin, Decision
from rheostat.node.policy import Policy
from rheostat.node.state import NodeState
from rheostat.node.view import View, default_level


@dataclass(eq=False)
class Seat:
    policy: Policy
    plugin: Builtin[Any]
    barred: Problem | None = None
    """Why it does not run on this node."""
    decision: Decision | None = None
    turn_at: float | None = None
    crash: str | None = None

    @property
    def acts(self) -> bool:
        return self.barred is None and not self.policy.spec.dry_run

    def is_due(self, now: float) -> bool:
        """A little early counts, or a turn that comes a millisecond short would wait a whole interval."""
        return self.turn_at is None or not 0 <= now - self.turn_at < 0.9 * self.policy.spec.interval


@dataclass(frozen=True)
class Round:
    view: View
    seats: Mapping[str, Seat]
    grants: Mapping[Slot, Grant]
    advertise: Mapping[str, int]
    troubles: Mapping[str, Problem]
    """By policy."""


class Board:
    def __init__(
        self,
        enabled: Collection[str] = PLUGIN_TYPES,
        on_crash: Callable[[str, Exception], object] = lambda *_: None,
    ) -> None:
        self.seats: dict[str, Seat] = {}
        self.requests: dict[str, Requests] = {}
        """By author. They stay through an edit, a crash and a restart, until it decides otherwise."""
        self._enabled = enabled
        self._on_crash = on_crash

    def put(self, policy: Policy) -> Seat:
        plugin = copy.copy(policy.template)
        plugin.reset()
        seat = self.seats[policy.name] = Seat(policy, plugin)
        return seat

    def remove(self, name: str) -> None:
        self.seats.pop(name, None)

    def accept(self, seat: Seat, decision: Decision) -> None:
        seat.decision = decision
        if seat.acts and self.seats.get(seat.policy.name) is seat:
            self.requests[seat.policy.author] = decision.allocations

    def held(self, seat: Seat) -> Requests:
        if seat.policy.spec.dry_run:
            return seat.decision.allocations if seat.decision else {}
        return self.requests.get(seat.policy.author, {})

    def step(self, state: NodeState, now: float) -> Round:
        """To be called only once every policy and every pod is known: what is missing here is released."""
        ranked = sorted(self.seats.values(), key=lambda seat: seat.policy.rank)
        self._admit(ranked, state)
        running = [seat for seat in ranked if seat.barred is None]
        acting = [seat for seat in running if seat.acts]
        plain = View(
            state, {uid: default_level(pod) for uid, pod in state.pods.items()}, _forecasts(acting), now
        )
        view = next(filter(None, (_classified(seat, plain) for seat in acting)), plain)
        for seat in sorted(running, key=lambda seat: not seat.plugin.forecasts):
            if seat.is_due(now):
                self._take_turn(seat, view if seat.acts else _classified(seat, plain) or view)
            if seat.plugin.forecasts and (forecasts := _forecasts(acting)) != view.forecasts:
                view = replace(view, forecasts=forecasts)
        self.requests = {
            seat.policy.author: {slot: value for slot, value in held.items() if state.has(slot.target)}
            for seat in acting
            if (held := self.held(seat))
        }
        return self._conclude(view, ranked)

    def _admit(self, ranked: Iterable[Seat], state: NodeState) -> None:
        owners: dict[str, str] = {}
        for seat in ranked:
            policy, claims = seat.policy, () if seat.policy.spec.dry_run else sorted(seat.plugin.claims)
            if not policy.spec.node_selector.matches(state.labels):
                seat.barred = Waiting(NOT_SELECTED, "spec.nodeSelector does not match this node")
            elif policy.type not in self._enabled:
                seat.barred = Stalled("Disabled", f"the agent's --plugins leaves out {policy.type}")
            elif lost := next((claim for claim in claims if claim in owners), None):
                seat.barred = Stalled("Conflict", f"{lost} belongs to ResourcePlugin {owners[lost]}")
            else:
                seat.barred = None
                owners |= dict.fromkeys(claims, policy.name)
            if seat.barred is not None and seat.turn_at is not None:
                seat.decision = seat.turn_at = seat.crash = None
                seat.plugin.reset()

    def _take_turn(self, seat: Seat, view: View) -> None:
        seat.turn_at = view.now
        try:
            with StepLimit():
                decision = seat.plugin.decide(view, self.held(seat))
            seat.crash = None
        except Exception as error:  # One plugin's fault must not stop the others.
            if seat.crash != type(error).__name__:
                seat.crash = type(error).__name__
                self._on_crash(seat.policy.name, error)
            trouble = Waiting("InternalError", f"the plugin failed with {seat.crash}")
            decision = Decision(self.held(seat), trouble=trouble)
        if decision is not None:
            self.accept(seat, decision)

    def _conclude(self, view: View, ranked: list[Seat]) -> Round:
        grants, overruled = settle(
            ((seat.policy.name, self.held(seat)) for seat in ranked if seat.acts), view
        )
        troubles: dict[str, Problem] = {}
        for seat in ranked:
            name = seat.policy.name
            if trouble := seat.barred or (seat.decision and seat.decision.trouble):
                troubles[name] = trouble
            elif slot := overruled.get(name):
                where, winner = view.state.describe(slot.target), grants[slot].owner
                troubles[name] = Stalled(
                    "Conflict", f"{slot.resource} of {where} belongs to ResourcePlugin {winner}"
                )
        offers = (seat.decision.advertise for seat in ranked if seat.acts and seat.decision)
        advertise = next((each for each in offers if each is not None), {})
        least = taken(view.state)
        advertise = {key: max(advertise.get(key, 0), least.get(key, 0)) for key in {**advertise, **least}}
        return Round(view, dict(self.seats), grants, advertise, troubles)


def decide(policies: Iterable[Policy], state: NodeState, now: float) -> Round:
    """The first decision of an agent that finds these policies on such a node."""
    board = Board()
    for policy in policies:
        if not policy.spec.suspend:
            board.put(policy)
    return board.step(state, now)


def _classified(seat: Seat, plain: View) -> View | None:
    with StepLimit():
        levels = seat.plugin.classify(plain)
    return None if levels is None else replace(plain, levels=levels)


def _forecasts(ranked: list[Seat]) -> dict[str, float]:
    return {
        name: value
        for seat in reversed(ranked)
        if seat.decision
        for name, value in seat.decision.forecasts.items()
    }
