"""Defines CEL's static types, and parses and combines them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from rheostat.cel.errors import suggest

_MAX_SIZE = 64


class Type:
    """Describes a static type. Types are immutable, and two types with the same structure are equal."""

    __slots__ = ("_hash", "fields", "kind", "name", "params", "size")

    def __init__(self, name: str, *params: "Type") -> None:
        if sum(param.size for param in params) > _MAX_SIZE:
            params = (DYN,) * len(params)  # Nested bindings could otherwise double the size at each level.
        self.name = name
        self.kind = name  # This is what CEL's type() returns at run time.
        self.params: tuple[Type, ...] = params
        self.fields: dict[str, Type] | None = None
        self.size: int = 1 + sum(param.size for param in params)
        self._hash = hash((name, params))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Type)
            and self._hash == other._hash
            and (self.name, self.params, self.fields) == (other.name, other.params, other.fields)
        )

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.params))})" if self.params else self.name


TypeLike: TypeAlias = str | Type


class Struct(Type):
    """Describes a type with named fields, so that a misspelt field is refused. Its value is a plain dict."""

    __slots__ = ()

    def __init__(self, name: str, fields: Mapping[str, TypeLike]) -> None:
        super().__init__(name)
        self.kind = "map"
        self.fields = {field: resolve(declared) for field, declared in fields.items()}
        self._hash = hash((name, frozenset(self.fields.items())))


BOOL, DOUBLE, DYN, INT = map(Type, ("bool", "double", "dyn", "int"))
NULL, STRING, UINT = map(Type, ("null_type", "string", "uint"))
NOTHING = Type("nothing")  # This is the item type of an empty list. It joins with any other type.

NUMBERS = frozenset({"int", "uint", "double"})
KEYS = frozenset({"int", "uint", "bool", "string", "dyn"})
_NEVER_NULL = NUMBERS | {"bool", "string", "bytes"}

_DECLARABLE = {
    **dict.fromkeys(("bool", "bytes", "double", "duration", "dyn", "int", "null_type"), 0),
    **dict.fromkeys(("string", "timestamp", "uint"), 0),
    "list": 1,
    "map": 2,
}
_INTERNAL = {**_DECLARABLE, "optional": 1, "quantity": 0, "type": 0, "nothing": 0, "T": 0}


def list_of(item: TypeLike) -> Type:
    """Returns the type of a list with items of the given type."""
    return Type("list", resolve(item))


def map_of(key: TypeLike, value: TypeLike) -> Type:
    """Returns the type of a map with keys and values of the given types."""
    return Type("map", resolve(key), resolve(value))


def optional_of(value: Type) -> Type:
    return Type("optional", value)


def resolve(declared: TypeLike) -> Type:
    """Returns the Type for a declaration. A misspelt type is the caller's fault, and raises ValueError."""
    return declared if isinstance(declared, Type) else parse(declared)


@lru_cache(maxsize=512)
def parse(text: str, *, internal: bool = False) -> Type:
    """Parses a type such as `list(double)`. With `internal`, it also accepts the library's own types."""
    tokens = re.findall(r"\w+|\S", text)[::-1]
    try:
        parsed = _take(tokens, _INTERNAL if internal else _DECLARABLE)
        if tokens:
            raise ValueError(f"unexpected '{tokens[-1]}'")
    except ValueError as error:
        raise ValueError(f"{text!r} is not a CEL type: {error}") from None
    return parsed


def _take(tokens: list[str], arities: Mapping[str, int]) -> Type:
    name = tokens.pop() if tokens else ""
    name = "null_type" if name == "null" else name
    if name not in arities:
        raise ValueError(suggest(name, arities, "the types are"))
    if not arities[name] or tokens[-1:] != ["("]:
        return Type(name, *[DYN] * arities[name])
    tokens.pop()
    params = []
    for closer in "," * (arities[name] - 1) + ")":
        params.append(_take(tokens, arities))
        if not tokens or tokens.pop() != closer:
            raise ValueError(f"expected '{closer}'")
    return Type(name, *params)


def join(left: Type, right: Type) -> Type | None:
    """Returns the narrowest type that holds values of both types, or None if mixing them is a mistake."""
    if left == right or right == NOTHING:
        return left
    if left == NOTHING:
        return right
    if DYN in (left, right):
        return DYN
    if NULL in (left, right):
        return None if {left.kind, right.kind} & _NEVER_NULL else DYN
    if left.name != right.name or not left.params or not right.params:
        return None
    params = [join(*pair) for pair in zip(left.params, right.params, strict=True)]
    return Type(left.name, *filter(None, params)) if all(params) else None


def comparable(left: Type, right: Type) -> bool:
    """Returns whether values of the two types could ever be equal."""
    if left.kind in NUMBERS and right.kind in NUMBERS:
        return True
    if left.kind == right.kind and left.params and right.params:
        return all(map(comparable, left.params, right.params))
    return left.kind == right.kind or join(left, right) is not None


def holds_converted_numbers(container: Type) -> bool:
    """Returns whether a list or map type has doubles or uints inside, which may arrive as Python ints."""
    return container.kind != "optional" and any(
        param in (DOUBLE, UINT) or holds_converted_numbers(param) for param in container.params
    )
