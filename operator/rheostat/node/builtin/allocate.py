"""Implements the `allocate` plugin."""

from collections.abc import Iterator
from typing import Any

from rheostat.api.resource_plugin import Allocate
from rheostat.api.status import Problem
from rheostat.node.allocations import CPU_LIMIT, AllocationKey, AllocationMap, checked
from rheostat.node.plugin import UNKNOWN, BuiltinPlugin, FieldCompiler, NoValue, PluginDecision, PluginRule
from rheostat.node.state import CgroupRef, NodePod
from rheostat.node.view import PER_CONTAINER, PER_POD, SYSTEM, NodeView


class AllocatePlugin(BuiltinPlugin[Allocate]):
    """Computes cgroup settings from rules, for each pod that matches and for its containers."""

    def __init__(self, settings: Allocate, fields: FieldCompiler) -> None:
        self._match = fields.optional("match", settings.match, PER_POD, "bool")
        per_container = {
            "cpuLimit": fields.optional("cpuLimit", settings.cpu_limit, PER_CONTAINER),
            "cpuBurst": fields.optional("cpuBurst", settings.cpu_burst, PER_CONTAINER),
            "memoryLow": fields.optional("memoryLow", settings.memory_low, PER_CONTAINER),
            "memoryHigh": fields.optional("memoryHigh", settings.memory_high, PER_CONTAINER),
            "exclusiveCpus": fields.optional("exclusiveCpus", settings.exclusive_cpus, PER_CONTAINER),
        }
        per_pod = {
            "cpuWeight": fields.optional("cpuWeight", settings.cpu_weight, PER_POD),
            "cpuIdle": fields.optional("cpuIdle", settings.cpu_idle, PER_POD, "bool"),
            "diskReadLimit": fields.optional("diskReadLimit", settings.disk_read_limit, PER_POD),
            "diskWriteLimit": fields.optional("diskWriteLimit", settings.disk_write_limit, PER_POD),
        }
        self._per_container = {name: rule for name, rule in per_container.items() if rule is not None}
        self._per_pod = {name: rule for name, rule in per_pod.items() if rule is not None}
        for name, rule in (self._per_container | self._per_pod).items():
            _refuse_bad_constant(fields, AllocationKey("", "" if name in per_pod else "any", name), rule)

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        """Evaluates the rules for each pod. Where a rule has no value, the previous allocation is kept."""
        wanted: dict[AllocationKey, Any] = {}
        problems: list[Problem] = []
        for pod in view.state.pods.values():
            if view.levels[pod.uid] == SYSTEM:
                continue
            try:
                if self._match is not None and not self._match.value(view, CgroupRef(pod.uid)):
                    continue
                match_problem = None
            except NoValue as error:
                if error.absent:
                    continue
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
        worst = min(problems, key=lambda problem: problem.reason == UNKNOWN, default=None)
        return PluginDecision(wanted, problem=worst)

    def _rules_for(self, pod: NodePod) -> Iterator[tuple[AllocationKey, PluginRule]]:
        for resource, rule in self._per_pod.items():
            yield AllocationKey(pod.uid, "", resource), rule
        for resource, rule in self._per_container.items():
            for container in pod.containers.values():
                if not container.finished:
                    yield AllocationKey(pod.uid, container.name, resource), rule


def _evaluate(rule: PluginRule, key: AllocationKey, view: NodeView) -> Any:
    """Returns the checked result of a rule, or the problem that prevents one."""
    try:
        return checked(key, rule.value(view, key.ref))
    except NoValue as error:
        return error.problem
    except ValueError as error:
        return rule.problem(view, key.ref, str(error))


def _refuse_bad_constant(fields: FieldCompiler, key: AllocationKey, rule: PluginRule) -> None:
    """Refuses a rule that is a constant number out of range, so that the error is seen at apply."""
    try:
        number = float(rule.program.source)
    except ValueError:
        return
    if key.resource == CPU_LIMIT and number < 0:  # A user may expect -1 to mean no limit, as in cgroups.
        fields.refuse(key.resource, "cpuLimit cannot be negative; for no cap, leave it out")
    try:
        checked(key, number)
    except ValueError as error:
        fields.refuse(key.resource, str(error))
