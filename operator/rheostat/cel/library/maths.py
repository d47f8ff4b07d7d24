"""Declares the functions of CEL's math extension."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.types import NUMBERS
from rheostat.cel.values import UINT_MAX, UInt

declare = Declarations()

_KINDS = ("double", "int", "uint")


def _declare_extreme(name: str, pick: Callable[[Sequence[Any]], Any], beats: str) -> None:
    """Declares `least` or `greatest`. Any NaN gives NaN, so that an unknown value is not taken as known."""

    def of_values(*numbers: Any) -> Any:
        return math.nan if any(number != number for number in numbers) else pick(numbers)

    def of_list(budget: CostBudget, numbers: Any) -> Any:
        budget.spend(2 * len(numbers))
        if not numbers or not NUMBERS.issuperset(map(values.kind_of, numbers)):
            raise EvalError(f"{name}() needs at least one number, and only numbers")
        return of_values(*values.as_list(budget, numbers))

    for left, right in product(_KINDS, repeat=2):
        if left == right:
            declare.inline(f"{name}({left}, {left}) -> {left}", f"B if B {beats} A or B != B else A")
        else:
            declare.function(f"{name}({left}, {right}) -> dyn", steps=6)(of_values)
    for kind in _KINDS:
        declare.inline(f"{name}({kind}) -> {kind}", "A")
        declare.function(f"{name}(list({kind})) -> {kind}", steps=8)(of_list)


_declare_extreme("math.least", min, "<")
_declare_extreme("math.greatest", max, ">")


def _declare_rounding(name: str, to_whole: Callable[[float], float]) -> None:
    @declare.function(f"math.{name}(double) -> double")
    def rounded(value: float) -> float:
        return math.copysign(to_whole(value), value) if math.isfinite(value) else value


_declare_rounding("ceil", math.ceil)
_declare_rounding("floor", math.floor)
_declare_rounding("trunc", math.trunc)
_declare_rounding("round", lambda value: math.floor(abs(value)) + (abs(value) % 1 >= 0.5))

declare.function("math.isNaN(double) -> bool")(math.isnan)
declare.function("math.isInf(double) -> bool")(math.isinf)
declare.function("math.isFinite(double) -> bool")(math.isfinite)
declare.function("math.abs(double) -> double")(math.fabs)
declare.inline("math.abs(uint) -> uint", "A")


@declare.function("math.abs(int) -> int")
def absolute(value: int) -> int:
    return values.to_int(abs(value))


@declare.function(*(f"math.sign({kind}) -> {kind}" for kind in _KINDS))
def sign(value: Any) -> Any:
    result = (value > 0) - (value < 0)
    if isinstance(value, float):
        return value if math.isnan(value) else float(result)
    return UInt(result) if type(value) is UInt else result


@declare.function(*(f"math.sqrt({kind}) -> double" for kind in _KINDS))
def square_root(value: float) -> float:
    return math.sqrt(value) if value >= 0 else math.nan


for _name, _op in (("bitAnd", "&"), ("bitOr", "|"), ("bitXor", "^")):
    declare.inline(f"math.{_name}(int, int) -> int", f"A {_op} B")
    declare.inline(f"math.{_name}(uint, uint) -> uint", f"to_uint(A {_op} B)", steps=2)
declare.inline("math.bitNot(int) -> int", "~A")
declare.inline("math.bitNot(uint) -> uint", f"to_uint(A ^ {UINT_MAX})", steps=2)


def _shift(count: int) -> int:
    if count < 0:
        raise EvalError("cannot shift by a negative number")
    return min(count, 64)


def _like(original: int, bits: int) -> int:
    """Returns the low 64 bits as a uint if `original` is a uint, and otherwise as a signed int."""
    bits &= UINT_MAX
    return UInt(bits) if type(original) is UInt else bits - (bits >> 63 << 64)


@declare.function("math.bitShiftLeft(int, int) -> int", "math.bitShiftLeft(uint, int) -> uint", steps=5)
def shift_left(value: int, count: int) -> int:
    return _like(value, value << _shift(count))


@declare.function("math.bitShiftRight(int, int) -> int", "math.bitShiftRight(uint, int) -> uint", steps=5)
def shift_right(value: int, count: int) -> int:
    return _like(value, (value & UINT_MAX) >> _shift(count))
