"""A private sandbox with two operator shards, two routers and an agent. Each process has its own user."""

import contextlib
import urllib.parse

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from rheostat.kube.layout import LABEL, Layout, lease_name
from rheostat.sandbox import roles
from rheostat.sandbox.sandbox import Sandbox, SandboxOptions
from rheostat.sandbox.workspace import create_user
from tests.chaos.audit import Audit
from tests.support.agents import Agent
from tests.support.api_proxy import ApiProxy
from tests.support.cluster import Cluster
from tests.support.dispatching import ENABLED

SHARDS = (("operator-0a", "operator-0b"), ("operator-1a", "operator-1b"))
OPERATORS = (*SHARDS[0], *SHARDS[1])
ROUTERS = ("router-a", "router-b")
ROLES = (*OPERATORS, *ROUTERS, "agent")
LEASE = 4
"""The duration of the leader's Lease, in seconds."""


class ChaosSandbox(Sandbox):
    """Runs all roles with `environment`. Those in `proxied` reach the API server through an `ApiProxy`."""

    def __init__(self, directory, *, proxied=(), environment=None):
        patient = {"leaderElection": {"leaseDuration": "10m", "renewDeadline": "9m"}}
        options = SandboxOptions(
            roles=(),
            schedulers=["default-scheduler"],
            scheduler_config={"default-scheduler": patient},  # Otherwise it exits during an outage.
            flags={
                name: [f"--lease-duration={LEASE}s", "--shard=1" if shard else "--shards=2"]
                for shard, names in enumerate(SHARDS)
                for name in names
            },
        )
        super().__init__(directory, options)
        self.audit = Audit(directory, ROLES)
        self.proxies = {}
        self._proxied = proxied
        self._environment = environment or {}

    def launch(self, component):
        if component.name == "kube-apiserver":
            component.command += self.audit.flags
            tokens, bundle = self.workspace.state / "tokens.csv", self.workspace.serving.bundle
            for name in ROLES:
                create_user(
                    tokens, self._kubeconfig(name), name, "system:masters", self.client.server, bundle
                )
        elif component.name in ROLES:
            component.environment |= self._environment | {
                "KUBECONFIG": str(self._kubeconfig_for(component.name))
            }
        return super().launch(component)

    def refresh_controllers(self):
        """Restarts the controller manager and the scheduler.

        After each outage they wait longer before they watch again, up to a minute, and create no pods
        meanwhile.
        """
        self["kube-controller-manager"].kill()
        self["kube-controller-manager"].start()
        self["default-scheduler"].restart()

    def layout(self):
        return Layout.read(self.cluster.get("Lease", lease_name(0), namespace=roles.NAMESPACE))

    def move(self, namespace):
        """Labels a namespace for the other shard, and returns the number of that."""
        shard = 1 - self.layout().division.shard_of(namespace.name)
        namespace.label_namespace({LABEL: str(shard)})
        return shard

    def host(self, role):
        return urllib.parse.urlsplit(self[role].urls["metrics"]).hostname

    def samples(self, role):
        with urllib3.PoolManager(timeout=30, retries=False) as pool:
            page = pool.request("GET", self[role].urls["metrics"]).data.decode()
        return [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def _start(self):
        super()._start()
        cluster = self._cleanup.enter_context(contextlib.closing(Cluster(self.workspace.kubeconfig)))
        self.cluster = cluster.new_namespace("chaos", ENABLED | {LABEL: "1"})
        self.agent = Agent(self.cluster, self.workspace.state, self.reservations.port())
        self.agent.process.log = self.workspace.log("agent")
        self.agent.process.urls["metrics"] = f"{self.agent.url}/metrics"
        self.launch(self.agent.process)
        for name in (*OPERATORS, *ROUTERS):
            self.launch(roles.role(name.partition("-")[0], name, self.workspace, self.reservations))
        self.send_webhooks_to(self[OPERATORS[0]])
        for name in ROLES:
            self[name].wait_until_ready()

    def _kubeconfig(self, name):
        return self.workspace.state / f"{name}.kubeconfig"

    def _kubeconfig_for(self, name):
        if name not in self._proxied:
            return self._kubeconfig(name)
        proxy = ApiProxy(self._kubeconfig(name), self._kubeconfig(f"{name}-proxied"))
        self.proxies[name] = self._cleanup.enter_context(proxy)
        return proxy.kubeconfig
