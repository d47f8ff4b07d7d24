"""Builds the hints in compile errors, which say what to write instead. A hint is empty if none applies."""

from collections.abc import Sequence

from rheostat.cel import library, parser
from rheostat.cel.errors import excerpt, suggest
from rheostat.cel.nodes import Call, Literal, Node
from rheostat.cel.overloads import Overload, accepts
from rheostat.cel.types import DOUBLE, INT, Type

_OTHER_LANGUAGE_NAMES = {"True": "true", "False": "false", "None": "null", "nil": "null"}
_OTHER_LANGUAGE_FUNCTIONS = {
    "len": "size(x)",
    "length": "size(x)",
    "min": "math.least(a, b)",
    "max": "math.greatest(a, b)",
    "math.min": "math.least(a, b)",
    "math.max": "math.greatest(a, b)",
    "float": "double(x)",
    "str": "string(x)",
    "any": "list.exists(x, condition)",
    "get": "map[?key].orValue(default)",
}


def for_name(name: str, known: Sequence[str]) -> str:
    """Returns the hint for an unknown name."""
    if name in _OTHER_LANGUAGE_NAMES:
        return f"write {_OTHER_LANGUAGE_NAMES[name]}"
    if name == "variables":
        return "read one variable at a time: variables.<name>"
    if f"variables.{name}" in known:
        return f"write variables.{name}"
    return suggest(name, known, "the names here are")


def for_field(name: str, container: Type) -> str:
    """Returns the hint for an unknown field, which is often a method without its parentheses."""
    if name == "length":
        return "write .size()"
    is_method = any(accepts(found.params[0], container) for found in library.overloads(name, True))
    return f"write .{name}()" if is_method else ""


def for_kind(node: Node, wanted: str) -> str:
    """Returns a hint on how to convert a node to the wanted kind of value."""
    text = _quote(node)
    if node.type.kind == "optional":
        return "take the value out with .orValue(default), or test it with .hasValue()"
    if wanted == "optional":
        return "select with .?field or [?key] to get an optional"
    if node.type == INT and wanted == "double":
        return f"write {node.value}.0" if isinstance(node, Literal) else f"write double({text})"
    if node.type in (INT, DOUBLE) and wanted == "bool":
        return f"compare it with something, such as {text} > 0"
    convertible = library.choose(wanted, False, [node.type]).overloads
    return f"convert it with {wanted}({text})" if convertible and wanted != "bool" else ""


def for_mixed_numbers(operands: Sequence[Node]) -> str:
    """Returns a hint to convert the int, if the operands mix ints and doubles."""
    whole = next((node for node in operands if node.type == INT), None)
    mixed = any(DOUBLE in (node.type, *node.type.params) for node in operands)
    return for_kind(whole, "double") if whole and mixed else ""


def for_call(call: Call) -> tuple[str, str]:
    """Returns the message and the hint for a call that matches no overload."""
    declared = library.overloads(call.name, call.method)
    message = f"'{call.name}' does not apply to ({excerpt(', '.join(str(arg.type) for arg in call.args))})"
    whole = next((arg for arg in call.args if arg.type == INT), None)
    as_doubles = [DOUBLE if arg.type == INT else arg.type for arg in call.args]
    if whole and not call.overloads and library.choose(call.name, call.method, as_doubles).overloads:
        return message, for_kind(whole, "double")
    if optional := next((arg for arg in call.args if arg.type.kind == "optional"), None):
        return message, for_kind(optional, "") if call.name not in ("or", "orValue") else _usage(declared)
    if call.name == "%" and DOUBLE in as_doubles:
        return message, "% takes whole numbers; convert with int(x)"
    if call.name in ("==", "!=", "in") or not call.name[0].isalpha():
        return message, _for_operator(call)
    return message, _usage(declared)


def _for_operator(call: Call) -> str:
    if len(call.args) != 2:
        return ""
    left, right = call.args
    if call.name == "in":
        return "write text.contains(part)" if right.type.kind == "string" else ""
    if "null_type" in (left.type.kind, right.type.kind):
        return "test for a missing field with has(a.b), for a missing key with 'key' in map"
    if right.type.kind == "string" and call.name != "+":
        return for_kind(right, left.type.kind)
    if left.type.kind == "string":
        return for_kind(right, "string") if call.name == "+" else for_kind(left, right.type.kind)
    return ""


def for_function(call: Call) -> str:
    """Returns the hint for an unknown function or method."""
    if call.name in _OTHER_LANGUAGE_FUNCTIONS:
        return f"write {_OTHER_LANGUAGE_FUNCTIONS[call.name]}"
    if other_form := library.overloads(call.name, not call.method):
        return _usage(other_form)
    if library.overloads(f"math.{call.name}", False):
        return f"write math.{call.name}(x)"
    return suggest(call.name, [*library.names(call.method), *(parser.MACROS if call.method else ["has"])])


def _usage(declared: Sequence[Overload]) -> str:
    return "write " + " or ".join(map(str, declared[:4])) + (" ..." if len(declared) > 4 else "")


def _quote(node: Node) -> str:
    text = " ".join(node.span.text.split())
    return text if len(text) <= 40 else "..."
