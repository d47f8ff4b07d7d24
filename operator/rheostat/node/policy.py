"""Lists the plugin types, and compiles a ResourcePlugin into one of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rheostat.api.base import FieldError, Invalid
from rheostat.api.resource_plugin import PLUGIN_TYPES, ResourcePlugin, ResourcePluginSpec
from rheostat.api.rules import PolicyCompiler
from rheostat.node.builtin.allocate import AllocatePlugin
from rheostat.node.builtin.emitter import EmitterPlugin
from rheostat.node.builtin.inference import InferencePlugin
from rheostat.node.builtin.overcommit import OvercommitPlugin
from rheostat.node.builtin.qos import QosPlugin
from rheostat.node.plugin import BuiltinPlugin, CustomPlugin, FieldCompiler, PluginRule
from rheostat.node.view import PER_CONTAINER

BUILTIN_PLUGINS: Mapping[str, Callable[[Any, FieldCompiler], BuiltinPlugin[Any]]] = {
    "allocate": AllocatePlugin,
    "custom": CustomPlugin,
    "emitter": EmitterPlugin,
    "inference": InferencePlugin,
    "overcommit": OvercommitPlugin,
    "qos": QosPlugin,
}


@dataclass(frozen=True)
class CompiledPlugin:
    """Holds a valid ResourcePlugin with its rules compiled. It has no state of any node."""

    name: str
    type: str
    spec: ResourcePluginSpec
    template: BuiltinPlugin[Any]
    rules: Sequence[PluginRule]

    @property
    def rank(self) -> tuple[int, str]:
        """Returns a sort key that puts the highest priority first, and breaks ties by name."""
        return -self.spec.priority, self.name

    @property
    def owner_id(self) -> str:
        """Returns the key of the policy's allocations. It changes if an edit switches to another plugin."""
        return "/".join((self.name, self.type, *([self.spec.custom.name] if self.spec.custom else ())))


def compile_policy(resource: ResourcePlugin) -> CompiledPlugin:
    """Compiles a ResourcePlugin. Raises `Invalid` with the errors in its fields."""
    spec = resource.spec
    given = [name for name in PLUGIN_TYPES if getattr(spec, name) is not None]
    if len(given) != 1:
        raise Invalid([FieldError("spec", f"give exactly one of {', '.join(PLUGIN_TYPES)}")])
    (plugin_type,) = given
    with PolicyCompiler(spec, PER_CONTAINER) as compiler:
        fields = FieldCompiler(compiler, plugin_type)
        template = BUILTIN_PLUGINS[plugin_type](getattr(spec, plugin_type), fields)
    return CompiledPlugin(resource.metadata.name, plugin_type, spec, template, tuple(fields.rules))


def enabled_types(listing: str) -> frozenset[str]:
    """Parses `--plugins`, where `*` enables all types, `qos` enables one, and `-qos` disables one.

    The order of the list does not matter.
    """
    words = {word.strip() for word in listing.split(",")} - {""}
    for word in sorted(words - {"*"}):
        if word.removeprefix("-") not in PLUGIN_TYPES:
            raise ValueError(f"{word!r} names no plugin type; the types are {', '.join(PLUGIN_TYPES)}")
    enabled = frozenset(name for name in PLUGIN_TYPES if words & {"*", name} and f"-{name}" not in words)
    if not enabled:
        raise ValueError("this enables no plugin; to leave one out, write '*,-inference'")
    return enabled
