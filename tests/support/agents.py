"""Runs an agent process for a Node object that the test creates, with a directory tree as its cgroups."""

import secrets
import sys

import urllib3

from rheostat.api.agent_report import identity, read_report
from rheostat.sandbox.client import answers
from rheostat.sandbox.components import Component
from tests.support import nodes


class Agent:
    """Controls one agent process. Its policies select only its own node, so several can share a sandbox."""

    def __init__(self, namespace, folder, port, *, version=2):
        self.namespace = namespace
        self.name = f"node-{secrets.token_hex(4)}"
        self.tree = nodes.Tree(folder / "cgroup", version=version)
        self.state_dir = folder / "state"
        self.url = f"http://127.0.0.1:{port}"
        self.process = Component(
            "agent",
            [
                *(sys.executable, "-P", "-m", "rheostat", "agent", f"--node-name={self.name}"),
                *(f"--cgroup-root={self.tree.root}", f"--state-dir={self.state_dir}"),
                *(f"--cpu-manager-state={folder}/none", "--host=127.0.0.1", f"--health-port={port}"),
            ],
            folder / "agent.log",
            is_ready=lambda: answers(f"{self.url}/healthz"),
            environment={"KUBECONFIG": str(namespace.kubeconfig), "no_proxy": "*"},
        )
        self._policies = set()
        size = {"cpu": "8", "memory": "16Gi", "pods": "110"}
        namespace.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": self.name, "labels": {"test": self.name}},
                "spec": {"taints": [{"key": "test", "effect": "NoSchedule"}]},
                "status": {"capacity": size, "allocatable": size},
            }
        )

    def close(self):
        self.process.kill()
        for name in self._policies:
            self.namespace.discard("ResourcePlugin", name)
        self.namespace.discard("Node", self.name)
        self.namespace.discard("Lease", identity(self.name), namespace="rheostat-system")
        print(self.log())

    def log(self):
        return self.process.log.read_text() if self.process.log.exists() else ""

    def run_pod(self, name, **options):
        body = nodes.pod(name, namespace=self.namespace.name, **options)
        body["spec"]["nodeName"] = self.name
        del body["metadata"]["uid"], body["status"]
        body = self.namespace.create(body)
        self.tree.add(body)
        status = nodes.running(body) | {"conditions": [{"type": "Ready", "status": "True"}]}
        self.namespace.patch("Pod", name, {"status": status}, subresource="status")
        return body

    def apply(self, name="policy", **spec):
        """Applies a ResourcePlugin for this node, and returns its name in the cluster."""
        name = f"{self.name}-{name}"
        self._policies.add(name)
        spec = {"nodeSelector": {"matchLabels": {"test": self.name}}, "interval": "200ms"} | spec
        self.namespace.apply(nodes.plugin(name, **spec))
        return name

    def wait_for_failure(self, policy, reason):
        """Waits until the policy is not Ready for this reason, and returns the message."""
        __tracebackhide__ = True
        return self.namespace.wait_for("ResourcePlugin", policy, "Ready", False, reason=reason)["message"]

    def report(self, namespace="rheostat-system"):
        return read_report(self.namespace.get("Lease", identity(self.name), namespace=namespace))

    def advertised(self):
        status = self.namespace.status("Node", self.name)
        assert status["capacity"] == status["allocatable"]
        return {key: amount for key, amount in status["capacity"].items() if key.startswith("rheostat.dev/")}

    def metrics(self):
        with urllib3.PoolManager(timeout=30) as pool:
            return pool.request("GET", f"{self.url}/metrics").data.decode()
