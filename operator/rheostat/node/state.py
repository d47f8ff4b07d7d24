"""What is known about a node at one moment. CPU is in cores, memory in bytes, and None is unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rheostat.api.base import GROUP, Json

RECLAIMED_CPU = f"{GROUP}/reclaimed-millicpu"
RECLAIMED_MEMORY = f"{GROUP}/reclaimed-memory"
RECLAIMED_RESOURCES = (RECLAIMED_CPU, RECLAIMED_MEMORY)


class Target(NamedTuple):
    """A pod by its UID, or one of its containers by name."""

    pod: str
    container: str = ""


class Amounts(NamedTuple):
    cpu: float = 0.0
    memory: float = 0.0


class Usage(NamedTuple):
    """Measurements. Each is None while it is unknown."""

    cpu: float | None = None
    memory: float | None = None
    """The working set, as the kubelet counts it."""
    throttled: float | None = None
    """The fraction of quota periods in which the quota ran out."""
    cpu_pressure: float | None = None
    memory_pressure: float | None = None


UNMEASURED = Usage()


class Sizing(NamedTuple):
    """What the kubelet sizes a cgroup by. A limit that is not set is infinite."""

    requests: Amounts
    limits: Amounts


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    id: str
    """The runtime's, or empty before it has started."""
    running: bool
    finished: bool
    """An init container that has done its work."""
    actual: Sizing
    desired: Sizing
    """Differs from `actual` while a resize is under way."""
    view: Json


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    cgroup_uid: str
    """A static pod's cgroup is not named after the pod that mirrors it in the API."""
    running: bool
    terminating: bool
    protected: bool
    """A system pod whatever any rule says."""
    actual: Sizing
    desired: Sizing
    reclaimed: Amounts
    """What it asks of the reclaimed resources."""
    containers: Mapping[str, Container]
    view: Json

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def part(self, container: str) -> "Pod | Container":
        return self.containers[container] if container else self


@dataclass(frozen=True)
class Topology:
    cores: tuple[tuple[int, ...], ...] = ()
    """The CPUs that pods may run on, grouped by physical core."""
    static_manager: bool = False
    """Whether the kubelet hands out CPUs itself."""

    @property
    def cpus(self) -> frozenset[int]:
        return frozenset(cpu for core in self.cores for cpu in core)


@dataclass(frozen=True, kw_only=True)
class NodeState:
    name: str
    capacity: Amounts
    allocatable: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    pods: Mapping[str, Pod] = field(default_factory=dict)
    """By UID."""
    usage: Usage = UNMEASURED
    used: Mapping[Target, Usage] = field(default_factory=dict)
    cpu_outside_pods: float | None = None
    """When None, whatever the pods do not account for."""
    topology: Topology = Topology()

    def has(self, target: Target) -> bool:
        pod = self.pods.get(target.pod)
        return pod is not None and (not target.container or target.container in pod.containers)

    def describe(self, target: Target) -> str:
        return f"pod {self.pods[target.pod]}" + (
            f", container {target.container}" if target.container else ""
        )
