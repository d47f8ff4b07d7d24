"""A pod as a test gives it: the fields that decisions read are checked, and any other is let through."""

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
    model_config = ConfigDict(extra="allow")


class _Resources(_Open):
    requests: _Quantities | None = None
    limits: _Quantities | None = None


class _Container(_Open):
    name: str = "main"
    resources: _Resources = _Resources()


class _Metadata(_Open):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: list[_Open] = Field(default_factory=list)


class _Spec(_Open):
    containers: list[_Container] = Field(default_factory=lambda: [_Container()])
    init_containers: list[_Container] = Field(default_factory=list)
    scheduler_name: str | None = None
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0
    resources: _Resources | None = None
    overhead: _Quantities | None = None
    scheduling_gates: list[_Open] = Field(default_factory=list)
    tolerations: list[_Open] = Field(default_factory=list)


class _Status(Model):
    model_config = ConfigDict(extra="ignore")

    phase: str = "Running"
    qos_class: str | None = None


class GivenPod(Model):
    api_version: str = "v1"
    kind: str = "Pod"
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status | None = None

    def body(self) -> Json:
        """With the requests that the API server fills in from limits."""
        body = self.model_dump(exclude_none=True, include={"metadata", "spec", "status"})
        for container in (*body["spec"]["containers"], *body["spec"]["initContainers"]):
            resources = container["resources"]
            resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        return body


def qos_class(body: Json) -> str:
    """As the API server works it out."""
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
