"""Replays real chats on simulated model servers with prefix caches, through the proxy and through Envoy.

The trace is mooncake-conversation.jsonl in RHEOSTAT_TEST_DATA (kvcache-ai/Mooncake, Apache-2.0). It names
each block of 512 tokens of each prompt, and a block becomes 2,048 characters here. Requests with one
timestamp are spread evenly up to the next. The servers are the sandbox's engine. Each caches about a million
tokens, reads 8,000 tokens a second, one request at a time, and writes 50 tokens a second for each request.

Everything runs many times faster than life, and times are given at the speed of life. A proxy's own delay is
therefore multiplied too. With two routers, each request goes to either one at random.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import resource
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import uvloop

from benchmarks import traffic
from benchmarks.choice import shipped_rules
from benchmarks.report import Report
from rheostat.sandbox.components import Reservations
from rheostat.sandbox.node.engine import Engine, PodSettings, PrefixCache
from tests.support import envoy

SERVERS, CACHE_TOKENS, PREFILL_RATE, TOKEN_TIME = 8, 2000 * 512, 8000, 0.02


class Result(NamedTuple):
    hits: float
    p50: float
    p90: float
    p99: float


class Connection(traffic.Messages):
    """Sends the headers at once, as vLLM does. All tokens after the first are sent together, at the end."""

    def __init__(self, engine):
        self._engine = engine

    def received(self, head, body):
        self._task = asyncio.create_task(self._answer(json.loads(body)))

    async def _answer(self, request):
        prompt, write = request["prompt"], self.transport.write
        write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        cached = await self._engine.prefill("llama", prompt, len(prompt) // 4, time.monotonic())
        write(b"a\r\n%9d;\r\n" % cached)
        await asyncio.sleep(request["max_tokens"] * self._engine.settings.token_time)
        write(b"0\r\n\r\n")


class Reader(traffic.Caller):
    """Notes when an answer's first token arrives."""

    first_token = None

    def data_received(self, data):
        if b";\r\n" in data:
            self.first_token = time.monotonic()
        super().data_received(data)

    def received(self, head, body):
        self.cached = int(body[3:12]) if head.startswith(b"HTTP/1.1 200") else 0
        super().received(head, body)


def read_trace(path):
    """Returns pairs of a time in seconds and a row."""
    rows = map(json.loads, path.read_text().splitlines())
    groups = [(at / 1000, list(group)) for at, group in itertools.groupby(rows, lambda row: row["timestamp"])]
    ends = [at for at, _ in groups[1:]] + [2 * groups[-1][0] - groups[-2][0]]
    return [
        (at + (end - at) * number / len(group), row)
        for (at, group), end in zip(groups, ends, strict=True)
        for number, row in enumerate(group)
    ]


def prompt_of(row):
    return "".join([f"{block:7d} " * 256 for block in row["hash_ids"]])[: 4 * row["input_length"]]


def hit_rate(trace, cached):
    return 100 * sum(cached) / sum(row["input_length"] for _, row in trace)


async def replay(trace, speed, fronts):
    """Runs the trace on fresh servers. `fronts` takes their addresses, and starts what leads to them."""
    settings = PodSettings(
        prefill_rate=PREFILL_RATE * speed, token_time=TOKEN_TIME / speed, cache_tokens=CACHE_TOKENS
    )
    pods = [await traffic.serve(partial(Connection, Engine(settings))) for _ in range(SERVERS)]
    random = Random(1)
    with contextlib.ExitStack() as stack:
        idle = {traffic.port_of(stack.enter_context(front)): [] for front in fronts(pods)}
        await asyncio.sleep(1)  # Two routers connect to each other.

        async def send(port, row):
            caller = idle[port].pop() if idle[port] else await Reader.to(port)
            prompt = prompt_of(row).encode()
            sent = time.monotonic()
            await caller.ask(
                b'{"model": "llama", "max_tokens": %d, "prompt": "%b"}' % (row["output_length"], prompt)
            )
            idle[port].append(caller)
            return (caller.first_token - sent) * speed, caller.cached

        began, requests = time.monotonic(), []
        for at, row in trace:
            await asyncio.sleep(max(began + at / speed - time.monotonic(), 0))
            requests.append(asyncio.create_task(send(random.choice(list(idle)), row)))
        waits, cached = zip(*await asyncio.gather(*requests), strict=True)
        for caller in itertools.chain(*idle.values()):
            caller.transport.close()
    percentiles = statistics.quantiles(waits, n=100)
    return Result(hit_rate(trace, cached), percentiles[49], percentiles[89], percentiles[98])


def routers(count, pods, *, share=True):
    """Returns routers with the rules of policies/llm-router.yaml."""
    filters, settings = shipped_rules()
    settings["prefixCache"] = {"tokens": CACHE_TOKENS}  # A router reads this from the pods' metrics.
    with contextlib.closing(Reservations()) as reservations:
        ports = [reservations.port() for _ in range(count)]
    return [
        traffic.front("proxy", pods, *filters, news=[port, ports] if share else None, **settings)
        for port in ports
    ]


def compare(report, name, ours, pooled, least, round_robin=None, *, judged=True):
    peer = ("one pooled cache", pooled)
    report.add(f"{name}: cache hits", ours.hits, "%", peer=peer, ratio_at_least=0.9 if judged else None)
    for field, target in (("p50", 0.5), ("p90", 0.5), ("p99", 0.7)):
        figure, value = f"{name}: first token, {field}", getattr(ours, field)
        peer = ("Envoy least request", getattr(least, field))
        report.add(figure, value, "s", peer=peer, ratio_at_most=target if judged else None)
        if round_robin:
            report.add(figure, value, "s", peer=("Envoy round robin", getattr(round_robin, field)))


async def main(options):
    report = Report(f"An hour of real chats on {SERVERS} servers, {options.speed:g} times faster than life")
    if not (folder := os.environ.get("RHEOSTAT_TEST_DATA")):
        report.skip("time to first token", "RHEOSTAT_TEST_DATA is not set")
        return report.finish()
    trace, cache = read_trace(Path(folder, "mooncake-conversation.jsonl")), PrefixCache()
    pooled = hit_rate(trace, (cache.read("", prompt_of(row), SERVERS * CACHE_TOKENS) for _, row in trace))
    run = partial(replay, trace, options.speed)
    least = await run(lambda pods: [envoy.balancing(pods, "LEAST_REQUEST")])
    round_robin = await run(lambda pods: [envoy.balancing(pods, "ROUND_ROBIN")])
    one = await run(partial(routers, 1))
    report.add("one router: cache hits", one.hits, "%", peer=("Envoy least request", least.hits))
    compare(report, "one router", one, pooled, least, round_robin)
    compare(report, "two routers", await run(partial(routers, 2)), pooled, least)
    compare(report, "two, cut off", await run(partial(routers, 2, share=False)), pooled, least, judged=False)
    return report.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", type=float, default=40)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.exit(uvloop.run(main(parser.parse_args())))
