"""Starts the operator. Every part is created here, and is given exactly the other parts that it uses.

Both replicas run every part. A replica competes for leadership only once it is ready, and until it leads,
its client refuses to write. A shard runs the policies of its own namespaces. Shard 0, which is the only one
by default, also has the cluster-wide work: the layout, router ports, webhooks, pod dispatch and
ResourcePlugins.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from aiohttp import web
from prometheus_client import Gauge

from rheostat.api.base import Key
from rheostat.kinds import DISPATCH_POLICY, RESOURCE_PLUGIN, SCALING_WINDOW
from rheostat.kube import layout, routers, scope
from rheostat.kube.client import Client
from rheostat.kube.cronjobs import watch_jobs
from rheostat.kube.leases import LEADER_LEASE
from rheostat.kube.pods import Pods
from rheostat.operator import admission, certificates
from rheostat.operator.dispatch import runner
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.runner import DelegatingRunner, PodRunner
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.operator.endpoints.requests import RequestFront
from rheostat.operator.endpoints.routers import RouterRegistry
from rheostat.operator.nodes import AgentWatches, PluginStatusRunner
from rheostat.operator.scaling.autoscaler import Autoscaler
from rheostat.operator.scaling.dependencies import Dependencies
from rheostat.operator.scaling.following import Following
from rheostat.operator.scaling.memory import Memories
from rheostat.operator.scaling.ownership import Ownership
from rheostat.operator.scaling.quotas import Quotas
from rheostat.operator.scaling.recorder import HistoryWriter
from rheostat.operator.scaling.scale_target import ScaleTargets
from rheostat.operator.scaling.sleep_leases import SleepLeases
from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.operator.sharding.coordinator import Coordinator, Settings
from rheostat.operator.sharding.scope import ShardScope
from rheostat.operator.sharding.shard import Shard
from rheostat.operator.uninstall import SleepPause
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.cloud_identity import CloudIdentity
from rheostat.providers.registry import SourceRegistry
from rheostat.providers.source import SourceDependencies
from rheostat.runtime.events import Events
from rheostat.runtime.explainer import Explainer
from rheostat.runtime.leadership import Leadership, watch_lease
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import Process
from rheostat.runtime.status import StatusWriter

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds the command-line options of `rheostat operator`."""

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
    address_filter: AddressFilter
    cloud_identity_namespaces: Sequence[str]
    shard: int
    sharding: Settings


async def operate(options: Options, process: Process, client: Client) -> None:
    """Runs the operator until the process is told to stop."""
    home = options.namespace or client.credentials.namespace
    namespaces = await scope.watchable(client, home, options.watched)
    operator = _Operator(options, process, client, home, namespaces)
    operator.add_kinds()
    if not options.shard:
        await operator.serve_webhooks()
    operator.policies.start()
    await process.serve(process.health, options.host, options.health_port)
    leading = process.spawn("leadership", operator.lead_once_ready())
    if options.watched:
        process.spawn("scope", operator.exit_on_new_scope())

    await process.stopping.wait()
    await asyncio.gather(
        operator.history.flush(timeout=2), operator.memories.flush(operator.owner, timeout=2)
    )
    leading.cancel()
    await asyncio.wait([leading])
    # The API server may not have seen yet that this pod is going.
    await asyncio.sleep(options.shutdown_delay)


class _Operator:
    """Connects the operator's parts. No part refers back to this class."""

    def __init__(
        self, options: Options, process: Process, client: Client, home: str, namespaces: Sequence[str]
    ) -> None:
        self.options, self.process, self.home, self.namespaces = options, process, home, namespaces
        index, clock = options.shard, process.clock
        labels = {layout.LABEL: str(index)} if index else None
        lease = Key(home, layout.lease_name(index))
        self.leadership = leadership = Leadership(client, lease, options.lease_duration, clock, labels)
        self.first_lease = watch_lease(client, Key(home, LEADER_LEASE)) if index else leadership.watch
        self.shard = shard = Shard(index, leadership, options.sharding.division, clock)
        self.any_replica = client
        self.leader = client.gated(lambda _: leadership.remaining())
        self.owner = client.gated(shard.may_write_for)
        self.first_leader = client.gated(lambda _: 0.0 if index else leadership.remaining())
        """All four clients read on every replica. `leader` writes on each shard's leader, `owner` does so
        only in that shard's namespaces, and `first_leader` only on the leader of shard 0."""
        self.status, self.cluster_status = (
            StatusWriter(gated, Events(gated, "rheostat-operator", clock), clock)
            for gated in (self.owner, self.first_leader)
        )
        self.history = HistoryWriter(self.leader, self.owner.may_write_in, process.registry)
        self.memories = Memories(self.owner)
        self.ports = PortAllocator(shard=index, offers=lambda: shard.layout.ports)
        ours = ShardScope(shard, self.status, self.cluster_status, self.ports, clock)
        self.policies = Policies(process, client, namespaces, ours)
        self.pods, self.routers = Pods(client, namespaces, shard.caches), routers.watch(client, home)
        self.webhooks = web.Application(client_max_size=admission.REVIEW_LIMIT)

    def add_kinds(self) -> None:
        """Adds a controller for each of the four kinds, and starts the tasks that they share."""
        options, process, policies = self.options, self.process, self.policies
        client, clock = self.owner, process.clock
        shared = SourceDependencies(
            client,
            self.pods,
            self.routers,
            options.address_filter,
            process.budget,
            clock,
            process.registry,
            CloudIdentity(options.cloud_identity_namespaces, clock),
        )
        sources, fronts = SourceRegistry(policies, shared), self._start_fronts()
        scaling, dispatch = self._start_scaling(sources, fronts), self._start_pod_dispatch(sources)
        windows = policies.add(SCALING_WINDOW, partial(Autoscaler, scaling))
        for_pods, for_requests = partial(PodRunner, dispatch), partial(RequestFront, fronts, sources, windows)
        policies.add(DISPATCH_POLICY, partial(DelegatingRunner, for_pods, for_requests))
        policies.add(RESOURCE_PLUGIN, partial(PluginStatusRunner, AgentWatches(client, self.home)))
        self._start_sharding(scaling.targets, dispatch.dispatcher)

        for status in (self.status, self.cluster_status):
            self.shard.listen(status.flush)
            process.spawn("events", status.events.run())
            process.spawn("status", status.run())
        explainer = Explainer(
            self.leader, policies, "operator", clock, home=self.home, namespaces=self.namespaces
        )
        process.spawn("explaining", explainer.run())
        gauges: dict[str, tuple[str, Callable[[], float]]] = {
            "leader": (
                "1 on the replica of a shard that writes, and 0 on the others.",
                lambda: self.leadership.leading,
            ),
            "shard": ("The number of this replica's shard.", lambda: self.shard.index),
            "shards": ("The number of shards that are in use.", lambda: self.shard.layout.division.shards),
        }
        for name, (description, read) in gauges.items():
            Gauge(f"rheostat_{name}", description, registry=process.registry).set_function(read)

    def _start_sharding(self, targets: ScaleTargets, dispatcher: Dispatcher) -> None:
        options, process, shard = self.options, self.process, self.shard
        if not shard.index:
            coordinator = Coordinator(
                options.sharding,
                self.any_replica,
                self.home,
                self.ports,
                self.cluster_status.events,
                dispatcher.measured_namespaces,
                process.clock,
            )
            self.leadership.readers += [shard.observe, coordinator.observe]
            self.leadership.annotate = coordinator.annotations
            process.ready_after("the namespaces' labels", coordinator.start())

        async def release() -> None:
            self.policies.release()
            await targets.list_again()

        hand_over = partial(self.memories.flush, self.any_replica.gated(shard.may_hand_over_for), timeout=2)
        lease = Key(self.home, LEADER_LEASE)
        process.spawn(
            "layout", shard.keep_reading(self.any_replica, self.first_lease, lease, options.lease_duration)
        )
        process.spawn("moves", shard.keep_moving(hand_over, release, self.policies.take_over))

    def _start_fronts(self) -> Fronts:
        clock, delay = self.process.clock, self.options.kube_proxy_delay
        registry = RouterRegistry(self.first_leader, self.routers, clock)
        publishing = self.any_replica.gated(self.shard.may_publish_for)
        fronts = Fronts(
            self.owner, publishing, self.namespaces, self.pods, registry, self.ports, clock, delay
        )
        self.leadership.listen(registry.restart_timers)
        self.shard.listen(fronts.leadership_changed)
        self.shard.port_changes.subscribe(registry.changes.notify_all, None)
        self.process.spawn("fronts", fronts.run(self.policies.listed))
        return fronts

    def _start_scaling(self, sources: SourceRegistry, fronts: Fronts) -> Dependencies:
        process, client, shard = self.process, self.owner, self.shard
        ownership = Ownership(client, self.namespaces)
        leases = SleepLeases(client, self.namespaces, ownership, self.status.events, process.clock)
        shared = Dependencies(
            clock=process.clock,
            budget=process.budget,
            sources=sources,
            targets=ScaleTargets(client, self.namespaces, shard.caches, self.pods, leases),
            jobs=watch_jobs(client, self.namespaces),
            quotas=Quotas(client, self.namespaces, self.pods),
            ownership=ownership,
            leases=leases,
            following=Following(),
            pause=SleepPause(self.first_lease, process.clock),
            fronts=fronts,
            metrics=ScalingMetrics(process.registry, process.clock),
            history=self.history,
            memories=self.memories,
            caches_filled=asyncio.Event(),
        )
        shard.listen(ownership.changes.notify_all)
        shard.listen(leases.wake_all_abandoned)

        async def fill_caches() -> None:
            informers = ownership.hpas, leases.informer, shared.pause.informer, self.routers
            await asyncio.gather(*(informer.start().synced_or_failed.wait() for informer in informers))
            shared.caches_filled.set()

        process.spawn("history", self.history.run())
        shard.listen(self.memories.leadership_changed)
        process.spawn("memories", self.memories.run())
        process.spawn("caches", fill_caches())
        process.spawn("sleep Leases", leases.run(self.policies.listed))
        return shared

    def _start_pod_dispatch(self, sources: SourceRegistry) -> runner.PodRunnerDependencies:
        process, pods = self.process, self.pods.informer
        dispatcher = Dispatcher(
            self.first_leader, pods.watch, self.namespaces, process.clock, process.registry
        )
        self.webhooks.router.add_post("/dispatch", admission.webhook(dispatcher.admit))
        process.spawn("pod reviews", dispatcher.pods.keep_reviewing())
        process.ready_after("the schedulers' backlog", dispatcher.until_settled(self.policies.listed))
        process.registry.register(runner.DispatchMetrics(dispatcher, process.clock))
        return runner.PodRunnerDependencies(
            dispatcher, self.first_leader, sources, pods.items, process.budget, process.clock, self.home
        )

    async def serve_webhooks(self) -> None:
        options, process = self.options, self.process
        if options.cert_dir is not None:
            tls = certificates.from_folder(process, options.cert_dir)
        elif options.webhook_secret is not None:
            settings = certificates.SecretSettings(
                secret=Key(self.home, options.webhook_secret),
                host=f"{options.webhook_service}.{self.home}.svc",
                configuration=options.webhook_configuration,
                period=timedelta(seconds=options.certificate_renewal),
            )
            rotator = certificates.CertificateRotator(settings, self.leader, self.any_replica, process.clock)
            self.leadership.listen(rotator.trigger)
            process.spawn("certificates", rotator.run())
            process.ready_after("certificate", rotator.loaded.wait())
            tls = rotator.tls
        else:
            log.warning(
                "no --cert-dir or --webhook-secret: CEL is not checked at apply, and no pod is dispatched"
            )
            return
        validate = admission.webhook(partial(admission.validate, process.budget, process.clock))
        self.webhooks.router.add_post("/validate", validate)
        await process.serve(self.webhooks, options.host, options.webhook_port, tls.context)

    async def lead_once_ready(self) -> None:
        await self.process.until_ready()
        log.info("ready")
        await self.leadership.run()

    async def exit_on_new_scope(self) -> None:
        """Exits when the watchable namespaces change, because every cache is built for a fixed set."""
        watched, period = self.options.watched, self.options.lease_duration
        await scope.until_changed(self.leader, self.home, watched, self.namespaces, period)
        log.warning("the namespaces that may be watched have changed; exiting to start again with them")
        self.process.stopping.set()
