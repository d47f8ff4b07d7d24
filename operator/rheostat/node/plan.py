"""Turns grants into what each cgroup is to hold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.node.allocations import CPU_IDLE, CPU_LIMIT, CPU_WEIGHT, ENFORCED, EXCLUSIVE_CPUS, Grant, Slot
from rheostat.node.cpu import Pins, assign, demand, divide, format_cpus
from rheostat.node.state import Pod, Target
from rheostat.node.view import SYSTEM, View

CPUSET = "cpuset"


@dataclass
class Plan:
    settings: dict[Slot, Grant] = field(default_factory=dict)
    """A value of None means: keep the original safe, and write nothing."""
    pins: Pins = field(default_factory=dict)
    troubles: dict[str, Problem] = field(default_factory=dict)


def plan(view: View, grants: Mapping[Slot, Grant], pins: Pins, *, nested_quotas: bool) -> Plan:
    """`nested_quotas` is for cgroup v1, which refuses a quota that is above the parent's."""
    result = Plan({slot: grant for slot, grant in grants.items() if slot.resource in ENFORCED})
    _pin(result, view, pins)
    for slot, grant in tuple(result.settings.items()):
        if slot.resource == CPU_IDLE and grant.value:
            # The kernel refuses a weight for an idle cgroup, and forgets the old one.
            result.settings[Slot(slot.pod, "", CPU_WEIGHT)] = Grant(None, grant.owner)
        elif slot.resource == CPU_LIMIT and not slot.container and nested_quotas:
            _nest(result.settings, view, view.state.pods[slot.pod], grant)
    return result


def _pin(result: Plan, view: View, before: Pins) -> None:
    """Only containers' cpusets are narrowed. Pods' stay whole, so a new container always fits its parent."""
    state = view.state
    slots = [slot for slot in result.settings if slot.resource == EXCLUSIVE_CPUS]
    asked = {slot.target: grant for slot in slots if (grant := result.settings.pop(slot)).value}
    if state.topology.static_manager:
        refusal = Stalled(
            "StaticCpuManager", "exclusiveCpus is off: the kubelet's CPU manager policy is static"
        )
        result.troubles |= {grant.owner: refusal for grant in asked.values()}
        return
    result.pins = assign({target: grant.value for target, grant in asked.items()}, before, state.topology)
    for target, grant in asked.items():
        if target not in result.pins:
            message = f"too few CPUs are free to set {grant.value} aside for {state.describe(target)}"
            result.troubles.setdefault(grant.owner, Waiting("NotEnoughCpus", message))
    if not result.pins:
        return
    shared = Grant(
        format_cpus(state.topology.cpus.difference(*result.pins.values())),
        asked[next(iter(result.pins))].owner,
    )
    for uid, pod in state.pods.items():
        for name in pod.containers if view.levels[uid] != SYSTEM else ():
            own = result.pins.get(Target(uid, name))
            result.settings[Slot(uid, name, CPUSET)] = (
                Grant(format_cpus(own), asked[Target(uid, name)].owner) if own else shared
            )


def _nest(settings: dict[Slot, Grant], view: View, pod: Pod, quota: Grant) -> None:
    """A container cannot start under a pod quota below its own limit, so there containers are capped."""
    limits = [sizing.limits.cpu for each in pod.containers.values() for sizing in (each.actual, each.desired)]
    floor = max((limit for limit in limits if limit < math.inf), default=0.0)
    ceilings = {}
    for name, container in pod.containers.items():
        slot = Slot(pod.uid, name, CPU_LIMIT)
        if slot in settings and settings[slot].value > quota.value:
            settings[slot] = quota
        if container.running:
            ceilings[name] = settings[slot].value if slot in settings else container.actual.limits.cpu
    if quota.value < floor:
        settings[Slot(pod.uid, "", CPU_LIMIT)] = quota._replace(value=floor)
        demands = {name: demand(view.usage(Target(pod.uid, name))) for name in ceilings}
        for name, share in divide(quota.value, demands, ceilings).items():
            settings[Slot(pod.uid, name, CPU_LIMIT)] = quota._replace(value=share)
