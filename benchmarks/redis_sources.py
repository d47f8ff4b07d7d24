"""What 1,000 Redis sources at 1 s cost, beside a bare client that makes the same calls.

Both keep one connection for each list to a real server, and ask for its length once a second. Rheostat runs
its whole path, from the socket to a policy that takes each new value. The two take turns, three times each.
"""

import asyncio
import contextlib
import random
import resource
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import redis.asyncio
import uvloop

from benchmarks.report import Report
from rheostat.runtime import memory
from rheostat.sandbox.components import HOST, Component, Reservations
from tests.support.measuring import measuring
from tests.support.queues import REDIS, conda_program, listens
from tests.support.sources import source
from tests.support.waiting import eventually_async

SOURCES = 1000
NAMESPACES = 20
SECONDS = 8


async def measured(port):
    """Returns this process's CPU seconds for each call that the server counted, and the calls a second."""
    async with redis.asyncio.Redis(host=HOST, port=port) as observer:

        async def calls():
            return (await observer.info("commandstats")).get("cmdstat_llen", {}).get("calls", 0)

        warm = await calls() + 3 * SOURCES
        await eventually_async(lambda: _above(calls, warm))
        began, used, before = time.monotonic(), time.process_time(), await calls()
        await asyncio.sleep(SECONDS)
        count = await calls() - before
        return (time.process_time() - used) / count, count / (time.monotonic() - began)


async def _above(calls, count):
    return await calls() > count


async def bare(port):
    async def poll(number):
        await asyncio.sleep(random.random())
        async with redis.asyncio.Redis(host=HOST, port=port, single_connection_client=True) as client:
            while True:
                await client.llen(f"jobs-{number}")
                await asyncio.sleep(1)

    polls = [asyncio.create_task(poll(number)) for number in range(SOURCES)]
    try:
        return await measured(port)
    finally:
        for task in polls:
            task.cancel()
        await asyncio.wait(polls)


async def rheostat(port):
    async with measuring() as harness:
        feeds, loop = [], asyncio.get_running_loop()

        def decide(number):
            feeds[number].take(time.monotonic())

        for number in range(SOURCES):
            name, namespace = f"jobs-{number}", f"team-{number % NAMESPACES}"
            metrics = [{"name": "jobs", "list": name}]
            body = source(name, redis={"url": f"redis://{HOST}:{port}"}, interval="1s", metrics=metrics)
            body["metadata"]["namespace"] = namespace
            harness.apply(body)
            feeds.append(
                harness.registry.subscribe(namespace, [name], partial(loop.call_soon, decide, number))
            )
        return await measured(port)


def main():
    report = Report("1,000 Redis sources at 1 s")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    memory.tune()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Reservations()) as reservations:
        port = reservations.port()
        command = [conda_program("redis-server", REDIS), "--bind", HOST, "--port", str(port), "--dir", folder]
        server = Component("redis", command, Path(folder, "log"), lambda: listens(port))
        server.start()
        try:
            rounds = [(uvloop.run(rheostat(port)), uvloop.run(bare(port))) for _ in range(3)]
        finally:
            server.kill()
    ours, theirs = (statistics.median(cost for cost, _ in results) for results in zip(*rounds, strict=True))
    report.add("CPU a call", ours * 1e6, "µs", peer=("redis-py", theirs * 1e6), ratio_at_most=2)
    ours, theirs = (min(rate for _, rate in results) for results in zip(*rounds, strict=True))
    report.add("Calls a second", ours, "/s", peer=("redis-py", theirs), ratio_at_least=0.95)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
