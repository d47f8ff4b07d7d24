"""Defines allocations, checks their values, and resolves them when several policies ask for the same one."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rheostat.node.state import CgroupRef
from rheostat.node.view import SYSTEM, NodeView

CPU_LIMIT, MEMORY_HIGH, MEMORY_LIMIT = "cpuLimit", "memoryHigh", "memoryLimit"
CPU_WEIGHT, CPU_IDLE, EXCLUSIVE_CPUS = "cpuWeight", "cpuIdle", "exclusiveCpus"

CAPS = {CPU_LIMIT: "cpu", MEMORY_HIGH: "memory", MEMORY_LIMIT: "memory"}
"""This maps each cap to the resource whose limit in the pod's spec it may not exceed."""
ENFORCED = frozenset({*CAPS, CPU_WEIGHT, CPU_IDLE, EXCLUSIVE_CPUS})
"""The agent writes these resources to cgroups. Allocations with any other name are only stored."""

POD_ONLY = (CPU_WEIGHT, CPU_IDLE, MEMORY_LIMIT)
_RANGES = {
    CPU_LIMIT: (0.0, 1e6),
    MEMORY_HIGH: (2.0**20, 2.0**62),
    MEMORY_LIMIT: (2.0**20, 2.0**62),
    CPU_WEIGHT: (1, 10_000),
    EXCLUSIVE_CPUS: (0, 8192),
}


class AllocationKey(NamedTuple):
    """Identifies one resource of a pod, or of one of its containers."""

    pod: str
    container: str
    """This is the container's name, or empty for the pod as a whole."""
    resource: str

    @property
    def ref(self) -> CgroupRef:
        return CgroupRef(self.pod, self.container)


AllocationMap = Mapping[AllocationKey, Any]
"""This type holds the allocations of one policy. Every value can be stored as JSON."""


class Grant(NamedTuple):
    """Holds the value that applies to an allocation, and the name of the policy that it came from."""

    value: Any
    owner: str


def checked(key: AllocationKey, value: Any) -> Any:
    """Returns the value in its stored form. Raises ValueError if the agent could not enforce it."""
    resource = key.resource
    if resource not in ENFORCED:
        return value
    if key.container and resource in POD_ONLY:
        raise ValueError(f"{resource} belongs to a pod; leave the container empty")
    if not key.container and resource == EXCLUSIVE_CPUS:
        raise ValueError(f"{resource} belongs to a container; name one")
    if resource == CPU_IDLE:
        if not isinstance(value, bool):
            raise ValueError(f"{resource} must be true or false")
        return value
    if type(value) not in (int, float) or not -math.inf < value < math.inf:
        raise ValueError(f"{resource} must be a finite number")
    least, most = _RANGES[resource]
    if resource == CPU_LIMIT:
        return nearest(resource, value)  # A rule that falls below zero gets the smallest quota.
    if not least <= value <= most:
        raise ValueError(f"{resource} must be from {least:.0f} to {most:.0f}")
    return math.ceil(value - 1e-9) if resource == EXCLUSIVE_CPUS else round(value)


def nearest(resource: str, value: float) -> float:
    """Returns the value, limited to the range that can be enforced for the resource."""
    least, most = _RANGES[resource]
    return float(min(max(value, least), most))


def resolve(
    ranked: Iterable[tuple[str, AllocationMap]], view: NodeView
) -> tuple[dict[AllocationKey, Grant], dict[str, AllocationKey]]:
    """Combines the allocations of policies, which are given in order of priority.

    The lowest cap wins. Any other allocation goes to the first policy that asks for it. Nothing is enforced
    on a system pod. Returns the grants, and for each policy that lost a conflict, the first allocation that
    it lost.
    """
    grants: dict[AllocationKey, Grant] = {}
    conflicts: dict[str, AllocationKey] = {}
    for owner, allocations in ranked:
        for key, asked in allocations.items():
            if key.resource in ENFORCED and view.levels[key.pod] == SYSTEM:
                continue
            held = grants.get(key)
            if key.resource in CAPS:
                value = min(asked, _own_limit(view, key))
                if held is None or value < held.value:
                    grants[key] = Grant(value, owner)
            elif held is None:
                grants[key] = Grant(asked, owner)
            elif held.value != asked:
                conflicts.setdefault(owner, key)
    return grants, conflicts


def _own_limit(view: NodeView, key: AllocationKey) -> float:
    """Returns the lowest limit that the pod's spec sets for this cap, both before and after a resize."""
    pod, resource = view.state.pods[key.pod], CAPS[key.resource]
    part = pod.part(key.container)
    candidates = (part.actual, part.desired, pod.actual, pod.desired)
    return float(min(getattr(resources.limits, resource) for resources in candidates))
