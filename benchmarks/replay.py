"""Replays real LLM requests on simulated model servers, through the proxy and through Envoy.

The trace is azure-llm-code.csv in RHEOSTAT_TEST_DATA (Azure/AzurePublicDataset, CC-BY-4.0; Patel et al.,
"Splitwise", ISCA 2024). Arrivals keep their spacing, all sped up alike. A request's work follows its tokens,
scaled so that the servers are 85% busy on average. Queueing time is from a request's arrival until a server
starts on it, wherever it waited.

The trace comes in bursts that no choice of server can absorb. The last row is what one ideal queue in front
of all servers would reach; the fewer servers there are, the nearer round robin comes to that.
"""

import argparse
import asyncio
import csv
import heapq
import os
import re
import resource
import statistics
import sys
import time
from collections import deque
from datetime import datetime
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import traffic
from benchmarks.report import Report
from tests.support import envoy

LOAD = 0.85
PROMPT_TOKEN = 1 / 300
"""The cost of reading a token, where writing one costs 1."""

_STARTED = re.compile(rb"x-started: ([\d.]+)", re.IGNORECASE)


class Server:
    """Works on `slots` requests at a time, and on the others in order of arrival."""

    def __init__(self, slots):
        self._free_at = [0.0] * slots

    def admit(self, now, work):
        """Returns when it starts on the request."""
        start = max(now, self._free_at[0])
        heapq.heapreplace(self._free_at, start + work)
        return start


class Connection(traffic.Messages):
    def __init__(self, server):
        self._server = server

    def received(self, head, body):
        now, work = time.monotonic(), float(body)
        start = self._server.admit(now, work)
        answer = b"HTTP/1.1 200 OK\r\nX-Started: %f\r\nContent-Length: 0\r\n\r\n" % start
        asyncio.get_running_loop().call_later(start + work - now, self.transport.write, answer)


def read_trace(path, seconds, capacity):
    """Pairs of arrival and work, in seconds."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    times = [datetime.fromisoformat(row["TIMESTAMP"]).timestamp() for row in rows]
    work = [int(row["ContextTokens"]) * PROMPT_TOKEN + int(row["GeneratedTokens"]) for row in rows]
    pace, speed = seconds / (times[-1] - times[0]), LOAD * capacity * seconds / sum(work)
    return [((at - times[0]) * pace, amount * speed) for at, amount in zip(times, work, strict=True)]


async def replay(trace, port):
    idle = deque()

    async def send(due, work):
        caller = idle.pop() if idle else await traffic.Caller.to(port)
        head = await caller.ask(b"%f" % work)
        idle.append(caller)
        return float(_STARTED.search(head)[1]) - due

    began, sent = time.monotonic(), []
    for at, work in trace:
        if (early := began + at - time.monotonic()) > 0:
            await asyncio.sleep(early + 0.0005)
        sent.append(asyncio.create_task(send(began + at, work)))
    waits = await asyncio.gather(*sent)
    for caller in idle:
        caller.transport.close()
    return p99(waits)


def p99(waits):
    return statistics.quantiles(waits, n=100)[98] * 1000


async def main(options):
    servers, slots = options.servers, options.slots
    report = Report(
        f"A real trace in {options.seconds} s, on {servers} servers of {slots} slots at {LOAD:.0%} load"
    )
    if not (folder := os.environ.get("RHEOSTAT_TEST_DATA")):
        report.skip("p99 queueing time", "RHEOSTAT_TEST_DATA is not set")
        return report.finish()
    trace = read_trace(Path(folder, "azure-llm-code.csv"), options.seconds, servers * slots)
    pods = [await traffic.serve(partial(Connection, Server(slots))) for _ in range(servers)]
    queue = {"limit": len(trace), "timeout": "5m"}
    with traffic.front("proxy", pods, f"target.load < {slots}", queue=queue) as proxy:
        ours = await replay(trace, traffic.port_of(proxy))
    for name, policy, target in (
        ("round robin", "ROUND_ROBIN", 0.5),
        ("least request", "LEAST_REQUEST", None),
    ):
        with envoy.balancing(pods, policy) as peer:
            theirs = await replay(trace, traffic.port_of(peer))
        report.add("p99 queueing time", ours, "ms", peer=(f"Envoy {name}", theirs), ratio_at_most=target)
    ideal = Server(servers * slots)
    computed = p99([ideal.admit(at, work) - at for at, work in trace])
    report.add("p99 queueing time", ours, "ms", peer=("one queue, computed", computed))
    return report.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=32)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=18)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.exit(uvloop.run(main(parser.parse_args())))
