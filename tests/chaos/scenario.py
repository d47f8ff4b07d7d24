"""The workloads and policies of the chaos run.

steady   has three pods behind a proxy. Each asks for one replica, so a missed pod would scale it down.
rolling  has four full pods and is scaled by their sum, so a rollout that removes some would scale it down.
level    follows a constant metric, so any bad answer that is believed would scale it down.
wave     follows a changing metric, down to zero.
flaky    has four pods behind a proxy, of which one may fail every request at once.
models   has a route to the pods of `steady` and one to those of `level`, with fairness and a prefix index.
sleeper  is woken by connections, and sleeps between them.
napper   goes to sleep at the start, and nothing ever has a reason to wake it.
learner  follows the changing metric with an objective, and learns its idle time.
estate   is an environment with a database, a workload at zero and two CronJobs. It sleeps with `wave`.
render   has as many unfinished Jobs as the constant metric says, and the load ends them.
urgent   follows the changing metric, and takes its GPUs from `spare`, which wants all of their quota.
batch    has short-lived pods, which the webhook sends to a scheduler.
cap      limits the CPU of the pods on the agent's node that have the label `capped`.
"""

from tests.chaos.metric_server import LEVEL
from tests.support import dispatching, environments, nodes, routing, workloads
from tests.support.sources import source
from tests.support.waiting import eventually
from tests.support.windows import window

STEADY = 3
ROLLING = 4
STALE_AFTER = 2
TENANTS = ("tenant-0", "tenant-1", "tenant-2")
FLAKY = ("flaky-0", "flaky-1", "flaky-2", "flaky-3")
QUOTA = 170_000
"""A tenant pod's original CPU quota. It differs from the pod's spec, so only the checkpoint knows it."""
CAPS = (50_000, 70_000)
"""The CPU quota that each variant of the policy sets."""
FRONTS = {f"DispatchPolicy/{name}": "proxy" for name in ("steady", "flaky", "models")} | {
    "ScalingWindow/sleeper": "80"
}
"""The policies that callers reach, each with the name of its router port."""
MODELS = ("steady", "level")
ESTATE = {"estate-db": 1, "estate-web": 2, "estate-off": 0}
SUSPENDED = {"estate-report": False, "estate-paused": True}
GPUS = 5
SHARERS = ("urgent", "spare")
PROBE = "x-idle-pod"
"""A request with this header is passed only to the pod that it names, and only while that is idle."""


class Scenario:
    """Creates the workloads and policies, and records what the faults did to them."""

    def __init__(self, sandbox, server):
        self.sandbox, self.server, self.cluster = sandbox, server, sandbox.cluster
        self.variants = {}
        """The variant, 0 or 1, of each policy that exists."""
        self.ports = {}
        """The router port of each policy that callers may dial now."""
        self.router_deaths = []
        """The name of each router that was killed, with the start and the end of the kill."""
        self.pod_failures = []
        """The start and the end of each time that one of the flaky pods failed."""
        self.lone_noise = []
        """The start and the end of each round in which a noisy namespace was the only fault."""
        self.jobs_ended = []
        """The time at which the load began to end each Job, with the Job's name."""
        self.learned = []
        """The seconds for which `learner` had been watched, at each reading of its Lease."""
        self._deploy()
        self.originals = sandbox.agent.tree.contents()
        self.complete()

    def complete(self):
        """Applies the policies that are missing."""
        for name in self.policies(0):
            if name not in self.variants:
                self.apply(name, 0)
        for name in FRONTS:
            self.ports[name] = eventually(lambda name=name: self._port(name))

    def apply(self, name, variant):
        eventually(lambda: self.cluster.apply(self.policies(variant)[name]), f"{name} to be applied")
        self.variants[name] = variant

    def delete(self, name):
        def gone():
            self.cluster.discard(*name.split("/"))
            return not self.cluster.find(*name.split("/"))

        eventually(gone, f"{name} to be deleted")
        del self.variants[name]

    def policies(self, variant):
        """Returns the policies by KIND/NAME. The two variants of a policy ask for the same replica counts."""
        pace = {"interval": ("200ms", "300ms")[variant], "timeout": "1s", "staleAfter": f"{STALE_AFTER}s"}
        span = ({}, {"window": "1s", "aggregate": "max"})[variant]
        read = [{"name": name, "value": f"body.{name}"} for name in ("level", "wave")]
        probe = f"!('{PROBE}' in request.headers) || request.headers['{PROBE}'] == target.name"
        idle = f"!('{PROBE}' in request.headers) || target.load == 0 && target.pendingTokens == 0"
        probes = [{"name": "probe", "expression": probe}, {"name": "idle", "expression": idle}]
        small_index = {"prefixCache": {"tokens": 20_000}}  # It is soon full, so it does not look like a leak.
        models = {
            "selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": MODELS}]},
            "fairness": "request.headers[?'x-tenant'].orValue('')",
            **small_index,
            "routes": [
                {
                    "name": name,
                    "when": f"request.model == '{name}'",
                    "selector": {"matchLabels": {"app": name}},
                }
                for name in MODELS[:: 1 - 2 * variant]
            ],
        }

        def scaled(name, by, metric, **spec):
            rule = {"name": "load", "replicas": f"metrics.{metric}", **span}
            return window(name, sources=[by], rules=[rule], **spec)

        bodies = [
            source("server", http={"url": self.server.url}, metrics=read, **pace),
            source("steady", preset="vllm", **pace),
            source("rolling", preset="vllm", **pace),
            scaled("steady", "steady", "queue"),
            scaled("rolling", "rolling", "queue"),
            scaled("level", "server", "level"),
            scaled("wave", "server", "wave", idle={"when": "metrics.wave == 0", "for": "500ms"}),
            environments.environment(
                "estate",
                {"selector": {"matchLabels": {"estate": "yes"}}, "groupTimeout": ("5s", "6s")[variant]},
                sources=["server"],
                idle={"when": "metrics.wave == 0", "for": "500ms"},
            ),
            scaled(
                "render",
                "server",
                "level",
                minReplicas=0,
                target={"apiVersion": "batch/v1", "kind": "CronJob", "name": "render"},
            ),
            scaled("urgent", "server", "wave", budget={"quota": "gpus", "priority": 1}),
            scaled("spare", "server", "level * 9.0", budget={"quota": "gpus"}),
            routing.sleeper("sleeper", idle={"when": "true", "for": ("500ms", "700ms")[variant]}),
            routing.policy(
                "steady",
                requests=small_index,
                sources=["steady"],
                filters=probes,
                score=("-(target.metrics.queue + target.load)", "-target.load")[variant],
            ),
            routing.policy(
                "models",
                requests=models,
                filters=[*probes, {"name": "room", "expression": "target.load < 2"}],
                score=f"-({4 + variant}.0 * target.uncachedTokens + target.pendingTokens)",
            ),
            routing.policy("flaky", requests={"stallTimeout": ("60s", "90s")[variant]}),
            dispatching.policy("batch", ["default-scheduler"], priority=variant),
            nodes.plugin(
                "cap",
                interval="200ms",
                allocate={"match": "'capped' in pod.metadata.labels", "cpuLimit": str(CAPS[variant] / 1e5)},
            ),
        ]
        return {f"{body['kind']}/{body['metadata']['name']}": body for body in bodies}

    def _port(self, name):
        ports = self.cluster.status(*name.split("/"))["routerPorts"]
        return {entry["name"]: entry["port"] for entry in ports}[FRONTS[name]]

    def _deploy(self):
        sleeper = workloads.deployment("sleeper", 2, pre_stop=1, start_delay="300ms")
        estate = {"estate": "yes"}
        goal = {"demand": "metrics.wave", "perReplica": 4, "late": "0.0", "allowed": "1%", "startup": "1s"}
        learn = {"when": "metrics.wave == 0", "for": "500ms", "learn": {"coldStartCost": "1s"}}
        self.cluster.apply(
            workloads.deployment("steady", STEADY, metrics=workloads.vllm_page(queue=1), slots=64),
            workloads.deployment("rolling", ROLLING, metrics=workloads.vllm_page(queue=1)),
            workloads.deployment("level", LEVEL, slots=64),
            *map(workloads.deployment, ("napper", "learner")),
            window("napper", sources=[], idle={"when": "true", "for": "500ms"}),
            window(
                "learner",
                sources=["server"],
                maxReplicas=3,
                rules=[{"name": "goal", "objective": goal}],
                idle=learn,
            ),
            workloads.deployment("wave"),
            sleeper,
            *(workloads.pod(name, {"app": "flaky"}, slots=64) for name in FLAKY),
            routing.service("sleeper"),
            environments.member("estate-db", 1, estate | environments.DB, start_delay="300ms"),
            *(environments.member(name, ESTATE[name], estate) for name in ("estate-web", "estate-off")),
            *(environments.cron_job(name, suspend=SUSPENDED[name], labels=estate) for name in SUSPENDED),
            environments.job_template("render"),
            environments.gpu_quota(GPUS),
            *(environments.on_gpus(workloads.deployment(name)) for name in SHARERS),
        )
        for name in ("steady", "rolling", "level", "wave", "sleeper", *ESTATE):
            self.cluster.replicas(name)  # The audit log learns the first count from this.
        self.tenant_uids = {}
        for name in TENANTS:
            self.tenant_uids[name] = self.sandbox.agent.run_pod(name, limits={"cpu": "2"})["metadata"]["uid"]
            self.sandbox.agent.tree.set_quota(f"{name}/main", QUOTA)
        self.cluster.wait_for_pods("app=rolling", ROLLING)
        self.cluster.wait_for_pods("app=flaky", len(FLAKY))
        self.steady_pods = [
            pod["metadata"]["name"] for pod in self.cluster.wait_for_pods("app=steady", STEADY)
        ]
