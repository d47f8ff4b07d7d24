"""Optional values. The compiler turns `or` and `orValue` into branches, so their argument is lazy."""

from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import Meter
from rheostat.cel.overloads import Declarations
from rheostat.cel.runtime import unwrap
from rheostat.cel.values import ABSENT, Optional

declare = Declarations()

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
def first(meter: Meter, items: Any) -> Optional:
    return Optional(values.as_list(meter, items)[0] if items else ABSENT)


@declare.method("last(list(T)) -> optional(T)")
def last(meter: Meter, items: Any) -> Optional:
    return Optional(values.as_list(meter, items)[-1] if items else ABSENT)
