"""Compiles calls, operators, and list and map literals. What is constant is worked out once, here."""

from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any

from rheostat.cel import access, nodes
from rheostat.cel.access import CodeGenerator
from rheostat.cel.boundary import ERRORS
from rheostat.cel.errors import Malformed
from rheostat.cel.limits import LimitExceeded
from rheostat.cel.overloads import Overload, dispatcher
from rheostat.cel.types import DYN, STRING, Type
from rheostat.cel.values import insert

_FALLBACK = """
if A is absent:
    BODY
    R = B
else:
    R = A
"""
_LARGEST_KEPT = 256  # a program lives long, so it holds no large value that its source does not spell out
_GUESSES = 2  # overloads of a dynamic call that are tried inline before the general search


def call(code: CodeGenerator, node: nodes.Call) -> str:
    if node.overloads and node.method and node.name in ("or", "orValue"):
        return _fallback(code, node)
    args = [code.value(arg) for arg in node.args]
    if folded := _fold(code, node, args):
        return folded
    if node.name == "in" and node.overloads and (found := _string_in_list(code, node, args)):
        return found
    if not (node.certain and node.overloads[0].inline):
        args = [code.with_contents_admitted(*pair) for pair in zip(args, _types(node), strict=True)]
    code.steps += max((overload.steps for overload in node.overloads), default=0)
    result = code.name()
    if node.certain:
        _apply(code, node.overloads[0], args, result)
    else:
        code.steps += 4
        _dispatch(code, node, args, result, _guesses(node))
    return result


def _types(node: nodes.Call) -> list[Type]:
    return [arg.type for arg in node.args]


def _apply(code: CodeGenerator, overload: Overload, args: Sequence[str], result: str) -> None:
    if overload.inline is None:
        template = "R = F(meter, *ARGS)" if overload.metered else "R = F(*ARGS)"
        code.emit(template, R=result, F=code.constant(overload.function), ARGS=tuple(args))
        return
    if code.in_loop and overload.compared_text is not None:
        known = [code.constants.get(arg) for arg in args]
        if not any(isinstance(text, (str, bytes)) and len(text) <= 256 for text in known):
            code.emit("if len(A) > 256: meter.spend(len(A) >> 8)", A=args[overload.compared_text])
    code.emit(f"R = {overload.inline}", R=result, **dict(zip("AB", args, strict=False)))


def _guesses(node: nodes.Call) -> list[Overload]:
    def testable(overload: Overload) -> bool:
        pairs = zip(overload.params, _types(node), strict=True)
        return all(param.kind in access.CLASSES or param == DYN or given != DYN for param, given in pairs)

    return [overload for overload in node.overloads if overload.inline and testable(overload)][:_GUESSES]


def _dispatch(
    code: CodeGenerator, node: nodes.Call, args: list[str], result: str, guesses: list[Overload]
) -> None:
    if not guesses:
        function = code.constant(dispatcher(node.name, tuple(node.overloads)))
        code.emit("R = F(meter, *ARGS)", R=result, F=function, ARGS=tuple(args))
        return
    with code.block() as hit:
        _apply(code, guesses[0], args, result)
    with code.block() as miss:
        _dispatch(code, node, args, result, guesses[1:])
    tests = [
        f"type({hole}) is {access.CLASSES[param.kind].__name__}"
        for hole, param, given in zip("AB", guesses[0].params, _types(node), strict=False)
        if given == DYN and param != DYN
    ]
    template = f"if {' and '.join(tests) or True}:\n HIT\nelse:\n MISS"
    code.emit(template, HIT=hit, MISS=miss, **dict(zip("AB", args, strict=False)))


def _fold(code: CodeGenerator, node: nodes.Call, args: list[str]) -> str | None:
    """Evaluate a call on constants. An error is left for run time, unless it is a malformed literal."""
    known = [code.constants[arg] for arg in args if arg in code.constants]
    attempt: Callable[[], object]
    if len(known) == len(args):
        attempt = partial(dispatcher(node.name, tuple(node.overloads)), code.folding, *known)
    elif node.overloads and (vet := node.overloads[0].vet) and type(code.constants.get(args[1])) is str:
        attempt = partial(vet, code.folding, code.constants[args[1]])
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
    items = code.constants.get(args[1])
    spelt_out = isinstance(node.args[1], nodes.Collection)
    if spelt_out and type(items) is list and all(type(item) is str and len(item) <= 256 for item in items):
        template = "R = isinstance(A, str) and A in B"
        return code.assign(template, A=args[0], B=code.constant(frozenset(items)))
    if node.args[0].type != STRING or node.args[1].type.kind != "list":
        return None
    code.steps += 4
    template = "R = A in B if len(B) <= 32 and len(A) <= 256 else F(meter or Meter(), A, B)"
    return code.assign(template, A=args[0], B=args[1], F=code.constant(node.overloads[0].function))


def _fallback(code: CodeGenerator, node: nodes.Call) -> str:
    """`or` and `orValue` evaluate their argument only if it is needed."""
    first = access.content(code, node.args[0])
    with code.block() as body:
        second = access.content(code, node.args[1]) if node.name == "or" else code.value(node.args[1])
    result = code.assign(_FALLBACK, A=first, BODY=body, B=second)
    return code.assign("R = Optional(A)", A=result) if node.name == "or" else result


def collection(code: CodeGenerator, node: nodes.Collection) -> str:
    keys = [code.value(entry.key) for entry in node.entries if entry.key]
    items = [
        access.content(code, entry.value) if entry.optional else code.value(entry.value)
        for entry in node.entries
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
        code.emit(guard + "insert(meter, R, A, B)", R=result, A=key, B=item)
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
