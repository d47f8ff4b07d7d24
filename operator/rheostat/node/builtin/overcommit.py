"""Offers idle capacity to the scheduler, and holds the pods that take it to what they asked for."""

import math
from collections import deque

from rheostat.api.resource_plugin import Overcommit
from rheostat.node.allocations import CPU_LIMIT, MEMORY_LIMIT, Requests, Slot, nearest
from rheostat.node.plugin import Builtin, Decision, Fields, NoValue
from rheostat.node.state import RECLAIMED_CPU, RECLAIMED_MEMORY, NodeState
from rheostat.node.view import PER_NODE, View

_RESOURCES = {"cpu": (RECLAIMED_CPU, 1000), "memory": (RECLAIMED_MEMORY, 1)}
_DEAD_BAND = 0.02
"""A change of less than this fraction of the node's capacity is not worth a write to the API."""


class OvercommitPlugin(Builtin[Overcommit]):
    claims = frozenset({"the overcommit plugin"})

    def __init__(self, settings: Overcommit, fields: Fields) -> None:
        self._window = settings.window
        self._formulas = {
            name: fields.compile(name, source, PER_NODE)
            for name, source in (("cpu", settings.cpu), ("memory", settings.memory))
            if source is not None
        }
        self.reset()

    def reset(self) -> None:
        self._lows: dict[str, deque[tuple[float, float]]] = {name: deque() for name in self._formulas}
        self._offers: dict[str, float] = {}

    def decide(self, view: View, held: Requests) -> Decision:
        advertise, figures, trouble = taken(view.state), dict[str, float | None](), None
        for name, formula in self._formulas.items():
            try:
                figures[name] = value = formula.number(view)
                self._offer(name, value, view)
            except NoValue as error:
                figures[name], trouble = None, error.problem
                self._offers.pop(name, None)
            resource, scale = _RESOURCES[name]
            offer = math.floor(self._offers.get(name, 0.0) * scale + 1e-6)
            advertise[resource] = max(offer, advertise.get(resource, 0))
        return Decision(_caps(view.state), advertise=advertise, figures=figures, trouble=trouble)

    def _offer(self, name: str, value: float, view: View) -> None:
        capacity = getattr(view.state.capacity, name)
        lowest = self._lowest(self._lows[name], min(max(value, 0.0), capacity * 100), view.now)
        if not lowest or abs(lowest - self._offers.get(name, math.inf)) > _DEAD_BAND * capacity:
            self._offers[name] = lowest

    def _lowest(self, lows: deque[tuple[float, float]], value: float, now: float) -> float:
        """`lows` holds only the samples that could still become the window's lowest, oldest first."""
        while lows and (lows[-1][1] >= value or lows[-1][0] > now):
            lows.pop()
        lows.append((now, value))
        while lows[0][0] < now - self._window:
            lows.popleft()
        return lows[0][1]


def taken(state: NodeState) -> dict[str, int]:
    """What the node's pods hold of each reclaimed resource. Less than this is never advertised."""
    sums = {
        resource: sum(round(getattr(pod.reclaimed, name) * scale) for pod in state.pods.values())
        for name, (resource, scale) in _RESOURCES.items()
    }
    return {resource: amount for resource, amount in sums.items() if amount}


def _caps(state: NodeState) -> dict[Slot, float]:
    return {
        Slot(uid, "", resource): nearest(resource, amount)
        for uid, pod in state.pods.items()
        for resource, amount in zip((CPU_LIMIT, MEMORY_LIMIT), pod.reclaimed, strict=True)
        if amount
    }
