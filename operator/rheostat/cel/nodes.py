"""Defines the syntax tree. The parser builds it, the checker adds types, and the compiler reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rheostat.cel.errors import Span
from rheostat.cel.overloads import Overload
from rheostat.cel.types import DYN, Type


@dataclass(eq=False)
class Node:
    """Represents any expression. The parser sets `depth`, and the checker sets `type`."""

    span: Span
    type: Type = field(default=DYN, init=False)
    depth: int = field(default=1, init=False)

    def children(self) -> Sequence["Node"]:
        return ()


@dataclass(eq=False)
class Local:
    """Represents a name that the rule itself defines. Its `value`, if any, is computed on first use."""

    name: str
    type: Type = DYN
    value: Node | None = None


@dataclass(eq=False)
class Literal(Node):
    """Represents a constant, such as `1.5` or `'text'`."""

    value: object


@dataclass(eq=False)
class Name(Node):
    """Refers to a binding or, if the checker sets `local`, to a name that the rule defines.

    A name with a leading dot is `rooted`, and never refers to a local.
    """

    name: str
    rooted: bool = False
    local: Local | None = None


@dataclass(eq=False)
class Access(Node):
    """Represents `a.b` (dotted) or `a[b]`, or their optional forms `a.?b` and `a[?b]`."""

    operand: Node
    key: Node
    dotted: bool
    optional: bool

    def children(self) -> Sequence[Node]:
        return self.operand, self.key

    @property
    def field_name(self) -> str | None:
        """Returns the key if it is a string literal, and otherwise None."""
        key = self.key
        return key.value if isinstance(key, Literal) and isinstance(key.value, str) else None


@dataclass(eq=False)
class Has(Node):
    """Represents `has(a.b)`."""

    access: Access

    def children(self) -> Sequence[Node]:
        return (self.access,)


@dataclass(eq=False)
class Call(Node):
    """Represents a call of an operator, a function or a method. A method's receiver is the first argument.

    If the static types select one overload, `certain` is true and `overloads` holds only that one.
    Otherwise the types of the values select among `overloads` at run time.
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
    """Holds an item of a map, or of a list if `key` is None. An optional item with no value is left out."""

    key: Node | None
    value: Node
    optional: bool


@dataclass(eq=False)
class Collection(Node):
    """Represents a list literal or a map literal."""

    entries: list[Entry]
    is_map: bool

    def children(self) -> Sequence[Node]:
        return [node for entry in self.entries for node in (entry.key, entry.value) if node]


@dataclass(eq=False)
class Logic(Node):
    """Represents a whole chain of `&&` or of `||`, so that a long chain does not make the tree deep."""

    operator: str
    operands: list[Node]

    def children(self) -> Sequence[Node]:
        return self.operands


@dataclass(eq=False)
class Conditional(Node):
    """Represents `condition ? then : otherwise`."""

    condition: Node
    then: Node
    otherwise: Node

    def children(self) -> Sequence[Node]:
        return self.condition, self.then, self.otherwise


@dataclass(eq=False)
class Loop(Node):
    """Represents a comprehension, such as `all` or `map`, with one or two loop variables."""

    macro: str
    over: Node
    variables: list[Local]
    condition: Node | None
    transform: Node | None

    def children(self) -> Sequence[Node]:
        return [node for node in (self.over, self.condition, self.transform) if node]


@dataclass(eq=False)
class Bind(Node):
    """Represents `cel.bind`, `optMap` or `optFlatMap`, which give a value a name within `body`."""

    macro: str
    variable: Local
    value: Node
    body: Node

    def children(self) -> Sequence[Node]:
        return self.value, self.body
