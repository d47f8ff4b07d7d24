"""Sets the cgroups of the pods that match."""

from collections.abc import Iterator
from typing import Any

from rheostat.api.resource_plugin import Allocate
from rheostat.api.status import Problem
from rheostat.node import allocations
from rheostat.node.allocations import AllocationKey, AllocationMap, checked
from rheostat.node.plugin import UNKNOWN, BuiltinPlugin, FieldCompiler, NoValue, PluginDecision, PluginRule
from rheostat.node.state import CgroupRef, NodePod
from rheostat.node.view import PER_CONTAINER, PER_POD, SYSTEM, NodeView


class AllocatePlugin(BuiltinPlugin[Allocate]):
    def __init__(self, settings: Allocate, fields: FieldCompiler) -> None:
        self._match = fields.compile("match", settings.match, PER_POD, "bool")
        self._per_container = {
            name: fields.compile(name, source, PER_CONTAINER)
            for name, source in (
                (allocations.CPU_LIMIT, settings.cpu_limit),
                (allocations.MEMORY_HIGH, settings.memory_high),
                (allocations.EXCLUSIVE_CPUS, settings.exclusive_cpus),
            )
            if source is not None
        }
        per_pod = {
            allocations.CPU_WEIGHT: fields.compile("cpuWeight", settings.cpu_weight, PER_POD),
            allocations.CPU_IDLE: fields.compile("cpuIdle", settings.cpu_idle, PER_POD, "bool"),
        }
        self._per_pod = {name: rule for name, rule in per_pod.items() if rule is not None}
        for name, rule in (self._per_container | self._per_pod).items():
            _refuse_bad_constant(fields, AllocationKey("", "" if name in per_pod else "any", name), rule)

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        """Where a rule has no value, what was allocated before stays."""
        wanted: dict[AllocationKey, Any] = {}
        problems: list[Problem] = []
        for pod in view.state.pods.values():
            if view.levels[pod.uid] == SYSTEM:
                continue
            try:
                if not self._matches(pod, view):
                    continue
                match_problem = None
            except NoValue as error:
                match_problem = error.problem
            for key, rule in self._rules_for(pod):
                value = match_problem or _evaluate(rule, key, view)
                if not isinstance(value, Problem):
                    wanted[key] = value
                    continue
                if key in held:
                    wanted[key] = held[key]
                if value.reason != UNKNOWN or pod.part(key.container).running:
                    problems.append(value)
        return PluginDecision(
            wanted, problem=min(problems, key=lambda problem: problem.reason == UNKNOWN, default=None)
        )

    def _matches(self, pod: NodePod, view: NodeView) -> bool:
        try:
            return self._match is None or bool(self._match.value(view, CgroupRef(pod.uid)))
        except NoValue as error:
            if error.absent:
                return False
            raise

    def _rules_for(self, pod: NodePod) -> Iterator[tuple[AllocationKey, PluginRule]]:
        for resource, rule in self._per_pod.items():
            yield AllocationKey(pod.uid, "", resource), rule
        for resource, rule in self._per_container.items():
            for container in pod.containers.values():
                if not container.finished:
                    yield AllocationKey(pod.uid, container.name, resource), rule


def _evaluate(rule: PluginRule, key: AllocationKey, view: NodeView) -> Any:
    try:
        return checked(key, rule.value(view, key.ref))
    except NoValue as error:
        return error.problem
    except ValueError as error:
        return rule.failure(view, key.ref, str(error)).problem


def _refuse_bad_constant(fields: FieldCompiler, key: AllocationKey, rule: PluginRule) -> None:
    """A plain number that is out of range is wrong in itself, so it is refused at apply."""
    try:
        number = float(rule.program.source)
    except ValueError:
        return
    if key.resource == allocations.CPU_LIMIT and number < 0:  # To cgroups, -1 is "unlimited".
        fields.refuse(key.resource, "cpuLimit cannot be negative; for no cap, leave it out")
    try:
        checked(key, number)
    except ValueError as error:
        fields.refuse(key.resource, str(error))
