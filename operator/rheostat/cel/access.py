"""Compiles reading: names, fields, items and optionals."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from rheostat.cel import nodes, types
from rheostat.cel.emitter import Emitter
from rheostat.cel.errors import shorten
from rheostat.cel.limits import Meter
from rheostat.cel.nodes import Local, Node
from rheostat.cel.types import BOOL, DYN, NOTHING, STRING, Type

# The Python class that a value of each kind nearly always has.
CLASSES: dict[str, type] = {
    "bool": bool,
    "bytes": bytes,
    "double": float,
    "int": int,
    "list": list,
    "map": dict,
    "null_type": type(None),
    "string": str,
}

_FIELD_OR_ABSENT = "R = A.get(KEY, absent) if type(A) is dict else lookup(meter, A, KEY)"
_FOLDING_STEPS = 50_000  # for evaluating constants ahead of time; what is left over waits for run time
_APART = """
def F():
    BODY
    return VALUE
R = F()
"""

Translator: TypeAlias = Callable[["CodeGenerator", Any], str]


class CodeGenerator(Emitter):
    shortcuts = True  # whether a node may be compiled as part of its parent

    def __init__(self, translators: Mapping[type[Node], Translator], *, strict: bool) -> None:
        super().__init__()
        self._translators = translators
        self.strict = strict
        self.locals: dict[Local, str] = {}
        self.in_loop = False
        self.folding = Meter()
        self.folding.left = _FOLDING_STEPS

    def value(self, node: Node, translate: Translator | None = None) -> str:
        """Emit the code for a node, and return the name that holds its value."""
        self.steps += 1
        translate = translate or self._translators[type(node)]
        if not self.crowded or not node.children():
            return translate(self, node)
        with self.block(function=True) as body:
            result = translate(self, node)
        self.steps += 3
        return self.assign(_APART, F=self.name(), BODY=body, VALUE=result)

    def condition(self, node: Node) -> str:
        result = self.value(node)
        return result if node.type == BOOL else admitted(self, result, BOOL, node)

    def with_contents_admitted(self, value: str, declared: Type) -> str:
        if value in self.constants or not types.holds_converted_numbers(declared):
            return value
        return self.assign("R = admit_contents(meter, A, T)", A=value, T=self.constant(declared))


def name(code: CodeGenerator, node: nodes.Name) -> str:
    if node.local is None:
        return admitted(code, _binding(code, node), node.type, node)
    held = code.locals[node.local]
    if node.local.value is None:
        # A copy, since admitting assigns to the name, and this may be a function nested in the loop.
        return admitted(code, code.assign("R = A", A=held), node.type, node)
    code.steps += 1
    return held if held in code.constants else code.assign("R = F()", F=held)


def member(code: CodeGenerator, node: nodes.Access) -> str:
    if _gives_optional(node):
        code.steps += 2
        return code.assign("R = Optional(A)", A=_member_or_absent(code, node))
    return admitted(code, _unchecked_member(code, node), node.type, node)


def has(code: CodeGenerator, node: nodes.Has) -> str:
    return code.assign("R = A is not absent", A=_lookup(code, node.access))


def content(code: CodeGenerator, node: Node) -> str:
    """What an optional holds, or `absent`. Most optionals are so never built."""
    if code.shortcuts and isinstance(node, nodes.Access) and _gives_optional(node):
        return code.value(node, _member_or_absent)
    return code.assign("R = unwrap(A)", A=code.value(node))


def admitted(code: CodeGenerator, value: str, declared: Type, node: Node) -> str:
    """Make sure that a value which may come from the bindings is what was declared."""
    if declared in (DYN, NOTHING) or declared.kind == "optional":
        return value
    if declared.kind == "int":
        doubt = "type(A) is not int or not int_min <= A <= int_max"
    elif declared.kind == "list":
        doubt = "type(A) not in list_classes"
    elif declared.kind in CLASSES:
        doubt = f"type(A) is not {CLASSES[declared.kind].__name__}"
    else:
        doubt = "True"
        code.steps += 2
    where = code.constant(shorten(" ".join(node.span.text[:200].split())))
    if value in code.constants:
        value = code.assign("R = A", A=value)
    code.emit(f"if {doubt}: A = admit(A, T, WHERE)", A=value, T=code.constant(declared), WHERE=where)
    return value


def _gives_optional(node: nodes.Access) -> bool:
    return node.optional or node.operand.type.kind == "optional"


def _binding(code: CodeGenerator, node: nodes.Name) -> str:
    return code.assign("R = bindings[KEY]", KEY=code.constant(node.name))


def _container(code: CodeGenerator, node: Node) -> str:
    """A map that a field is taken from needs no test: if it is no map, taking the field fails."""
    if code.shortcuts:
        if isinstance(node, nodes.Name) and node.local is None:
            return code.value(node, _binding)
        if isinstance(node, nodes.Access) and not _gives_optional(node):
            return code.value(node, _unchecked_member)
    return code.value(node)


def _unchecked_member(code: CodeGenerator, node: nodes.Access) -> str:
    if node.field_name is not None:
        container, key = _container(code, node.operand), code.constant(node.field_name)
        if node.operand.type.kind == "map":
            return code.assign("R = A[KEY]", A=container, KEY=key)
        return code.assign("R = A[KEY] if type(A) is dict else index(meter, A, KEY)", A=container, KEY=key)
    container, key = code.value(node.operand), code.value(node.key)
    code.steps += 4
    if node.key.type == STRING:
        template = "R = A[KEY] if type(A) is dict and len(KEY) < 256 else index(meter, A, KEY)"
    elif node.key.type.kind == "int":
        template = "R = A[KEY] if type(A) is list and 0 <= KEY < len(A) else index(meter, A, KEY)"
    else:
        template = "R = index(meter, A, KEY)"
    return code.assign(template, A=container, KEY=key)


def _lookup(code: CodeGenerator, node: nodes.Access) -> str:
    chained = node.operand.type.kind == "optional"
    container = content(code, node.operand) if chained else _container(code, node.operand)
    with code.block() as body:
        key = code.value(node.key)
        code.steps += 1 if node.field_name is not None else 4
        if node.field_name is None:
            template = "R = lookup(meter, A, KEY)"
        elif node.operand.type.kind == "map":  # a constant key costs nothing worth metering
            template = _FIELD_OR_ABSENT.replace("meter", "Meter()")
        else:
            template = _FIELD_OR_ABSENT
        result = code.assign(template, A=container, KEY=key)
    template = "if A is absent:\n R = absent\nelse:\n BODY" if chained else "BODY"
    code.emit(template, A=container, R=result, BODY=body)
    return result


def _member_or_absent(code: CodeGenerator, node: nodes.Access) -> str:
    found = _lookup(code, node)
    with code.block() as body:
        admitted(code, found, node.type.params[0], node)
    if body:
        code.emit("if R is not absent:\n BODY", R=found, BODY=body)
    return found
