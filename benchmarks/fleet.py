"""A fleet of ScalingWindows, each with five pods and a source at 15 s, and what operators use to run it.

The pods are real API objects with the addresses of a few exporters in other processes. Those serve a 50 kB
page whose values change with every scrape, but not by enough to change a count. No controller or scheduler
runs. Operators that are compared run at the same time, so that a slow spell falls on all alike.

Decision lag is the operator's own histogram, which starts when it reads a sample. A busy event loop would
delay that reading unseen, so the wait for /healthz is timed from outside as well. /metrics is scraped
throughout, as Prometheus would.
"""

import asyncio
import contextlib
import math
import multiprocessing
import random
import re
import resource
import statistics
import time
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks import crowd
from benchmarks.vllm import answer
from rheostat.sandbox import roles
from tests.support.private import private_sandbox
from tests.support.sources import source
from tests.support.windows import window
from tests.support.workloads import deployment, pod

PODS_EACH = 5
INTERVAL = 15
SECONDS = 3 * INTERVAL
_WINDOWS_A_NAMESPACE = 4
_WINDOWS_AN_EXPORTER = 1500
"""Two operators then make 15,000 connections to it, for which it has ports and file descriptors."""
_LAG = "rheostat_scaling_decision_lag_seconds"


class Use(NamedTuple):
    """Holds what one operator process used and did."""

    megabytes: float
    """This is the peak of its whole life."""
    cores: float
    lag: float
    """This is the upper bound of the histogram's bucket that holds the 95th percentile, in ms."""
    wait: float
    """This is the 95th percentile of the waits for /healthz, in ms."""
    scrapes: float
    """This counts the good scrapes in a second."""


class _Exporter(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, _):
        self._transport.write(answer(round(random.random(), 3), 7, int(time.monotonic())))


def _serve(pipe):
    async def listen():
        server = await asyncio.get_running_loop().create_server(_Exporter, "127.0.0.1", 0, backlog=4096)
        pipe.send(server.sockets[0].getsockname()[1])
        await asyncio.Future()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(listen())


def _application(number, port):
    name = f"app-{number}"
    running = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    per_replica = 8 + number / 1e6  # No two policies share a compiled rule.
    rule = {
        "name": "steady",
        "window": "60s",
        "replicas": f"(metrics.queue + metrics.running) / {per_replica}",
    }
    pods = {"selector": {"matchLabels": {"app": name}}, "port": port}
    idle = {"when": "metrics.requests == 0 && metrics.running == 0"}
    return [
        deployment(name, PODS_EACH) | {"status": {"replicas": PODS_EACH, "readyReplicas": PODS_EACH}},
        *(pod(f"{name}-{index}", {"app": name}) | {"status": running} for index in range(PODS_EACH)),
        source(name, pods=pods, preset="vllm", interval=f"{INTERVAL}s"),
        window(name, sources=[name], rules=[rule], idle=idle, behavior={}),
    ]


async def _create(cluster, count, ports):
    async def fill(client, first):
        namespace = cluster.within(f"team-{first // _WINDOWS_A_NAMESPACE}")
        await client.create("/api/v1/namespaces", {"metadata": {"name": namespace.name}})
        await client.create(namespace.path("ServiceAccount"), {"metadata": {"name": "default"}})
        numbers = range(first, min(first + _WINDOWS_A_NAMESPACE, count))
        bodies = [body for number in numbers for body in _application(number, ports[number % len(ports)])]
        await crowd.create_all(client, namespace, bodies)

    async with crowd.connected(cluster) as client:
        firsts = range(0, count, _WINDOWS_A_NAMESPACE)
        for start in range(0, len(firsts), 25):
            await asyncio.gather(*(fill(client, first) for first in firsts[start : start + 25]))


@contextlib.contextmanager
def fleet(count):
    """Yields a sandbox that has this many ScalingWindows, and no operator yet."""
    with contextlib.ExitStack() as stack:
        ports = []
        for _ in range(0, count, _WINDOWS_AN_EXPORTER):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            stack.callback(process.kill)
            ports.append(ours.recv())
        sandbox = stack.enter_context(private_sandbox(roles=[], node=False, schedulers=[]))
        sandbox["kube-controller-manager"].kill()
        uvloop.run(_create(sandbox.cluster, count, ports))
        yield sandbox


def launch(sandbox, name, *flags, environment=None):
    """Starts an operator without webhooks, and does not wait for it."""
    operator = roles.role("operator", name, sandbox.workspace, sandbox.reservations)
    operator.command += flags
    operator.environment |= environment or {}
    return sandbox.launch(operator)


async def measure(operator):
    """Watches a running operator for `SECONDS`, and returns its `Use`."""
    waits = []
    async with aiohttp.ClientSession(operator.urls["health"], raise_for_status=True) as session:

        async def get(path):
            async with session.get(path) as response:
                return await response.text()

        async def time_one():
            began = time.monotonic()
            await get("/healthz")
            waits.append(time.monotonic() - began)

        began, first = time.monotonic(), await get("/metrics")
        timed_from, used = time.monotonic(), crowd.cpu_seconds(operator.pid)
        async with asyncio.TaskGroup() as tasks:
            for end in range(INTERVAL, SECONDS + 1, INTERVAL):
                while time.monotonic() < began + end:
                    await asyncio.sleep(random.uniform(0, 0.2))
                    tasks.create_task(time_one())  # It is not awaited, or a long stall would count only once.
                asked_at = time.monotonic()
                page = tasks.create_task(get("/metrics"))
    seconds, last = time.monotonic() - timed_from, page.result()
    return Use(
        megabytes=crowd.peak_megabytes(operator.pid),
        cores=(crowd.cpu_seconds(operator.pid) - used) / seconds,
        lag=_lag_p95(first, last) * 1e3,
        wait=statistics.quantiles(waits, n=20)[-1] * 1e3,
        scrapes=(_good_scrapes(last) - _good_scrapes(first)) / (asked_at - began),
    )


async def measure_all(*operators):
    return await asyncio.gather(*map(measure, operators))


async def until_steady(*operators):
    """Waits until each operator scrapes as often in one interval as in the one before.

    An operator that has just started scrapes more often, until each pod has found its place in the interval.
    """

    async def wait_for(operator):
        totals = []
        async with aiohttp.ClientSession(operator.urls["health"], raise_for_status=True) as session:
            while len(totals) < 3 or not _is_even(*totals[-3:]):
                pause = asyncio.create_task(asyncio.sleep(INTERVAL))
                async with session.get("/metrics") as response:
                    totals.append(_good_scrapes(await response.text()))
                await pause

    async with asyncio.timeout(40 * INTERVAL):
        await asyncio.gather(*map(wait_for, operators))


def _is_even(first, second, third):
    return second > first and math.isclose(third - second, second - first, rel_tol=0.03)


def _good_scrapes(page):
    scrapes, errors = (
        sum(map(float, re.findall(rf"^rheostat_source_{name}_total\S+ (\S+)$", page, re.MULTILINE)))
        for name in ("scrapes", "scrape_errors")
    )
    return scrapes - errors


def _lag_p95(first, last):
    before = crowd.buckets(first, _LAG)
    lags = {bound: count - before[bound] for bound, count in crowd.buckets(last, _LAG).items()}
    decisions = max(lags.values())
    return min(bound for bound, count in lags.items() if count >= 0.95 * decisions) if decisions else math.nan
