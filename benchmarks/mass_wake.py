"""1,000 sleeping targets that one sample wakes, beside a bare client that makes the same writes.

Each has a process of its own, and is timed until a watch has seen the last write. They take turns, and the
medians are compared. No controller runs, so no pod is made.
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
from rheostat.kube.scale import Scalable, read_scale, write_scale
from tests.support.private import private_sandbox
from tests.support.waiting import eventually_async
from tests.support.windows import serving_dial, window
from tests.support.workloads import deployment

NAMES = [f"app-{number}" for number in range(1000)]
TURNS = 5


async def last_woken(seen):
    await eventually_async(lambda: all((name, 1) in seen for name in NAMES), timeout=crowd.PATIENCE)
    return max(seen.pop((name, 1)) for name in NAMES)


def scale_all(cluster, count):
    """Returns when the first write was made."""

    async def write():
        scalable = Scalable("Deployment", crowd.DEPLOYMENTS)
        async with crowd.connected(cluster) as client:
            scales = await asyncio.gather(
                *(read_scale(client, scalable, Key(cluster.name, name)) for name in NAMES)
            )
            began = time.monotonic()
            await asyncio.gather(*(write_scale(client, scale, count) for scale in scales))
            return began

    return uvloop.run(write())


async def bare(namespace, seen, process):
    """Leaves the targets at zero."""
    cluster = SimpleNamespace(kubeconfig=namespace.kubeconfig, name=namespace.name)
    await asyncio.wrap_future(process.submit(scale_all, cluster, 0))
    began = await asyncio.wrap_future(process.submit(scale_all, cluster, 1))
    took = await last_woken(seen) - began
    await asyncio.wrap_future(process.submit(scale_all, cluster, 0))
    return took


async def rheostat(namespace, seen, operator, dial):
    dial.load = 0
    dial.first_served.pop(1, None)
    await asyncio.to_thread(operator.start)
    await crowd.until_settled(namespace, len(NAMES), "Asleep")
    dial.load = 1
    took = await last_woken(seen) - dial.first_served[1]
    await asyncio.to_thread(operator.stop)
    return took


def overtakers(namespace):
    """The statuses and Events that were stored between the first wake and the last, by etcd's revision."""

    def revisions(kind):
        return [int(body["metadata"]["resourceVersion"]) for body in namespace.list(kind)]

    first, *_, last = sorted(revisions("Deployment"))
    return sum(first < revision < last for revision in revisions("ScalingWindow") + revisions("Event"))


async def race(sandbox, namespace, dial):
    policies = [window(name, idle={"when": "metrics.load == 0"}) for name in NAMES]
    async with crowd.connected(namespace) as client:
        bodies = [
            dial.source(interval="5s", staleAfter="1m"),
            *policies,
            *(deployment(name, 0) for name in NAMES),
        ]
        await crowd.create_all(client, namespace, bodies)
        operator = await asyncio.to_thread(sandbox.start_role, "operator")
        await asyncio.to_thread(operator.stop)
        ours, theirs, ahead = [], [], 0
        async with crowd.watching_counts(client, namespace) as seen:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for _ in range(TURNS):
                    theirs.append(await bare(namespace, seen, process))
                    ours.append(await rheostat(namespace, seen, operator, dial))
                    ahead = max(ahead, overtakers(namespace))
    return ours, theirs, ahead


def main():
    report = Report("Waking 1,000 targets at once")
    with serving_dial(0) as dial, private_sandbox(roles=[], node=False, schedulers=[]) as sandbox:
        namespace = sandbox.cluster.new_namespace("sleepers")
        sandbox["kube-controller-manager"].kill()
        ours, theirs, ahead = uvloop.run(race(sandbox, namespace, dial))
    peer = "a bare client", median(theirs)
    report.add("from the sample to the last write", median(ours), "s", peer=peer, ratio_at_most=2)
    report.add("the slowest turn", max(ours), "s", peer=("a bare client", max(theirs)))
    report.add("statuses and Events ahead of that write", ahead, at_most=len(NAMES) / 50)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
