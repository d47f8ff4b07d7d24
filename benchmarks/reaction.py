"""From a step in an external metric to the write of /scale, beside the real HPA controller.

Both read the same metrics through the API server. Each has 24 targets, whose steps are spread over one
period, so that some come just after a look. 15 s is the default period of both.
"""

import asyncio
import statistics
import sys
import time

import uvloop

from benchmarks import crowd
from benchmarks.report import Report
from tests.support.metrics_api import metrics_api
from tests.support.private import private_sandbox
from tests.support.sources import source
from tests.support.waiting import eventually_async
from tests.support.windows import LOAD, window
from tests.support.workloads import deployment

METRICS = [f"load-{number}" for number in range(24)]


def pair(metric, period):
    ours, theirs = f"rheostat-{metric}", f"hpa-{metric}"
    external = {"metric": {"name": metric}, "target": {"type": "AverageValue", "averageValue": "1"}}
    hpa = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": theirs},
        "maxReplicas": 20,
        "metrics": [{"type": "External", "external": external}],
    }
    return [
        deployment(ours),
        deployment(theirs),
        source(ours, external={}, interval=f"{period}s", metrics=[{"name": "load", "metric": metric}]),
        window(ours, sources=[ours], rules=[LOAD]),
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": theirs},
            "spec": hpa,
        },
    ]


async def delays(cluster, api, period):
    """Rheostat's and the HPA's, in seconds."""
    namespace = cluster.new_namespace("steps")
    api.external |= {(namespace.name, metric): "2" for metric in METRICS}
    async with crowd.connected(cluster) as client, crowd.watching_counts(client, namespace) as seen:

        async def all_at(count):
            wanted = [(f"{who}-{metric}", count) for who in ("rheostat", "hpa") for metric in METRICS]
            await eventually_async(lambda: all(change in seen for change in wanted), timeout=crowd.PATIENCE)

        await crowd.create_all(
            client, namespace, [body for metric in METRICS for body in pair(metric, period)]
        )
        await all_at(2)
        await crowd.until_settled(namespace, len(METRICS), "Active")
        stepped = {}
        for metric in METRICS:
            api.external[namespace.name, metric], stepped[metric] = "3", time.monotonic()
            await asyncio.sleep(period / len(METRICS))
        await all_at(3)
    namespace.kubectl("delete", "hpa,scalingwindows,metricsources", "--all", "--wait=false")
    return [
        [seen[f"{who}-{metric}", 3] - stepped[metric] for metric in METRICS] for who in ("rheostat", "hpa")
    ]


def main():
    report = Report("From a step in a metric to /scale")
    with (
        private_sandbox(roles=["operator"], node=False, schedulers=[]) as sandbox,
        metrics_api(sandbox.cluster) as api,
    ):
        for period in (15, 1):
            controllers = sandbox["kube-controller-manager"]
            controllers.command.append(f"--horizontal-pod-autoscaler-sync-period={period}s")
            controllers.restart()
            ours, theirs = uvloop.run(delays(sandbox.cluster, api, period))
            report.add(
                f"every {period} s: mean", statistics.mean(ours), "s", peer=("HPA", statistics.mean(theirs))
            )
            # Few steps fall just after one of the HPA's looks, so its worst counts as a whole period.
            peer = "HPA, or one period", max(*theirs, period)
            report.add(f"every {period} s: worst", max(ours), "s", peer=peer, ratio_at_most=1 + 0.25 / period)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
