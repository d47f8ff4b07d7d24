"""Declares Kubernetes' quantity functions, for values such as `quantity('500m')` and `quantity('2Gi')`."""

import math
import re
from fractions import Fraction
from typing import Any

from rheostat.cel.errors import EvalError, Malformed
from rheostat.cel.overloads import Declarations
from rheostat.cel.values import INT_MAX, INT_MIN, NANO, Quantity

declare = Declarations()

_QUANTITY = re.compile(
    r"([+-]?)(\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:([KMGTPE])i|([numkMGTPE]?)|[eE]([+-]?\d{1,2}))", re.ASCII
)
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@declare.function("quantity(string) -> quantity", steps=50)
def parse_quantity(text: str) -> Quantity:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise Malformed("not a quantity; write one like '500m', '2' or '1.5Gi'")
    sign, number, binary, decimal, exponent = match.groups()
    if binary:
        size = min(Fraction(number) * 1024 ** ("KMGTPE".index(binary) + 1), Fraction(INT_MAX))
    else:
        size = Fraction(number) * Fraction(10) ** (int(exponent) if exponent else _EXPONENTS[decimal])
    count = math.ceil(size * NANO)  # Kubernetes rounds away from zero.
    return Quantity(-count if sign == "-" else count)


@declare.function("isQuantity(string) -> bool", steps=6)
def is_quantity(text: str) -> bool:
    return _QUANTITY.fullmatch(text) is not None


def _nanos(amount: Any) -> int:
    count: int = amount.nanos if isinstance(amount, Quantity) else amount * NANO
    return count


@declare.method("isInteger(quantity) -> bool")
def is_integer(quantity: Quantity) -> bool:
    return quantity.nanos % NANO == 0 and INT_MIN <= quantity.nanos // NANO <= INT_MAX


@declare.method("asInteger(quantity) -> int")
def as_integer(quantity: Quantity) -> int:
    if not is_integer(quantity):
        raise EvalError("the quantity is not an int; use asApproximateFloat()")
    return quantity.nanos // NANO


@declare.method("asApproximateFloat(quantity) -> double")
def as_double(quantity: Quantity) -> float:
    return quantity.nanos / NANO


@declare.function("sign(quantity) -> int")
@declare.method("sign(quantity) -> int", "compareTo(quantity, quantity) -> int")
def compare(left: Quantity, right: Any = 0) -> int:
    return (left.nanos > _nanos(right)) - (left.nanos < _nanos(right))


@declare.method("add(quantity, quantity) -> quantity", "add(quantity, int) -> quantity")
def add(left: Quantity, right: Any) -> Quantity:
    return Quantity(left.nanos + _nanos(right))


@declare.method("sub(quantity, quantity) -> quantity", "sub(quantity, int) -> quantity")
def subtract(left: Quantity, right: Any) -> Quantity:
    return Quantity(left.nanos - _nanos(right))


declare.inline("isGreaterThan(quantity, quantity) -> bool", "nanos(A) > nanos(B)", is_method=True, steps=3)
declare.inline("isLessThan(quantity, quantity) -> bool", "nanos(A) < nanos(B)", is_method=True, steps=3)
