"""Runs a role's process: its logs, long-lived tasks, /healthz, /readyz, /metrics, signals and exit."""

import asyncio
import contextlib
import logging
import resource
import signal
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import prometheus_client
import uvloop
from aiohttp import web
from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from rheostat import cel
from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials, NoCluster
from rheostat.runtime import memory
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.metrics_page import serve_metrics

log = logging.getLogger(__name__)


class CannotStart(Exception):
    """Reports a start-up failure that the user can fix. It is logged without a traceback."""


class Process:
    """Holds what a process has once: its clock, CPU budget, metrics registry, tasks and health server."""

    def __init__(self, clock: Clock, registry: prometheus_client.CollectorRegistry) -> None:
        self.clock = clock
        self.registry = registry
        tasks = prometheus_client.Gauge(
            "rheostat_tasks", "The asyncio tasks of this process.", registry=registry
        )
        tasks.set_function(lambda: len(asyncio.all_tasks()))
        self.stopping = asyncio.Event()
        """This is set by SIGTERM or SIGINT, and when a long-lived task has failed."""
        self.budget = CpuBudget(clock)
        self.health = web.Application()
        """A role may add routes until it calls `serve(process.health, ...)`."""
        self.health.add_routes(
            [
                web.get("/healthz", _alive),
                web.get("/readyz", self._ready),
                web.get("/metrics", partial(serve_metrics, registry)),
            ]
        )
        self._failed = False
        self._steps: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers = contextlib.AsyncExitStack()

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work` until exit. If it fails, the process exits so that it is restarted."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def ready_after(self, name: str, step: Awaitable[object]) -> None:
        """Delays readiness until `step`, such as an informer's first list, is done. Only an exit ends it."""

        async def wait() -> None:
            await step

        self._steps[name] = self.spawn(name, wait())

    async def until_ready(self) -> None:
        for step in tuple(self._steps.values()):
            await asyncio.shield(step)

    async def serve(
        self, app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None
    ) -> None:
        """Serves an application until exit. An empty `host` means every IPv4 and IPv6 address."""
        app.on_response_prepare.append(self._hang_up_if_stopping)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        self._servers.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise CannotStart(f"cannot listen on port {port}: {error.strerror}") from error

    def claim_signals(self) -> None:
        """Installs the signal handlers. kopf replaces them whenever it starts, so this is called again."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self.stopping.set)

    async def _hang_up_if_stopping(self, _: web.Request, response: web.StreamResponse) -> None:
        """Closes each connection after its answer, so that the exit does not cut a POST in the middle."""
        if self.stopping.is_set():
            response.force_close()
            response.headers["Connection"] = "close"

    async def _ready(self, _: web.Request) -> web.Response:
        if self.stopping.is_set():
            return web.Response(status=503, text="stopping\n")
        if waiting := [name for name, step in self._steps.items() if not step.done()]:
            return web.Response(status=503, text=f"waiting for {', '.join(waiting)}\n")
        return web.Response(text="ok\n")

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception() is not None:
            log.critical("%s failed", task.get_name(), exc_info=task.exception())
            self._failed = True
            self.stopping.set()

    async def _live(self, role: "Role") -> int:
        self.claim_signals()
        self.spawn("collecting", memory.keep_collecting(self.clock))
        async with Client(await Credentials.load()) as client:
            try:
                await role(self, client)
            finally:
                await self._servers.aclose()
                others = asyncio.all_tasks() - {asyncio.current_task()}
                for task in others:
                    task.cancel()
                if others:
                    await asyncio.wait(others, timeout=5)
        log.info("exited")
        return int(self._failed)


Role = Callable[[Process, Client], Awaitable[None]]
"""A role starts its parts, waits for `process.stopping`, drains and returns. Its tasks are then cancelled."""


def run(role: Role, log_level: str) -> int:
    """Runs a role until it stops, and returns the exit code."""
    _configure_logs(log_level)
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    memory.tune()
    # The first rule builds the parser. A namespace that was charged for that would be throttled.
    cel.compile("0")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # A connection is kept to every pod that is scraped.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        return uvloop.run(Process(Clock(), prometheus_client.REGISTRY)._live(role))
    except (CannotStart, NoCluster) as error:
        log.critical("%s", error)
        return 1


async def _alive(_: web.Request) -> web.Response:
    """Answers while the event loop runs. An unreachable API server is no reason to restart the process."""
    return web.Response(text="ok\n")


def _configure_logs(level: str) -> None:
    """Sends logs to standard error, as one JSON object on each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            "{levelname}{name}{message}",
            style="{",
            rename_fields={"levelname": "level", "name": "logger"},
            reserved_attrs=[*RESERVED_ATTRS, "settings", "k8s_skip", "k8s_ref"],  # kopf's extras
            timestamp="time",
        )
    )
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("kopf").setLevel(max(logging.WARNING, logging.getLogger().level))
