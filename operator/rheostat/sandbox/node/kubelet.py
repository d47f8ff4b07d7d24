"""Simulates the kubelet of the sandbox's node."""

import asyncio
import itertools
import logging
import platform
from ipaddress import IPv4Network

from rheostat.api.base import Json, Key
from rheostat.api.status import timestamp
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import micro_time
from rheostat.kube.resources import LEASES, NODES, PODS
from rheostat.runtime.process import Process
from rheostat.sandbox.binaries import KUBERNETES
from rheostat.sandbox.components import HOST
from rheostat.sandbox.node import NAME
from rheostat.sandbox.node.pod import PodWorker, SimulatedPod

log = logging.getLogger(__name__)

_CAPACITY = {
    "cpu": "10000",
    "memory": "100Ti",
    "ephemeral-storage": "1Pi",
    "nvidia.com/gpu": "10000",
    "pods": "10000",
}
_RENEW_INTERVAL = 10


class Kubelet:
    """Registers the Node, renews its Lease, and gives each pod on it a worker and a loopback address."""

    def __init__(self, process: Process, client: Client, network: IPv4Network) -> None:
        self._process = process
        self._client = client
        self._network = network
        self._offsets = itertools.cycle(range(2, network.num_addresses - 1))
        self._taken: set[str] = set()
        self._workers: dict[Key, tuple[PodWorker, asyncio.Task[None]]] = {}

    async def run(self, health_port: int) -> None:
        watch = ListWatch(self._client, PODS, fields=f"spec.nodeName={NAME}")
        pods = Informer(watch, SimulatedPod.read).start()
        await pods.synced.wait()
        # After a restart of the node, existing pods keep their addresses.
        self._taken = {pod.address for pod in pods.items.values() if pod.address}
        for key, pod in pods.items.items():
            self._changed(key, None, pod)
        pods.listen(self._changed)
        await self._apply(NODES.path(name=NAME), _node())
        status = _node_status(timestamp(self._process.clock.now()))
        await self._client.patch(NODES.path(name=NAME, subresource="status"), {"status": status})
        await self._renew_lease()
        self._process.spawn("heartbeat", self._keep_lease())
        await self._process.serve(self._process.health, HOST, health_port)
        await self._process.stopping.wait()

    def _changed(self, key: Key, old: SimulatedPod | None, new: SimulatedPod | None) -> None:
        if old and new and old.uid == new.uid:
            self._workers[key][0].update(new)
            return
        if old:
            worker, task = self._workers.pop(key)
            task.cancel()
            self._taken.discard(worker.address)
        if new:
            worker = PodWorker(
                self._client, self._process.clock, key, new, new.address or self._next_address()
            )
            self._workers[key] = (worker, self._process.spawn(f"pod {key}", worker.run()))

    def _next_address(self) -> str:
        """Takes the next free address in rotation, so that a new pod is not mistaken for a deleted one."""
        offsets = itertools.islice(self._offsets, len(self._taken) + 1)
        addresses = (str(self._network[offset]) for offset in offsets)
        address = next(candidate for candidate in addresses if candidate not in self._taken)
        self._taken.add(address)
        return address

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_INTERVAL)
            try:
                await self._renew_lease()
            except ApiError as error:
                log.warning("cannot renew the node's Lease: %s", error)

    async def _renew_lease(self) -> None:
        now = micro_time(self._process.clock.now())
        spec = {"holderIdentity": NAME, "leaseDurationSeconds": 4 * _RENEW_INTERVAL, "renewTime": now}
        lease = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": {"name": NAME}, "spec": spec}
        await self._apply(LEASES.path("kube-node-lease", NAME), lease)

    async def _apply(self, path: str, body: Json) -> None:
        headers = {"Content-Type": "application/apply-patch+yaml"}
        await self._client.request("PATCH", path, params={"force": "true"}, body=body, headers=headers)


def _node() -> Json:
    labels = {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME, "labels": labels}}


def _node_status(now: str) -> Json:
    ready = {"type": "Ready", "status": "True", "reason": "Simulated", "message": "pods here are simulated"}
    return {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "addresses": [{"type": "InternalIP", "address": HOST}],
        "conditions": [{**ready, "lastHeartbeatTime": now, "lastTransitionTime": now}],
        "nodeInfo": {
            "kubeletVersion": f"v{KUBERNETES}-simulated",
            "operatingSystem": "linux",
            "architecture": platform.machine(),
        },
    }
