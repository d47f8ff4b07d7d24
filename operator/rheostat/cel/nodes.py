"""The syntax tree. The parser builds it, the checker fills in types and names, the compiler reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rheostat.cel.errors import Span
from rheostat.cel.overloads import Overload
from rheostat.cel.types import DYN, Type


@dataclass(eq=False)
class Node:
    span: Span
    type: Type = field(default=DYN, init=False)
    depth: int = field(default=1, init=False)

    def children(self) -> Sequence["Node"]:
        return ()


@dataclass(eq=False)
class Local:
    """A name that the rule itself gives. With a `value`, it is worked out when first read."""

    name: str
    type: Type = DYN
    value: Node | None = None


@dataclass(eq=False)
class Literal(Node):
    value: object


@dataclass(eq=False)
class Name(Node):
    """A binding, unless the checker finds a `local`. A leading dot (`rooted`) skips the locals."""

    name: str
    rooted: bool = False
    local: Local | None = None


@dataclass(eq=False)
class Access(Node):
    """`a.b` (dotted) or `a[b]`; `a.?b` and `a[?b]` are optional."""

    operand: Node
    key: Node
    dotted: bool
    optional: bool

    def children(self) -> Sequence[Node]:
        return self.operand, self.key

    @property
    def field_name(self) -> str | None:
        key = self.key
        return key.value if isinstance(key, Literal) and isinstance(key.value, str) else None


@dataclass(eq=False)
class Has(Node):
    access: Access

    def children(self) -> Sequence[Node]:
        return (self.access,)


@dataclass(eq=False)
class Call(Node):
    """An operator, a function, or a method whose receiver is the first argument.

    If the types leave no mismatch, `certain` is set and there is one overload; otherwise
    the values choose among `overloads` at run time.
    """

    name: str
    args: list[Node]
    method: bool = False
    overloads: Sequence[Overload] = ()
    certain: bool = False

    def children(self) -> Sequence[Node]:
        return self.args


@dataclass(eq=False)
class Entry:
    """An item of a list (no key) or of a map. An optional one is left out when it has no value."""

    key: Node | None
    value: Node
    optional: bool


@dataclass(eq=False)
class Collection(Node):
    entries: list[Entry]
    is_map: bool

    def children(self) -> Sequence[Node]:
        return [node for entry in self.entries for node in (entry.key, entry.value) if node]


@dataclass(eq=False)
class Logic(Node):
    """A whole chain of `&&` or of `||`, so that a long one is not a deep one."""

    operator: str
    operands: list[Node]

    def children(self) -> Sequence[Node]:
        return self.operands


@dataclass(eq=False)
class Conditional(Node):
    condition: Node
    then: Node
    otherwise: Node

    def children(self) -> Sequence[Node]:
        return self.condition, self.then, self.otherwise


@dataclass(eq=False)
class Loop(Node):
    """A comprehension, with one variable or two."""

    macro: str
    over: Node
    variables: list[Local]
    condition: Node | None
    transform: Node | None

    def children(self) -> Sequence[Node]:
        return [node for node in (self.over, self.condition, self.transform) if node]


@dataclass(eq=False)
class Bind(Node):
    """`cel.bind`, `optMap` or `optFlatMap`: one name for one value, within `body`."""

    macro: str
    variable: Local
    value: Node
    body: Node

    def children(self) -> Sequence[Node]:
        return self.value, self.body
