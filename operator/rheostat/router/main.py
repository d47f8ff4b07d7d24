"""Puts the router together, and drains it."""

import asyncio
import contextlib
import importlib.util
import logging
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from rheostat.api.base import Key
from rheostat.kinds import DISPATCH_POLICY, SCALING_WINDOW
from rheostat.kube import routers, scope
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.routers import Announcement
from rheostat.kube.services import Services
from rheostat.providers.guard import Guard
from rheostat.providers.hub import Sources
from rheostat.providers.job import Surroundings
from rheostat.router import load
from rheostat.router.announcer import Announcer
from rheostat.router.listeners import Listeners
from rheostat.router.runners import Context, DispatchRunner, RouterRunner, WindowRunner
from rheostat.runtime.explaining import Explainer
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import Process

log = logging.getLogger(__name__)

_LONGEST_PREPARATION = 30.0
"""A policy whose source cannot even be tried must not keep the router from serving the others."""


@dataclass(frozen=True, kw_only=True)
class Options:
    namespace: str | None
    watched: Sequence[str]
    host: str
    health_port: int
    addresses: tuple[IPv4Address | IPv6Address, ...]
    guard: Guard
    shutdown_delay: float
    drain_timeout: float


async def route(options: Options, process: Process, client: Client) -> None:
    namespace = options.namespace or client.credentials.namespace
    namespaces = await scope.watchable(client, namespace, options.watched)
    policies, pods, prepared = (
        Policies(process, client, namespaces),
        Pods(client, namespaces),
        asyncio.Event(),
    )

    def announcement() -> Announcement:
        return Announcement(
            addresses=options.addresses,
            ports=context.listeners.bound,
            has_picker=context.has_picker,
            draining=process.stopping.is_set(),
            host=socket.gethostname(),
            health_port=options.health_port,
            queueing=frozenset(runner.tag for runner in runners() if runner.load and runner.load.queueing),
            throttled=frozenset(runner.tag for runner in runners() if runner.throttled),
        )

    announcer = Announcer(client, namespace, announcement)
    shared = Surroundings(
        client,
        pods,
        routers.watch(client, namespace),
        options.guard,
        process.budget,
        process.clock,
        process.registry,
    )
    context = Context(
        client=client,
        pods=pods,
        services=Services(client, namespaces),
        sources=Sources(policies, shared, on_demand=True),
        listeners=Listeners(options.host, announcer.changed),
        has_picker=_has_picker(),
        stopping=process.stopping,
        budget=process.budget,
        announce=announcer.changed,
    )
    windows = policies.add(SCALING_WINDOW, partial(WindowRunner, context))
    dispatchers = policies.add(DISPATCH_POLICY, partial(DispatchRunner, context))

    def runners() -> list[RouterRunner]:
        return [*windows.runners.values(), *dispatchers.runners.values()]

    def load_of(kind: str, key: Key) -> load.Load | None:
        runner = (windows.runners if kind == SCALING_WINDOW.name else dispatchers.runners).get(key)
        return runner.load if runner else None

    async def announce_once_prepared() -> None:
        await _prepare(policies, runners)
        prepared.set()
        log.info("ready")
        await announcer.run()

    process.ready_when("pods and sources", prepared.is_set)
    process.health.router.add_get(routers.load_path(announcer.name), partial(load.answer, load_of))
    policies.start()
    await process.serve(process.health, options.host, options.health_port)
    process.spawn(
        "explaining",
        Explainer(client, policies, "router", process.clock, home=namespace, namespaces=namespaces).run(),
    )
    announcing = process.spawn("announcing", announce_once_prepared())

    await process.stopping.wait()
    announcer.changed()
    await asyncio.sleep(options.shutdown_delay)  # Until the slices have changed, and kube-proxy has seen it.
    for runner in runners():
        runner.stop_listening()
    announcing.cancel()
    await asyncio.gather(announcer.leave(), _drain(context.listeners, options.drain_timeout))


def _has_picker() -> bool:
    try:
        found = all(importlib.util.find_spec(name) for name in ("grpc", "envoy.service.ext_proc"))
    except ImportError:
        found = False
    if not found:
        log.warning(
            "there is no endpoint picker, as grpcio or xds-protos is missing: install rheostat[envoy]"
        )
    return found


async def _prepare(policies: Policies, runners: Callable[[], list[RouterRunner]]) -> None:
    await policies.listed.wait()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_PREPARATION):
            while not all(runner.prepared for runner in runners()):  # noqa: ASYNC110 (plain properties)
                await asyncio.sleep(0.05)


async def _drain(listeners: Listeners, timeout: float) -> None:
    if listeners.finishing and (await asyncio.wait(listeners.finishing, timeout=timeout))[1]:
        log.warning("closing the connections that are still open after --drain-timeout")
