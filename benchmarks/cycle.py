"""An objective on the sandbox, with the real router and a load that repeats, beside `simulate` of the same.

The load is five times as high for a third of each cycle, and a pod takes a sixth of a cycle to start. The
policy is policies/objective.yaml with a short stabilization window, and it is told neither of those times.
Requests arrive at random and take an exponential time. `simulate` gets a log of exactly those requests.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import aiohttp
import yaml

from benchmarks.report import Report
from tests.support import routing
from tests.support.policies import shipped
from tests.support.private import private_sandbox
from tests.support.workloads import deployment

CYCLE, CYCLES, JUDGED, LOW, HIGH, STARTUP = 30, 10, 5, 8, 40, 5
SLOTS, TOKEN_TIME = 8, 0.02


def make_requests():
    """Returns pairs of a time and a number of tokens. A request takes one second on average."""
    random, requests = Random(1), []
    for second in range(CYCLE * CYCLES):
        rate = HIGH if second % CYCLE >= CYCLE * 2 // 3 else LOW
        times = sorted(second + random.random() for _ in range(rate))
        requests += [(at, round(random.expovariate(TOKEN_TIME)) + 1) for at in times]
    return requests


def count_late(cluster):
    name = "rheostat_router_queue_seconds"
    return cluster.metric(f"{name}_count", "router") - cluster.metric(f"{name}_bucket", "router", le="1.0")


async def drive(cluster, proxy, requests):
    """Returns the Ready pods in the middle of each quiet time and before each rise, and the late requests."""
    began, troughs, rises = time.monotonic(), [], []

    async def until(at):
        await asyncio.sleep(began + at - time.monotonic())

    async def send(session, at, tokens):
        await until(at)
        body = {"prompt": "", "max_tokens": tokens}
        async with session.post(f"http://{proxy}/v1/completions", json=body) as answer:
            answer.raise_for_status()

    async def watch():
        for cycle in range(CYCLES):
            for counts, offset in ((troughs, CYCLE * 0.4), (rises, CYCLE * 2 // 3 - 0.1)):
                await until(cycle * CYCLE + offset)
                counts.append(len(await asyncio.to_thread(cluster.ready_pods, "app=api")))
            if cycle == CYCLES - JUDGED:
                early = await asyncio.to_thread(count_late, cluster)
        return early

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        early, *_ = await asyncio.gather(watch(), *(send(session, *request) for request in requests))
    return troughs, rises, early, count_late(cluster)


def simulated_late(policies, requests):
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.yaml"), Path(folder, "log.csv")
        policy.write_text(yaml.safe_dump_all(policies))
        log.write_text("time,tokens\n" + "".join(f"{at:.4f},{tokens}\n" for at, tokens in requests))
        command = [sys.executable, "-m", "rheostat", "simulate", policy, "--trace", log, "--arrivals"]
        command += [f"--service-time=row.tokens * {TOKEN_TIME}", f"--slots={SLOTS}", f"--startup={STARTUP}s"]
        return json.loads(subprocess.check_output([*command, "--replicas=2", "--output=json"]))["late"]


def main():
    report = Report(f"An objective on the sandbox, through {CYCLES} cycles of {CYCLE} s")
    policies, requests = shipped("objective.yaml"), make_requests()
    policies[-1]["spec"]["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": 2}}
    with private_sandbox(schedulers=["default-scheduler"]) as sandbox:
        cluster = sandbox.cluster.new_namespace()
        servers = deployment("api", 2, pre_stop=1, slots=SLOTS, start_delay=f"{STARTUP}s", kv_tokens=10**6)
        cluster.apply(servers, *policies[:-1])
        cluster.wait_for_pods("app=api", 2)
        cluster.wait_for("MetricSource", "api")
        proxy = routing.address(cluster, "DispatchPolicy", "api", "proxy")
        cluster.apply(policies[-1])
        troughs, rises, early, late = asyncio.run(drive(cluster, proxy, requests))
    print(f"| Ready pods before each rise: {rises}; between rises: {troughs}")
    needed = ("the load needs", HIGH / SLOTS)
    report.add(
        f"fewest Ready before the last {JUDGED} rises", min(rises[-JUDGED:]), peer=needed, ratio_at_least=1
    )
    most = max(troughs[-JUDGED:])
    report.add(
        "most Ready between them", most, peer=("before a rise", min(rises[-JUDGED:])), ratio_at_most=0.8
    )
    split = (CYCLES - JUDGED) * CYCLE + CYCLE * 2 // 3
    before = [request for request in requests if request[0] < split]
    simulated, simulated_early = simulated_late(policies, requests), simulated_late(policies, before)
    for figure, ours, theirs, count, target in (
        ("all cycles", late, simulated, len(requests), 3),
        (f"the last {JUDGED}", late - early, simulated - simulated_early, len(requests) - len(before), 1),
    ):
        report.add(f"late in {figure}", 100 * ours / count, "%", peer=("simulate", 100 * theirs / count))
        report.add("the difference", 100 * abs(ours - theirs) / count, "points", at_most=target)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
