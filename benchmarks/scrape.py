"""What a scrape costs beside a real Prometheus server, and how fresh 100 pods stay while another hangs.

Both scrape the same uncompressed 50 kB page from the same servers, which run in a process of their own.
Rheostat runs its whole path with the vllm preset, from the socket to a policy that takes each new value.
Prometheus does what it does by default: it parses and stores every series. They take turns.
"""

import asyncio
import contextlib
import multiprocessing
import random
import statistics
import sys
import time
from operator import itemgetter
from types import SimpleNamespace

import uvloop

from benchmarks import crowd
from benchmarks.report import Report
from benchmarks.vllm import answer
from rheostat.kube.waiting import Trigger
from rheostat.runtime import memory
from tests.support.measuring import measuring
from tests.support.prometheus import prometheus
from tests.support.sources import source
from tests.support.waiting import eventually, eventually_async

PODS = 100
SECONDS = 5
TURNS = 3
COMPARED_AT = "250ms"


class Exporter(asyncio.Protocol):
    """Its queue is the time of the answer, so that a sample's age is counted from when it was true."""

    def __init__(self, served):
        self._served = served

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, _):
        self._served.value += 1
        self._transport.write(answer(time.monotonic(), random.randrange(64), self._served.value))


def serve(pipe, served):
    async def listen():
        factories = [lambda: Exporter(served)] * PODS + [asyncio.Protocol]  # The last one never answers.
        servers = [await asyncio.get_running_loop().create_server(make, "127.0.0.1", 0) for make in factories]
        pipe.send([server.sockets[0].getsockname()[1] for server in servers])
        await asyncio.Future()

    uvloop.run(listen())


@contextlib.contextmanager
def exporters():
    ours, theirs = multiprocessing.Pipe()
    served = multiprocessing.RawValue("q")
    process = multiprocessing.Process(target=serve, args=(theirs, served), daemon=True)
    process.start()
    try:
        yield ours.recv(), served
    finally:
        process.kill()


def prometheus_cpu_per_scrape(ports, served):
    job = {
        "job_name": "pods",
        "scrape_interval": COMPARED_AT,
        "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}],
    }
    with prometheus(job) as server:
        warm = served.value + 8 * len(ports)  # Its first scrapes create the series, which costs more.
        eventually(lambda: served.value > warm)
        used, count = crowd.cpu_seconds(server.pid), served.value
        time.sleep(SECONDS)
        return (crowd.cpu_seconds(server.pid) - used) / (served.value - count)


async def rheostat(ports, served, interval):
    """CPU seconds a scrape, scrapes a second, and the ages of samples at random moments."""
    async with measuring() as harness:
        for number, port in enumerate(ports):
            harness.set_pod(f"pod-{number}", SimpleNamespace(host="127.0.0.1", port=port))
        harness.apply(source(pods={"selector": {}, "port": "http"}, preset="vllm", interval=interval))
        changed, ages = Trigger(), []
        feed = harness.subscribe(listener=changed)

        async def decide():
            while True:
                await changed.wait()
                feed.take(time.monotonic())

        deciding = asyncio.create_task(decide())
        await eventually_async(lambda: all("requests" in feed.pod(f"pod-{n}").metrics for n in range(PODS)))
        began, used, count = time.monotonic(), time.process_time(), served.value
        while time.monotonic() < began + SECONDS:
            await asyncio.sleep(random.uniform(0.01, 0.05))
            now = time.monotonic()
            ages += [now - feed.pod(f"pod-{n}").metrics.get("queue", 0) for n in range(PODS)]
        scrapes = served.value - count
        deciding.cancel()
        return (time.process_time() - used) / scrapes, scrapes / (time.monotonic() - began), ages


def main():
    report = Report("Scraping a 50 kB page")
    memory.tune()  # The operator does this too.
    with exporters() as (ports, served):
        turns = [
            (
                uvloop.run(rheostat(ports[:PODS], served, COMPARED_AT))[0],
                prometheus_cpu_per_scrape(ports[:PODS], served),
            )
            for _ in range(TURNS)
        ]
        ours, theirs = (statistics.median(costs) * 1e6 for costs in zip(*turns, strict=True))
        report.add("CPU a scrape", ours, "µs", peer=("Prometheus", theirs), ratio_at_most=0.3)
        turns = [
            [uvloop.run(rheostat(some, served, "50ms")) for some in (ports, ports[:PODS])] for _ in range(2)
        ]
    (cost, rate, ages), (_, rate_alone, ages_alone) = (
        max(runs, key=itemgetter(1)) for runs in zip(*turns, strict=True)
    )
    peer = "none hung"
    report.add(
        "100 pods at 50 ms, one more hung: rate", rate, "/s", peer=(peer, rate_alone), ratio_at_least=0.95
    )
    report.add("the same: CPU", cost * rate, "cores")
    ours, theirs = (statistics.quantiles(found, n=100)[98] * 1e3 for found in (ages, ages_alone))
    report.add("the same: p99 sample age", ours, "ms", peer=(peer, theirs), ratio_at_most=1.5)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
