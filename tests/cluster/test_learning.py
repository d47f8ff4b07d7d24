"""Tests that what a policy learns in a cluster is used, and outlives the operator."""

import json
import subprocess
import sys
import time

from rheostat.kube.learned import LABEL, read_learned
from tests.support import routing
from tests.support.callers import calling
from tests.support.policies import shipped
from tests.support.waiting import eventually
from tests.support.windows import serving_dial, window
from tests.support.workloads import deployment


def explanation(namespace, name):
    command = [
        sys.executable,
        "-m",
        "rheostat",
        "explain",
        f"sw/{name}",
        "-n",
        namespace.name,
        "--timeout=60s",
    ]
    return json.loads(
        subprocess.check_output([*command, f"--kubeconfig={namespace.kubeconfig}", "--output=json"])
    )


def stored(namespace):
    [lease] = namespace.list("Lease", LABEL)
    return lease["metadata"]["name"], read_learned(lease)


def test_an_objective_falls_past_a_short_queue_and_goes_on_after_a_restart_or_damage(new_sandbox):
    sandbox = new_sandbox(schedulers=["default-scheduler"])
    namespace = sandbox.cluster.new_namespace()
    *routing_policies, scaling = shipped("objective.yaml")
    scaling["spec"]["rules"][0]["objective"] |= {"startup": "2s", "perReplica": 100}
    scaling["spec"]["behavior"] = {"scaleDown": {"stabilizationWindowSeconds": 8}}
    routing_policies[0]["spec"]["filters"][0]["expression"] = "target.load < 1"
    namespace.apply(deployment("api", 3, pre_stop=1), *routing_policies)
    namespace.wait_for_pods("app=api", 3)
    with calling(routing.address(namespace, "DispatchPolicy", "api", "proxy"), 5, tokens=5) as statuses:
        eventually(lambda: namespace.metric("rheostat_router_requests_queued", "router"))
        namespace.apply(scaling)
        namespace.wait_for_replicas("api", 1)
    assert statuses.keys() == {200}
    [row] = explanation(namespace, "api")["tables"]["Objectives"]
    assert (row["forecast"] > 0, row["headroom"] > 0, row["budgetLeft"][-1]) == (True, True, "%")

    sandbox["operator"].stop()
    name, before = stored(namespace)
    sandbox["operator"].start()
    namespace.patch("ScalingWindow", "api", {"spec": {"minReplicas": 2}})
    namespace.wait_for_replicas("api", 2)
    sandbox["operator"].stop()
    _, after = stored(namespace)
    assert (after.seconds > before.seconds > 7, after.objectives.keys()) == (True, before.objectives.keys())

    namespace.patch("Lease", name, {"metadata": {"annotations": {LABEL: "damaged"}}})
    sandbox["operator"].start()
    assert "is damaged" in eventually(lambda: namespace.events("api", "LearningLost"))[0]["message"]
    eventually(lambda: "damaged" not in str(namespace.get("Lease", name)))
    assert stored(namespace)[1].seconds < after.seconds
    assert "what it had stored is lost" in str(explanation(namespace, "api")).lower()


def test_a_sleeper_is_woken_ahead_of_its_regular_caller(namespace):
    idle = {"when": "metrics.load == 0", "for": "200ms", "learn": {"coldStartCost": "5s"}}
    with serving_dial(1) as dial:
        namespace.apply(deployment("app", 0), dial.source(), window(idle=idle))
        for _ in range(5):
            dial.load = 1
            namespace.wait_for_pods("app=app", 1)
            namespace.wait_for_scrapes("dial")
            dial.load = 0
            time.sleep(4)  # This is the caller's regular gap.
        eventually(lambda: "a regular caller is expected" in str(namespace.events("app", "Scaled")))
        namespace.wait_for_replicas("app", 0)
