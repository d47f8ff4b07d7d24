"""A node of the sandbox that runs a real llama.cpp server for each of its pods, on a loopback address."""

import contextlib
import itertools
import threading

import urllib3

from rheostat.sandbox import binaries
from rheostat.sandbox.components import Component
from tests.llm.model import model_file

NAME = "llama-node"
PACKAGES = {"llama-server": "llama.cpp=9222"}
SLOTS = 4


@contextlib.contextmanager
def llama_node(namespace, port, logs):
    """Runs the namespace's pods that name this node, until the block ends."""
    command = [str(binaries.find("llama-server", PACKAGES)), "--model", str(model_file())]
    command += ["--threads", "1", "--ctx-size", "8192", "--parallel", str(SLOTS), "--metrics", "--no-warmup"]
    namespace.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}})
    node = _Node(namespace, command, port, logs)
    thread = threading.Thread(target=node.run)
    thread.start()
    try:
        yield
    finally:
        node.stopping.set()
        thread.join()


class _Node:
    def __init__(self, namespace, command, port, logs):
        self.stopping = threading.Event()
        self._namespace, self._command, self._port, self._logs = namespace, command, port, logs
        self._addresses = (f"127.77.0.{number}" for number in itertools.count(1))
        self._servers = {}

    def run(self):
        try:
            while not self.stopping.wait(0.2):
                for pod in self._namespace.list("Pod", fields=f"spec.nodeName={NAME}"):
                    self._reconcile(pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"])
        finally:
            for server in self._servers.values():
                server.kill()

    def _reconcile(self, name, is_deleted):
        if is_deleted:
            if name in self._servers:
                self._servers.pop(name).kill()
            self._namespace.kubectl("delete", "pod", name, "--force", "--ignore-not-found")
        elif name not in self._servers:
            self._start(name, next(self._addresses))

    def _start(self, name, address):
        command = [*self._command, "--host", address, "--port", str(self._port)]
        health = f"http://{address}:{self._port}/health"
        self._servers[name] = Component(name, command, self._logs / f"{name}.log", lambda: _is_ok(health))
        self._servers[name].start()
        status = {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
        self._namespace.patch("Pod", name, {"status": status}, subresource="status")


def _is_ok(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=2).status == 200
    except urllib3.exceptions.HTTPError:
        return False
