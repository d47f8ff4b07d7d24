"""Sets the cgroups of the pods that match."""

from collections.abc import Iterator
from typing import Any

from rheostat.api.resource_plugin import Allocate
from rheostat.api.status import Problem
from rheostat.node import allocations
from rheostat.node.allocations import Requests, Slot, checked
from rheostat.node.plugin import UNKNOWN, Builtin, Decision, Fields, Formula, NoValue
from rheostat.node.state import Pod, Target
from rheostat.node.view import PER_CONTAINER, PER_POD, SYSTEM, View


class AllocatePlugin(Builtin[Allocate]):
    def __init__(self, settings: Allocate, fields: Fields) -> None:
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
        self._per_pod = {name: formula for name, formula in per_pod.items() if formula is not None}
        for name, formula in (self._per_container | self._per_pod).items():
            _refuse_bad_constant(fields, Slot("", "" if name in per_pod else "any", name), formula)

    def decide(self, view: View, held: Requests) -> Decision:
        """Where a rule has no value, what was allocated before stays."""
        wanted: dict[Slot, Any] = {}
        troubles: list[Problem] = []
        for pod in view.state.pods.values():
            if view.levels[pod.uid] == SYSTEM:
                continue
            try:
                if not self._matches(pod, view):
                    continue
                match_problem = None
            except NoValue as error:
                match_problem = error.problem
            for slot, formula in self._slots(pod):
                value = match_problem or _evaluate(formula, slot, view)
                if not isinstance(value, Problem):
                    wanted[slot] = value
                    continue
                if slot in held:
                    wanted[slot] = held[slot]
                if value.reason != UNKNOWN or pod.part(slot.container).running:
                    troubles.append(value)
        return Decision(
            wanted, trouble=min(troubles, key=lambda trouble: trouble.reason == UNKNOWN, default=None)
        )

    def _matches(self, pod: Pod, view: View) -> bool:
        try:
            return self._match is None or bool(self._match.value(view, Target(pod.uid)))
        except NoValue as error:
            if error.absent:
                return False
            raise

    def _slots(self, pod: Pod) -> Iterator[tuple[Slot, Formula]]:
        for resource, formula in self._per_pod.items():
            yield Slot(pod.uid, "", resource), formula
        for resource, formula in self._per_container.items():
            for container in pod.containers.values():
                if not container.finished:
                    yield Slot(pod.uid, container.name, resource), formula


def _evaluate(formula: Formula, slot: Slot, view: View) -> Any:
    try:
        return checked(slot, formula.value(view, slot.target))
    except NoValue as error:
        return error.problem
    except ValueError as error:
        return formula.failure(view, slot.target, str(error)).problem


def _refuse_bad_constant(fields: Fields, slot: Slot, formula: Formula) -> None:
    """A plain number that is out of range is wrong in itself, so it is refused at apply."""
    try:
        number = float(formula.program.source)
    except ValueError:
        return
    if slot.resource == allocations.CPU_LIMIT and number < 0:  # To cgroups, -1 is "unlimited".
        fields.refuse(slot.resource, "cpuLimit cannot be negative; for no cap, leave it out")
    try:
        checked(slot, number)
    except ValueError as error:
        fields.refuse(slot.resource, str(error))
