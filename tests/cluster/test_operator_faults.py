"""The operator under faults of its own and of the control plane. It reaches the API server by a proxy."""

import contextlib
import subprocess
import sys

import pytest

from tests.support.policies import fixed_count
from tests.support.private import private_sandbox
from tests.support.waiting import consistently, eventually
from tests.support.workloads import deployment, pod

pytestmark = pytest.mark.xdist_group("operator-faults")

LEASE = "--lease-duration=4s"


@pytest.fixture(scope="module")
def sandbox():
    with private_sandbox(roles=[], node=False, schedulers=[]) as started:
        yield started


@pytest.fixture
def namespace(sandbox):
    scoped = sandbox.cluster.new_namespace()
    yield scoped
    scoped.kubectl("delete", "scalingwindows", "--all", "--wait=false")


@pytest.fixture
def start_operator(sandbox):
    """Returns a function that starts an operator with some flags, and gives it with its proxy."""
    with contextlib.ExitStack() as cleanup:
        yield lambda *flags: cleanup.enter_context(sandbox.proxied_operator(LEASE, *flags))


def leads(sandbox, operator):
    return "rheostat_leader 1.0" in sandbox.cluster.metrics(operator.name)


def follows_an_edit(namespace, replicas):
    namespace.apply(fixed_count("web", replicas))
    namespace.wait_for_replicas("web", replicas, timeout=120)
    eventually(lambda: namespace.status("ScalingWindow", "web")["desiredReplicas"] == replicas)


def test_a_policy_deleted_while_the_watch_is_broken_stops_acting(namespace, start_operator):
    """This holds even if another watched namespace has become forbidden, as a deleted one does."""
    operator, proxy = start_operator("--watch-namespace=a-closed-one", f"--watch-namespace={namespace}")
    namespace.apply(deployment("web"), deployment("other"), fixed_count("other", 1))
    follows_an_edit(namespace, 2)
    proxy.refuse_next(403, "a-closed-one/metricsources", times=10_000)
    with proxy.losing_events("scalingwindows"):
        namespace.delete("ScalingWindow", "web")
    eventually(
        lambda: any(
            '"stopped"' in line and f"{namespace}/web" in line
            for line in operator.log.read_text().splitlines()
        )
    )
    namespace.scale("web", 5)
    namespace.scale("other", 5)
    namespace.wait_for_replicas("other", 1)
    assert namespace.replicas("web") == 5


def test_it_carries_on_through_faults_without_a_restart(sandbox, namespace, start_operator):
    operator, proxy = start_operator()
    namespace.apply(deployment("web"))
    follows_an_edit(namespace, 2)

    for path in ("scalingwindows?", "deployments?", "/scale", "/status"):
        proxy.refuse_next(401, path)
    proxy.end_watches()
    follows_an_edit(namespace, 3)
    eventually(lambda: proxy.refusals_left == 0)

    sandbox["kube-apiserver"].kill()
    sandbox["kube-apiserver"].start()
    follows_an_edit(namespace, 4)

    proxy.silence_watches()
    follows_an_edit(namespace, 5)
    assert operator.running


def test_it_carries_on_after_its_role_was_gone(sandbox, namespace, start_operator):
    operator, proxy = start_operator()
    namespace.apply(deployment("web"))
    follows_an_edit(namespace, 2)
    binding = sandbox.cluster.get("ClusterRoleBinding", "rheostat")
    sandbox.cluster.delete("ClusterRoleBinding", "rheostat")
    try:
        eventually(lambda: not leads(sandbox, operator))
        proxy.end_watches()
        # By default, kopf would give up on a watch after eight retries.
        eventually(lambda: "attempt #10 failed" in operator.log.read_text())
    finally:
        sandbox.cluster.create(binding | {"metadata": {"name": "rheostat"}})
    follows_an_edit(namespace, 3)
    assert operator.running


def test_a_leader_frozen_past_its_lease_writes_nothing_more(sandbox, namespace, start_operator):
    first, first_proxy = start_operator()
    namespace.apply(deployment("web"))
    follows_an_edit(namespace, 2)
    second, _ = start_operator()

    first.freeze()
    follows_an_edit(namespace, 3)
    second.freeze()  # This leaves work undone for the first operator to find.
    namespace.apply(fixed_count("web", 4))
    first_proxy.refuse_next(503, "leases", times=10_000)  # It cannot learn that it was replaced.
    written = len(first_proxy.writes)
    first.thaw()
    eventually(lambda: not leads(sandbox, first))
    consistently(lambda: first_proxy.writes[written:] == [], 2)

    second.thaw()
    namespace.wait_for_replicas("web", 4)


def test_a_standby_writes_nothing_until_sigterm_hands_it_the_lease(sandbox, namespace, start_operator):
    first, _ = start_operator("--lease-duration=1h")
    eventually(lambda: leads(sandbox, first))
    standby, standby_proxy = start_operator()
    namespace.apply(deployment("web"))
    follows_an_edit(namespace, 2)
    eventually(lambda: namespace.metric("rheostat_scaling_desired_replicas", standby.name, policy="web") == 2)
    assert standby_proxy.writes == []

    first.stop()
    assert first.exit_code == 0
    assert '"ERROR"' not in first.log.read_text()
    follows_an_edit(namespace, 3)


def test_an_invalid_policy_that_got_past_admission_is_stalled_and_harms_no_other(namespace, start_operator):
    namespace.apply(deployment("web"), fixed_count("broken", "1 +"))
    start_operator()
    stalled = namespace.wait_for("ScalingWindow", "broken", "Stalled", reason="Invalid")
    assert stalled["message"].startswith("spec.rules[0].replicas: ")
    follows_an_edit(namespace, 2)


def test_an_operator_limited_to_some_namespaces_leaves_the_others_alone(sandbox, namespace, start_operator):
    other = sandbox.cluster.new_namespace()
    other.apply(deployment("web"), fixed_count("web", 2))
    start_operator(f"--watch-namespace={namespace}")
    namespace.apply(deployment("web"))
    follows_an_edit(namespace, 2)
    assert other.status("ScalingWindow", "web") == {"observedGeneration": -1}
    assert other.replicas("web") == 1
    other.delete("ScalingWindow", "web")


def test_with_no_operator_pods_are_created_and_namespaces_with_policies_are_deleted(new_sandbox):
    sandbox = new_sandbox(roles=["operator"], node=False, schedulers=[])
    namespace = sandbox.cluster.new_namespace(labels={"rheostat.dev/dispatch": "enabled"})
    namespace.apply(deployment("web", 0), fixed_count("web", 1))
    namespace.wait_for_replicas("web", 1)
    sandbox["operator"].kill()
    assert namespace.create(pod("made"))["spec"]["schedulerName"] == "default-scheduler"
    namespace.delete("Namespace", namespace.name)
    eventually(lambda: namespace.find("Namespace", namespace.name) is None)


def test_without_a_cluster_it_says_so_and_exits(tmp_path):
    command = [sys.executable, "-m", "rheostat", "operator"]
    result = subprocess.run(
        command, env={"KUBECONFIG": str(tmp_path / "absent")}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "set KUBECONFIG" in result.stderr
    assert "Traceback" not in result.stderr
