"""Compiles a ResourcePlugin."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rheostat.api.errors import FieldError, Invalid
from rheostat.api.resource_plugin import PLUGIN_TYPES, ResourcePlugin, ResourcePluginSpec
from rheostat.api.rules import Compiler
from rheostat.node import builtin
from rheostat.node.formula import Formula
from rheostat.node.plugin import Builtin, Fields
from rheostat.node.view import PER_CONTAINER


@dataclass(frozen=True)
class Policy:
    name: str
    type: str
    spec: ResourcePluginSpec
    template: Builtin[Any]
    formulas: Sequence[Formula]

    @property
    def rank(self) -> tuple[int, str]:
        """The least wins."""
        return -self.spec.priority, self.name

    @property
    def author(self) -> str:
        """Whose allocations it inherits. An edit to another plugin starts with none."""
        return "/".join((self.name, self.type, *([self.spec.custom.name] if self.spec.custom else ())))


def compile_policy(resource: ResourcePlugin) -> Policy:
    spec = resource.spec
    given = [name for name in PLUGIN_TYPES if getattr(spec, name) is not None]
    if len(given) != 1:
        raise Invalid([FieldError("spec", f"give exactly one of {', '.join(PLUGIN_TYPES)}")])
    (plugin_type,) = given
    module = importlib.import_module(f"{builtin.__name__}.{plugin_type}")
    with Compiler(spec, PER_CONTAINER) as compiler:
        fields = Fields(compiler, plugin_type)
        template = module.Plugin(getattr(spec, plugin_type), fields)
    return Policy(resource.metadata.name, plugin_type, spec, template, tuple(fields.formulas))
