"""A checked tree to a Python function.

Each node becomes a few statements that leave its value in a name. A CEL error is a Python
exception, which costs nothing until it is raised. A value is tested against its declared
type once, where it is read; from there on, operators are Python's own.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rheostat.cel import access, calls, control, nodes
from rheostat.cel.access import CodeGenerator, Translator
from rheostat.cel.nodes import Local, Node
from rheostat.cel.overloads import accepts
from rheostat.cel.types import DYN, Type

_PLAIN = frozenset({"bool", "int", "double", "string", "bytes", "null_type"})

_RULE = """
def evaluate(bindings):
    try:
        SETUP
        BODY
    except fatal_errors as error:
        raise public_error(error, SOURCES) from None
    return VALUE
"""
_TRANSLATORS: dict[type[Node], Translator] = {
    nodes.Literal: lambda code, node: code.constant(node.value),
    nodes.Name: access.name,
    nodes.Access: access.member,
    nodes.Has: access.has,
    nodes.Call: calls.call,
    nodes.Collection: calls.collection,
    nodes.Logic: control.logic,
    nodes.Choice: control.choice,
    nodes.Loop: control.loop,
    nodes.Bind: control.bind,
}


class Compiler(CodeGenerator):
    def __init__(self, *, strict: bool) -> None:
        super().__init__(_TRANSLATORS, strict=strict)

    def rule(
        self, root: Node, variables: Sequence[Local], allowed: tuple[Type, ...]
    ) -> Callable[[Mapping[str, Any]], Any]:
        with self.block(function=True) as body:
            for variable in variables:
                control.define(self, variable)
            result = self._result(root, allowed)
        with self.block() as setup:
            if len(self.meter_uses) == 1 and "meter or Meter()" in self.meter_uses[0]:
                self.emit("meter = None")  # its one use is rare and outside any loop, and makes its own
            elif self.meter_uses:
                self.emit("meter = Meter()")
        sources = self.constant(sources_of(root, variables))
        self.emit(_RULE, SETUP=setup, BODY=body, VALUE=result, SOURCES=sources)
        return self.finish("evaluate")

    def _result(self, root: Node, allowed: tuple[Type, ...]) -> str:
        result = self.with_contents_admitted(self.value(root), root.type)
        if allowed and not any(accepts(option, root.type) for option in allowed):
            quick = {access.CLASSES[option.kind] for option in allowed if option.kind in _PLAIN - {"int"}}
            template = "R = A if type(A) in QUICK else export(Meter(), admit_result(Meter(), A, T))"
            return self.assign(template, A=result, QUICK=self.constant(quick), T=self.constant(allowed))
        if root.type.kind in _PLAIN:
            return result
        if root.type == DYN:
            return self.assign("R = A if type(A) in plain else export(Meter(), A)", A=result)
        return self.assign("R = export(Meter(), A)", A=result)


def sources_of(root: Node, variables: Sequence[Local]) -> tuple[str, ...]:
    return tuple(node.span.source.text for node in (root, *(each.value for each in variables)) if node)
