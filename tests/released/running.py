"""Runs a policy of every sort on all three roles, and lists what the roles then expose and store."""

import contextlib
import json

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support import dispatching, routing
from tests.support.agents import Agent
from tests.support.sources import source
from tests.support.waiting import eventually
from tests.support.workloads import deployment

_ROUTES = {
    "health": ("GET /healthz", "GET /readyz", "GET /metrics"),
    "webhooks": ("POST /validate", "POST /dispatch"),
}


class Roles:
    """The sandbox's operator and router, and an agent, with enough work that every metric has a series."""

    def __init__(self, namespace, agent):
        self._namespace = namespace
        self._agent = agent
        urls = namespace.workspace.urls()
        self._urls = {"operator": urls["operator"], "router": urls["router"], "agent": {"health": agent.url}}

    def routes(self):
        """Yields the HTTP routes that exist."""
        for role, urls in self._urls.items():
            for port in urls.keys() & _ROUTES.keys():
                for route in _ROUTES[port]:
                    method, path = route.split()
                    if self._request(method, urls[port] + path).status not in (404, 405):
                        yield f"{role} answers {route} on its {port} port"

    def metrics(self):
        """Yields the name and type of each series, and the names of its labels."""
        for role, family in self._families():
            for sample in family.samples:
                if not sample.name.endswith("_created"):  # The client library adds these.
                    yield f"{role} {sample.name} is a {family.type}"
                    yield from (f"{role} {sample.name} has label {label}" for label in sample.labels)

    def metrics_without_series(self):
        """Returns the metrics whose labels cannot be seen, because nothing has been counted yet."""
        return [family.name for _, family in self._families() if not family.samples]

    def stored(self):
        """Returns an object of each stored format, by file name."""
        namespace, system = self._namespace, self._namespace.within("rheostat-system")
        objects = {
            "metricsource": namespace.get("MetricSource", "app"),
            "scalingwindow": namespace.get("ScalingWindow", "sleeper"),
            "dispatchpolicy-requests": namespace.get("DispatchPolicy", "app"),
            "dispatchpolicy-pods": namespace.get("DispatchPolicy", "batch"),
            "resourceplugin": namespace.get("ResourcePlugin", f"{self._agent.name}-limit"),
            "sleep-lease": namespace.list("Lease", "rheostat.dev/sleep")[0],
            "router-lease": system.list("Lease", "rheostat.dev/router")[0],
            "agent-lease": system.list("Lease", "rheostat.dev/agent")[0],
        }
        for body in objects.values():
            del body["metadata"]["managedFields"]
        files = {f"{name}.json": json.dumps(body, indent=1) + "\n" for name, body in objects.items()}
        return files | {"checkpoint.json": (self._agent.state_dir / "checkpoint.json").read_text()}

    def _families(self):
        for role, urls in self._urls.items():
            page = self._request("GET", urls["health"] + "/metrics").data.decode()
            yield from ((role, family) for family in text_string_to_metric_families(page))

    def _request(self, method, url):
        authority = str(self._namespace.workspace.serving.authority)
        with urllib3.PoolManager(ca_certs=authority, timeout=30) as pool:
            return pool.request(method, url)


@contextlib.contextmanager
def busy_roles(namespace, folder, port):
    """Starts an agent with its files in `folder` and its metrics on `port`, and gives every role work."""
    with contextlib.closing(Agent(namespace, folder, port)) as agent:
        agent.run_pod("build", limits={"cpu": "2"})
        agent.run_pod("batch", reclaimed=True)
        agent.tree.charge("batch", 3000)
        agent.tree.charge("", 6000)
        agent.process.start()
        agent.apply("evict", qos={"evictWhen": "node.memory.usage > 5000"})
        limit = agent.apply("limit", allocate={"cpuLimit": "0.5"})
        namespace.apply(deployment("app"), source("app", preset="vllm", interval="1s"), routing.policy("app"))
        namespace.apply(deployment("sleeper", 2), routing.service("sleeper"), routing.sleeper("sleeper"))
        namespace.label_namespace(dispatching.ENABLED)
        namespace.apply(dispatching.policy("batch", pods={"selector": {"matchLabels": {"tier": "batch"}}}))

        namespace.wait_for("ResourcePlugin", limit, reason="Running")
        eventually(lambda: namespace.events("batch", "Evicted"))
        for kind, name in (("MetricSource", "app"), ("DispatchPolicy", "app"), ("DispatchPolicy", "batch")):
            namespace.wait_for(kind, name)
        namespace.wait_for("ScalingWindow", "sleeper", reason="Asleep")
        # A call makes the router renew the sleep Lease.
        assert routing.call(routing.address(namespace, "ScalingWindow", "sleeper", "wake")).status == 200
        namespace.wait_for_replicas("sleeper", 0)
        namespace.wait_for("ScalingWindow", "sleeper", reason="Asleep")
        yield Roles(namespace, agent)
