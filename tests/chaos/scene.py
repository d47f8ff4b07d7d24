"""The workloads and policies that the faults happen to.

steady   three pods that each ask for one replica, behind a proxy: one unheard pod would scale it down
rolling  four full pods, scaled by their sum: a rollout that takes some away would scale it down
level    a constant from the gauge: any bad answer that is believed would scale it down
wave     follows the gauge, down to zero
sleeper  woken by connections, and asleep between them
batch    short pods, sent to a scheduler by the webhook
cap      caps the pods on the agent's node that have the label `capped`
"""

from tests.chaos.gauge import LEVEL
from tests.support import dispatching, nodes, routing, workloads
from tests.support.sources import source
from tests.support.waiting import eventually
from tests.support.windows import window

STEADY = 3
ROLLING = 4
STALE_AFTER = 2
TENANTS = ("tenant-0", "tenant-1", "tenant-2")
QUOTA = 170_000
"""A tenant's original. Its spec does not tell it, so only the checkpoint can."""
CAPS = (50_000, 70_000)
"""By edition."""
FRONTS = {"DispatchPolicy/steady": "proxy", "ScalingWindow/sleeper": "80"}
"""The policies that callers reach, each with the name of its router port."""
PROBE = "x-idle-pod"
"""A request with this header is passed only to the pod that it names, and only while that has no load."""


class Scene:
    def __init__(self, stage, gauge):
        self.stage, self.gauge, self.cluster = stage, gauge, stage.cluster
        self.editions = {}
        """The policies that exist, each with 0 or 1."""
        self.ports = {}
        """The fronts that callers may dial."""
        self.router_deaths = []
        """(router, from, to)."""
        self.lone_noise = []
        """(from, to) of each round in which a noisy namespace was the only fault."""
        self._deploy()
        self.originals = stage.agent.tree.contents()
        self.complete()

    def complete(self):
        """Applies the policies that are missing."""
        for name in self.policies(0):
            if name not in self.editions:
                self.apply(name, 0)
        for name in FRONTS:
            self.ports[name] = eventually(lambda name=name: self._port(name))

    def apply(self, name, edition):
        eventually(lambda: self.cluster.apply(self.policies(edition)[name]), f"{name} to be applied")
        self.editions[name] = edition

    def delete(self, name):
        def gone():
            self.cluster.discard(*name.split("/"))
            return not self.cluster.find(*name.split("/"))

        eventually(gone, f"{name} to be deleted")
        del self.editions[name]

    def policies(self, edition):
        """By kind/name. The two editions differ in every policy, and ask for the same counts."""
        pace = {"interval": ("200ms", "300ms")[edition], "timeout": "1s", "staleAfter": f"{STALE_AFTER}s"}
        span = ({}, {"window": "1s", "aggregate": "max"})[edition]
        read = [{"name": name, "value": f"body.{name}"} for name in ("level", "wave")]
        probe = f"!('{PROBE}' in request.headers) || request.headers['{PROBE}'] == target.name"
        idle = f"!('{PROBE}' in request.headers) || target.load == 0"

        def scaled(name, by, metric, **spec):
            rule = {"name": "load", "replicas": f"metrics.{metric}", **span}
            return window(name, sources=[by], rules=[rule], **spec)

        bodies = [
            source("gauge", http={"url": self.gauge.url}, metrics=read, **pace),
            source("steady", preset="vllm", **pace),
            source("rolling", preset="vllm", **pace),
            scaled("steady", "steady", "queue"),
            scaled("rolling", "rolling", "queue"),
            scaled("level", "gauge", "level"),
            scaled("wave", "gauge", "wave", idle={"when": "metrics.wave == 0", "for": "500ms"}),
            routing.sleeper("sleeper", idle={"when": "true", "for": ("500ms", "700ms")[edition]}),
            routing.policy(
                "steady",
                sources=["steady"],
                filters=[{"name": "probe", "expression": probe}, {"name": "idle", "expression": idle}],
                score=("-(target.metrics.queue + target.load)", "-target.load")[edition],
            ),
            dispatching.policy("batch", ["default-scheduler"], priority=edition),
            nodes.plugin(
                "cap",
                interval="200ms",
                allocate={"match": "'capped' in pod.metadata.labels", "cpuLimit": str(CAPS[edition] / 1e5)},
            ),
        ]
        return {f"{body['kind']}/{body['metadata']['name']}": body for body in bodies}

    def _port(self, name):
        ports = self.cluster.status(*name.split("/"))["routerPorts"]
        return {each["name"]: each["port"] for each in ports}[FRONTS[name]]

    def _deploy(self):
        sleeper = workloads.deployment("sleeper", 2, start_delay="300ms")
        sleeper["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = {
            "preStop": {"sleep": {"seconds": 1}}  # or the pod itself would drop what arrives as it stops
        }
        self.cluster.apply(
            workloads.deployment("steady", STEADY, metrics=workloads.vllm_page(queue=1), slots=64),
            workloads.deployment("rolling", ROLLING, metrics=workloads.vllm_page(queue=1)),
            workloads.deployment("level", LEVEL),
            workloads.deployment("wave"),
            sleeper,
            routing.service("sleeper"),
        )
        for name in ("steady", "rolling", "level", "wave", "sleeper"):
            self.cluster.replicas(name)  # The audit log learns the first count from this.
        self.tenant_uids = {}
        for name in TENANTS:
            self.tenant_uids[name] = self.stage.agent.run_pod(name, limits={"cpu": "2"})["metadata"]["uid"]
            self.stage.agent.tree.set_quota(f"{name}/main", QUOTA)
        self.cluster.wait_for_pods("app=rolling", ROLLING)
        self.steady_pods = [
            pod["metadata"]["name"] for pod in self.cluster.wait_for_pods("app=steady", STEADY)
        ]
