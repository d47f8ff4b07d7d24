"""Implements the `qos` plugin."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from rheostat.api.resource_plugin import Qos
from rheostat.api.status import Problem
from rheostat.node.allocations import CPU_LIMIT, CPU_WEIGHT, AllocationKey, AllocationMap
from rheostat.node.cpu import demand, divide
from rheostat.node.plugin import BuiltinPlugin, FieldCompiler, NoValue, PluginDecision, PluginRule, Reclaim
from rheostat.node.state import CgroupRef, NodePod
from rheostat.node.view import LEVELS, PER_NODE, PER_POD, RECLAIMED, NodeView, fixed_level

_RISE = 0.05
"""The CPU budget of the reclaimed pods may grow by this fraction of the node's CPUs in each second."""
_MOST_BYTES = 2**50


class QosPlugin(BuiltinPlugin[Qos]):
    """Gives each pod a level, and limits or evicts reclaimed pods so that they do not slow the others."""

    claims = frozenset({"the qos plugin"})

    def __init__(self, settings: Qos, fields: FieldCompiler) -> None:
        self._level = fields.optional("level", settings.level, PER_POD, "string")
        self._reclaimed_cpu = fields.optional("reclaimedCpu", settings.reclaimed_cpu, PER_NODE)
        self._reclaim_memory = fields.optional("reclaimMemory", settings.reclaim_memory, PER_NODE)
        self._evict_when = fields.optional("evictWhen", settings.evict_when, PER_NODE, "bool")

    def reset(self) -> None:
        self._levels: dict[str, str] = {}
        self._unclassified: dict[str, Problem] = {}
        self._budget: float | None = None
        self._budgeted_at: float | None = None

    def classify(self, view: NodeView) -> Mapping[str, str] | None:
        if (rule := self._level) is None:
            return None
        self._unclassified = {}
        self._levels = {
            uid: fixed_level(pod) or self._level_of(rule, pod, view) for uid, pod in view.state.pods.items()
        }
        return self._levels

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        # The levels are lost on a restart or an edit. Then only `held` shows which pods were reclaimed.
        kept = {uid for uid in self._unclassified if AllocationKey(uid, "", CPU_WEIGHT) in held}
        pods = [pod for uid, pod in view.state.pods.items() if view.levels[uid] == RECLAIMED or uid in kept]
        problems = [problem for uid, problem in self._unclassified.items() if uid in view.state.pods]
        values: dict[str, float | bool | None] = {}
        allocations: dict[AllocationKey, float] = {AllocationKey(pod.uid, "", CPU_WEIGHT): 1 for pod in pods}

        def evaluate(name: str, rule: Callable[[NodeView], Any], seen: NodeView) -> None:
            try:
                values[name] = rule(seen)
            except NoValue as error:
                values[name] = None
                problems.append(error.problem)

        if self._reclaimed_cpu is not None:
            evaluate("reclaimedCpu", self._reclaimed_cpu.number, view)
            values["budget"] = budget = self._next_budget(values["reclaimedCpu"], view, held)
            if budget is not None:
                allocations |= _quotas(budget, pods, view)
        staying = view.without_terminating_pods()
        if self._reclaim_memory is not None:
            evaluate("reclaimMemory", self._reclaim_memory.number, staying)
        if self._evict_when is not None:
            evaluate("evictWhen", self._evict_when.value, staying)
        amount = int(min(values.get("reclaimMemory") or 0, _MOST_BYTES))
        victims = _victims([pod for pod in pods if pod.uid not in self._unclassified], view)
        return PluginDecision(
            allocations,
            reclaim=Reclaim(amount, victims) if amount > 0 and victims else None,
            evict=victims if values.get("evictWhen") else [],
            values=values,
            problem=next(iter(problems), None),
        )

    def _level_of(self, rule: PluginRule, pod: NodePod, view: NodeView) -> str:
        """Evaluates the level rule. An absent field gives the default, and other failures the last level."""
        ref, default = CgroupRef(pod.uid), view.levels[pod.uid]
        try:
            level: str = rule.value(view, ref)
            if level not in LEVELS:
                raise NoValue(rule.problem(view, ref, f"the result is none of {', '.join(LEVELS)}"))
        except NoValue as error:
            if error.absent:
                return default
            if pod.running:
                self._unclassified[pod.uid] = error.problem
            return self._levels.get(pod.uid, default)
        return level

    def _next_budget(self, wanted: float | None, view: NodeView, held: AllocationMap) -> float | None:
        """Returns the CPU budget of the reclaimed pods, which falls at once and rises slowly.

        The first budget is not limited in this way, because the pods had no cap before it.
        """
        quotas = [value for key, value in held.items() if key.resource == CPU_LIMIT]
        if self._budget is None and quotas:
            self._budget = sum(quotas)
        capacity = view.state.capacity.cpu
        elapsed = 0.0 if self._budgeted_at is None else max(view.now - self._budgeted_at, 0.0)
        self._budgeted_at = view.now
        if wanted is not None:
            highest = math.inf if self._budget is None else self._budget + _RISE * capacity * elapsed
            self._budget = max(min(wanted, highest, capacity), 0.0)
        return self._budget


def _quotas(budget: float, pods: list[NodePod], view: NodeView) -> dict[AllocationKey, float]:
    """Divides the budget. A pod that has not started counts as idle, so a stuck image pull wastes little."""
    demands = {pod.uid: demand(view.usage(CgroupRef(pod.uid))) if pod.running else 0.05 for pod in pods}
    ceilings = {pod.uid: min(pod.actual.limits.cpu, pod.reclaimed.cpu or math.inf) for pod in pods}
    return {
        AllocationKey(uid, "", CPU_LIMIT): share for uid, share in divide(budget, demands, ceilings).items()
    }


def _victims(pods: list[NodePod], view: NodeView) -> list[str]:
    """Orders the pods for reclaim and eviction: the lowest priority first, and then the highest usage."""

    def order(pod: NodePod) -> tuple[float, float, float, str]:
        usage = view.usage(CgroupRef(pod.uid))
        return pod.view["spec"]["priority"], -(usage.memory or 0), -(usage.cpu or 0), str(pod)

    return [pod.uid for pod in sorted(pods, key=order) if pod.running and not pod.terminating]
