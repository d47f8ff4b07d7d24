"""The operator with 2,000 ScalingWindows, each with a source of its own at 15 s, and 10,000 pods.

The pods are real API objects that all have the address of one exporter, in another process. It serves a
50 kB page whose values change with every scrape, but not by enough to change a count. No controller or
scheduler runs. The peak of memory is of the operator's whole life, in which it writes every first status.

Decision lag is the operator's own histogram, which starts when it reads a sample. A busy event loop would
delay that reading unseen, so the wait for /healthz is timed from outside as well. /metrics is scraped
throughout, as Prometheus would.
"""

import argparse
import asyncio
import contextlib
import math
import multiprocessing
import random
import re
import resource
import statistics
import sys
import time
from typing import NamedTuple

import aiohttp
import uvloop

from benchmarks import crowd
from benchmarks.report import Report
from benchmarks.vllm import answer
from tests.support.private import private_sandbox
from tests.support.sources import source
from tests.support.windows import window
from tests.support.workloads import deployment, pod

PODS_EACH = 5
INTERVAL = 15
SECONDS = 3 * INTERVAL
LAG = "rheostat_scaling_decision_lag_seconds"


class Use(NamedTuple):
    megabytes: float
    cores: float
    lag: float
    """The upper bound of the histogram's bucket that holds the 95th percentile."""
    waits: list[float]
    scrapes: float
    """The good ones, a second."""
    writes: float


class Exporter(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, _):
        self._transport.write(answer(round(random.random(), 3), 7, int(time.monotonic())))


def serve(pipe):
    async def listen():
        server = await asyncio.get_running_loop().create_server(Exporter, "127.0.0.1", 0, backlog=4096)
        pipe.send(server.sockets[0].getsockname()[1])
        await asyncio.Future()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(listen())


@contextlib.contextmanager
def exporter():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def application(number, port):
    name = f"app-{number}"
    running = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    per_replica = 8 + number / 1e6  # No two policies share a compiled rule.
    return [
        deployment(name, PODS_EACH),
        *(pod(f"{name}-{index}", {"app": name}) | {"status": running} for index in range(PODS_EACH)),
        source(
            name,
            pods={"selector": {"matchLabels": {"app": name}}, "port": port},
            preset="vllm",
            interval=f"{INTERVAL}s",
        ),
        window(
            name,
            sources=[name],
            rules=[
                {
                    "name": "steady",
                    "window": "60s",
                    "replicas": f"(metrics.queue + metrics.running) / {per_replica}",
                }
            ],
            idle={"when": "metrics.requests == 0 && metrics.running == 0"},
            behavior={},
        ),
    ]


async def watch(operator):
    """Returns /metrics as it was at the start and at the end, and the waits for /healthz in between."""
    waits = []
    async with aiohttp.ClientSession(operator.urls["health"], raise_for_status=True) as session:

        async def get(path):
            async with session.get(path) as response:
                return await response.text()

        async def time_one():
            began = time.monotonic()
            await get("/healthz")
            waits.append(time.monotonic() - began)

        async with asyncio.TaskGroup() as tasks:
            pages = [tasks.create_task(get("/metrics"))]
            for _ in range(SECONDS // INTERVAL):
                end = time.monotonic() + INTERVAL
                while time.monotonic() < end:
                    await asyncio.sleep(random.uniform(0, 0.1))
                    tasks.create_task(time_one())  # Not awaited, or a long stall would count only once.
                pages.append(tasks.create_task(get("/metrics")))
    return pages[0].result(), pages[-1].result(), waits


def good_scrapes(page):
    scrapes, errors = (
        sum(map(float, re.findall(rf"^rheostat_source_{name}_total\S+ (\S+)$", page, re.MULTILINE)))
        for name in ("scrapes", "scrape_errors")
    )
    return scrapes - errors


def lag_p95(first, last):
    before = crowd.buckets(first, LAG)
    lags = {bound: count - before[bound] for bound, count in crowd.buckets(last, LAG).items()}
    decisions = max(lags.values())
    return min(bound for bound, count in lags.items() if count >= 0.95 * decisions) if decisions else math.nan


async def measure(sandbox, namespace, port, numbers):
    async with crowd.connected(namespace) as client:
        for start in range(0, len(numbers), 100):
            bodies = [body for number in numbers[start : start + 100] for body in application(number, port)]
            await crowd.create_all(client, namespace, bodies)
    operator = sandbox.start_role("operator", f"operator-{numbers.stop}")
    await crowd.until_settled(namespace, numbers.stop, "Active")

    writes = crowd.policy_writes(namespace)
    began, used = time.monotonic(), crowd.cpu_seconds(operator)
    first, last, waits = await watch(operator)
    seconds = time.monotonic() - began
    use = Use(
        megabytes=crowd.peak_megabytes(operator),
        cores=(crowd.cpu_seconds(operator) - used) / seconds,
        lag=lag_p95(first, last),
        waits=waits,
        scrapes=(good_scrapes(last) - good_scrapes(first)) / seconds,
        writes=crowd.policy_writes(namespace) - writes + len(namespace.list("Lease")),
    )
    operator.stop()
    return use


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", type=int, default=2000)
    many = parser.parse_args().policies
    few = many // 10
    report = Report(f"{many:,} ScalingWindows and {many * PODS_EACH:,} pods")
    with exporter() as port, private_sandbox(roles=[], node=False, schedulers=[]) as sandbox:
        namespace = sandbox.cluster.new_namespace("fleet")
        sandbox["kube-controller-manager"].kill()
        small = uvloop.run(measure(sandbox, namespace, port, range(few)))
        sandbox.cluster.kubectl(
            "delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--all"
        )
        large = uvloop.run(measure(sandbox, namespace, port, range(few, many)))
    peer = f"{few:,} policies"
    report.add(
        "peak memory", large.megabytes, "MB", peer=(peer, small.megabytes), at_most=300, ratio_at_most=10
    )
    report.add("CPU", large.cores, "cores", peer=(peer, small.cores), at_most=0.5, ratio_at_most=10)
    report.add("p95 decision lag, at most", large.lag * 1e3, "ms", peer=(peer, small.lag * 1e3), at_most=75)
    ours, theirs = (statistics.quantiles(run.waits, n=20)[-1] * 1e3 for run in (large, small))
    report.add("p95 wait for the event loop", ours, "ms", peer=(peer, theirs), at_most=75)
    report.add("longest wait", max(large.waits) * 1e3, "ms", peer=(peer, max(small.waits) * 1e3))
    report.add("good scrapes", large.scrapes, "/s", at_least=0.98 * many * PODS_EACH / INTERVAL)
    report.add(f"writes in {SECONDS} s, but for its Lease", large.writes, at_most=0)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
