"""Defines a pod as a test writes it. Fields that decisions read are checked, and others are accepted."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from rheostat.api.base import Json, Model
from rheostat.api.units import parse_quantity


def _quantity(given: Any) -> Any:
    if not abs(parse_quantity(str(given))) < 2**63:
        raise ValueError("is larger than the largest quantity")
    return given


_Quantities = dict[str, Annotated[Any, AfterValidator(_quantity)]]


class _Open(Model):
    """Is the base class of the parts of a pod that accept any further fields."""

    model_config = ConfigDict(extra="allow")


class _Resources(_Open):
    """Checks the requests and limits of a container or a pod."""

    requests: _Quantities | None = None
    limits: _Quantities | None = None


class _Container(_Open):
    """Holds the container fields that are validated in a test's pod."""

    name: str = "main"
    resources: _Resources = _Resources()


class _Metadata(_Open):
    """Checks a pod's metadata."""

    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: list[_Open] = Field(default_factory=list)


class _Spec(_Open):
    """Checks a pod's spec, which has one container by default."""

    containers: list[_Container] = Field(default_factory=lambda: [_Container()])
    init_containers: list[_Container] = Field(default_factory=list)
    scheduler_name: str | None = None
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    resources: _Resources | None = None
    overhead: _Quantities | None = None
    scheduling_gates: list[_Open] = Field(default_factory=list)
    tolerations: list[_Open] = Field(default_factory=list)


class _Status(Model):
    """Keeps the phase and the QoS class of a pod's status."""

    model_config = ConfigDict(extra="ignore")

    phase: str = "Running"
    qos_class: str | None = None


class GivenPod(Model):
    """Describes a pod in a test."""

    api_version: str = "v1"
    kind: str = "Pod"
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status | None = None

    def body(self) -> Json:
        """Returns the pod as JSON. As in the API server, a missing request defaults to the limit."""
        body = self.model_dump(exclude_none=True, include={"metadata", "spec", "status"})
        for container in (*body["spec"]["containers"], *body["spec"]["initContainers"]):
            resources = container["resources"]
            resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        return body


def qos_class(body: Json) -> str:
    """Returns the QoS class that the API server would give the pod."""
    spec = body["spec"]
    parts = [spec] if spec.get("resources") else [*spec["containers"], *spec["initContainers"]]
    pairs = [
        [parse_quantity(part["resources"].get(bound, {}).get(name, 0)) for bound in ("requests", "limits")]
        for part in parts
        for name in ("cpu", "memory")
    ]
    if not any(map(any, pairs)):
        return "BestEffort"
    return "Guaranteed" if all(limit and request in (0, limit) for request, limit in pairs) else "Burstable"
