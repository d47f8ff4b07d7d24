"""A shared ResourceQuota and scaleDownCost, with the real quota admission and ReplicaSet controller."""

import json
import subprocess
import sys

import pytest

from tests.support import routing, workloads
from tests.support.environments import gpu_quota, on_gpus, revisions
from tests.support.sources import source
from tests.support.waiting import eventually
from tests.support.windows import LOAD, serving_dial, window
from tests.support.workloads import deployment

KIND = "ScalingWindow"


@pytest.fixture
def dials():
    with serving_dial(1) as high, serving_dial(9) as low:
        yield high, low


def sharing(name, priority, **spec):
    return window(name, sources=[name], rules=[LOAD], budget={"quota": "gpus", "priority": priority}, **spec)


def test_the_lower_priority_shrinks_before_the_higher_grows(namespace, dials):
    high, low = dials
    namespace.apply(on_gpus(deployment("high", 1), 2), on_gpus(deployment("low", 1, pre_stop=1)))
    namespace.apply(on_gpus(workloads.pod("other")), high.source("high"), low.source("low"))
    namespace.apply(sharing("high", 10), sharing("low", 0))
    namespace.wait_for(KIND, "low", status=False, reason="QuotaNotFound")
    namespace.wait_for_pods("", 3)
    namespace.apply(gpu_quota(9))
    eventually(lambda: namespace.get("ResourceQuota", "gpus")["status"]["used"])
    changes = revisions(namespace, "Deployment")

    def settles_at(**counts):
        for name, count in counts.items():
            namespace.wait_for_replicas(name, count)
            namespace.wait_for_pods(f"app={name}", count)

    settles_at(high=1, low=6)
    namespace.wait_for(KIND, "low", reason="LimitedByBudget")
    assert namespace.status(KIND, "low")["budget"] == {"asked": 9, "granted": 6}
    low.load = None
    namespace.wait_for(KIND, "low", status=False, reason="MetricsUnknown")
    high.load = 9
    namespace.wait_for(KIND, "high", reason="LimitedByBudget")
    settles_at(high=1, low=6)
    low.load = 9
    settles_at(high=3, low=2)

    command = [sys.executable, "-m", "rheostat", "explain", "sw/low", f"--namespace={namespace}", "-ojson"]
    rows = json.loads(subprocess.check_output(command, env=namespace.environment))["tables"]["Budget"]
    assert [(row["policy"], row["asks"], row["gets"]) for row in rows] == [("high", 9, 3), ("low", 9, 2)]
    assert rows[1]["why"] == "a higher priority goes first"
    assert namespace.list("Event", fields="reason=FailedCreate") == []
    counts = {"high": 1, "low": 1}
    for change in changes():
        counts[change["object"]["metadata"]["name"]] = change["object"]["spec"]["replicas"]
        assert 2 * counts["high"] + counts["low"] + 1 <= 9


def test_a_caller_waits_until_the_budget_has_made_room(namespace, dials):
    high, low = dials
    high.load = 0
    namespace.apply(gpu_quota(2), on_gpus(deployment("high", 0)), on_gpus(deployment("low", 1, pre_stop=1)))
    sleeps = {"idle": {"when": "true", "for": "1h"}, "wake": {"service": "high"}}
    namespace.apply(routing.service("high"), high.source("high"), low.source("low"))
    namespace.apply(sharing("high", 10, **sleeps), sharing("low", 0))
    namespace.wait_for_pods("app=low", 2)
    namespace.wait_for(KIND, "high", reason="Asleep")
    changes = revisions(namespace, "Deployment")
    assert routing.call(routing.address(namespace, KIND, "high", "wake")).status == 200
    counts = [
        (change["object"]["metadata"]["name"], change["object"]["spec"]["replicas"]) for change in changes()
    ]
    assert counts.index(("low", 1)) < counts.index(("high", 1))


def test_the_idle_pods_go_and_the_busy_one_stays(namespace, dials):
    dial, _ = dials
    dial.load = 5
    policy = window(sources=["dial", "app"], rules=[LOAD], scaleDownCost="target.metrics.running")
    idle = workloads.vllm_page()
    namespace.apply(
        deployment("app", 5, metrics=idle),
        dial.source(),
        source("app", preset="vllm", interval="200ms"),
        policy,
    )
    old = {pod["metadata"]["name"] for pod in namespace.wait_for_pods("app=app", 5)}
    dial.load = 6
    # Without a cost, the ReplicaSet controller would remove the newest pod first.
    (busy,) = {pod["metadata"]["name"] for pod in namespace.wait_for_pods("app=app", 6)} - old
    workloads.configure(namespace, busy, metrics=workloads.vllm_page(running=0.25))
    command = [sys.executable, "-m", "rheostat", "explain", "sw/app", f"--namespace={namespace}", "-ojson"]

    def costs():
        rows = json.loads(subprocess.check_output(command, env=namespace.environment))["tables"][
            "Scale-down costs"
        ]
        return [row["cost"] for row in rows]

    eventually(lambda: costs() == [0, 0, 0, 0, 0, 0.25])
    assert "pod-deletion-cost" not in json.dumps(namespace.list("Pod"))
    dial.load = 1
    namespace.wait_for_replicas("app", 1)
    assert namespace.wait_for_pods("app=app", 1)[0]["metadata"]["name"] == busy
