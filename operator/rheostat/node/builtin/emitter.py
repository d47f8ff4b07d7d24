"""Implements the `emitter` plugin."""

from collections.abc import Iterator

from rheostat.api.resource_plugin import Emitter
from rheostat.node.allocations import AllocationMap
from rheostat.node.plugin import UNKNOWN, BuiltinPlugin, FieldCompiler, GaugeSample, NoValue, PluginDecision
from rheostat.node.state import CgroupRef, NodeState
from rheostat.node.view import PER_CONTAINER, PER_NODE, PER_POD, NodeView

_SCOPES = {"node": PER_NODE, "pod": PER_POD, "container": PER_CONTAINER}
_RESERVED = ("rheostat_", "process_", "python_", "__")


class EmitterPlugin(BuiltinPlugin[Emitter]):
    """Exports the results of rules as Prometheus gauges, for the node, each pod or each container."""

    def __init__(self, settings: Emitter, fields: FieldCompiler) -> None:
        self._metrics = [
            (metric, fields.compile(f"metrics[{index}].value", metric.value, _SCOPES[metric.per]))
            for index, metric in enumerate(settings.metrics)
        ]
        self.claims = frozenset(f"the metric {metric.name}" for metric in settings.metrics)
        for index, metric in enumerate(settings.metrics):
            if metric.name.startswith(_RESERVED):
                message = f"names that start with {', '.join(_RESERVED)} are taken"
                fields.refuse(f"metrics[{index}].name", message)

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        series, problem = [], None
        for metric, rule in self._metrics:
            for ref, labels in _subjects(metric.per, view.state):
                try:
                    series.append(GaugeSample(metric.name, labels, rule.number(view, ref)))
                except NoValue as error:
                    if ref is None or not (error.absent or error.problem.reason == UNKNOWN):
                        problem = problem or error.problem
        return PluginDecision(series=series, problem=problem)


def _subjects(per: str, state: NodeState) -> Iterator[tuple[CgroupRef | None, dict[str, str]]]:
    """Yields each node, pod or container that gets a series, with the labels of that series."""
    if per == "node":
        yield None, {"node": state.name}
        return
    for pod in state.pods.values():
        labels = {"node": state.name, "namespace": pod.namespace, "pod": pod.name}
        if per == "container":
            for container in pod.containers.values():
                if container.running:
                    yield CgroupRef(pod.uid, container.name), labels | {"container": container.name}
        elif pod.running:
            yield CgroupRef(pod.uid), labels
