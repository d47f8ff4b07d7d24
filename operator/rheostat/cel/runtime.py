"""Provides the helpers that compiled code calls. That code has `NAMES` in place of Python's builtins.

The `coerce` functions check Python values against their declared types. `export` and `public_error` convert
a result or an error for the caller. The rest implement the general cases of indexing and looping.
"""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError, excerpt
from rheostat.cel.limits import MAX_NESTING, CostBudget, LimitExceeded
from rheostat.cel.types import DYN, Type
from rheostat.cel.values import ABSENT, Optional, kind_of

# Compiled rules let Python raise these errors, which is faster than testing for them first.
ERRORS = (EvalError, LookupError, TypeError, ValueError, ArithmeticError)
FATAL_ERRORS = (*ERRORS, LimitExceeded, RecursionError)
PLAIN = frozenset({bool, int, float, str, bytes, type(None)})


def coerce(value: Any, expected: Type, where: str) -> Any:
    """Returns a value as its declared type, or raises EvalError. An int converts to a double or a uint."""
    kind = kind_of(value)
    if kind == "int" and expected.kind in _FROM_INT:
        return _FROM_INT[expected.kind](value)
    if kind != expected.kind and expected != DYN:
        raise EvalError(f"{where} should be of type {expected}, not {kind}")
    return value


_FROM_INT: dict[str, Any] = {"int": values.to_int, "uint": values.to_uint, "double": float}


def coerce_contents(budget: CostBudget, value: Any, expected: Type) -> Any:
    """Returns a copy of a list or map with every item coerced, for code that cannot see static types."""
    value = coerce(value, expected, "an item")
    if not expected.params or expected.kind == "optional":
        return value
    budget.spend(4 + 4 * len(value) * len(expected.params))
    if expected.kind == "list":
        return [coerce_contents(budget, item, expected.params[0]) for item in values.as_list(budget, value)]
    key_type, value_type = expected.params
    return {
        coerce(key, key_type, "a key") if key_type.kind == "uint" else key: coerce_contents(
            budget, item, value_type
        )
        for key, item in value.items()
    }


def coerce_result(budget: CostBudget, value: Any, allowed: tuple[Type, ...]) -> Any:
    """Coerces a result whose type the checker could not know to one of the types that the caller allows."""
    kind = kind_of(value)
    fitting = [option for option in allowed if option.kind == kind]
    fitting += [option for option in allowed if kind == "int" and option.kind in _FROM_INT]
    for option in fitting:
        try:
            return coerce_contents(budget, value, option)
        except EvalError:
            if option is fitting[-1]:
                raise
    raise EvalError(f"the result should be of type {' or '.join(map(str, allowed))}, not {kind}")


def export(budget: CostBudget, value: Any, depth: int = 0) -> Any:
    """Returns a copy of a value that is made of plain Python types.

    The copy is charged to the budget, because a small value with shared parts can expand to a huge one.
    """
    kind = kind_of(value)
    if kind in ("string", "bytes"):
        budget.scan(len(value))
    if kind not in ("list", "map", "optional"):
        return value if type(value) in PLAIN else _export_scalar(budget, kind, value)
    if depth >= MAX_NESTING:
        raise LimitExceeded(f"the result nests deeper than {MAX_NESTING} levels")
    budget.spend(4)
    if kind == "optional":
        return None if value.value is ABSENT else export(budget, value.value, depth + 1)
    budget.spend(len(value) * (2 if kind == "list" else 5))
    if kind == "list":
        return [export(budget, item, depth + 1) for item in values.as_list(budget, value)]
    plain = {export(budget, key): export(budget, item, depth + 1) for key, item in values.entries(value)}
    if len(plain) != len(value):
        raise EvalError("a Python dict cannot hold both true and 1, or both false and 0, as keys")
    return plain


def _export_scalar(budget: CostBudget, kind: str, value: Any) -> Any:
    budget.spend(8)
    match kind:
        case "uint":
            return int(value)
        case "timestamp":
            return to_datetime(value)
        case "duration":
            return timedelta(microseconds=values.nanos(value) // 1000)
        case "quantity":
            return value.nanos / values.NANO
        case "type":
            return value.name
    return value


def to_datetime(timestamp: Any) -> datetime:
    return (values.EPOCH + timedelta(microseconds=values.nanos(timestamp) // 1000)).astimezone(UTC)


def public_error(error: BaseException, sources: tuple[str, ...]) -> EvalError:
    """Converts an error to an EvalError that does not quote the bindings.

    The message names a missing key only if that key appears in the rule's own source.
    """
    match error:
        case EvalError():
            return EvalError(str(error), error.missing_key)
        case KeyError(args=[key]):
            spelt = isinstance(key, (str, int)) and any(str(key) in source for source in sources)
            return EvalError(f"no such key: {excerpt(repr(key))}" if spelt else "no such key", key)
        case LimitExceeded():
            return EvalError(str(error))
        case RecursionError():
            return EvalError("a value nests too deeply")
        case ArithmeticError():
            return EvalError("a value is out of range")
    return EvalError("a value is not of the type that the rule needs")


def divide_by_zero(dividend: float, zero: float) -> float:
    """Returns the infinity or NaN that IEEE 754 specifies, where Python would raise an error."""
    return dividend * math.copysign(math.inf, zero)


def lookup(budget: CostBudget, container: Any, key: Any) -> Any:
    """Implements `container[?key]` for values of any type, and returns the value or ABSENT."""
    kind = kind_of(container)
    if kind == "map":
        return values.find(budget, container, key)
    if kind == "optional":
        return ABSENT if container.value is ABSENT else lookup(budget, container.value, key)
    if kind != "list":
        raise EvalError(f"a value of type {kind} has no fields or items")
    key_kind = kind_of(key)
    if key_kind not in ("int", "uint") and not (key_kind == "double" and key.is_integer()):
        raise EvalError(f"a list index must be a whole number; this one is of type {key_kind}")
    return values.as_list(budget, container)[int(key)] if 0 <= key < len(container) else ABSENT


def index(budget: CostBudget, container: Any, key: Any) -> Any:
    """Implements `container[key]` for values of any type."""
    value = lookup(budget, container, key)
    if type(container) is Optional:
        return Optional(value)
    if value is ABSENT:
        raise KeyError(key) if kind_of(container) == "map" else EvalError("the list index is out of range")
    return value


def unwrap(value: Any) -> Any:
    if type(value) is not Optional:
        raise EvalError(f"expected an optional, not a value of type {kind_of(value)}")
    return value.value


def iterate(budget: CostBudget, container: Any, pairs: bool, steps: int) -> Iterable[Any]:
    """Returns the items of a loop. It charges for all of them first, so that a huge loop fails at once."""
    kind = kind_of(container)
    if kind not in ("list", "map"):
        raise EvalError(f"cannot loop over a value of type {kind}")
    budget.spend(5 + len(container) * (steps + (kind == "map")))
    if kind == "list":
        items = values.as_list(budget, container)
        return enumerate(items) if pairs else items
    return values.entries(container) if pairs else (key for key, _ in values.entries(container))


def merge(budget: CostBudget, mapping: dict[Any, Any], addition: Any) -> None:
    if kind_of(addition) != "map":
        raise EvalError(f"transformMapEntry needs a map, not a value of type {kind_of(addition)}")
    budget.spend(8 * len(addition))
    for key, value in values.entries(addition):
        values.insert(budget, mapping, key, value)


_FUNCTIONS: list[Callable[..., Any]] = [
    *(bool, bytes, dict, float, int, len, list, str, type, type(None), isinstance, BaseException),
    *(divide_by_zero, index, iterate, lookup, merge, unwrap, CostBudget, Optional),
    *(coerce, coerce_contents, coerce_result, export, public_error),
    *(values.insert, values.nanos, values.overflow, values.to_uint),
]
NAMES: dict[str, Any] = {
    **{function.__name__: function for function in _FUNCTIONS},
    "absent": ABSENT,
    "errors": ERRORS,
    "fatal_errors": FATAL_ERRORS,
    "list_classes": frozenset({list, tuple, set, frozenset}),
    "plain": PLAIN,
    "int_min": values.INT_MIN,
    "int_max": values.INT_MAX,
}
