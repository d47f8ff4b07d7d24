"""Defines how CEL values are represented at run time, and implements equality and map keys for them.

Bindings are not converted or copied, so most CEL values are plain Python values. The classes here add what
Python lacks: unsigned integers, nanosecond times, optionals, types and quantities.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, Final, NoReturn

from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.types import KEYS, NUMBERS

INT_MIN, INT_MAX, UINT_MAX = -(2**63), 2**63 - 1, 2**64 - 1
NANO = 10**9
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ABSENT: Final[Any] = object()

_MICROSECOND = timedelta(microseconds=1)


class UInt(int):
    """Marks an integer as a CEL uint."""

    __slots__ = ()


@dataclass(slots=True)
class Timestamp:
    """Holds a point in time as nanoseconds since the Unix epoch."""

    nanos: int


@dataclass(slots=True)
class Duration:
    """Holds a span of time in nanoseconds."""

    nanos: int


@dataclass(slots=True)
class Quantity:
    """Holds a Kubernetes quantity in billionths of its unit."""

    nanos: int


@dataclass(slots=True)
class Optional:
    """Holds a CEL optional. `value` is ABSENT if the optional is empty."""

    value: Any


@dataclass(slots=True)
class TypeValue:
    """Holds a type as a value, such as the result of `type(x)`."""

    kind: str

    @property
    def name(self) -> str:
        return TYPE_NAMES.get(self.kind, self.kind)


class BoolKey(Enum):
    """Replaces a bool key in a map that also has the key 0 or 1, which Python treats as the same key."""

    FALSE = False
    TRUE = True


TYPE_NAMES = {
    **{kind: kind for kind in ("bool", "bytes", "double", "int", "list", "map", "null_type")},
    **{kind: kind for kind in ("string", "type", "uint")},
    "timestamp": "google.protobuf.Timestamp",
    "duration": "google.protobuf.Duration",
    "optional": "optional_type",
    "quantity": "kubernetes.Quantity",
}
_KINDS: dict[type, str] = {
    bool: "bool",
    UInt: "uint",
    int: "int",
    float: "double",
    str: "string",
    bytes: "bytes",
    type(None): "null_type",
    list: "list",
    tuple: "list",
    set: "list",
    frozenset: "list",
    Set: "list",
    dict: "map",
    Mapping: "map",
    datetime: "timestamp",
    Timestamp: "timestamp",
    timedelta: "duration",
    Duration: "duration",
    Quantity: "quantity",
    Optional: "optional",
    TypeValue: "type",
}


def kind_of(value: object) -> str:
    """Returns the name of a value's CEL type without its parameters, such as "list"."""
    cls: type = type(value)
    return _KINDS.get(cls) or _inherited_kind(cls)


@lru_cache(maxsize=64)
def _inherited_kind(cls: type) -> str:
    for base, kind in _KINDS.items():
        if issubclass(cls, base):
            return kind
    raise EvalError(f"a Python {cls.__name__} is not a CEL value")


def overflow() -> NoReturn:
    raise EvalError("integer overflow")


def to_int(value: int) -> int:
    return value if INT_MIN <= value <= INT_MAX else overflow()


def to_uint(value: int) -> UInt:
    return UInt(value) if 0 <= value <= UINT_MAX else overflow()


def nanos(value: datetime | timedelta | Timestamp | Duration | Quantity) -> int:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise EvalError("a datetime needs a time zone to be a timestamp")
        value -= EPOCH
    return value // _MICROSECOND * 1000 if isinstance(value, timedelta) else value.nanos


def equal(budget: CostBudget, left: Any, right: Any) -> bool:
    """Implements CEL's `==`: numbers compare across types, `true` is not 1, and NaN does not equal itself."""
    kind, other = kind_of(left), kind_of(right)
    if kind != other:
        if kind not in NUMBERS or other not in NUMBERS:
            return False
        return float(left) == float(right) if "double" in (kind, other) else bool(left == right)
    if kind in ("list", "map", "optional"):
        return _equal_contents(budget, kind, left, right)
    if kind in ("timestamp", "duration"):
        budget.spend(10)
        return nanos(left) == nanos(right)
    if kind in ("string", "bytes") and len(left) > 256 and len(left) == len(right):
        budget.spend(len(left) >> 8)
    return bool(left == right)


def _equal_contents(budget: CostBudget, kind: str, left: Any, right: Any) -> bool:
    budget.spend(8)
    if kind == "optional":
        if left.value is ABSENT or right.value is ABSENT:
            return left.value is right.value
        return equal(budget, left.value, right.value)
    if len(left) != len(right):
        return False
    if kind == "list":
        budget.spend(3 * len(left))
        pairs: Iterable[tuple[Any, Any]] = zip(as_list(budget, left), as_list(budget, right), strict=True)
    else:
        budget.spend(6 * len(left))
        pairs = ((value, find(budget, right, key)) for key, value in entries(left))
    return all(second is not ABSENT and equal(budget, first, second) for first, second in pairs)


def as_list(budget: CostBudget, items: Any) -> list[Any] | tuple[Any, ...]:
    """Returns the items as a sequence. A set is sorted, so that no decision depends on hash order."""
    if isinstance(items, (list, tuple)):
        return items
    budget.spend(4 * len(items))
    return sorted(items)


def entries(mapping: Mapping[Any, Any]) -> Iterable[tuple[Any, Any]]:
    return ((key.value if type(key) is BoolKey else key, value) for key, value in mapping.items())


def find(budget: CostBudget, mapping: Mapping[Any, Any], key: Any) -> Any:
    """Returns the value for a key, or ABSENT. Unlike Python, it tells `true` from 1 and `false` from 0."""
    kind = kind_of(key)
    if kind == "string":
        if len(key) > 256:
            budget.spend(len(key) >> 8)
        return mapping.get(key, ABSENT)
    if kind != "bool" and kind not in NUMBERS:
        raise EvalError(f"a map key cannot be of type {kind}")
    value = mapping.get(key, ABSENT)
    if value is ABSENT or key not in (0, 1):
        return value
    budget.spend(len(mapping))
    stored = next(stored for stored in mapping if stored == key)
    if (type(stored) is bool) == (kind == "bool"):
        return value
    return mapping.get(BoolKey(key), ABSENT) if kind == "bool" else ABSENT


def insert(budget: CostBudget, mapping: dict[Any, Any], key: Any, value: Any) -> None:
    """Adds an entry to a map that a rule is building, or raises EvalError for an invalid or repeated key."""
    kind = kind_of(key)
    if kind not in KEYS:
        raise EvalError(f"a map key cannot be of type {kind}")
    if find(budget, mapping, key) is not ABSENT:
        raise EvalError("the map has the same key twice")
    if key in mapping:  # One of the two keys is a bool, and the other is an int.
        if kind == "bool":
            key = BoolKey(key)
        else:
            mapping[BoolKey(bool(key))] = mapping.pop(key)
    mapping[key] = value
