"""Describes the Services and EndpointSlices that a policy needs, and builds their bodies. It does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from rheostat.api.base import GROUP, Json, Key
from rheostat.kube.routers import Announcement, tag
from rheostat.kube.services import ServicePort, policy_owning
from rheostat.runtime.events import Subject

SERVICE_LABEL = "kubernetes.io/service-name"
MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"
MANAGED_BY = "app.kubernetes.io/managed-by"
DIVERTED = f"{GROUP}/through-router"
"""No pod has this label. In a front's selector, it leaves the routers as the only endpoints.

Dropping the selector would do that too, but Kubernetes then leaves the pods' old endpoints in place.
"""


@dataclass(frozen=True)
class OwnService:
    """Describes a Service that Rheostat creates for a policy."""

    ports: tuple[ServicePort, ...]
    selector: Mapping[str, str] = field(default_factory=dict)

    def spec(self) -> Json:
        ports = [
            {
                "name": port.name,
                "port": port.port,
                "targetPort": port.target,
                "appProtocol": port.app_protocol,
            }
            for port in self.ports
        ]
        return {"ports": ports, "selector": dict(self.selector)}


@dataclass(frozen=True)
class Endpoint:
    """Describes one entry of an EndpointSlice.

    Cloud load balancers that send traffic straight to pods skip an endpoint that names no pod or no node.
    """

    address: str
    ready: bool
    """kube-proxy uses a draining router only if none is ready."""
    pod: Key | None = None
    node: str | None = None

    @classmethod
    def of(cls, router: Announcement, address: str) -> "Endpoint":
        pod = Key(router.pod.namespace, router.pod.name) if router.pod else None
        return cls(address, not router.draining, pod, router.node)

    @classmethod
    def read(cls, body: Json) -> "Endpoint":
        target = body.get("targetRef")
        return cls(
            body["addresses"][0],
            body.get("conditions", {}).get("ready", True),
            Key(target.get("namespace", ""), target.get("name", "")) if target else None,
            body.get("nodeName"),
        )

    def body(self) -> Json:
        conditions = {"ready": self.ready, "serving": True, "terminating": not self.ready}
        body: Json = {"addresses": [self.address], "conditions": conditions}
        if self.pod:
            body["targetRef"] = {"kind": "Pod", "namespace": self.pod.namespace, "name": self.pod.name}
        if self.node:
            body["nodeName"] = self.node
        return body


@dataclass(frozen=True)
class Slice:
    """Describes the EndpointSlice for one port of one Service, in one IP family."""

    owner: str | None
    service: str
    family: str
    ports: tuple[tuple[str, int, str | None], ...]
    endpoints: tuple[Endpoint, ...]

    @classmethod
    def read(cls, body: Json) -> "Slice":
        return cls(
            policy_owning(body),
            body["metadata"]["labels"].get(SERVICE_LABEL, ""),
            body["addressType"],
            tuple(
                (port.get("name", ""), port.get("port", 0), port.get("appProtocol"))
                for port in body.get("ports") or ()
            ),
            tuple(map(Endpoint.read, body.get("endpoints") or ())),
        )

    def body(self, name: str, owner: Subject) -> Json:
        return {
            "metadata": metadata(name, owner, {SERVICE_LABEL: self.service, MANAGER_LABEL: GROUP}),
            "addressType": self.family,
            "ports": [{"name": name, "port": port, "appProtocol": app} for name, port, app in self.ports],
            "endpoints": [endpoint.body() for endpoint in self.endpoints],
        }


@dataclass
class DesiredObjects:
    """Lists the Services and EndpointSlices that one policy needs now."""

    owner: Subject
    services: dict[str, OwnService] = field(default_factory=dict)
    slices: dict[str, Slice] = field(default_factory=dict)
    leaving: Collection[str] = ()
    """The routers leave these Services, but only once each has a ready endpoint of its own."""

    def lead_to(
        self,
        routers: Sequence[Announcement],
        router_port: int,
        service: str,
        port: ServicePort,
        families: Sequence[str],
    ) -> None:
        for family in families:
            found = {ip: Endpoint.of(router, ip) for router in routers if (ip := router.address(family))}
            if found:
                name = f"{service}-{port.port}-{family.lower()}-{tag(self.owner.uid)}"
                ports = ((port.name, router_port, port.app_protocol),)
                endpoints = tuple(found[ip] for ip in sorted(found))
                self.slices[name] = Slice(self.owner.uid, service, family, ports, endpoints)


def metadata(name: str, owner: Subject, labels: Mapping[str, str] | None = None) -> Json:
    kind = {"apiVersion": owner.api_version, "kind": owner.kind}
    return {
        "name": name,
        "labels": {MANAGED_BY: "rheostat", **(labels or {})},
        "ownerReferences": [kind | {"name": owner.key.name, "uid": owner.uid, "controller": True}],
    }
