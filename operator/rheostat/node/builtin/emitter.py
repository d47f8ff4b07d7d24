"""Turns rules into series for Prometheus."""

from collections.abc import Iterator

from rheostat.api.resource_plugin import Emitter
from rheostat.node.allocations import Requests
from rheostat.node.plugin import UNKNOWN, Builtin, Decision, Fields, NoValue, Series
from rheostat.node.state import NodeState, Target
from rheostat.node.view import PER_CONTAINER, PER_NODE, PER_POD, View

_SCOPES = {"node": PER_NODE, "pod": PER_POD, "container": PER_CONTAINER}
_RESERVED = ("rheostat_", "process_", "python_", "__")


class EmitterPlugin(Builtin[Emitter]):
    def __init__(self, settings: Emitter, fields: Fields) -> None:
        self._metrics = [
            (each, fields.compile(f"metrics[{index}].value", each.value, _SCOPES[each.per]))
            for index, each in enumerate(settings.metrics)
        ]
        self.claims = frozenset(f"the metric {each.name}" for each in settings.metrics)
        for index, each in enumerate(settings.metrics):
            if each.name.startswith(_RESERVED):
                fields.refuse(
                    f"metrics[{index}].name", f"names that start with {', '.join(_RESERVED)} are taken"
                )

    def decide(self, view: View, held: Requests) -> Decision:
        series, trouble = [], None
        for metric, formula in self._metrics:
            for target, labels in _subjects(metric.per, view.state):
                try:
                    series.append(Series(metric.name, labels, formula.number(view, target)))
                except NoValue as error:
                    if target is None or not (error.absent or error.problem.reason == UNKNOWN):
                        trouble = trouble or error.problem
        return Decision(series=series, trouble=trouble)


def _subjects(per: str, state: NodeState) -> Iterator[tuple[Target | None, dict[str, str]]]:
    if per == "node":
        yield None, {"node": state.name}
        return
    for pod in state.pods.values():
        labels = {"node": state.name, "namespace": pod.namespace, "pod": pod.name}
        if per == "container":
            for each in pod.containers.values():
                if each.running:
                    yield Target(pod.uid, each.name), labels | {"container": each.name}
        elif pod.running:
            yield Target(pod.uid), labels
