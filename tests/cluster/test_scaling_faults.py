"""ScalingWindows while operators fail, restart and hand over."""

import contextlib
import subprocess
import sys

import pytest

from tests.support.private import private_sandbox
from tests.support.waiting import consistently, eventually
from tests.support.windows import IDLE, LOAD, serving_dial, sleep_leases, window
from tests.support.workloads import deployment

pytestmark = pytest.mark.xdist_group("scaling-faults")

KIND = "ScalingWindow"
CURRENT, DESIRED = "rheostat_scaling_current_replicas", "rheostat_scaling_desired_replicas"
UNKNOWN = "rheostat_scaling_unknown"


@pytest.fixture(scope="module")
def sandbox():
    with private_sandbox(roles=[], node=False, schedulers=[]) as started:
        yield started


@pytest.fixture
def namespace(sandbox):
    return sandbox.cluster.new_namespace()


@pytest.fixture
def dial(namespace):
    with serving_dial(0) as served:
        namespace.apply(served.source())
        yield served


@pytest.fixture
def start_operator(sandbox, namespace):
    """Returns a function that starts an operator for this test's namespace, and gives it with its proxy."""
    with contextlib.ExitStack() as cleanup:
        yield lambda: cleanup.enter_context(sandbox.proxied_operator(f"--watch-namespace={namespace}"))


def test_failed_writes_are_reported_and_retried_and_the_count_is_on_record_first(
    namespace, dial, start_operator
):
    _, proxy = start_operator()
    proxy.refuse_next(500, "leases/rheostat-sleep-")
    proxy.refuse_next(409, "/scale")
    proxy.refuse_next(500, "/scale", times=4)
    namespace.apply(deployment("app", 2), window(idle=IDLE))
    eventually(lambda: namespace.events("app", "ScaleFailed"))
    namespace.wait_for(KIND, "app", reason="Asleep")
    assert (namespace.replicas("app"), proxy.refusals_left) == (0, 0)
    kinds = [path.rpartition("/")[2] for _, path in proxy.writes if f"/{namespace}/" in path]
    assert kinds.index("leases") < kinds.index("scale")


def test_a_restart_writes_nothing_but_wakes_what_lost_its_policy_meanwhile(namespace, dial, start_operator):
    rate = dial.source(
        "rate", interval="2s", metrics=[{"name": "rate", "value": "body.load", "counter": True}]
    )
    namespace.apply(rate, *(deployment(name, 2) for name in ("orphan", "sleeper", "busy")))
    namespace.apply(window("orphan", idle=IDLE), window("sleeper", idle=IDLE))
    namespace.apply(window("busy", sources=["rate"], rules=[{"name": "r", "replicas": "metrics.rate + 3.0"}]))
    operator, _ = start_operator()
    for name in ("orphan", "sleeper"):
        namespace.wait_for(KIND, name, reason="Asleep")
    eventually(lambda: namespace.status(KIND, "busy")["currentReplicas"] == 3)
    operator.stop()
    namespace.delete(KIND, "orphan")
    before = namespace.list(KIND)

    operator, _ = start_operator()
    namespace.wait_for_replicas("orphan", 2)
    for name in ("sleeper", "busy"):
        eventually(lambda name=name: namespace.metric(UNKNOWN, operator.name, policy=name) == 0)
    consistently(lambda: namespace.list(KIND) == before, 4)
    assert (namespace.replicas("sleeper"), len(sleep_leases(namespace))) == (0, 1)
    dial.load = 1
    namespace.wait_for_replicas("sleeper", 2)


def test_a_standby_writes_nothing_and_takes_over_with_warm_windows(namespace, dial, start_operator):
    dial.load = 3
    leader, _ = start_operator()
    namespace.apply(deployment("app"), window(rules=[LOAD]))
    namespace.wait_for_replicas("app", 3)
    standby, proxy = start_operator()
    namespace.apply(window(rules=[{**LOAD, "window": "1h", "aggregate": "max"}]))
    dial.load = 5
    namespace.wait_for_replicas("app", 5)
    eventually(lambda: namespace.metric(DESIRED, standby.name, policy="app") == 5)
    eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 5)
    assert proxy.writes == []

    dial.load = 1
    leader.stop()
    namespace.scale("app", 2)
    namespace.wait_for_replicas("app", 5)  # Only a window that saw the 5 asks for it.


def test_wake_all_wakes_every_sleeper_and_only_the_running_operator_leaves_them_up(
    namespace, dial, start_operator
):
    operator, _ = start_operator()
    namespace.apply(deployment("idle", 2), window("idle", idle=IDLE))
    namespace.apply(deployment("ruled", 3), window("ruled", rules=[LOAD], minReplicas=0))
    for name in ("idle", "ruled"):
        namespace.wait_for_replicas(name, 0)
    command = ["wake-all", "--namespace=rheostat-system", f"--watch-namespace={namespace}"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "rheostat", *command], env=namespace.environment, text=True
    )
    assert f"woke Deployment {namespace}/idle to 2" in printed
    for name in ("idle", "ruled"):
        eventually(lambda name=name: namespace.metric(CURRENT, operator.name, policy=name))
    consistently(lambda: namespace.replicas("idle") == 2 and namespace.replicas("ruled") > 0, 2)
    assert sleep_leases(namespace) == []

    operator.stop()
    start_operator()
    namespace.wait_for_replicas("ruled", 0)
