"""The Services and EndpointSlices that a policy wants, and their bodies. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rheostat.api.base import GROUP, Json
from rheostat.kube.routers import Announcement, tag
from rheostat.kube.services import ServicePort, policy_owning
from rheostat.runtime.events import Subject

SERVICE_LABEL = "kubernetes.io/service-name"
MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"
MANAGED_BY = "app.kubernetes.io/managed-by"
DIVERTED = f"{GROUP}/through-router"
"""A label that no pod has. Added to a front's selector, it leaves the routers as the only endpoints.

Dropping the selector would do that too, but Kubernetes then leaves the pods' old endpoints in place.
"""


@dataclass(frozen=True)
class OwnService:
    ports: tuple[ServicePort, ...]
    selector: Mapping[str, str] = field(default_factory=dict)

    def spec(self) -> Json:
        ports = [
            {
                "name": each.name,
                "port": each.port,
                "targetPort": each.target,
                "appProtocol": each.app_protocol,
            }
            for each in self.ports
        ]
        return {"ports": ports, "selector": dict(self.selector)}


@dataclass(frozen=True)
class Slice:
    """One port of one Service, in one IP family."""

    owner: str | None
    service: str
    family: str
    ports: tuple[tuple[str, int, str | None], ...]
    endpoints: tuple[tuple[str, bool], ...]
    """Each address, and whether it is ready. One that is not is draining: kube-proxy's last resort."""

    @classmethod
    def read(cls, body: Json) -> "Slice":
        return cls(
            policy_owning(body),
            body["metadata"]["labels"].get(SERVICE_LABEL, ""),
            body["addressType"],
            tuple(
                (each.get("name", ""), each.get("port", 0), each.get("appProtocol"))
                for each in body.get("ports") or ()
            ),
            tuple(
                (each["addresses"][0], each.get("conditions", {}).get("ready", True))
                for each in body.get("endpoints") or ()
            ),
        )

    def body(self, name: str, owner: Subject) -> Json:
        return {
            "metadata": metadata(name, owner, {SERVICE_LABEL: self.service, MANAGER_LABEL: GROUP}),
            "addressType": self.family,
            "ports": [{"name": name, "port": port, "appProtocol": app} for name, port, app in self.ports],
            "endpoints": [
                {"addresses": [ip], "conditions": {"ready": ready, "serving": True, "terminating": not ready}}
                for ip, ready in self.endpoints
            ],
        }


@dataclass
class Wanted:
    owner: Subject
    services: dict[str, OwnService] = field(default_factory=dict)
    slices: dict[str, Slice] = field(default_factory=dict)
    leaving: str | None = None
    """A Service that the routers are to leave, but not before it has an endpoint of its own."""

    def lead_to(
        self,
        routers: Sequence[Announcement],
        router_port: int,
        service: str,
        port: ServicePort,
        families: Sequence[str],
    ) -> None:
        for family in families:
            found = {ip: not each.draining for each in routers if (ip := each.address(family))}
            if found:
                name = f"{service}-{port.port}-{family.lower()}-{tag(self.owner.uid)}"
                ports = ((port.name, router_port, port.app_protocol),)
                self.slices[name] = Slice(
                    self.owner.uid, service, family, ports, tuple(sorted(found.items()))
                )


def metadata(name: str, owner: Subject, labels: Mapping[str, str] | None = None) -> Json:
    reference = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.key.name,
        "uid": owner.uid,
    }
    return {
        "name": name,
        "labels": {MANAGED_BY: "rheostat", **(labels or {})},
        "ownerReferences": [reference | {"controller": True}],
    }
