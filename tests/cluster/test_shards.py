"""Tests operator shards on a real control plane: who does what, and what a move or a new count changes."""

import itertools
import subprocess
import sys

import pytest

from rheostat.kube.layout import LABEL, Layout, hashed
from rheostat.kube.learned import LABEL as LEARNED
from rheostat.kube.learned import read_learned
from rheostat.sandbox.roles import NAMESPACE
from tests.support import dispatching, routing
from tests.support.waiting import eventually
from tests.support.windows import LOAD, serving_dial, window
from tests.support.workloads import deployment

OPERATORS = ("operator", "operator-1", "operator-2")
QUICK = ["--lease-duration=4s", "--kube-proxy-delay=0s"]


def layout(cluster):
    return Layout.read(cluster.get("Lease", "rheostat-operator", namespace=NAMESPACE))


def wait_for_shard(namespace, shard):
    eventually(lambda: layout(namespace).writer_of(namespace.name) == shard, f"shard {shard} to have it")


def measured_by(namespace):
    """Returns the shards whose metrics have a source of this namespace."""
    return [
        shard
        for shard, name in enumerate(OPERATORS)
        if namespace.metric("rheostat_source_targets", name, namespace=namespace.name)
    ]


def status(cluster, *arguments):
    command = [sys.executable, "-m", "rheostat", "status", f"--kubeconfig={cluster.kubeconfig}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def namespace_of(cluster, shard, labels=None):
    """Creates a namespace that the hash gives to this one of three shards."""
    names = (f"team-{number}" for number in itertools.count())
    name = next(name for name in names if hashed(name, (0, 1, 2)) == shard)
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    return cluster.within(name)


def generations(namespace):
    return {body["metadata"]["name"]: body["metadata"]["generation"] for body in namespace.list("Deployment")}


@pytest.fixture
def sandbox(new_sandbox):
    return new_sandbox(shards=3, schedulers=["default-scheduler"], flags=dict.fromkeys(OPERATORS, QUICK))


def test_moves_and_new_counts_scale_nothing_down_and_wake_no_sleeper(sandbox):
    team = namespace_of(sandbox.cluster, 1)
    burst = {"name": "burst", "when": "metrics.load > 5", "replicas": "4.0", "keepFor": "1h"}
    goal = {"demand": "metrics.load", "perReplica": 100, "late": "0.0", "allowed": "1%", "startup": "1s"}
    with serving_dial(6) as dial:
        team.apply(
            *map(deployment, ("app", "kept", "napper", "learner")),
            routing.service("napper"),
            dial.source(),
            window(rules=[LOAD]),
            window("kept", rules=[burst]),
            window("learner", rules=[{"name": "goal", "objective": goal}]),
            routing.sleeper("napper"),
        )
        team.wait_for_replicas("kept", 4)
        dial.load = 2
        team.wait_for_replicas("app", 2)
        team.wait_for("ScalingWindow", "napper", reason="Asleep")
        before, address = generations(team), routing.address(team, "ScalingWindow", "napper", "wake")

        def scales_on(shard):
            wait_for_shard(team, shard)
            dial.load += 1
            team.wait_for_replicas("app", dial.load)
            before["app"] += 1
            assert generations(team) == before

        assert measured_by(team) == [1]
        team.label_namespace({LABEL: "2"})
        scales_on(2)
        assert measured_by(team) == [2]
        assert read_learned(team.list("Lease", LEARNED)[0]).seconds > 0

        sandbox["operator-2"].freeze()  # A shard that cannot answer does not hold up a move.
        sandbox["operator"].command.append("--shards=1")
        sandbox["operator"].restart()
        scales_on(0)
        sandbox["operator-2"].thaw()
        eventually(lambda: measured_by(team) == [0])
        assert layout(team) == Layout()

        sandbox["operator-1"].stop()
        sandbox["operator"].command.append("--shards=3")
        sandbox["operator"].restart()
        eventually(lambda: "until these have a leader: [1]" in team.log())
        assert layout(team).division.shards == 1
        sandbox["operator-1"].start()
        scales_on(2)

    assert routing.address(team, "ScalingWindow", "napper", "wake") == address
    assert routing.call(address).status == 200
    assert not any("internal error" in team.log(name) for name in OPERATORS)


def test_the_new_shard_keeps_a_policys_service_during_the_move(new_sandbox):
    cluster = new_sandbox(shards=2, schedulers=[], flags={"operator": ["--lease-duration=45s"]}).cluster
    team = namespace_of(cluster, 0)
    team.apply(routing.policy("front"))
    eventually(lambda: team.find("Service", "front"))
    team.label_namespace({LABEL: "1"})
    eventually(lambda: layout(team).previous)
    team.delete("Service", "front")
    eventually(lambda: team.find("Service", "front"))
    assert layout(team).previous


def test_cluster_wide_work_has_one_owner(sandbox):
    cluster = sandbox.cluster
    teams = [namespace_of(cluster, shard, dispatching.ENABLED) for shard in range(3)]
    for team in teams:
        team.apply(*(routing.policy(f"front-{number}") for number in range(35)))

    def ports():
        found = [body["status"]["routerPorts"] for body in cluster.list("DispatchPolicy", namespace="")]
        return all(len(entries) == 2 for entries in found) and [e["port"] for row in found for e in row]

    assert len(set(eventually(ports))) == 3 * 35 * 2

    team = teams[2]
    edited = dispatching.policy("front-0", ["default-scheduler"])
    team.apply(edited)
    team.wait_for("DispatchPolicy", "front-0")
    eventually(lambda: not team.find("Service", "front-0"))
    team.apply(deployment("app"))
    eventually(lambda: team.metric("rheostat_dispatch_pods_total", namespace=team.name))

    with serving_dial(1) as dial:
        team.apply(dial.source())
        team.patch("DispatchPolicy", "front-0", {"spec": {"sources": ["dial"]}})
        wait_for_shard(team, 0)
        team.wait_for("DispatchPolicy", "front-0")
        team.label_namespace({LABEL: "1"})
        team.wait_for("DispatchPolicy", "front-0", status=False, reason="SourceNotFound")
        assert "only if its namespace is on shard 0" in str(team.status("DispatchPolicy", "front-0"))

    teams[0].label_namespace({LABEL: "three"})
    [event] = eventually(lambda: teams[0].events(teams[0].name, "ShardIgnored"))
    assert "must be a number below 3" in event["message"]

    assert {"rheostat_shard 2.0", "rheostat_shards 3.0"} <= set(cluster.metrics("operator-2").splitlines())
    assert "is the leader of shard 1" in status(cluster, "-n", teams[1].name).stdout
    sandbox["operator-1"].stop()
    assert "no leader of shard 1" in status(cluster, "-A", "--problems").stdout
    assert status(cluster, "-n", teams[0].name, "--problems").returncode == 0
