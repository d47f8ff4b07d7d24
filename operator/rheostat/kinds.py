"""Lists the four kinds. Admission, the roles and the command-line tools all load policies through them."""

from typing import Any

from rheostat.api.base import Kind
from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.resource_plugin import ResourcePlugin
from rheostat.api.scaling_window import ScalingWindow
from rheostat.dispatch import policy as dispatch
from rheostat.node import policy as node
from rheostat.providers.spec import METRIC_SOURCE
from rheostat.scaling import policy as scaling

SCALING_WINDOW = Kind(ScalingWindow, scaling.compile_policy)
DISPATCH_POLICY = Kind(DispatchPolicy, dispatch.compile_policy)
RESOURCE_PLUGIN = Kind(ResourcePlugin, node.compile_policy)

_ALL: tuple[Kind[Any, Any], ...] = (METRIC_SOURCE, SCALING_WINDOW, DISPATCH_POLICY, RESOURCE_PLUGIN)

KINDS = {kind.name: kind for kind in _ALL}
