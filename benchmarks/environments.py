"""100 environments of 5 workloads that one sample wakes, beside a bare client that makes the same writes.

Those are the 5 writes to /scale, and the one that clears the environment's record. Each side is timed until a
watch has seen the last count. They take turns, and the medians are compared. No controller runs, so there is
no `wakeOrder`, whose waits would be those of the pods and not of Rheostat.
"""

import asyncio
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from types import SimpleNamespace

import uvloop

from benchmarks import crowd
from benchmarks.report import Report
from rheostat.api.base import Key
from rheostat.kube import sleep
from rheostat.kube.scale import Scalable, read_scale, write_scale
from tests.support.environments import environment, member
from tests.support.private import private_sandbox
from tests.support.waiting import eventually_async
from tests.support.windows import IDLE, serving_dial

MEMBERS = {f"env-{number}": [f"app-{number}-{index}" for index in range(5)] for number in range(100)}
TURNS = 5


async def last_woken(seen):
    wanted = [(name, 1) for names in MEMBERS.values() for name in names]
    await eventually_async(lambda: all(count in seen for count in wanted), timeout=crowd.PATIENCE)
    return max(map(seen.pop, wanted))


def wake_by_hand(cluster):
    """Returns when the first write was made."""

    async def write():
        scalable = Scalable("Deployment", crowd.DEPLOYMENTS)
        async with crowd.connected(cluster) as client:

            async def wake(policy, scales):
                await asyncio.gather(*(write_scale(client, scale, 1) for scale in scales))
                await sleep.record(
                    client, sleep.Sleeper.environment(Key(cluster.name, policy)), (), exists=True
                )

            scales = [
                [await read_scale(client, scalable, Key(cluster.name, name)) for name in names]
                for names in MEMBERS.values()
            ]
            began = time.monotonic()
            await asyncio.gather(*map(wake, MEMBERS, scales))
            return began

    return uvloop.run(write())


async def race(sandbox, namespace, dial):
    bodies = [dial.source(interval="2s", staleAfter="1m")]
    for policy, names in MEMBERS.items():
        targets = {"selector": {"matchLabels": {"env": policy}}, "wakeOrder": []}
        bodies += [member(name, 1, {"env": policy}) for name in names]
        bodies.append(environment(policy, targets, sources=["dial"], idle=IDLE))
    cluster, ours, theirs = SimpleNamespace(kubeconfig=namespace.kubeconfig, name=namespace.name), [], []
    async with crowd.connected(namespace) as client:
        await crowd.create_all(client, namespace, bodies)
        operator = await asyncio.to_thread(sandbox.start_role, "operator")
        async with crowd.watching_counts(client, namespace) as seen:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for _ in range(TURNS):
                    await crowd.until_settled(namespace, len(MEMBERS), "Asleep")
                    await asyncio.to_thread(operator.stop)
                    seen.clear()
                    began = await asyncio.wrap_future(process.submit(wake_by_hand, cluster))
                    theirs.append(await last_woken(seen) - began)
                    await asyncio.to_thread(operator.start)
                    await eventually_async(
                        lambda: not any(d["spec"]["replicas"] for d in namespace.list("Deployment"))
                    )
                    await crowd.until_settled(namespace, len(MEMBERS), "Asleep")
                    dial.first_served.pop(1, None)
                    dial.load = 1
                    ours.append(await last_woken(seen) - dial.first_served[1])
                    await crowd.until_settled(namespace, len(MEMBERS), "Active")
                    # No pod becomes Ready here, so only a new operator would put them back to sleep at once.
                    await asyncio.to_thread(operator.stop)
                    dial.load = 0
                    await asyncio.to_thread(operator.start)
    return ours, theirs


def main():
    report = Report("Waking 100 environments of 5 workloads at once")
    with serving_dial(0) as dial, private_sandbox(roles=[], node=False, schedulers=[]) as sandbox:
        namespace = sandbox.cluster.new_namespace("previews")
        sandbox["kube-controller-manager"].kill()
        ours, theirs = uvloop.run(race(sandbox, namespace, dial))
    peer = "a bare client", median(theirs)
    report.add("from the sample to the last write", median(ours), "s", peer=peer, ratio_at_most=2)
    report.add("the slowest turn", max(ours), "s", peer=("a bare client", max(theirs)))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
