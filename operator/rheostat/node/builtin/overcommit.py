"""Implements the `overcommit` plugin."""

import math
from collections import deque

from rheostat.api.resource_plugin import Overcommit
from rheostat.node.allocations import CPU_LIMIT, MEMORY_LIMIT, AllocationKey, AllocationMap, nearest
from rheostat.node.plugin import BuiltinPlugin, FieldCompiler, NoValue, PluginDecision
from rheostat.node.state import RECLAIMED_CPU, RECLAIMED_MEMORY, NodeState
from rheostat.node.view import PER_NODE, NodeView

_RESOURCES = {"cpu": (RECLAIMED_CPU, 1000), "memory": (RECLAIMED_MEMORY, 1)}
_DEAD_BAND = 0.02
"""An offer changes only by more than this fraction of the node's capacity, which saves API writes."""


class OvercommitPlugin(BuiltinPlugin[Overcommit]):
    """Advertises idle capacity to the scheduler, and caps the pods that use it at what they requested."""

    claims = frozenset({"the overcommit plugin"})

    def __init__(self, settings: Overcommit, fields: FieldCompiler) -> None:
        self._window = settings.window
        self._rules = {
            name: fields.compile(name, source, PER_NODE)
            for name, source in (("cpu", settings.cpu), ("memory", settings.memory))
            if source is not None
        }

    def reset(self) -> None:
        self._lows: dict[str, deque[tuple[float, float]]] = {name: deque() for name in self._rules}
        self._offers: dict[str, float] = {}

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        advertise, values, problem = reclaimed_in_use(view.state), dict[str, float | None](), None
        for name, rule in self._rules.items():
            try:
                values[name] = value = rule.number(view)
                self._offer(name, value, view)
            except NoValue as error:
                values[name], problem = None, error.problem
                self._offers.pop(name, None)
            resource, scale = _RESOURCES[name]
            offer = math.floor(self._offers.get(name, 0.0) * scale + 1e-6)
            advertise[resource] = max(offer, advertise.get(resource, 0))
        return PluginDecision(_caps(view.state), advertise=advertise, values=values, problem=problem)

    def _offer(self, name: str, value: float, view: NodeView) -> None:
        capacity = getattr(view.state.capacity, name)
        lowest = self._lowest(self._lows[name], min(max(value, 0.0), capacity * 100), view.now)
        if not lowest or abs(lowest - self._offers.get(name, math.inf)) > _DEAD_BAND * capacity:
            self._offers[name] = lowest

    def _lowest(self, lows: deque[tuple[float, float]], value: float, now: float) -> float:
        """Records a sample, and returns the lowest value in the window.

        `lows` holds only the samples that can still become the lowest, with the oldest first.
        """
        while lows and (lows[-1][1] >= value or lows[-1][0] > now):
            lows.pop()
        lows.append((now, value))
        while lows[0][0] < now - self._window:
            lows.popleft()
        return lows[0][1]


def reclaimed_in_use(state: NodeState) -> dict[str, int]:
    """Returns how much of each reclaimed resource the pods request. The node never advertises less."""
    sums = {
        resource: sum(round(getattr(pod.reclaimed, name) * scale) for pod in state.pods.values())
        for name, (resource, scale) in _RESOURCES.items()
    }
    return {resource: amount for resource, amount in sums.items() if amount}


def _caps(state: NodeState) -> dict[AllocationKey, float]:
    return {
        AllocationKey(uid, "", resource): nearest(resource, amount)
        for uid, pod in state.pods.items()
        for resource, amount in zip((CPU_LIMIT, MEMORY_LIMIT), pod.reclaimed, strict=True)
        if amount
    }
