"""Declares the functions on lists and optional values. Most list functions come from Kubernetes.

The compiler turns `or` and `orValue` into branches, so their argument is evaluated only when it is needed.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.library import times
from rheostat.cel.limits import CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.runtime import unwrap
from rheostat.cel.types import NUMBERS
from rheostat.cel.values import ABSENT, Optional

declare = Declarations()

_ORDERED = ("int", "double", "uint", "bool", "string", "bytes", "duration", "timestamp")
_ADDERS: dict[str, Callable[[Any, Any], Any]] = {
    "int": lambda left, right: values.to_int(left + right),
    "double": lambda left, right: left + right,
    "uint": lambda left, right: values.to_uint(left + right),
    "duration": times.total,
}


def _sort_keys(budget: CostBudget, items: Sequence[Any]) -> Sequence[Any]:
    """Returns keys that Python orders in the same way as CEL orders the items."""
    budget.spend(2 * len(items))
    kinds = set(map(values.kind_of, items))
    if not kinds <= NUMBERS and (len(kinds) > 1 or not kinds.issubset(_ORDERED)):
        raise EvalError(f"items of type {' and '.join(sorted(kinds))} have no order")
    if kinds & {"string", "bytes"}:
        budget.spend(sum(map(len, items)) >> 8)
    if kinds & {"timestamp", "duration"}:
        budget.spend(5 * len(items))
        return list(map(values.nanos, items))
    return items


@declare.method(*(f"isSorted(list({kind})) -> bool" for kind in _ORDERED), steps=10)
def is_sorted(budget: CostBudget, items: Any) -> bool:
    return all(left <= right for left, right in pairwise(_sort_keys(budget, values.as_list(budget, items))))


def _declare_extreme(name: str, pick: Callable[[Sequence[Any]], Any]) -> None:
    @declare.method(*(f"{name}(list({kind})) -> {kind}" for kind in _ORDERED), steps=10)
    def extreme(budget: CostBudget, items: Any) -> Any:
        items = values.as_list(budget, items)
        keys = _sort_keys(budget, items)
        if not keys:
            raise EvalError(f"an empty list has no {name}()")
        return math.nan if any(key != key for key in keys) else items[keys.index(pick(keys))]


_declare_extreme("min", min)
_declare_extreme("max", max)


def _declare_sum(kind: str, zero: Any) -> None:
    """Declares `sum` for one item type.

    That type decides only the sum of an empty list. Other lists are added by the type of their actual
    items.
    """

    @declare.method(f"sum(list({kind})) -> {kind}", steps=8)
    def total(budget: CostBudget, items: Any) -> Any:
        budget.spend(2 * len(items))
        kinds = set(map(values.kind_of, items))
        if len(kinds) > 1 or not kinds <= _ADDERS.keys():
            raise EvalError(f"cannot add up items of type {' and '.join(sorted(kinds))}")
        if not kinds:
            return zero
        budget.spend(10 * len(items) if "duration" in kinds else 0)
        return reduce(_ADDERS[kinds.pop()], values.as_list(budget, items))


_declare_sum("int", 0)
_declare_sum("double", 0.0)
_declare_sum("uint", values.UInt(0))
_declare_sum("duration", values.Duration(0))


@declare.method("indexOf(list(T), T) -> int", steps=6)
def index_of(budget: CostBudget, items: Any, wanted: Any) -> int:
    budget.spend(3 * len(items))
    numbered = enumerate(values.as_list(budget, items))
    return next((position for position, item in numbered if values.equal(budget, item, wanted)), -1)


@declare.method("lastIndexOf(list(T), T) -> int", steps=8)
def last_index_of(budget: CostBudget, items: Any, wanted: Any) -> int:
    position = index_of(budget, values.as_list(budget, items)[::-1], wanted)
    return position if position < 0 else len(items) - 1 - position


declare.inline("optional.of(T) -> optional(T)", "Optional(A)", steps=2)
declare.inline("hasValue(optional(dyn)) -> bool", "unwrap(A) is not absent", is_method=True, steps=1)
declare.inline(
    "or(optional(T), optional(T)) -> optional(T)", "B if unwrap(A) is absent else A", is_method=True
)
declare.inline("orValue(optional(T), T) -> T", "B if unwrap(A) is absent else unwrap(A)", is_method=True)


@declare.function("optional.none() -> optional(nothing)")
def none() -> Optional:
    return Optional(ABSENT)


@declare.function("optional.ofNonZeroValue(T) -> optional(T)", steps=6)
def of_non_zero(value: Any) -> Optional:
    is_time = values.kind_of(value) in ("duration", "timestamp")
    return Optional(value if (values.nanos(value) if is_time else value) else ABSENT)


@declare.method("value(optional(T)) -> T")
def value_of(optional: Any) -> Any:
    if unwrap(optional) is ABSENT:
        raise EvalError("the optional has no value")
    return optional.value


@declare.method("first(list(T)) -> optional(T)")
def first(budget: CostBudget, items: Any) -> Optional:
    return Optional(values.as_list(budget, items)[0] if items else ABSENT)


@declare.method("last(list(T)) -> optional(T)")
def last(budget: CostBudget, items: Any) -> Optional:
    return Optional(values.as_list(budget, items)[-1] if items else ABSENT)
