"""Presents a node to CEL rules: the declared variables, their values, and the four levels of pods.

An unknown measurement is left out of the values. A rule that reads it then fails, and cannot take it for
zero.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from rheostat import cel
from rheostat.api.base import GROUP, Json
from rheostat.api.pod_view import CONTAINER_FIELDS, POD_FIELDS
from rheostat.api.rules import Declarations
from rheostat.node.state import UNMEASURED, CgroupRef, NodePod, NodeState, Resources, Usage

SYSTEM, DEDICATED, SHARED, RECLAIMED = LEVELS = ("system", "dedicated", "shared", "reclaimed")
LABEL = f"{GROUP}/qos"
MEASUREMENTS = frozenset({"usage", "pressure", "throttled", "capacity", "allocatable"})
USAGES = frozenset(
    (*subject, resource, "usage")
    for subject in (("node",), ("pod",), ("container",), *(("levels", level) for level in LEVELS))
    for resource in ("cpu", "memory")
)


def _doubles(name: str, *fields: str) -> cel.Struct:
    return cel.Struct(name, dict.fromkeys(fields, "double"))


_NODE_RESOURCE = _doubles("NodeFigures", "capacity", "allocatable", "usage", "pressure")
_LEVEL_RESOURCE = _doubles("LevelFigures", "usage", "requests")
_LEVEL = cel.Struct("Level", {"cpu": _LEVEL_RESOURCE, "memory": _LEVEL_RESOURCE})
_MEASURED: Declarations = {
    "level": "string",
    "cpu": _doubles("CpuFigures", "usage", "requests", "limits", "pressure", "throttled"),
    "memory": _doubles("MemoryFigures", "usage", "requests", "limits", "pressure"),
}

PER_NODE: Declarations = {
    "node": cel.Struct(
        "Node",
        {"name": "string", "labels": "map(string, string)", "cpu": _NODE_RESOURCE, "memory": _NODE_RESOURCE},
    ),
    "levels": cel.Struct("Levels", dict.fromkeys(LEVELS, _LEVEL)),
    "forecast": "map(string, double)",
    "now": "timestamp",
}
PER_POD: Declarations = {**PER_NODE, "pod": cel.Struct("Pod", {**POD_FIELDS, **_MEASURED})}
PER_CONTAINER: Declarations = {
    **PER_POD,
    "container": cel.Struct("Container", {**CONTAINER_FIELDS, **_MEASURED}),
}


def fixed_level(pod: NodePod) -> str | None:
    """Returns the pod's level if no rule may change it, and otherwise None."""
    if pod.protected:
        return SYSTEM
    return RECLAIMED if any(pod.reclaimed) else None


def default_level(pod: NodePod) -> str:
    """Returns the level that a pod has unless a `qos` rule gives it another."""
    if fixed := fixed_level(pod):
        return fixed
    if pod.view["metadata"]["labels"].get(LABEL) == RECLAIMED:
        return RECLAIMED
    if pod.namespace == "kube-system":
        return SYSTEM
    return DEDICATED if pod.view["status"]["qosClass"] == "Guaranteed" else SHARED


def totals(state: NodeState, levels: Mapping[str, str]) -> Json:
    """Returns the CEL variable `levels`. The levels' usages add up to the node's, or are all unknown."""
    result: Json = {level: {} for level in LEVELS}
    for index, resource in enumerate(("cpu", "memory")):
        requests, usage = dict.fromkeys(LEVELS, 0.0), dict.fromkeys(LEVELS, 0.0)
        for uid, pod in state.pods.items():
            requests[levels[uid]] += pod.actual.requests[index] + pod.reclaimed[index]
            usage[levels[uid]] += state.used.get(CgroupRef(uid), UNMEASURED)[index] or 0.0
        whole = state.usage[index]
        if whole is not None:
            _attribute_rest(usage, whole, state.cpu_outside_pods if resource == "cpu" else None)
        for level in LEVELS:
            result[level][resource] = {"requests": requests[level]} | (
                {} if whole is None else {"usage": usage[level]}
            )
    return result


def _attribute_rest(usage: dict[str, float], whole: float, outside_pods: float | None) -> None:
    """Adds the usage that no measured pod accounts for to the system and shared levels.

    Usage outside pods counts as system. Usage of unmeasured pods counts as shared, so it never looks free.
    """
    rest = max(whole - sum(usage.values()), 0.0)
    system = rest if outside_pods is None else min(outside_pods, rest)
    usage[SYSTEM] += system
    usage[SHARED] += rest - system


@dataclass(frozen=True)
class NodeView:
    """Combines a node's state with the levels, forecasts and time that rules see in one step."""

    state: NodeState
    levels: Mapping[str, str]
    """This maps a pod's UID to its level."""
    forecasts: Mapping[str, float]
    now: float
    """This is the time in seconds since the Unix epoch."""
    _bindings: dict[CgroupRef, Json] = field(default_factory=dict, init=False, compare=False)

    def usage(self, ref: CgroupRef) -> Usage:
        return self.state.used.get(ref, UNMEASURED)

    def bindings(self, ref: CgroupRef | None = None) -> Json:
        """Returns the CEL variables for the node, a pod or a container. Callers must not change them."""
        if ref is None:
            return self._node
        if ref not in self._bindings:
            part = self.state.pods[ref.pod].part(ref.container)
            value = {**part.view, "level": self.levels[ref.pod], **_measured(part.actual, self.usage(ref))}
            self._bindings[ref] = (
                {**self.bindings(CgroupRef(ref.pod)), "container": value}
                if ref.container
                else {**self._node, "pod": value}
            )
        return self._bindings[ref]

    def without_terminating_pods(self) -> "NodeView":
        """Returns the view as it will be once the terminating pods have gone and freed what they use."""
        state = self.state
        going = [self.usage(CgroupRef(uid)) for uid, pod in state.pods.items() if pod.terminating]
        if not going:
            return self
        cpu, memory = state.usage.cpu, state.usage.memory
        usage = state.usage._replace(
            cpu=cpu and max(cpu - sum(used.cpu or 0 for used in going), 0.0),
            memory=memory and max(memory - sum(used.memory or 0 for used in going), 0.0),
        )
        staying = {uid: pod for uid, pod in state.pods.items() if not pod.terminating}
        return replace(self, state=replace(state, pods=staying, usage=usage))

    @cached_property
    def _node(self) -> Json:
        state, usage = self.state, self.state.usage
        measured = {"cpu": (usage.cpu, usage.cpu_pressure), "memory": (usage.memory, usage.memory_pressure)}
        node: Json = {"name": state.name, "labels": state.labels}
        for index, (resource, (used, pressure)) in enumerate(measured.items()):
            node[resource] = _known(
                capacity=state.capacity[index] or None,  # Zero means that the Node's status has no value.
                allocatable=state.allocatable[index] or None,
                usage=used,
                pressure=pressure,
            )
        return {
            "node": node,
            "levels": totals(state, self.levels),
            "forecast": self.forecasts,
            "now": datetime.fromtimestamp(self.now, UTC),
        }


def _measured(resources: Resources, usage: Usage) -> Json:
    requests, limits = resources
    return {
        "cpu": _known(
            requests=requests.cpu,
            limits=limits.cpu,
            usage=usage.cpu,
            pressure=usage.cpu_pressure,
            throttled=usage.throttled,
        ),
        "memory": _known(
            requests=requests.memory, limits=limits.memory, usage=usage.memory, pressure=usage.memory_pressure
        ),
    }


def _known(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None and value != math.inf}
