"""Seats the policies of one node, lets each decide in its turn, and settles what they ask for."""

import copy
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rheostat.api.agent_report import NOT_SELECTED
from rheostat.api.resource_plugin import PLUGIN_TYPES
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.cel.limits import StepLimit
from rheostat.node.allocations import AllocationKey, AllocationMap, Grant, resolve
from rheostat.node.builtin.overcommit import reclaimed_in_use
from rheostat.node.plugin import BuiltinPlugin, PluginDecision
from rheostat.node.policy import CompiledPlugin
from rheostat.node.state import NodeState
from rheostat.node.view import NodeView, default_level


@dataclass(eq=False)
class PluginState:
    policy: CompiledPlugin
    builtin: BuiltinPlugin[Any]
    blocked: Problem | None = None
    """Why it does not run on this node."""
    decision: PluginDecision | None = None
    decided_at: float | None = None
    crash: str | None = None

    @property
    def is_active(self) -> bool:
        return self.blocked is None and not self.policy.spec.dry_run

    turn_at = property(fset=lambda self, value: setattr(self, "decided_at", value))  # old name

    def is_due(self, now: float) -> bool:
        """A little early counts, or a turn that comes a millisecond short would wait a whole interval."""
        return self.decided_at is None or not 0 <= now - self.decided_at < 0.9 * self.policy.spec.interval


@dataclass(frozen=True)
class NodeDecision:
    view: NodeView
    plugins: Mapping[str, PluginState]
    grants: Mapping[AllocationKey, Grant]
    advertise: Mapping[str, int]
    problems: Mapping[str, Problem]
    """By policy."""
    seats = property(lambda self: self.plugins)  # old name
    troubles = property(lambda self: self.problems)  # old name


class Arbiter:
    def __init__(
        self,
        enabled: Collection[str] = PLUGIN_TYPES,
        on_crash: Callable[[str, Exception], object] = lambda *_: None,
    ) -> None:
        self.plugins: dict[str, PluginState] = {}
        self.allocations: dict[str, AllocationMap] = {}
        """By author. They stay through an edit, a crash and a restart, until it decides otherwise."""
        self._enabled = enabled
        self._on_crash = on_crash

    seats = property(lambda self: self.plugins)  # old name

    def put(self, policy: CompiledPlugin) -> PluginState:
        builtin = copy.copy(policy.template)
        builtin.reset()
        plugin = self.plugins[policy.name] = PluginState(policy, builtin)
        return plugin

    def remove(self, name: str) -> None:
        self.plugins.pop(name, None)

    def accept(self, plugin: PluginState, decision: PluginDecision) -> None:
        plugin.decision = decision
        if plugin.is_active and self.plugins.get(plugin.policy.name) is plugin:
            self.allocations[plugin.policy.owner_id] = decision.allocations

    def held(self, plugin: PluginState) -> AllocationMap:
        if plugin.policy.spec.dry_run:
            return plugin.decision.allocations if plugin.decision else {}
        return self.allocations.get(plugin.policy.owner_id, {})

    def step(self, state: NodeState, now: float) -> NodeDecision:
        """To be called only once every policy and every pod is known: what is missing here is released."""
        ranked = sorted(self.plugins.values(), key=lambda plugin: plugin.policy.rank)
        self._admit(ranked, state)
        running = [plugin for plugin in ranked if plugin.blocked is None]
        active = [plugin for plugin in running if plugin.is_active]
        levels = {uid: default_level(pod) for uid, pod in state.pods.items()}
        plain = NodeView(state, levels, _forecasts(active), now)
        view = next(filter(None, (_classified(plugin, plain) for plugin in active)), plain)
        for plugin in sorted(running, key=lambda plugin: not plugin.builtin.forecasts):
            if plugin.is_due(now):
                self._run_plugin(plugin, view if plugin.is_active else _classified(plugin, plain) or view)
            if plugin.builtin.forecasts and (forecasts := _forecasts(active)) != view.forecasts:
                view = replace(view, forecasts=forecasts)
        self.allocations = {
            plugin.policy.owner_id: {key: value for key, value in held.items() if state.has(key.ref)}
            for plugin in active
            if (held := self.held(plugin))
        }
        return self._combine(view, ranked)

    def _admit(self, ranked: Iterable[PluginState], state: NodeState) -> None:
        owners: dict[str, str] = {}
        for plugin in ranked:
            policy = plugin.policy
            claims = () if policy.spec.dry_run else sorted(plugin.builtin.claims)
            if not policy.spec.node_selector.matches(state.labels):
                plugin.blocked = Waiting(NOT_SELECTED, "spec.nodeSelector does not match this node")
            elif policy.type not in self._enabled:
                plugin.blocked = Stalled("Disabled", f"the agent's --plugins leaves out {policy.type}")
            elif lost := next((claim for claim in claims if claim in owners), None):
                plugin.blocked = Stalled("Conflict", f"{lost} belongs to ResourcePlugin {owners[lost]}")
            else:
                plugin.blocked = None
                owners |= dict.fromkeys(claims, policy.name)
            if plugin.blocked is not None and plugin.decided_at is not None:
                plugin.decision = plugin.decided_at = plugin.crash = None
                plugin.builtin.reset()

    def _run_plugin(self, plugin: PluginState, view: NodeView) -> None:
        plugin.decided_at = view.now
        try:
            with StepLimit():
                decision = plugin.builtin.decide(view, self.held(plugin))
            plugin.crash = None
        except Exception as error:  # One plugin's fault must not stop the others.
            if plugin.crash != type(error).__name__:
                plugin.crash = type(error).__name__
                self._on_crash(plugin.policy.name, error)
            problem = Waiting("InternalError", f"the plugin failed with {plugin.crash}")
            decision = PluginDecision(self.held(plugin), problem=problem)
        if decision is not None:
            self.accept(plugin, decision)

    def _combine(self, view: NodeView, ranked: list[PluginState]) -> NodeDecision:
        active = [plugin for plugin in ranked if plugin.is_active]
        grants, conflicts = resolve(((plugin.policy.name, self.held(plugin)) for plugin in active), view)
        problems: dict[str, Problem] = {}
        for plugin in ranked:
            name = plugin.policy.name
            if problem := plugin.blocked or (plugin.decision and plugin.decision.problem):
                problems[name] = problem
            elif key := conflicts.get(name):
                where = view.state.describe(key.ref)
                message = f"{key.resource} of {where} belongs to ResourcePlugin {grants[key].owner}"
                problems[name] = Stalled("Conflict", message)
        offers = (plugin.decision.advertise for plugin in active if plugin.decision)
        advertise = next((offer for offer in offers if offer is not None), {})
        least = reclaimed_in_use(view.state)
        advertise = {key: max(advertise.get(key, 0), least.get(key, 0)) for key in {**advertise, **least}}
        return NodeDecision(view, dict(self.plugins), grants, advertise, problems)


def _classified(plugin: PluginState, plain: NodeView) -> NodeView | None:
    with StepLimit():
        levels = plugin.builtin.classify(plain)
    return None if levels is None else replace(plain, levels=levels)


def _forecasts(ranked: list[PluginState]) -> dict[str, float]:
    return dict(ChainMap(*(dict(plugin.decision.forecasts) for plugin in ranked if plugin.decision)))
