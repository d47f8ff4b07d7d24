"""Reports each ResourcePlugin's status, from the reports that the agents publish on their Leases."""

import asyncio
from dataclasses import dataclass

from rheostat.api.agent_report import LEASE_LABEL, NOT_SELECTED, PolicyReport, read_report
from rheostat.api.base import Json
from rheostat.api.explanation import Cell, Explanation, sentence
from rheostat.api.resource_plugin import NodeCounts, NodeFailure, ResourcePlugin, ResourcePluginStatus
from rheostat.api.status import Outcome, Ready, Stalled, Waiting, shorten
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import LEASES, PODS
from rheostat.kube.waiting import Trigger
from rheostat.node.policy import CompiledPlugin
from rheostat.runtime.runner import Applied, Runner

_AGENT_PODS = "app.kubernetes.io/name=rheostat,app.kubernetes.io/component=agent"
_FAILURE_LIMIT = 5
_AGENT_DOWN = PolicyReport(reason="AgentDown", message="the agent's pod is not Ready")


def _node_if_down(pod: Json) -> str | None:
    """Returns the node of an agent's pod if that agent is down.

    An agent writes its Lease only when something changes, so only its pod shows that it has died. An agent
    that is starting for the first time does not count as down.
    """
    status = pod.get("status", {})
    met = {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}
    restarted = any(container.get("restartCount") for container in status.get("containerStatuses", ()))
    down = "Ready" not in met and ("ContainersReady" in met or restarted)
    return pod["spec"].get("nodeName") if down else None


@dataclass(frozen=True)
class _NodeStates:
    """Sorts the nodes by the state that one ResourcePlugin has on them."""

    ready: list[str]
    failing: dict[str, PolicyReport]
    starting: list[str]
    unselected: list[str]


class AgentWatches:
    """Watches the agents' Leases and pods. The watches start when the first ResourcePlugin is applied."""

    def __init__(self, client: Client, home: str) -> None:
        self.reports = Informer(ListWatch(client, LEASES, namespaces=[home], labels=LEASE_LABEL), read_report)
        self.down = Informer(ListWatch(client, PODS, namespaces=[home], labels=_AGENT_PODS), _node_if_down)

    def node_states(self, plugin: ResourcePlugin) -> _NodeStates:
        """Returns the plugin's state on each node. A report about another generation counts as starting."""
        uid, generation = plugin.metadata.uid, plugin.metadata.generation
        reports = {report.node: report.policies.get(uid) for report in self.reports.items.values()}
        down, states = set(self.down.items.values()), _NodeStates([], {}, [], [])
        for node in sorted({*reports, *down}):
            report = reports.get(node)
            if report is not None and report.generation not in (None, generation):
                report = None
            if report is not None and report.reason == NOT_SELECTED:
                states.unselected.append(node)
            elif node in down:
                states.failing[node] = _AGENT_DOWN
            elif report is None:
                states.starting.append(node)
            elif report.reason:
                states.failing[node] = report
            else:
                states.ready.append(node)
        return states


class PluginStatusRunner(Runner):
    """Keeps one ResourcePlugin's status up to date. The plugin itself runs in the agents."""

    def __init__(self, agents: AgentWatches, applied: Applied[ResourcePlugin, CompiledPlugin]) -> None:
        self._agents = agents
        self._applied = applied
        self._trigger = Trigger()
        self._unsubscribes = [informer.listen(self._trigger) for informer in (agents.reports, agents.down)]

    async def run(self) -> None:
        for informer in (self._agents.reports, self._agents.down):
            await informer.start().synced.wait()
        while True:
            states = self._agents.node_states(self._applied.resource)
            failures = tuple(
                NodeFailure(node=node, reason=report.reason, message=shorten(report.message, 300))
                for node, report in list(states.failing.items())[:_FAILURE_LIMIT]
            )
            counts = NodeCounts(ready=len(states.ready), failing=len(states.failing))
            status = ResourcePluginStatus(nodes=counts, failures=failures or None)
            self._applied.report(self._outcome(states), status)
            await asyncio.sleep(0.5)  # All agents answer an edit at once, so their reports are batched.
            await self._trigger.wait()

    def edited(self) -> None:
        self._trigger()

    def close(self) -> None:
        for stop in self._unsubscribes:
            stop()

    def explain(self) -> Explanation:
        states = self._agents.node_states(self._applied.resource)
        names = {"ready": states.ready, "starting": states.starting, "not selected": states.unselected}
        rows: list[dict[str, Cell]] = [
            {"node": node, "state": report.reason, "message": report.message}
            for node, report in states.failing.items()
        ]
        for state, nodes in names.items():
            rows += [{"node": node, "state": state, "message": ""} for node in nodes]
        message = self._outcome(states).message
        summary = [sentence(message), "Add --node NAME for one node's allocations."]
        return Explanation(summary, {"Nodes": rows} if rows else {})

    def _outcome(self, states: _NodeStates) -> Outcome:
        """Returns the Ready condition. It is Stalled only if every failing node is stalled."""
        if states.failing:
            node, first = next(iter(states.failing.items()))
            kind = Stalled if all(report.stalled for report in states.failing.values()) else Waiting
            return kind(first.reason, f"failing on {_nodes(len(states.failing))}; on {node}: {first.message}")
        if states.starting:
            message = f"waiting for {_nodes(len(states.starting))}, such as {states.starting[0]}"
            return Waiting("Starting", message)
        if states.ready and self._applied.resource.spec.dry_run:
            return Ready("DryRun", f"deciding on {_nodes(len(states.ready))}, and changing nothing")
        if states.ready:
            return Ready("Running", f"running on {_nodes(len(states.ready))}")
        if states.unselected:
            return Waiting("NoNodes", "spec.nodeSelector matches no node that has an agent")
        return Waiting("NoAgents", "no agent is running; set agent.enabled in the chart")


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"
