"""Starts the router, announces it to the operator, and drains it at exit.

A new router becomes Ready once it knows every policy's pods and metrics. Only then does it write its Lease,
from which the operator builds the EndpointSlices that lead to it. On SIGTERM it marks that Lease as draining,
keeps accepting connections until the slices have changed, and then waits for the open ones.
"""

import asyncio
import contextlib
import importlib.util
import logging
import resource
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from rheostat.api.base import Key
from rheostat.kinds import DISPATCH_POLICY, SCALING_WINDOW
from rheostat.kube import routers, scope
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods, host_port
from rheostat.kube.routers import Announcement, PodReference
from rheostat.kube.services import Services
from rheostat.kube.waiting import Trigger
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.cloud_identity import CloudIdentity
from rheostat.providers.registry import SourceRegistry
from rheostat.providers.source import SourceDependencies
from rheostat.providers.spec import SOURCE_WITH_CACHE_SIZE
from rheostat.router.announcer import Announcer
from rheostat.router.capacity import Capacity
from rheostat.router.listeners import Listeners, RouterRunner
from rheostat.router.load import Load, report_load
from rheostat.router.metrics import RouterMetrics, export_capacity
from rheostat.router.peers import Peers
from rheostat.router.runners import DispatchRunner, RouterDependencies, WindowRunner
from rheostat.runtime.explainer import Explainer
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import Process

log = logging.getLogger(__name__)

_LONGEST_PREPARATION = 30.0
"""The router turns Ready after this many seconds anyway, so that one policy cannot block all others."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds the command-line options of `rheostat router`."""

    namespace: str | None
    watched: Sequence[str]
    host: str
    health_port: int
    addresses: tuple[IPv4Address | IPv6Address, ...]
    pod_name: str | None
    node_name: str | None
    address_filter: AddressFilter
    cloud_identity_namespaces: Sequence[str]
    shutdown_delay: float
    drain_timeout: float
    memory_limit: int


async def route(options: Options, process: Process, client: Client) -> None:
    """Runs the router until the process is told to stop, and then drains it."""
    namespace = options.namespace or client.credentials.namespace
    namespaces = await scope.watchable(client, namespace, options.watched)
    policies, pods = Policies(process, client, namespaces), Pods(client, namespaces)
    check_prepared = Trigger()
    own_pod = PodReference(namespace=namespace, name=options.pod_name) if options.pod_name else None

    def announcement() -> Announcement:
        return Announcement(
            addresses=options.addresses,
            ports=listeners.bound,
            has_picker=has_picker,
            draining=process.stopping.is_set(),
            host=socket.gethostname(),
            health_port=options.health_port,
            pod=own_pod,
            node=options.node_name,
            queueing=frozenset(runner.tag for runner in runners() if runner.load and runner.load.queueing),
            queueing_routes=routers.fit_routes(
                (runner.tag, [name for name, load in runner.route_loads.items() if load.queueing])
                for runner in dispatchers.runners.values()
            ),
            throttled=frozenset(runner.tag for runner in dispatchers.runners.values() if runner.throttled),
            ejected=routers.fit_ejected(
                (runner.tag, runner.ejected) for runner in dispatchers.runners.values()
            ),
        )

    announcer = Announcer(client, process.clock, namespace, announcement)
    leases = routers.watch(client, namespace)
    shared = SourceDependencies(
        client,
        pods,
        leases,
        options.address_filter,
        process.budget,
        process.clock,
        process.registry,
        CloudIdentity(options.cloud_identity_namespaces, process.clock),
    )
    listeners, has_picker = Listeners(options.host, announcer.changed), _has_picker()
    capacity = Capacity(options.memory_limit, resource.getrlimit(resource.RLIMIT_NOFILE)[0], process.clock)
    export_capacity(process.registry, capacity)
    peers = Peers()
    leases.start().listen(lambda *_: peers.follow(_news_urls(leases, announcer.name)))
    deps = RouterDependencies(
        client=client,
        clock=process.clock,
        budget=process.budget,
        capacity=capacity,
        pods=pods,
        services=Services(client, namespaces),
        sources=SourceRegistry(policies, shared, on_demand=True, kind=SOURCE_WITH_CACHE_SIZE),
        listeners=listeners,
        peers=peers,
        metrics=RouterMetrics(process.registry),
        has_picker=has_picker,
        stopping=process.stopping,
        check_prepared=check_prepared,
    )
    windows = policies.add(SCALING_WINDOW, partial(WindowRunner, deps))
    dispatchers = policies.add(DISPATCH_POLICY, partial(DispatchRunner, deps))

    def runners() -> list[RouterRunner]:
        return [*windows.runners.values(), *dispatchers.runners.values()]

    def load_of(kind: str, key: Key, route: str) -> Load | str:
        runner = (windows.runners if kind == SCALING_WINDOW.name else dispatchers.runners).get(key)
        return _load_of(runner, kind, key.name, route)

    async def open_ports_once_pods_are_listed() -> None:
        await pods.synced.wait()
        for runner in runners():
            runner.observed()
        check_prepared()

    async def until_prepared() -> None:
        await policies.listed.wait()
        windows.changes.subscribe(check_prepared, None)
        dispatchers.changes.subscribe(check_prepared, None)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_PREPARATION):
                while not all(runner.prepared for runner in runners()):
                    await check_prepared.wait()

    async def announce_once_ready() -> None:
        await process.until_ready()
        log.info("ready")
        await announcer.run()

    process.spawn("listing pods", open_ports_once_pods_are_listed())
    process.ready_after("pods and sources", until_prepared())
    process.health.router.add_get(routers.load_path(announcer.name), partial(report_load, load_of))
    process.health.router.add_get(routers.news_path(announcer.name), peers.serve)
    policies.start()
    await process.serve(process.health, options.host, options.health_port)
    explainer = Explainer(client, policies, "router", process.clock, home=namespace, namespaces=namespaces)
    process.spawn("explaining", explainer.run())
    announcing = process.spawn("announcing", announce_once_ready())

    await process.stopping.wait()
    announcer.changed()
    await asyncio.sleep(options.shutdown_delay)  # The slices must change, and kube-proxy must see that.
    for runner in runners():
        runner.stop_listening()
    announcing.cancel()
    await asyncio.gather(announcer.leave(), listeners.until_drained(options.drain_timeout))
    peers.close()


def _load_of(runner: RouterRunner | None, kind: str, name: str, route: str) -> Load | str:
    """Returns the load of a policy or of one of its routes, or says why there is none."""
    if runner is None or runner.load is None:
        needs = "`requests`" if kind == DISPATCH_POLICY.name else "`wake`"
        return f"the {kind} {name} does not exist, has no {needs}, or is suspended or a dry run"
    if not route:
        return runner.load
    return runner.route_loads.get(route) or f"the {kind} {name} has no route {route}"


def _news_urls(leases: routers.RouterLeases, own_name: str) -> dict[str, str]:
    """Returns where each of the other routers tells of its prompts, by the name of its Lease."""
    return {
        key.name: f"http://{host_port(str(router.addresses[0]), router.health_port)}"
        + routers.news_path(key.name)
        for key, (_, router) in leases.items.items()
        if key.name != own_name and router.health_port and router.addresses
    }


def _has_picker() -> bool:
    """Returns whether the `envoy` extra is installed, without loading gRPC."""
    try:
        found = all(map(importlib.util.find_spec, ("grpc", "grpc_health", "envoy.service.ext_proc")))
    except ImportError:
        found = False
    if not found:
        log.warning(
            "there is no endpoint picker, as grpcio, grpcio-health-checking or xds-protos is missing: "
            "install rheostat[envoy]"
        )
    return found
