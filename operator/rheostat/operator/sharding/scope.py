"""Says which policies are this shard's, and which writer has the status of each."""

from rheostat.api.base import Json
from rheostat.kube.resources import key_of
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.operator.sharding.shard import Shard
from rheostat.runtime.clock import Clock
from rheostat.runtime.controller import SUSPENDED, Scope
from rheostat.runtime.status import StatusWriter

_AT_REST = (SUSPENDED.reason, "Invalid")
"""A policy without a runner has given up its ports, although its status still has them."""


class ShardScope(Scope):
    """Gives a shard the policies of its namespaces, and shard 0 the cluster-wide ones too."""

    def __init__(
        self,
        shard: Shard,
        namespaced: StatusWriter,
        cluster_wide: StatusWriter,
        ports: PortAllocator,
        clock: Clock,
    ) -> None:
        self._shard = shard
        self._namespaced = namespaced
        self._cluster_wide = cluster_wide
        self._ports = ports
        self._clock = clock

    async def until_known(self) -> None:
        await self._shard.known.wait()

    def namespace_of(self, body: Json) -> str | None:
        """A ResourcePlugin and a policy for pods are work for the whole cluster, wherever they are stored."""
        kind = body["kind"]
        if kind == "ResourcePlugin" or (kind == "DispatchPolicy" and "pods" in body.get("spec", {})):
            return None
        return key_of(body).namespace

    def has(self, namespace: str | None) -> bool:
        return not self._shard.index if namespace is None else self._shard.runs(namespace)

    def status_writer(self, namespace: str | None) -> StatusWriter:
        return self._cluster_wide if namespace is None else self._namespaced

    def note_elsewhere(self, uid: str, status: Json) -> None:
        """Keeps the router ports of another shard's policy, so that none is given out twice."""
        at_rest = any(entry["reason"] in _AT_REST for entry in status.get("conditions", ()))
        stored = {} if at_rest else {entry["name"]: entry["port"] for entry in status.get("routerPorts", ())}
        self._ports.assign(uid, stored, stored, self._clock.monotonic(), leading=False)
