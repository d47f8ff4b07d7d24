"""Puts the operator together, in order: webhooks, caches, and last the bid for leadership."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from aiohttp import web
from prometheus_client import Gauge

from rheostat.api.base import Key
from rheostat.kinds import SCALING_WINDOW
from rheostat.kube import routers, scope
from rheostat.kube.client import Client
from rheostat.kube.leases import LEADER_LEASE
from rheostat.kube.pods import Pods
from rheostat.operator import admission, certificates, nodes
from rheostat.operator.context import Context
from rheostat.operator.dispatch.install import install_dispatcher
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.scaling.autoscaler import Autoscaler, Dependencies
from rheostat.operator.scaling.following import Following
from rheostat.operator.scaling.ownership import Ownership
from rheostat.operator.scaling.scale_target import ScaleTargets
from rheostat.operator.scaling.sleep_leases import SleepLeases
from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.operator.uninstall import SleepPause
from rheostat.providers.guard import Guard
from rheostat.providers.hub import Sources
from rheostat.providers.job import Surroundings
from rheostat.runtime.events import Events
from rheostat.runtime.explaining import Explainer
from rheostat.runtime.leadership import Leadership
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import Process
from rheostat.runtime.status import StatusWriter
from rheostat.runtime.tls import ServerTls

log = logging.getLogger(__name__)

_LEADER = Gauge("rheostat_leader", "1 on the operator replica that writes, and 0 on the others.")


@dataclass(frozen=True, kw_only=True)
class Options:
    namespace: str | None
    watched: Sequence[str]
    host: str
    webhook_port: int
    health_port: int
    cert_dir: Path | None
    webhook_secret: str | None
    webhook_service: str
    webhook_configuration: str
    certificate_renewal: float
    lease_duration: float
    shutdown_delay: float
    kube_proxy_delay: float
    guard: Guard


async def operate(options: Options, process: Process, client: Client) -> None:
    context = await _context(options, process, client)
    _install_parts(options, context)
    await _serve_webhooks(options, context, client)
    context.policies.start()
    await process.serve(process.health, options.host, options.health_port)
    leading = process.spawn("leadership", _lead_once_ready(context))
    if options.watched:
        process.spawn("scope", _restart_on_new_scope(options, context))

    await process.stopping.wait()
    leading.cancel()
    await asyncio.wait([leading])
    # The API server may not have seen yet that this pod is going.
    await asyncio.sleep(options.shutdown_delay)


def _install_parts(options: Options, context: Context) -> None:
    shared = Surroundings(
        context.client,
        context.pods,
        context.routers,
        options.guard,
        context.process.budget,
        context.process.clock,
        context.process.registry,
    )
    sources = Sources(context.policies, shared)
    fronts = Fronts(
        context.client,
        context.namespaces,
        context.pods,
        context.routers,
        context.process.clock,
        options.kube_proxy_delay,
    )
    context.leadership.listen(fronts.leadership_changed)
    context.process.spawn("fronts", fronts.run(context.policies.listed))
    _install_autoscalers(context, sources, fronts)
    install_dispatcher(context, sources, fronts)
    nodes.install(context)
    explainer = Explainer(
        context.client,
        context.policies,
        "operator",
        context.process.clock,
        home=context.namespace,
        namespaces=context.namespaces,
    )
    context.process.spawn("explaining", explainer.run())
    context.webhooks.router.add_post(
        "/validate", admission.webhook(partial(admission.validate, context.process.budget))
    )


def _install_autoscalers(context: Context, sources: Sources, fronts: Fronts) -> None:
    process, client, leadership = context.process, context.client, context.leadership
    ownership = Ownership(client, context.namespaces)
    leases = SleepLeases(client, context.namespaces, ownership, context.events, process.clock)
    shared = Dependencies(
        clock=process.clock,
        budget=process.budget,
        leadership=leadership,
        sources=sources,
        targets=ScaleTargets(client, context.namespaces, context.pods, leases),
        ownership=ownership,
        leases=leases,
        following=Following(),
        pause=SleepPause(leadership.watch, process.clock),
        fronts=fronts,
        metrics=ScalingMetrics(process.registry, process.clock),
        caches_filled=asyncio.Event(),
    )
    fronts.windows = context.policies.add(SCALING_WINDOW, partial(Autoscaler, shared))
    leadership.listen(ownership.changes.notify_all)
    leadership.listen(leases.wake_all_abandoned)

    async def fill_caches() -> None:
        informers = ownership.hpas, leases.informer, shared.pause.informer, context.routers
        await asyncio.gather(*(informer.start().synced_or_failed.wait() for informer in informers))
        shared.caches_filled.set()

    process.spawn("caches", fill_caches())
    process.spawn("sleep Leases", leases.run(context.policies.listed))


async def _context(options: Options, process: Process, client: Client) -> Context:
    namespace = options.namespace or client.credentials.namespace
    namespaces = await scope.watchable(client, namespace, options.watched)
    leadership = Leadership(client, Key(namespace, LEADER_LEASE), options.lease_duration, process.clock)
    leader = client.gated(leadership.remaining)
    events = Events(leader, "rheostat-operator", process.clock)
    status = StatusWriter(leader, events, process.clock)
    leadership.listen(status.flush)
    _LEADER.set_function(lambda: leadership.leading)
    process.spawn("events", events.run())
    process.spawn("status", status.run())
    return Context(
        process=process,
        client=leader,
        leadership=leadership,
        events=events,
        policies=Policies(process, client, namespaces, status),
        pods=Pods(client, namespaces),
        routers=routers.watch(client, namespace),
        webhooks=web.Application(client_max_size=admission.REVIEW_LIMIT),
        namespace=namespace,
        namespaces=namespaces,
    )


async def _serve_webhooks(options: Options, context: Context, any_replica: Client) -> None:
    tls = ServerTls()
    if options.cert_dir is not None:
        keeping = certificates.FromFolder(tls, options.cert_dir).run()
    elif options.webhook_secret is not None:
        settings = certificates.SelfManaged(
            secret=options.webhook_secret,
            host=f"{options.webhook_service}.{context.namespace}.svc",
            configuration=options.webhook_configuration,
            period=timedelta(seconds=options.certificate_renewal),
        )
        keeping = certificates.FromSecret(tls, settings, context, any_replica).run()
    else:
        log.warning(
            "no --cert-dir or --webhook-secret: CEL is not checked at apply, and no pod is dispatched"
        )
        return
    context.process.spawn("certificates", keeping)
    context.process.ready_when("certificate", lambda: tls.pair is not None)
    await context.process.serve(context.webhooks, options.host, options.webhook_port, tls.context)


async def _lead_once_ready(context: Context) -> None:
    await context.process.until_ready()
    log.info("ready")
    await context.leadership.run()


async def _restart_on_new_scope(options: Options, context: Context) -> None:
    """Every cache is laid out for the namespaces of the start, so the kubelet is left to start us anew."""
    await scope.until_changed(
        context.client, context.namespace, options.watched, context.namespaces, options.lease_duration
    )
    log.warning("the namespaces that may be watched have changed; exiting to start again with them")
    context.process.stopping.set()
