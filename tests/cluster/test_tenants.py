"""One namespace's costly policies beside another's ordinary one. `benchmarks/tenants.py` has the timings."""

import subprocess
import sys

import pytest

from tests.support import noise, routing
from tests.support.callers import calling
from tests.support.waiting import eventually
from tests.support.windows import LOAD, serving_dial, window
from tests.support.workloads import deployment


@pytest.fixture
def cluster(new_sandbox):
    return new_sandbox(schedulers=["default-scheduler"]).cluster


def leader(cluster):
    lease = cluster.within("rheostat-system").get("Lease", "rheostat-operator")["spec"]
    return lease["holderIdentity"], lease["acquireTime"]


def test_costly_policies_are_slowed_and_say_so_and_others_go_on(cluster):
    quiet, rules, bodies, routes = (cluster.new_namespace() for _ in range(4))
    with serving_dial(1) as dial, noise.serving_json() as url:
        quiet.apply(deployment("app"), dial.source(), window(rules=[LOAD]))
        quiet.wait_for("ScalingWindow", "app")
        before = leader(cluster)
        rules.apply(deployment("app", 2), dial.source(interval="50ms"), noise.costly_window())
        bodies.apply(*noise.costly_sources(url))
        routes.apply(deployment("app", 2), routing.policy("app", score=noise.costly_rule("target.load")))

        rules.wait_for("ScalingWindow", "app", status=False, reason="Throttled")
        eventually(lambda: "Throttled" in str(bodies.list("MetricSource")))
        with calling(routing.address(routes, "DispatchPolicy", "app", "proxy"), 8, tokens=1):
            routes.wait_for("DispatchPolicy", "app", status=False, reason="Throttled")
        for dial.load in (5, 2, 7):
            quiet.wait_for_replicas("app", dial.load)
        explain = [
            sys.executable,
            "-m",
            "rheostat",
            "explain",
            "-n",
            rules.name,
            "--timeout=60s",
            "sw/app",
            "-o",
            "json",
        ]
        assert b"the rules together take more than" in subprocess.check_output(explain, env=rules.environment)
        assert (leader(cluster), rules.replicas("app")) == (before, 2)
        assert [event["reason"] for event in quiet.list("Event") if event["type"] == "Warning"] == []

        rules.apply(window(rules=[LOAD]))
        rules.wait_for("ScalingWindow", "app", reason="Active")
