"""Declares the operators for arithmetic, comparison and membership, and `size`."""

from itertools import product
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.values import ABSENT, UInt

declare = Declarations()

declare.inline("!(bool) -> bool", "not A")
declare.inline("-(double) -> double", "-A")
declare.inline("-(int) -> int", "R if int_min <= (R := -A) <= int_max else overflow()")

for _op in "+-*":
    # A JSON input can hold an int with thousands of digits, which is slow to multiply.
    _fits = "int_min <= A <= int_max and " if _op == "*" else ""
    declare.inline(f"{_op}(double, double) -> double", f"A {_op} B")
    declare.inline(
        f"{_op}(int, int) -> int", f"R if {_fits}int_min <= (R := A {_op} B) <= int_max else overflow()"
    )
    declare.inline(f"{_op}(uint, uint) -> uint", f"to_uint(A {_op} B)", steps=2)

declare.inline("/(double, double) -> double", "A / B if B else divide_by_zero(A, B)")

# As in other CEL implementations, an int is converted to compare it with a double: 2**63 - 1 equals 2.0**63.
for _op in ("<", "<=", ">", ">=", "==", "!="):
    for _kind in ("double", "int", "string", "uint", "bool", "bytes"):
        declare.inline(f"{_op}({_kind}, {_kind}) -> bool", f"A {_op} B")
    for _whole in ("int", "uint"):
        declare.inline(f"{_op}(double, {_whole}) -> bool", f"A {_op} float(B)")
        declare.inline(f"{_op}({_whole}, double) -> bool", f"float(A) {_op} B")
    for _pair in ("int, uint", "uint, int"):
        declare.inline(f"{_op}({_pair}) -> bool", f"A {_op} B")
    for _kind in ("timestamp", "duration"):
        declare.inline(f"{_op}({_kind}, {_kind}) -> bool", f"nanos(A) {_op} nanos(B)", steps=10)

# Python's `==` matches CEL's if one side is a string, and `is` does if one side is a bool or null.
for (_op, _identity), _shape in product((("==", "is"), ("!=", "is not")), ("dyn, {}", "{}, dyn")):
    declare.inline(f"{_op}({_shape.format('string')}) -> bool", f"A {_op} B")
    for _kind in ("bool", "null_type"):
        declare.inline(f"{_op}({_shape.format(_kind)}) -> bool", f"A {_identity} B")

declare.function("==(dyn, dyn) -> bool")(values.equal)


@declare.function("!=(dyn, dyn) -> bool")
def differ(budget: CostBudget, left: Any, right: Any) -> bool:
    return not values.equal(budget, left, right)


@declare.function("/(int, int) -> int")
def divide(left: int, right: int) -> int:
    if right == 0:
        raise EvalError("division by zero")
    quotient = abs(values.to_int(left)) // abs(right)
    return values.to_int(quotient if (left < 0) == (right < 0) else -quotient)


@declare.function("%(int, int) -> int")
def remainder(left: int, right: int) -> int:
    return values.to_int(left - right * divide(left, right))


@declare.function("/(uint, uint) -> uint")
def divide_unsigned(left: int, right: int) -> UInt:
    if right == 0:
        raise EvalError("division by zero")
    return UInt(left // right)


@declare.function("%(uint, uint) -> uint", steps=5)
def remainder_unsigned(left: int, right: int) -> UInt:
    return UInt(left - right * divide_unsigned(left, right))


@declare.function("+(string, string) -> string", "+(bytes, bytes) -> bytes")
def concatenate(budget: CostBudget, left: Any, right: Any) -> Any:
    budget.build_text(len(left) + len(right))
    return left + right


@declare.function("+(list(T), list(T)) -> list(T)")
def concatenate_lists(budget: CostBudget, left: Any, right: Any) -> list[Any]:
    budget.build_list(len(left) + len(right))
    return [*values.as_list(budget, left), *values.as_list(budget, right)]


declare.inline("in(string, map(dyn, dyn)) -> bool", "A in B")


@declare.function("in(dyn, map(dyn, dyn)) -> bool")
def in_map(budget: CostBudget, key: Any, mapping: Any) -> bool:
    return values.find(budget, mapping, key) is not ABSENT


@declare.function("in(dyn, list(dyn)) -> bool")
def in_list(budget: CostBudget, item: Any, items: Any) -> bool:
    if type(item) is str:
        budget.spend(len(items) * (1 + (len(item) >> 6)) // 4)
        return item in items
    budget.spend(3 * len(items))
    return any(values.equal(budget, item, other) for other in items)


for _sized in ("list(dyn)", "string", "map(dyn, dyn)", "bytes"):
    declare.inline(f"size({_sized}) -> int", "len(A)")
    declare.inline(f"size({_sized}) -> int", "len(A)", is_method=True)
