"""Puts the agent together."""

import asyncio
import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
from prometheus_client import REGISTRY, Gauge

from rheostat.agent.advertising import Advertiser
from rheostat.agent.cache import Cache
from rheostat.agent.cgroups import Cgroups
from rheostat.agent.checkpoint import Refused, StateFolder
from rheostat.agent.emitted import Emitted
from rheostat.agent.ledger import Ledger
from rheostat.agent.loop import Loop
from rheostat.agent.reporting import Reporter
from rheostat.agent.runner import PluginRunner, Services
from rheostat.api.agent_report import AgentReport, PolicyReport, identity
from rheostat.api.base import Key
from rheostat.api.resource_plugin import ResourcePlugin
from rheostat.api.status import Stalled, shorten
from rheostat.kinds import RESOURCE_PLUGIN
from rheostat.kube.client import Client
from rheostat.kube.questions import agent_of
from rheostat.node.board import Board
from rheostat.node.policy import Policy
from rheostat.runtime.clock import Clock
from rheostat.runtime.controller import Controller
from rheostat.runtime.events import Events, Subject
from rheostat.runtime.explaining import Explainer
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import CannotStart, Process

log = logging.getLogger(__name__)

_Plugins = Controller[ResourcePlugin, Policy, PluginRunner]

_USUAL_PORT = 8080

_CORRUPT = Gauge(
    "rheostat_agent_corrupt_checkpoints", "Copies of the checkpoint that were set aside at start."
)


@dataclass(frozen=True, kw_only=True)
class Options:
    node_name: str
    cgroup_root: Path
    state_dir: Path
    plugins: Collection[str]
    cpu_manager_state: Path
    namespace: str | None
    host: str
    health_port: int | None


async def serve(options: Options, process: Process, client: Client) -> None:
    cgroups, ledger, damage = _open(options)
    own_uid = os.environ.get("RHEOSTAT_POD_UID", "")
    cache = Cache(client, options.node_name, own_uid, cgroups, options.cpu_manager_state)
    loop = Loop(cache, cgroups, ledger, Board(options.plugins), process.budget.account(""))
    events = Events(client, identity(options.node_name), process.clock)
    advertiser = Advertiser(client, cache, loop)
    reporter = Reporter(client, cache, loop, options.namespace, own_uid)
    REGISTRY.register(Emitted(loop))
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        policies = Policies(process, client)
        services = Services(client, events, session, loop, advertiser, damage)
        plugins: _Plugins = policies.add(RESOURCE_PLUGIN, partial(PluginRunner, services))
        loop.listeners.append(partial(_tell_runners, plugins, loop))
        process.ready_when("pods", cache.pods.synced.is_set)
        process.ready_when(f"the node {options.node_name}", lambda: cache.node is not None)
        process.ready_when("the Lease", lambda: reporter.informed)
        policies.start()
        await _serve_health(process, options)
        process.spawn("events", events.run())
        process.spawn("advertising", advertiser.run())
        process.spawn("reporting", reporter.run(partial(_report, cache, plugins, loop, advertiser)))
        process.spawn("explaining", _explain(client, policies, reporter, options.node_name, process.clock))
        process.spawn("announcing", _announce(process, cache, loop, events, damage))
        ticking = process.spawn("ticks", loop.run(lambda: not process.waiting_for(), process.stopping))

        await process.stopping.wait()  # Nothing is restored: an upgrade must not lift the caps.
        loop.trigger()
        await asyncio.wait([ticking], timeout=10)


async def _serve_health(process: Process, options: Options) -> None:
    """Outside a pod the usual port is often taken, which is no reason to leave a node unprotected."""
    port = options.health_port
    try:
        await process.serve(process.health, options.host, _USUAL_PORT if port is None else port)
    except CannotStart as error:
        if port is not None:
            raise
        log.warning("%s; going on without /metrics and /healthz, so give --health-port for those", error)


def _open(options: Options) -> tuple[Cgroups, Ledger, list[str]]:
    try:
        cgroups = Cgroups(options.cgroup_root)
        folder = StateFolder(options.state_dir)
        ledger = Ledger(cgroups, folder)
    except OSError as error:
        raise CannotStart(f"cannot read --cgroup-root {options.cgroup_root}: {error.strerror}") from error
    except Refused as refused:
        raise CannotStart(str(refused)) from refused
    _CORRUPT.set(len(folder.damage))
    damage = [f"The corrupt {each}." for each in folder.damage]
    if ledger.lost:
        damage.append("No copy of the checkpoint was left, so originals are worked out from the pods' specs.")
    for line in damage:
        log.error(line)
    return cgroups, ledger, damage


async def _announce(process: Process, cache: Cache, loop: Loop, events: Events, damage: list[str]) -> None:
    await cache.nodes.synced.wait()
    if cache.node is None:
        log.warning("waiting for a Node named %s; check --node-name", cache.name)
    await process.until_ready()
    log.info("ready")
    loop.trigger()
    if damage and (node := cache.node):
        subject = Subject("v1", "Node", Key("", cache.name), node.uid)
        events.post(subject, "CorruptCheckpoint", " ".join(damage), warning=True)


async def _explain(client: Client, policies: Policies, reporter: Reporter, node: str, clock: Clock) -> None:
    home = await reporter.namespace
    await Explainer(client, policies, agent_of(node), clock, home=home, namespaces=[home]).run()


def _tell_runners(plugins: _Plugins, loop: Loop) -> None:
    for runner in plugins.runners.values():
        if loop.last is not None:
            runner.ticked(loop.last)


def _report(cache: Cache, plugins: _Plugins, loop: Loop, advertiser: Advertiser) -> AgentReport:
    reports = {}
    for key, uid in sorted(plugins.uids().items()):
        runner, outcome = plugins.runners.get(key), plugins.outcome(key)
        if runner is not None and loop.restoring:
            reports[uid] = PolicyReport(
                reason="Restored",
                message="`rheostat restore` was run; delete the agent's pod to resume",
                stalled=True,
            )
        elif runner is not None and runner.report is not None:
            reports[uid] = runner.report
        elif runner is None and isinstance(outcome, Stalled):
            reports[uid] = PolicyReport(
                reason=outcome.reason, message=shorten(outcome.message, 300), stalled=True
            )
    return AgentReport(node=cache.name, policies=reports, restored=loop.restored and advertiser.settled)
