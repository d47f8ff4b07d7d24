"""Generates the code that computes values: names, fields, items, calls, and list and map literals.

A translator is a function that emits the statements for one class of node, and returns the Python name that
holds the node's value. It translates the node's children with `CodeGenerator.value`. The `compiler` module
adds the translators for control flow, and has the table of all translators.

Calls and literals whose arguments are all constant are evaluated here, once (constant folding).
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from rheostat.cel import nodes, types
from rheostat.cel.emitter import Emitter
from rheostat.cel.errors import Malformed, excerpt
from rheostat.cel.limits import CostBudget, LimitExceeded
from rheostat.cel.nodes import Local, Node
from rheostat.cel.overloads import Overload, dispatcher
from rheostat.cel.runtime import ERRORS
from rheostat.cel.types import BOOL, DYN, NOTHING, STRING, Type
from rheostat.cel.values import insert

# A value of each of these kinds nearly always has exactly this Python class.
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

_FIELD_OR_ABSENT = "R = A.get(KEY, absent) if type(A) is dict else lookup(budget, A, KEY)"
_FOLDING_STEPS = 50_000  # Constants that cost more than this in total are evaluated at run time.
_NESTED_FUNCTION = """
def F():
    BODY
    return VALUE
R = F()
"""
_FALLBACK = """
if A is absent:
    BODY
    R = B
else:
    R = A
"""
_LARGEST_KEPT = 256  # Programs are long-lived, so a folded value that is longer than this is not stored.
_MAX_FAST_PATHS = 2  # A dynamic call tries this many overloads inline before the general search.

Translator: TypeAlias = Callable[["CodeGenerator", Any], str]


class CodeGenerator(Emitter):
    """Holds the state that the translators share while they compile one rule."""

    shortcuts = True  # This allows a node to be compiled as part of its parent.

    def __init__(self, translators: Mapping[type[Node], Translator], *, strict: bool) -> None:
        super().__init__()
        self._translators = translators
        self.strict = strict
        self.locals: dict[Local, str] = {}
        self.in_loop = False
        self.folding = CostBudget()
        self.folding.left = _FOLDING_STEPS

    def value(self, node: Node, translate: Translator | None = None) -> str:
        """Emits the code for a node, and returns the name that holds its value."""
        self.steps += 1
        translate = translate or self._translators[type(node)]
        if not self.too_deep or not node.children():
            return translate(self, node)
        with self.block(function=True) as body:
            result = translate(self, node)
        self.steps += 3
        return self.assign(_NESTED_FUNCTION, F=self.name(), BODY=body, VALUE=result)

    def condition(self, node: Node) -> str:
        """Emits the code for a node whose value must be a bool, and returns the name that holds it."""
        result = self.value(node)
        return result if node.type == BOOL else coerced(self, result, BOOL, node)

    def is_trusted(self, node: nodes.Access) -> bool:
        """Returns whether a field is known to have its declared type, so that it needs no test."""
        return False

    def with_contents_coerced(self, value: str, declared: Type) -> str:
        """Emits a copy of a list or map in which ints become the declared doubles or uints, if needed."""
        if value in self.constants or not types.holds_converted_numbers(declared):
            return value
        return self.assign("R = coerce_contents(budget, A, T)", A=value, T=self.constant(declared))


def name(code: CodeGenerator, node: nodes.Name) -> str:
    if node.local is None:
        return coerced(code, _binding(code, node), node.type, node)
    held = code.locals[node.local]
    if node.local.value is None:
        # The variable is copied, because coercion assigns to it and may run in a nested function.
        return coerced(code, code.assign("R = A", A=held), node.type, node)
    code.steps += 1
    return held if held in code.constants else code.assign("R = F()", F=held)


def member(code: CodeGenerator, node: nodes.Access) -> str:
    if _gives_optional(node):
        code.steps += 2
        return code.assign("R = Optional(A)", A=_member_or_absent(code, node))
    value = _unchecked_member(code, node)
    return value if code.is_trusted(node) else coerced(code, value, node.type, node)


def has(code: CodeGenerator, node: nodes.Has) -> str:
    return code.assign("R = A is not absent", A=_lookup(code, node.access))


def content(code: CodeGenerator, node: Node) -> str:
    """Returns a name that holds an optional's value or `absent`, usually without building the optional."""
    if code.shortcuts and isinstance(node, nodes.Access) and _gives_optional(node):
        return code.value(node, _member_or_absent)
    return code.assign("R = unwrap(A)", A=code.value(node))


def coerced(code: CodeGenerator, value: str, declared: Type, node: Node) -> str:
    """Emits a test that a value from the bindings has its declared type, and converts it if necessary."""
    if declared in (DYN, NOTHING) or declared.kind == "optional":
        return value
    if declared.kind == "int":
        mismatch = "type(A) is not int or not int_min <= A <= int_max"
    elif declared.kind == "list":
        mismatch = "type(A) not in list_classes"
    elif declared.kind in CLASSES:
        mismatch = f"type(A) is not {CLASSES[declared.kind].__name__}"
    else:
        mismatch = "True"
        code.steps += 2
    where = code.constant(excerpt(" ".join(node.span.text[:200].split())))
    if value in code.constants:
        value = code.assign("R = A", A=value)
    code.emit(f"if {mismatch}: A = coerce(A, T, WHERE)", A=value, T=code.constant(declared), WHERE=where)
    return value


def _gives_optional(node: nodes.Access) -> bool:
    return node.optional or node.operand.type.kind == "optional"


def _binding(code: CodeGenerator, node: nodes.Name) -> str:
    return code.assign("R = bindings[KEY]", KEY=code.constant(node.name))


def _container(code: CodeGenerator, node: Node) -> str:
    """Emits the operand of a field access with no type test, because the access fails if it is not a map."""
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
        return code.assign("R = A[KEY] if type(A) is dict else index(budget, A, KEY)", A=container, KEY=key)
    container, key = code.value(node.operand), code.value(node.key)
    code.steps += 4
    if node.key.type == STRING:
        template = "R = A[KEY] if type(A) is dict and len(KEY) < 256 else index(budget, A, KEY)"
    elif node.key.type.kind == "int":
        template = "R = A[KEY] if type(A) is list and 0 <= KEY < len(A) else index(budget, A, KEY)"
    else:
        template = "R = index(budget, A, KEY)"
    return code.assign(template, A=container, KEY=key)


def _lookup(code: CodeGenerator, node: nodes.Access) -> str:
    """Emits an access that gives `absent` when the key is missing."""
    chained = node.operand.type.kind == "optional"
    container = content(code, node.operand) if chained else _container(code, node.operand)
    with code.block() as body:
        key = code.value(node.key)
        code.steps += 1 if node.field_name is not None else 4
        if node.field_name is None:
            template = "R = lookup(budget, A, KEY)"
        elif node.operand.type.kind == "map":  # A constant key is too cheap to charge for.
            template = _FIELD_OR_ABSENT.replace("budget", "CostBudget()")
        else:
            template = _FIELD_OR_ABSENT
        result = code.assign(template, A=container, KEY=key)
    template = "if A is absent:\n R = absent\nelse:\n BODY" if chained else "BODY"
    code.emit(template, A=container, R=result, BODY=body)
    return result


def _member_or_absent(code: CodeGenerator, node: nodes.Access) -> str:
    found = _lookup(code, node)
    with code.block() as body:
        coerced(code, found, node.type.params[0], node)
    if body:
        code.emit("if R is not absent:\n BODY", R=found, BODY=body)
    return found


def call(code: CodeGenerator, node: nodes.Call) -> str:
    if node.overloads and node.method and node.name in ("or", "orValue"):
        return _fallback(code, node)
    args = [code.value(arg) for arg in node.args]
    if folded := _fold(code, node, args):
        return folded
    if node.name == "in" and node.overloads and (found := _string_in_list(code, node, args)):
        return found
    if not (node.certain and node.overloads[0].inline):
        args = [code.with_contents_coerced(*pair) for pair in zip(args, _types(node), strict=True)]
    code.steps += max((overload.steps for overload in node.overloads), default=0)
    result = code.name()
    if node.certain:
        _apply(code, node.overloads[0], args, result)
    else:
        code.steps += 4
        _dispatch(code, node, args, result, _fast_paths(node)[:_MAX_FAST_PATHS])
    return result


def _types(node: nodes.Call) -> list[Type]:
    return [arg.type for arg in node.args]


def _apply(code: CodeGenerator, overload: Overload, args: Sequence[str], result: str) -> None:
    """Emits the inline expression of one overload, or a call to its function."""
    if overload.inline is None:
        template = "R = F(budget, *ARGS)" if overload.takes_budget else "R = F(*ARGS)"
        code.emit(template, R=result, F=code.constant(overload.function), ARGS=tuple(args))
        return
    if code.in_loop and overload.compared_text is not None:
        known = [code.constants.get(arg) for arg in args]
        if not any(isinstance(text, (str, bytes)) and len(text) <= 256 for text in known):
            code.emit("if len(A) > 256: budget.spend(len(A) >> 8)", A=args[overload.compared_text])
    code.emit(f"R = {overload.inline}", R=result, **dict(zip("AB", args, strict=False)))


def _fast_paths(node: nodes.Call) -> list[Overload]:
    """Returns the inline overloads that a cheap test of the arguments' classes can select."""

    def testable(overload: Overload) -> bool:
        pairs = zip(overload.params, _types(node), strict=True)
        return all(param.kind in CLASSES or param == DYN or given != DYN for param, given in pairs)

    return [overload for overload in node.overloads if overload.inline and testable(overload)]


def _dispatch(
    code: CodeGenerator, node: nodes.Call, args: list[str], result: str, fast_paths: list[Overload]
) -> None:
    """Emits a call whose overload is chosen at run time: first the fast paths, then the general search."""
    if not fast_paths:
        function = code.constant(dispatcher(node.name, tuple(node.overloads)))
        code.emit("R = F(budget, *ARGS)", R=result, F=function, ARGS=tuple(args))
        return
    with code.block() as hit:
        _apply(code, fast_paths[0], args, result)
    with code.block() as miss:
        _dispatch(code, node, args, result, fast_paths[1:])
    tests = [
        f"type({hole}) is {CLASSES[param.kind].__name__}"
        for hole, param, given in zip("AB", fast_paths[0].params, _types(node), strict=False)
        if given == DYN and param != DYN
    ]
    template = f"if {' and '.join(tests) or True}:\n HIT\nelse:\n MISS"
    code.emit(template, HIT=hit, MISS=miss, **dict(zip("AB", args, strict=False)))


def _fold(code: CodeGenerator, node: nodes.Call, args: list[str]) -> str | None:
    """Evaluates a call on constants, and returns the name of the result, or None if it must run later.

    A malformed literal is a compile error. Every other error is left to happen at run time.
    """
    known = [code.constants[arg] for arg in args if arg in code.constants]
    validate = node.overloads[0].validate if node.overloads else None
    attempt: Callable[[], object]
    if len(known) == len(args):
        attempt = partial(dispatcher(node.name, tuple(node.overloads)), code.folding, *known)
    elif validate and type(code.constants.get(args[1])) is str:
        attempt = partial(validate, code.folding, code.constants[args[1]])
    else:
        return None
    try:
        code.folding.spend(25)
        value = attempt()
    except Malformed as error:
        if code.strict:
            raise node.span.error(str(error)) from None
        return None
    except (*ERRORS, LimitExceeded):
        return None
    if len(known) < len(args) or (isinstance(value, Sized) and len(value) > _LARGEST_KEPT):
        return None
    return code.constant(value)


def _string_in_list(code: CodeGenerator, node: nodes.Call, args: list[str]) -> str | None:
    """Emits Python's own `in` for a string and a list, or returns None if that does not apply."""
    items = code.constants.get(args[1])
    spelt_out = isinstance(node.args[1], nodes.Collection)
    if spelt_out and type(items) is list and all(type(item) is str and len(item) <= 256 for item in items):
        template = "R = isinstance(A, str) and A in B"
        return code.assign(template, A=args[0], B=code.constant(frozenset(items)))
    if node.args[0].type != STRING or node.args[1].type.kind != "list":
        return None
    code.steps += 4
    template = "R = A in B if len(B) <= 32 and len(A) <= 256 else F(budget or CostBudget(), A, B)"
    return code.assign(template, A=args[0], B=args[1], F=code.constant(node.overloads[0].function))


def _fallback(code: CodeGenerator, node: nodes.Call) -> str:
    """Emits `or` or `orValue`, which evaluates its argument only when the receiver has no value."""
    first = content(code, node.args[0])
    with code.block() as body:
        second = content(code, node.args[1]) if node.name == "or" else code.value(node.args[1])
    result = code.assign(_FALLBACK, A=first, BODY=body, B=second)
    return code.assign("R = Optional(A)", A=result) if node.name == "or" else result


def collection(code: CodeGenerator, node: nodes.Collection) -> str:
    keys = [code.value(entry.key) for entry in node.entries if entry.key]
    items = [
        content(code, entry.value) if entry.optional else code.value(entry.value) for entry in node.entries
    ]
    if all(name in code.constants for name in keys + items):
        with suppress(*ERRORS, LimitExceeded):
            return code.constant(_constant_collection(code, node, keys, items))
    if not node.is_map:
        result = code.assign("R = [*ITEMS]", ITEMS=tuple(items))
        if any(entry.optional for entry in node.entries):
            code.emit("R = [item for item in R if item is not absent]", R=result)
        return result
    result = code.assign("R = {}")
    code.steps += 4 * len(keys)
    for key, item, entry in zip(keys, items, node.entries, strict=True):
        guard = "if B is not absent: " if entry.optional else ""
        code.emit(guard + "insert(budget, R, A, B)", R=result, A=key, B=item)
    return result


def _constant_collection(
    code: CodeGenerator, node: nodes.Collection, keys: list[str], items: list[str]
) -> object:
    if not node.is_map:
        return [code.constants[item] for item in items]
    mapping: dict[Any, Any] = {}
    for key, item in zip(keys, items, strict=True):
        insert(code.folding, mapping, code.constants[key], code.constants[item])
    return mapping
