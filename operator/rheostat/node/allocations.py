"""Who asks for what, by pod, container and resource, and what is granted when several ask."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rheostat.node.state import Target
from rheostat.node.view import SYSTEM, View

CPU_LIMIT, MEMORY_HIGH, MEMORY_LIMIT = "cpuLimit", "memoryHigh", "memoryLimit"
CPU_WEIGHT, CPU_IDLE, EXCLUSIVE_CPUS = "cpuWeight", "cpuIdle", "exclusiveCpus"

CAPS = {CPU_LIMIT: "cpu", MEMORY_HIGH: "memory", MEMORY_LIMIT: "memory"}
"""Each cap, with the limit that it may not exceed."""
ENFORCED = frozenset({*CAPS, CPU_WEIGHT, CPU_IDLE, EXCLUSIVE_CPUS})

POD_ONLY = (CPU_WEIGHT, CPU_IDLE, MEMORY_LIMIT)
_RANGES = {
    CPU_LIMIT: (0.0, 1e6),
    MEMORY_HIGH: (2.0**20, 2.0**62),
    MEMORY_LIMIT: (2.0**20, 2.0**62),
    CPU_WEIGHT: (1, 10_000),
    EXCLUSIVE_CPUS: (0, 8192),
}


class Slot(NamedTuple):
    pod: str
    container: str
    """Empty for the pod as a whole."""
    resource: str

    @property
    def target(self) -> Target:
        return Target(self.pod, self.container)


Requests = Mapping[Slot, Any]
"""One owner's allocations. The values are JSON."""


class Grant(NamedTuple):
    value: Any
    owner: str


def checked(slot: Slot, value: Any) -> Any:
    """The value as it is stored. Raises ValueError if the agent could not enforce it."""
    resource = slot.resource
    if resource not in ENFORCED:
        return value
    if slot.container and resource in POD_ONLY:
        raise ValueError(f"{resource} belongs to a pod; leave the container empty")
    if not slot.container and resource == EXCLUSIVE_CPUS:
        raise ValueError(f"{resource} belongs to a container; name one")
    if resource == CPU_IDLE:
        if not isinstance(value, bool):
            raise ValueError(f"{resource} must be true or false")
        return value
    if type(value) not in (int, float) or not -math.inf < value < math.inf:
        raise ValueError(f"{resource} must be a finite number")
    least, most = _RANGES[resource]
    if resource == CPU_LIMIT:
        return nearest(resource, value)  # A formula that runs out of room means "the least".
    if not least <= value <= most:
        raise ValueError(f"{resource} must be from {least:.0f} to {most:.0f}")
    return math.ceil(value - 1e-9) if resource == EXCLUSIVE_CPUS else round(value)


def nearest(resource: str, value: float) -> float:
    """The closest value that can be enforced."""
    least, most = _RANGES[resource]
    return float(min(max(value, least), most))


def settle(ranked: Iterable[tuple[str, Requests]], view: View) -> tuple[dict[Slot, Grant], dict[str, Slot]]:
    """Caps combine by minimum, and anything else goes to the first that asks. System pods are spared."""
    grants: dict[Slot, Grant] = {}
    overruled: dict[str, Slot] = {}
    for owner, requests in ranked:
        for slot, asked in requests.items():
            if slot.resource in ENFORCED and view.levels[slot.pod] == SYSTEM:
                continue
            held = grants.get(slot)
            if slot.resource in CAPS:
                value = min(asked, _own_limit(view, slot))
                if held is None or value < held.value:
                    grants[slot] = Grant(value, owner)
            elif held is None:
                grants[slot] = Grant(asked, owner)
            elif held.value != asked:
                overruled.setdefault(owner, slot)
    return grants, overruled


def _own_limit(view: View, slot: Slot) -> float:
    pod, resource = view.state.pods[slot.pod], CAPS[slot.resource]
    part = pod.part(slot.container)
    sizings = (part.actual, part.desired, pod.actual, pod.desired)
    return float(min(getattr(each.limits, resource) for each in sizings))
