"""Tests pod dispatch while schedulers, watches and operators fail."""

import contextlib
from collections import defaultdict

import pytest

from rheostat.sandbox.roles import NAMESPACE
from tests.support import workloads
from tests.support.api_proxy import ApiProxy
from tests.support.dispatching import ENABLED, IdleSchedulers, job, only, pod, policy, scheduler_of, start
from tests.support.private import private_sandbox
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.xdist_group("dispatch-failures")

KIND = "DispatchPolicy"
GROUP = "scheduling.x-k8s.io/pod-group"
RESCUE = {"rescue": {"after": "0s"}}
DOOMED = {
    "leaderElection": {"leaseDuration": "8s", "renewDeadline": "7s", "retryPeriod": "500ms"},
    "clientConnection": {"qps": 10, "burst": 10},
}


@pytest.fixture(scope="module")
def sandbox():
    """Yields a sandbox whose operators talk to the API server through `sandbox.proxy`."""
    options = {"schedulers": ["batch-a", "batch-b"], "scheduler_config": {"batch-a": DOOMED}}
    with (
        private_sandbox(roles=[], **options) as sandbox,
        ApiProxy(sandbox.workspace.kubeconfig, sandbox.workspace.role_kubeconfig) as sandbox.proxy,
    ):
        sandbox.start_role("operator")
        yield sandbox


@pytest.fixture
def team(sandbox):
    return sandbox.cluster.new_namespace("team", ENABLED)


def uids(namespace, labels=""):
    return {item["metadata"]["uid"] for item in namespace.list("Pod", labels)}


def deletions(sandbox, team):
    return [path for method, path in sandbox.proxy.writes if method == "DELETE" and f"/{team}/pods/" in path]


def test_a_scheduler_that_is_killed_under_load_is_avoided_and_its_pods_are_rescued(sandbox, team):
    pinning = [
        {
            "name": "pin",
            "expression": "target.name == pod.metadata.labels[?'pin'].orValue(target.name)",
            "soft": True,
        }
    ]
    start(team, policy(filters=pinning, pods={"rescue": {"after": "1s"}}))
    on_a = {"pin": "batch-a"}
    team.apply(workloads.deployment("early", 3, on_a | {GROUP: "early"}))
    team.wait_for_pods("app=early", 3)
    team.apply(workloads.deployment("load", 25, on_a))
    eventually(lambda: team.ready_pods("app=load"))
    sandbox["batch-a"].kill()

    team.apply(job("job", on_a), pod("bare", on_a | {"app": "bare"}))
    for name in ("one", "two", "three"):
        team.apply(workloads.deployment(name, 4, on_a | {GROUP: name}))
    eventually(lambda: len(team.list("Pod", "app in (job,bare,one,two,three)")) == 14)
    assert {item["spec"]["schedulerName"] for item in team.list("Pod")} == {"batch-a"}
    spared = uids(team, "app in (job,bare,early)")

    lapsed = f'scheduler_live{{namespace="{team}",policy="batch",scheduler="batch-a"}} 0'
    eventually(lambda: lapsed in team.metrics("operator"))
    assert {scheduler_of(team, pod(labels=on_a), dryRun="All") for _ in range(10)} == {"batch-b"}
    homes = defaultdict(set)
    for item in team.wait_for_pods("app in (early,load,one,two,three)", 40):
        homes[item["metadata"]["labels"].get(GROUP)].add(item["spec"]["schedulerName"])
    moved = {name: {"batch-b"} for name in ("one", "two", "three")}
    assert {group: homes[group] for group in homes if group} == {"early": {"batch-a"}} | moved
    assert uids(team, "app in (job,bare,early)") == spared
    eventually(lambda: team.status(KIND, "batch")["strandedPods"] == 2)


@pytest.mark.parametrize("stale", ["every Lease", "one Lease"])
def test_nothing_is_rescued_when_our_own_watch_is_stale(sandbox, team, stale):
    elsewhere = team if stale == "every Lease" else sandbox.cluster.within("kube-system")
    with (
        IdleSchedulers(team, "a", duration=3) as doubted,
        IdleSchedulers(elsewhere, "b", duration=3) as other,
    ):
        schedulers = doubted.entries() + other.entries()
        team.apply(policy(schedulers=schedulers, filters=only(doubted.names[0])))
        eventually(lambda: scheduler_of(team, pod(), dryRun="All") == doubted.names[0])
        team.apply(workloads.deployment("web"))
        eventually(lambda: team.list("Pod"))
        with sandbox.proxy.losing_events(f"/{team}/leases"):
            team.patch(KIND, "batch", {"spec": {"pods": RESCUE}})
            lapsed = f'scheduler_live{{namespace="{team}",policy="batch",scheduler="{doubted.names[0]}"}} 0'
            eventually(lambda: lapsed in team.metrics("operator"))
            consistently(lambda: not deletions(sandbox, team), 2.5)
            team.delete(KIND, "batch")


def test_a_pod_that_is_made_again_while_its_rescue_is_queued_is_spared(sandbox, team):
    with IdleSchedulers(team) as idle:
        start(team, policy(schedulers=idle.entries(), filters=only(idle.names[0]), pods=RESCUE))
        team.apply(workloads.deployment("web") | {"kind": "StatefulSet"})
        old = eventually(lambda: uids(team))
        team.apply(workloads.deployment("witness"))
        waiting = f'waiting_pods{{namespace="{team}",policy="batch",scheduler="{idle.names[0]}"}} 2'
        eventually(lambda: waiting in team.metrics("operator"))
        with sandbox.proxy.losing_events("/pods"):
            team.delete("Pod", "web-0")
            new = eventually(lambda: uids(team, "app=web") - old)
            idle.stop(idle.names[0])
            assert all("witness" in path for path in eventually(lambda: deletions(sandbox, team)))
            assert uids(team, "app=web") == new


def test_a_rescue_that_is_refused_is_reported_and_holds_up_no_other(sandbox, team):
    with IdleSchedulers(team) as idle:
        start(team, policy(schedulers=idle.entries(), filters=only(idle.names[0]), pods=RESCUE))
        for count, name in enumerate(("refused", "other"), 1):
            team.apply(workloads.deployment(name))
            eventually(lambda count=count: len(uids(team)) == count)
        sandbox.proxy.refuse_next(403, f"/{team}/pods/refused-")
        idle.stop(idle.names[0])
        eventually(lambda: team.events("batch", "RescueFailed"))
        eventually(lambda: any("/other-" in path for path in deletions(sandbox, team)))


def test_leases_that_may_not_be_read_are_named_in_status(sandbox, team):
    with IdleSchedulers(team) as idle:
        sandbox.proxy.refuse_next(403, f"/{team}/leases?", times=1000)
        team.apply(policy(schedulers=idle.entries()))
        condition = team.wait_for(KIND, "batch", status=False, reason="Forbidden")
        assert f"Leases in {team}" in condition["message"]
        team.delete(KIND, "batch")


def test_pods_are_created_while_the_operator_is_down_and_a_restart_forgets_nothing(sandbox, team):
    with IdleSchedulers(team) as idle:
        a, b = idle.names
        start(team, policy(schedulers=idle.entries()))
        for _ in range(3):
            team.create(pod(labels={GROUP: "train"}, schedulerName=a))
        eventually(lambda: team.status(KIND, "batch")["targets"][0]["load"] == 3)
        version = team.get(KIND, "batch")["metadata"]["resourceVersion"]

        sandbox["operator"].stop()
        for namespace in (team, sandbox.cluster, sandbox.cluster.new_namespace("other", ENABLED)):
            assert scheduler_of(namespace, pod()) == "default-scheduler"
        sandbox["operator"].start()

        assert {scheduler_of(team, pod(), dryRun="All") for _ in range(10)} == {b}
        assert scheduler_of(team, pod(labels={GROUP: "train"}), dryRun="All") == a
        eventually(lambda: "rheostat_leader 1" in team.metrics("operator"))
        consistently(lambda: team.get(KIND, "batch")["metadata"]["resourceVersion"] == version, 1.5)


def test_a_standby_keeps_groups_together_and_its_failures_are_reported(sandbox, team):
    home, unwatched = sandbox.cluster.within(NAMESPACE), sandbox.cluster.new_namespace("unwatched", ENABLED)
    with IdleSchedulers(team, "abc") as idle, contextlib.ExitStack() as cleanup:
        rules = {"namespaceSelector": {}, "match": "pod.metadata.labels.size == 'small'"}
        start(home, policy("wide", idle.entries(), pods=rules, priority=1))
        cleanup.callback(home.delete, KIND, "wide")

        def place_members():
            return [scheduler_of(team, pod(labels={GROUP: group, "size": "small"})) for group in "uvwxyz"]

        first = place_members()
        standby = sandbox.start_role("operator", "operator-2", [f"--watch-namespace={team}"])
        cleanup.callback(standby.kill)
        sandbox.send_webhooks_to(standby)
        cleanup.callback(sandbox.send_webhooks_to, sandbox["operator"])
        eventually(
            lambda: (
                scheduler_of(unwatched, pod(labels={"size": "small"}), dryRun="All") == "default-scheduler"
            )
        )

        assert place_members() == first
        assert scheduler_of(team, pod()) == "default-scheduler"
        home.wait_for(KIND, "wide", status=False, reason="RuleFailed")
