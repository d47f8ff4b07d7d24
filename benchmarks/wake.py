"""From a call to a sleeping Deployment until its answer, beside scaling it up by hand and calling the pod.

It runs on the sandbox, whose simulated pods take a second to start. That is less than most real ones, so
the router's share of the time is no smaller here than in a cluster.
"""

import json
import statistics
import sys
import time

import urllib3
import yaml

from benchmarks.report import Report
from tests.support.private import private_sandbox
from tests.support.routing import address, call, service, sleeper
from tests.support.waiting import eventually
from tests.support.workloads import deployment

ROUNDS = 7


def by_hand(cluster):
    """Watches for the pod to be Ready, so that no polling counts against it."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    with urllib3.PoolManager(ca_certs=str(cluster.workspace.serving.authority), timeout=60) as pool:
        watch = pool.request(
            "GET",
            f"{cluster.server}{cluster.path('Pod')}?watch=true&labelSelector=app%3Dbare&resourceVersion=0",
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            preload_content=False,
        )
        began = time.monotonic()
        cluster.scale("bare", 1)
        for line in watch:
            status = json.loads(line)["object"]["status"]
            if any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in status.get("conditions", ())
            ):
                answered(call(f"{status['podIP']}:8000"))
                break
        watch.close()
    took = time.monotonic() - began
    cluster.scale("bare", 0)
    return took


def by_calling(wake):
    began = time.monotonic()
    answered(call(wake))
    return time.monotonic() - began


def answered(response):
    if response.status != 200:
        sys.exit(f"a call got {response.status}")


def main():
    report = Report("Waking a Deployment from zero")
    with private_sandbox(schedulers=["default-scheduler"]) as sandbox:
        cluster = sandbox.cluster.new_namespace()
        cluster.apply(service(), sleeper(idle={"when": "true", "for": "200ms"}))
        cluster.apply(
            *(deployment(name, count, start_delay="1s") for name, count in (("app", 1), ("bare", 0)))
        )
        wake, ours, bare = address(cluster, "ScalingWindow", "app", "wake"), [], []
        for _ in range(ROUNDS):
            for times, measure in ((ours, lambda: by_calling(wake)), (bare, lambda: by_hand(cluster))):
                eventually(lambda: cluster.replicas("app") == 0 and not cluster.list("Pod"))
                times.append(measure() * 1000)
    ours, bare = statistics.median(ours), statistics.median(bare)
    report.add(
        "median time to the first answer", ours, "ms", peer=("scaled by hand", bare), ratio_at_most=1.15
    )
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
