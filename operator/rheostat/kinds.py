"""The kinds, each with the function that compiles it. Admission, the roles and the tools all start here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rheostat.api.base import Json, Resource
from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.errors import parse
from rheostat.api.metric_source import MetricSource
from rheostat.api.resource_plugin import ResourcePlugin
from rheostat.api.scaling_window import ScalingWindow
from rheostat.dispatch import policy as dispatch
from rheostat.metrics import policy as metrics
from rheostat.node import policy as node
from rheostat.scaling import policy as scaling

R = TypeVar("R", bound=Resource)
P = TypeVar("P")


@dataclass(frozen=True)
class Kind(Generic[R, P]):
    model: type[R]
    compile: Callable[[R], P]

    @property
    def name(self) -> str:
        return self.model.__name__

    def load(self, body: Json) -> tuple[R, P]:
        """Raises `Invalid` for whatever is wrong with the resource in itself."""
        resource = parse(self.model, body)
        return resource, self.compile(resource)


METRIC_SOURCE = Kind(MetricSource, metrics.compile_policy)
SCALING_WINDOW = Kind(ScalingWindow, scaling.compile_policy)
DISPATCH_POLICY = Kind(DispatchPolicy, dispatch.compile_policy)
RESOURCE_PLUGIN = Kind(ResourcePlugin, node.compile_policy)

_ALL: tuple[Kind[Any, Any], ...] = (METRIC_SOURCE, SCALING_WINDOW, DISPATCH_POLICY, RESOURCE_PLUGIN)

KINDS = {kind.name: kind for kind in _ALL}
