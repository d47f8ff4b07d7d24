"""Sums up what the agents say on their Leases, as each ResourcePlugin's status."""

import asyncio
from dataclasses import dataclass
from functools import partial

from rheostat.api.agent_report import LEASE_LABEL, NOT_SELECTED, PolicyReport, read_report
from rheostat.api.base import Json
from rheostat.api.explanation import Cell, Explanation
from rheostat.api.resource_plugin import NodeCounts, NodeFailure, ResourcePlugin, ResourcePluginStatus
from rheostat.api.status import Outcome, Ready, Stalled, Waiting, shorten
from rheostat.kinds import RESOURCE_PLUGIN
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import LEASES, PODS
from rheostat.kube.waiting import Trigger
from rheostat.node.policy import Policy
from rheostat.operator.context import Context
from rheostat.runtime.runner import Applied, Runner

_AGENT_PODS = "app.kubernetes.io/name=rheostat,app.kubernetes.io/component=agent"
_NAMED_FAILURES = 5
_DOWN = PolicyReport(reason="AgentDown", message="the agent's pod is not Ready")


def install(context: Context) -> None:
    context.policies.add(RESOURCE_PLUGIN, partial(_Summing, _Agents(context.client, context.namespace)))


def _node_if_down(pod: Json) -> str | None:
    """An agent writes only on change, so its death shows only on its pod. A first start does not count."""
    status = pod.get("status", {})
    true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
    restarted = any(each.get("restartCount") for each in status.get("containerStatuses", ()))
    down = "Ready" not in true and ("ContainersReady" in true or restarted)
    return pod["spec"].get("nodeName") if down else None


@dataclass(frozen=True)
class _Tally:
    ready: list[str]
    failing: dict[str, PolicyReport]
    starting: list[str]
    unselected: list[str]


class _Agents:
    """Watches nothing until the first ResourcePlugin is applied."""

    def __init__(self, client: Client, home: str) -> None:
        self.reports = Informer(ListWatch(client, LEASES, namespaces=[home], labels=LEASE_LABEL), read_report)
        self.down = Informer(ListWatch(client, PODS, namespaces=[home], labels=_AGENT_PODS), _node_if_down)

    def tally(self, plugin: ResourcePlugin) -> _Tally:
        uid, generation = plugin.metadata.uid, plugin.metadata.generation
        said = {report.node: report.policies.get(uid) for report in self.reports.items.values()}
        down, tally = set(self.down.items.values()), _Tally([], {}, [], [])
        for node in sorted({*said, *down}):
            report = said.get(node)
            if report is not None and report.generation not in (None, generation):
                report = None
            if report is not None and report.reason == NOT_SELECTED:
                tally.unselected.append(node)
            elif node in down:
                tally.failing[node] = _DOWN
            elif report is None:
                tally.starting.append(node)
            elif report.reason:
                tally.failing[node] = report
            else:
                tally.ready.append(node)
        return tally


class _Summing(Runner):
    def __init__(self, agents: _Agents, applied: Applied[ResourcePlugin, Policy]) -> None:
        self._agents = agents
        self._applied = applied
        self._trigger = Trigger()
        self._listening = [each.listen(self._trigger) for each in (agents.reports, agents.down)]

    async def run(self) -> None:
        for informer in (self._agents.reports, self._agents.down):
            await informer.start().synced.wait()
        while True:
            tally = self._agents.tally(self._applied.resource)
            failures = tuple(
                NodeFailure(node=node, reason=report.reason, message=shorten(report.message, 300))
                for node, report in list(tally.failing.items())[:_NAMED_FAILURES]
            )
            counts = NodeCounts(ready=len(tally.ready), failing=len(tally.failing))
            status = ResourcePluginStatus(nodes=counts, failures=failures or None)
            self._applied.report(self._outcome(tally), status)
            await asyncio.sleep(0.5)  # A thousand agents answer an edit at once.
            await self._trigger.wait()

    def edited(self) -> None:
        self._trigger()

    def close(self) -> None:
        for stop in self._listening:
            stop()

    def explain(self) -> Explanation:
        tally = self._agents.tally(self._applied.resource)
        states = {"ready": tally.ready, "starting": tally.starting, "not selected": tally.unselected}
        rows: list[dict[str, Cell]] = [
            {"node": node, "state": report.reason, "message": report.message}
            for node, report in tally.failing.items()
        ]
        for state, nodes in states.items():
            rows += [{"node": node, "state": state, "message": ""} for node in nodes]
        message = self._outcome(tally).message
        summary = [f"{message[0].upper()}{message[1:]}.", "Add --node NAME for one node's allocations."]
        return Explanation(summary, {"Nodes": rows} if rows else {})

    def _outcome(self, tally: _Tally) -> Outcome:
        if tally.failing:
            node, first = next(iter(tally.failing.items()))
            kind = Stalled if all(each.stalled for each in tally.failing.values()) else Waiting
            return kind(first.reason, f"failing on {_nodes(len(tally.failing))}; on {node}: {first.message}")
        if tally.starting:
            message = f"waiting for {_nodes(len(tally.starting))}, such as {tally.starting[0]}"
            return Waiting("Starting", message)
        if tally.ready and self._applied.resource.spec.dry_run:
            return Ready("DryRun", f"deciding on {_nodes(len(tally.ready))}, and changing nothing")
        if tally.ready:
            return Ready("Running", f"running on {_nodes(len(tally.ready))}")
        if tally.unselected:
            return Waiting("NoNodes", "spec.nodeSelector matches no node that has an agent")
        return Waiting("NoAgents", "no agent is running; set agent.enabled in the chart")


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"
