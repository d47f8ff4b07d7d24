"""Parses a rule's text into a tree of nodes, using cel-python's grammar and `extensions.lark`.

The tree is built while the text is parsed, so nothing here recurses. Literals are converted to values at
the same time, and macros (`has`, comprehensions and bindings) are expanded into nodes of their own, because
their arguments are not evaluated as those of a call are.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rheostat.cel import nodes
from rheostat.cel.errors import CompileError, SourceText, Span, excerpt
from rheostat.cel.limits import MAX_LENGTH, MAX_NESTING
from rheostat.cel.nodes import Node
from rheostat.cel.values import INT_MAX, INT_MIN, UINT_MAX, UInt

if TYPE_CHECKING:
    from lark import Lark, Token

_WORDS = {"true": True, "false": False, "null": None}
_RESERVED = re.compile(
    "as|break|const|continue|else|for|function|if|import|in|let|loop|package|namespace|return|var|void|while"
)
_HINTS = {
    "=": "write == to compare",
    "&": "write &&",
    "and": "write &&",
    "|": "write ||",
    "or": "write ||",
    "not": "write !(a in b)",
    "if": "write condition ? a : b",
    "'": "this string is never closed",
    '"': "this string is never closed",
    "#": "a comment starts with //",
    "s": "write a duration as duration('30s')",
    "m": "write a duration as duration('5m'), a quantity as quantity('500m')",
    "h": "write a duration as duration('1h')",
    "Mi": "write a quantity as quantity('512Mi').asApproximateFloat()",
    "Gi": "write a quantity as quantity('1Gi').asApproximateFloat()",
}
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_TESTS = ("x, condition", "key, value, condition")
_TRANSMACROS = ("key, value, result", "key, value, condition, result")

# These are the argument lists of each macro that is written as a method.
MACROS = {
    "all": _TESTS,
    "exists": _TESTS,
    "exists_one": _TESTS,
    "existsOne": _TESTS,
    "filter": ("x, condition",),
    "map": ("x, result", "x, condition, result"),
    "transformList": _TRANSMACROS,
    "transformMap": _TRANSMACROS,
    "transformMapEntry": _TRANSMACROS,
    "optMap": ("x, result",),
    "optFlatMap": ("x, result",),
}


def parse(source: SourceText) -> Node:
    """Returns the tree of an expression, or raises CompileError."""
    from lark import UnexpectedInput

    text = source.text
    if len(text) > MAX_LENGTH:
        message = f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}"
        raise CompileError(message, source.variable)
    if not text.strip():
        raise CompileError("the expression is empty", source.variable)
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise Span(source, 0, 0, surrogate.start()).error("this is not a Unicode character")
    parser: Any = _parser().parse_interactive(text)
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            start = token.start_pos or 0
            token.value = Span(source, start, start + len(token), start)
            parser.feed_token(token)
    except UnexpectedInput as error:
        raise _unexpected(source, error.pos_in_stream or 0) from None
    try:
        tree: Node = parser.feed_eof()
    except UnexpectedInput:
        raise Span(source, 0, 0, len(text.rstrip())).error("the expression ends too soon") from None
    return tree


def _unexpected(source: SourceText, position: int) -> CompileError:
    word = re.findall(r"\w+|.", source.text[position:], re.DOTALL)[0]
    return Span(source, 0, 0, position).error(f"unexpected {excerpt(word)!r}", _HINTS.get(word, ""))


@cache
def _parser() -> "Lark":
    """Builds the parser on first use, so that importing this package does not load lark."""
    from lark import Lark

    # The package is not imported, because its evaluator is unused and slow to load.
    package = find_spec("celpy")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("cel-python is not installed")
    files = Path(package.origin).with_name("cel.lark"), Path(__file__).with_name("extensions.lark")
    return Lark(
        "\n".join(file.read_text(encoding="utf-8") for file in files),
        start="expr",
        parser="lalr",
        transformer=_TreeBuilder(),
        keep_all_tokens=True,
        maybe_placeholders=False,
    )


def _span(first: "Node | Token", last: "Node | Token", caret: "Node | Token") -> Span:
    start, end, at = (part.span if isinstance(part, Node) else part.value for part in (first, last, caret))
    return Span(start.source, start.start, end.end, at.caret)


def _nested(node: Node, depth: int = 0) -> Node:
    """Sets a node's depth and returns the node, or raises CompileError if it is nested too deeply."""
    node.depth = 1 + (depth or max((child.depth for child in node.children()), default=0))
    if node.depth > MAX_NESTING:
        raise node.span.error(f"the expression nests deeper than {MAX_NESTING} levels")
    return node


def _identifier(token: "Token") -> str:
    if _RESERVED.fullmatch(token):
        raise token.value.error(f"'{token}' is a reserved word", _HINTS.get(token, ""))
    return token[:]


class _TreeBuilder:
    """Builds nodes for lark, which calls the method that is named after each grammar rule.

    A method's `parts` are the tokens and the already built nodes that its grammar rule matched.
    """

    def _only(self, parts: list[Any]) -> Any:
        return parts[0]

    def _all(self, parts: list[Any]) -> list[Any]:
        return parts

    member = primary = unary_not = unary_neg = _only
    relation_lt = relation_le = relation_gt = relation_ge = relation_eq = relation_ne = relation_in = _all
    addition_add = addition_sub = multiplication_mul = multiplication_div = multiplication_mod = _all

    def expr(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        return _nested(nodes.Conditional(_span(parts[0], parts[4], parts[1]), *parts[::2]))

    def _logic(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        left, operator, right = parts
        span = _span(left, right, operator)
        if isinstance(left, nodes.Logic) and left.operator == operator:
            left.span = span
            left.operands.append(right)
            return _nested(left, max(left.depth - 1, right.depth))
        return _nested(nodes.Logic(span, operator[:], [left, right]))

    conditionalor = conditionaland = _logic

    def _binary(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        (left, operator), right = parts
        return _nested(nodes.Call(_span(left, right, operator), operator[:], [left, right]))

    relation = addition = multiplication = _binary

    def unary(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        operator, operand = parts
        return _nested(nodes.Call(_span(operator, operand, operator), operator[:], [operand]))

    def member_dot(self, parts: list[Any]) -> Node:
        name = parts[-1]
        key = nodes.Literal(name.value, name.strip("`"))
        return _nested(nodes.Access(_span(parts[0], name, name), parts[0], key, True, len(parts) == 4))

    def member_index(self, parts: list[Any]) -> Node:
        span = _span(parts[0], parts[-1], parts[-2])
        return _nested(nodes.Access(span, parts[0], parts[-2], False, len(parts) == 5))

    def member_dot_arg(self, parts: list[Any]) -> Node:
        args = [parts[0], *(parts[4] if len(parts) == 6 else ())]
        span = _span(parts[0], parts[-1], parts[2])
        return _nested(_expand_macro(nodes.Call(span, parts[2][:], args, True)))

    def member_object(self, parts: list[Any]) -> Node:
        raise parts[1].value.error("there are no message types", "write a map: {'field': value}")

    def ident_arg(self, parts: list[Any]) -> Node:
        args = parts[2] if len(parts) == 4 else []
        span = _span(parts[0], parts[-1], parts[0])
        return _nested(_expand_macro(nodes.Call(span, _identifier(parts[0]), args)))

    def dot_ident_arg(self, parts: list[Any]) -> Node:
        return self.ident_arg(parts[1:])

    def ident(self, parts: list[Any]) -> Node:
        (token,) = parts
        if token in _WORDS:
            return nodes.Literal(token.value, _WORDS[token])
        return nodes.Name(token.value, _identifier(token))

    def dot_ident(self, parts: list[Any]) -> Node:
        return nodes.Name(_span(parts[0], parts[1], parts[1]), _identifier(parts[1]), rooted=True)

    def paren_expr(self, parts: list[Any]) -> Node:
        inner = parts[1]
        inner.span = _span(parts[0], parts[2], inner)
        return _nested(inner, inner.depth)

    def exprlist(self, parts: list[Any]) -> list[Any]:
        return parts[::2]

    def item(self, parts: list[Any]) -> nodes.Entry:
        return nodes.Entry(None, parts[-1], len(parts) == 2)

    def entry(self, parts: list[Any]) -> nodes.Entry:
        return nodes.Entry(parts[-3], parts[-1], len(parts) == 4)

    def _collection(self, parts: list[Any]) -> Node:
        entries = [part for part in parts if isinstance(part, nodes.Entry)]
        return _nested(nodes.Collection(_span(parts[0], parts[-1], parts[0]), entries, parts[0] == "{"))

    list_lit = map_lit = _collection

    def literal(self, parts: list[Any]) -> Node:
        (token,) = parts
        try:
            return nodes.Literal(token.value, _READERS[token.type](token[:]))
        except ValueError as error:
            raise token.value.error(str(error)) from None


def _expand_macro(call: nodes.Call) -> Node:
    """Returns the node that a macro stands for, or the call itself if it is not a macro."""
    if not call.method:
        return _has(call) if call.name == "has" else call
    receiver, *args = call.args
    namespace = receiver.name if isinstance(receiver, nodes.Name) else None
    if (namespace, call.name) == ("cel", "bind"):
        if len(args) != 3:
            raise call.span.error("wrong number of arguments", "write cel.bind(name, value, result)")
        return nodes.Bind(call.span, "bind", _local(args[0]), args[1], args[2])
    if namespace == "math" and call.name in ("least", "greatest") and len(args) > 2:
        call.args[1:] = [nodes.Collection(call.span, [nodes.Entry(None, arg, False) for arg in args], False)]
        call.args[1].depth = max(arg.depth for arg in args)
    return _comprehension(call) if call.name in MACROS else call


def _has(call: nodes.Call) -> Node:
    match call.args:
        case [nodes.Access(dotted=True, optional=False) as access]:
            return nodes.Has(call.span, access)
    raise call.span.error("has() takes one field selection", "write has(a.b), or 'key' in a for a map")


def _comprehension(call: nodes.Call) -> Node:
    receiver, *args = call.args
    forms = MACROS[call.name]
    form = next((form.split(", ") for form in forms if form.count(",") + 1 == len(args)), None)
    if form is None:
        ways = " or ".join(f".{call.name}({form})" for form in forms)
        raise call.span.error("wrong number of arguments", f"write {ways}")
    parts = dict(zip(form, args, strict=True))
    condition, result = parts.pop("condition", None), parts.pop("result", None)
    variables = [_local(part) for part in parts.values()]
    if len({variable.name for variable in variables}) < len(variables):
        raise args[1].span.error("the two variables need different names")
    if call.name.startswith("opt"):
        return nodes.Bind(call.span, call.name, variables[0], receiver, args[1])
    return nodes.Loop(call.span, call.name.replace("_one", "One"), receiver, variables, condition, result)


def _local(node: Node) -> nodes.Local:
    if not isinstance(node, nodes.Name) or node.rooted:
        raise node.span.error("expected a name for the variable, such as x")
    return nodes.Local(node.name)


def _read_int(token: str) -> int:
    value = _whole(token)
    if not INT_MIN <= value <= INT_MAX:
        raise ValueError("this number does not fit in an int; write it as a double")
    return value


def _read_uint(token: str) -> UInt:
    value = _whole(token[:-1])
    if value > UINT_MAX:
        raise ValueError("this number does not fit in a uint; write it as a double")
    return UInt(value)


def _read_double(token: str) -> float:
    value = float(token)
    if math.isinf(value):
        raise ValueError("this number does not fit in a double")
    return value


def _read_text(token: str) -> str | bytes:
    """Returns the value of a string or bytes literal, or raises ValueError for an invalid escape."""
    quoted = token.lstrip("bBrR")
    prefix = token[: -len(quoted)].lower()
    quotes = 3 if quoted[:3] in ('"""', "'''") else 1
    body = quoted[quotes:-quotes]
    parts = [body] if "r" in prefix else _ESCAPE.split(body)  # Text and escapes alternate.
    if "b" in prefix:
        return b"".join(_byte(part) if index % 2 else part.encode() for index, part in enumerate(parts))
    return "".join(_character(part) if index % 2 else part for index, part in enumerate(parts))


def _whole(token: str) -> int:
    if "x" in token.lower():
        return int(token, 16)
    digits = token.lstrip("-0")[:21] or "0"  # More digits are out of range anyway, and slow to convert.
    return -int(digits) if token[0] == "-" else int(digits)


def _character(escape: str) -> str:
    if escape in _SIMPLE:
        return _SIMPLE[escape]
    if len(escape) == 1:
        raise ValueError(f"\\{escape} is not an escape; write \\\\{escape}, or use a raw string: r'...'")
    code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
    if 0xD800 <= code <= 0xDFFF or code > 0x10FFFF:
        raise ValueError(f"\\{escape} is not a Unicode character")
    return chr(code)


def _byte(escape: str) -> bytes:
    if escape[0] in "uU":
        raise ValueError("bytes cannot hold a Unicode escape; write each byte as \\xNN")
    return _character(escape).encode("latin-1")


_READERS: dict[str, Callable[[str], object]] = {
    "INT_LIT": _read_int,
    "UINT_LIT": _read_uint,
    "FLOAT_LIT": _read_double,
    "TEXT_LIT": _read_text,
}
