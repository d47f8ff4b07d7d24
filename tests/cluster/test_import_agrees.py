"""Runs an imported HPA beside the real HPA controller on the same metrics, and compares the counts."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support.metrics_api import metrics_api
from tests.support.private import private_sandbox
from tests.support.waiting import consistently, eventually
from tests.support.workloads import annotations, configure, deployment

pytestmark = pytest.mark.xdist_group("hpa")

# Each step has the queue, the cores that all pods use together, and the count that both must reach.
STEPS = [
    (30, 0.5, 3),
    (32, 0.5, 3),  # This change is within the tolerance.
    (30, 3.0, 6),  # The metric that asks for more wins.
    (500, 0.5, 8),
    (45, 0.5, 5),
    (0, 0.1, 2),
]


def hpa(name):
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": 2,
            "maxReplicas": 8,
            "metrics": [
                {
                    "type": "External",
                    "external": {
                        "metric": {"name": "queue"},
                        "target": {"type": "AverageValue", "averageValue": "10"},
                    },
                },
                {
                    "type": "Resource",
                    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}},
                },
            ],
            "behavior": {
                "scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 1}]},
                "scaleDown": {"stabilizationWindowSeconds": 1},
            },
        },
    }


def workload(name):
    body = deployment(name, 2)
    body["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    return body


def imported(*bodies):
    converted = subprocess.check_output(
        [sys.executable, "-m", "rheostat", "import", "-"], input=yaml.safe_dump_all(bodies), text=True
    )
    policies = list(yaml.safe_load_all(converted))
    for policy in policies:
        policy["spec"] |= (
            {"dryRun": False}
            if policy["kind"] == "ScalingWindow"
            else {"interval": "500ms", "staleAfter": "1m"}
        )
    return policies


@pytest.fixture(scope="module")
def sandbox():
    flags = {"kube-controller-manager": ["--horizontal-pod-autoscaler-sync-period=1s"]}
    with private_sandbox(roles=["operator"], schedulers=["default-scheduler"], flags=flags) as started:
        yield started


@pytest.fixture(scope="module")
def api(sandbox):
    with metrics_api(sandbox.cluster) as serving:
        yield serving


def test_both_come_to_the_same_counts(sandbox, api):
    namespace, policies = sandbox.cluster.new_namespace(), imported(hpa("ours"), workload("ours"))
    namespace.apply(workload("ours"), workload("theirs"), hpa("theirs"), *policies)

    def counts(queue, cores):
        api.external[namespace.name, "queue"] = str(queue)
        found = []
        for name in ("ours", "theirs"):
            pods = namespace.ready_pods(f"app={name}")
            for pod in pods:
                usage = {"cpu": f"{int(cores * 1000 / len(pods))}m", "memory": "1Mi"}
                api.usage[namespace.name, pod["metadata"]["name"]] = [usage]
            found += [len(pods), namespace.replicas(name)]
        return found

    for *step, expected in STEPS:
        counts(*step)
        for policy in policies:
            if policy["kind"] == "MetricSource":
                namespace.wait_for_scrapes(policy["metadata"]["name"])

        def settled(step=step, expected=expected):
            consistently(lambda: counts(*step) == [expected] * 4, 2, f"{step}: {counts(*step)}")
            return True

        eventually(settled, timeout=90)


# Each fleet has its pods, and the counts that Rheostat and the HPA come to. A pod is its state, and its CPU
# in percent of its request, with a target of 50. A "starting" pod has never been Ready, a "new" one's
# sample covers its start, and an "unready" one has lost its readiness.
FLEETS = {
    "one-busy-and-two-starting": ([("ready", 75), ("starting", 400), ("starting", 400)], 3, 3),
    "overloaded-with-two-starting": ([("ready", 150)] * 2 + [("starting", 0)] * 2, 6, 6),
    "idle-with-two-starting": ([("ready", 1)] * 2 + [("starting", 400)] * 2, 1, 1),
    "a-new-pod-s-spike": ([("ready", 50)] * 2 + [("new", 900)], 3, 3),
    "overloaded-with-a-new-pod": ([("ready", 125)] * 2 + [("new", 900)], 5, 5),
    "idle-with-an-unready-pod": ([("ready", 1)] * 2 + [("unready", 1)], 1, 1),
    # docs/migrating.md gives the reasons for these two.
    "below-target-with-three-starting": ([("ready", 40)] * 2 + [("starting", 0)] * 3, 4, 2),
    "a-young-pod-loses-readiness-under-load": ([("ready", 50)] * 2 + [("unready", 150)], 5, 3),
}


def make_fleet(namespace, api, name, pods):
    """Creates pods in the given states.

    It uses a ReplicaSet, which keeps its pods when its template changes. The pods that it adds after the
    change never become Ready.
    """
    ready = [pod for pod in pods if pod[0] != "starting"]
    body = workload(name) | {"kind": "ReplicaSet"}
    body["spec"]["replicas"] = len(ready)
    namespace.apply(body)
    names = [pod["metadata"]["name"] for pod in namespace.wait_for_pods(f"app={name}", len(ready))]
    template = {"metadata": {"annotations": annotations(ready="false")}}
    namespace.patch("ReplicaSet", name, {"spec": {"replicas": len(pods), "template": template}})
    eventually(lambda: len(namespace.list("Pod", f"app={name}")) == len(pods))
    names += {pod["metadata"]["name"] for pod in namespace.list("Pod", f"app={name}")} - set(names)
    time.sleep(3)  # Conditions have whole-second times, and a sample's window must start after them.
    for pod, (state, percent) in zip(names, pods, strict=True):
        api.usage[namespace.name, pod] = [{"cpu": f"{percent * 10}m", "memory": "1Mi"}]
        if state == "new":
            api.windows[namespace.name, pod] = "1h"
        if state == "unready":
            configure(namespace, pod, ready="false")
    namespace.wait_for_pods(f"app={name}", sum(state in ("ready", "new") for state, _ in pods))
    return body


@pytest.mark.parametrize("fleet", FLEETS)
def test_pods_that_are_starting_unready_or_newly_ready(sandbox, api, fleet):
    pods, *expected = FLEETS[fleet]
    # The adapter answers with all the pods of a namespace, and the HPA would count the others' too.
    ours, theirs = namespaces = sandbox.cluster.new_namespace(), sandbox.cluster.new_namespace()
    with ThreadPoolExecutor() as threads:
        body, _ = threads.map(lambda namespace: make_fleet(namespace, api, "app", pods), namespaces)
    scaler = hpa("app")
    scaler["spec"]["scaleTargetRef"]["kind"] = "ReplicaSet"
    scaler["spec"] |= {"minReplicas": 1, "metrics": scaler["spec"]["metrics"][1:]}
    del scaler["spec"]["behavior"]["scaleUp"]
    theirs.apply(scaler)
    ours.apply(*imported(scaler, body))
    ours.wait_for("ScalingWindow", "app")
    theirs.wait_for("HorizontalPodAutoscaler", "app", "ScalingActive")

    def counts():
        return [namespace.replicas("app", "ReplicaSet") for namespace in namespaces]

    def settled():
        consistently(lambda: counts() == expected, 3, f"ours and theirs are {counts()}")
        return True

    eventually(settled)
