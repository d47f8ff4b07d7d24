"""What the pod webhook costs, and what sharding gains over one kube-scheduler.

One scheduler at its default rate limit needs a minute for 3,000 pods. Give a smaller count to try it out.
"""

import asyncio
import contextlib
import itertools
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import urllib3

from benchmarks import crowd, empty_webhook
from benchmarks.report import Report
from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials
from rheostat.kube.resources import PODS
from rheostat.sandbox.sandbox import Sandbox
from tests.support.cluster import Cluster
from tests.support.dispatching import ENABLED, IdleSchedulers, pod, policy, start
from tests.support.private import private_sandbox
from tests.support.waiting import eventually

SHARDS = ("shard-0", "shard-1", "shard-2")
NODES_A_SHARD = 12
CREATORS = 16
TURNS = 10
UPSTREAM_LIMIT = {"clientConnection": {"qps": 50, "burst": 100}}
NO_LIMIT = {"clientConnection": {"qps": 10_000, "burst": 10_000}}


def create_pods(namespace, count, **spec):
    """Returns the seconds that it took, each pod's seconds, and the schedulers that the pods got."""
    latencies, schedulers, todo = [], set(), iter(range(count))

    async def creator(client):
        for _ in todo:
            began = time.perf_counter()
            created = await client.create(PODS.path(namespace.name), pod(**spec))
            latencies.append(time.perf_counter() - began)
            schedulers.add(created["spec"]["schedulerName"])

    async def create():
        async with Client(await Credentials.load(str(namespace.kubeconfig))) as client:
            began = time.perf_counter()
            await asyncio.gather(*(creator(client) for _ in range(CREATORS)))
            return time.perf_counter() - began

    return asyncio.run(create()), latencies, schedulers


def round_trips(namespace, count):
    """Of the webhook alone, over one kept connection, as the API server calls it."""
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": namespace.name}
    review, url = (
        {"request": request | {"object": pod()}},
        f"{namespace.url('operator', 'webhooks')}/dispatch",
    )
    seconds = []
    with urllib3.PoolManager(ca_certs=str(namespace.workspace.serving.authority)) as pool:
        for _ in range(count):
            began = time.perf_counter()
            assert "patch" in pool.request("POST", url, json=review).json()["response"]
            seconds.append(time.perf_counter() - began)
    return seconds


def milliseconds(seconds, percentile):
    return statistics.quantiles(seconds, n=100)[percentile - 1] * 1000


@dataclass
class Contestant:
    """A cluster of its own, so that the peers do not pay for the operator's watch."""

    sandbox: Sandbox
    namespace: Cluster
    schedulers: set[str]
    pods: int = 0
    seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    cpu: Counter = field(default_factory=Counter)

    def warm_up(self, count):
        eventually(lambda: create_pods(self.namespace, count)[2] == self.schedulers)

    def play(self, count):
        self.cpu.subtract(self._cpu_seconds())
        seconds, latencies, schedulers = create_pods(self.namespace, count)
        self.cpu.update(self._cpu_seconds())
        assert schedulers == self.schedulers, schedulers
        self.pods += count
        self.seconds += seconds
        self.latencies += latencies

    @property
    def rate(self):
        return self.pods / self.seconds

    def cost(self, component):
        return self.cpu[component] / self.pods * 1000

    def _cpu_seconds(self):
        return {name: crowd.cpu_seconds(component.pid) for name, component in self.sandbox.components.items()}


def measure_creation(report, count):
    """They take short turns, since an API server slows as it fills, and a shared machine's speed drifts."""
    with contextlib.ExitStack() as stack:

        def contestant(roles, *schedulers):
            sandbox = stack.enter_context(private_sandbox(roles=roles, schedulers=[], node=False))
            return Contestant(sandbox, sandbox.cluster.new_namespace("team", ENABLED), set(schedulers))

        ours, bare, empty = (
            contestant(["operator"]),
            contestant([], "default-scheduler"),
            contestant([], empty_webhook.SCHEDULER),
        )
        stack.enter_context(empty_webhook.empty_webhook(empty.sandbox))
        idle = stack.enter_context(IdleSchedulers(ours.namespace, "abc"))
        start(ours.namespace, policy(schedulers=idle.entries()))
        ours.schedulers = set(idle.names)
        for contender in (ours, bare, empty):
            contender.warm_up(count // TURNS)
        for contender in (ours, bare, empty) * TURNS:
            contender.play(count // TURNS)
        trips = round_trips(ours.namespace, 1000)
    report.add("pods created", ours.rate, "/s", peer=("no webhook", bare.rate), ratio_at_least=0.6)
    report.add("pods created", ours.rate, "/s", peer=("an empty webhook", empty.rate))
    for name, peer in (("no webhook", bare), ("an empty webhook", empty)):
        theirs = name, peer.cost("kube-apiserver")
        report.add("the API server's CPU for a pod", ours.cost("kube-apiserver"), "ms", peer=theirs)
    report.add("the operator's CPU for a pod", ours.cost("operator"), "ms")
    for percentile in (50, 99):
        report.add(
            f"one creation of {CREATORS} at once, p{percentile}",
            milliseconds(ours.latencies, percentile),
            "ms",
            peer=("no webhook", milliseconds(bare.latencies, percentile)),
        )
    for percentile in (50, 99):
        report.add(f"the webhook's round trip, p{percentile}", milliseconds(trips, percentile), "ms")


def sharded(name):
    terms = [{"matchExpressions": [{"key": "shard", "operator": "In", "values": [name]}]}]
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    plugin = {"name": "NodeAffinity", "args": {"addedAffinity": affinity}}
    return UPSTREAM_LIMIT | {"profiles": [{"schedulerName": name, "pluginConfig": [plugin]}]}


@contextlib.contextmanager
def scheduled_cluster(schedulers):
    """Yields a namespace in a fresh cluster with these schedulers. If there are several, it is dispatched."""
    dispatched = len(schedulers) > 1
    options = {
        "roles": ["operator"] * dispatched,
        "schedulers": list(schedulers),
        "scheduler_config": schedulers,
    }
    with private_sandbox(node=False, **options) as sandbox:
        team = sandbox.cluster.new_namespace("team", ENABLED)
        room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
        for shard, index in itertools.product(SHARDS, range(NODES_A_SHARD)):
            metadata = {"name": f"{shard}-{index}", "labels": {"shard": shard}}
            team.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": room}}
            )
        if dispatched:
            start(team, policy(schedulers=schedulers))
        yield team


def binding_seconds(team, schedulers, count):
    """Returns the seconds from the first creation to the last binding."""
    began = time.perf_counter()
    assert create_pods(team, count)[2] == set(schedulers)
    unbound = {"fieldSelector": "spec.nodeName=", "limit": "1"}
    eventually(lambda: not team.request("GET", team.path("Pod"), query=unbound)["items"], timeout=600)
    return time.perf_counter() - began


def measure_binding(report, count):
    """Each cluster binds its pods in two turns."""
    setups = (
        {name: sharded(name) for name in SHARDS},
        {"default-scheduler": UPSTREAM_LIMIT},
        {"default-scheduler": NO_LIMIT},
    )
    with contextlib.ExitStack() as stack:
        teams = [stack.enter_context(scheduled_cluster(schedulers)) for schedulers in setups]
        turns = [
            [binding_seconds(*pair, count // 2) for pair in zip(teams, setups, strict=True)] for _ in range(2)
        ]
    three, one, unlimited = (count / sum(seconds) for seconds in zip(*turns, strict=True))
    figure = f"{count:,} pods bound by three schedulers"
    report.add(figure, three, "/s", peer=("one", one), ratio_at_least=2.5)
    report.add(figure, three, "/s", peer=("one, no rate limit", unlimited))


def main(count=3000):
    report = Report("Dispatching pods")
    measure_creation(report, count)
    measure_binding(report, count)
    return report.finish()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
