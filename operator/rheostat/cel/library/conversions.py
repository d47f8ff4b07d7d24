"""Declares the conversions between types, and the base64 functions."""

import math
import re
from base64 import b64decode, b64encode
from typing import Any

from rheostat.cel import values
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.values import TypeValue, UInt

declare = Declarations()

# These are stricter than Python's int() and float(), which accept spaces, underscores and non-ASCII digits.
_WHOLE = re.compile(r"([+-]?)0*+([0-9]*+)")
_DOUBLE = re.compile(r"[+-]?(([0-9]++\.?[0-9]*+|\.[0-9]++)(e[+-]?[0-9]++)?|inf|infinity|nan)", re.I | re.A)
_BOOLS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}

for _kind in ("double", "int", "uint", "string", "bytes", "bool", "timestamp", "duration"):
    declare.inline(f"{_kind}({_kind}) -> {_kind}", "A")
declare.inline("double(int) -> double", "float(A)")
declare.inline("double(uint) -> double", "float(A)")
declare.inline("uint(int) -> uint", "to_uint(A)", steps=2)
declare.inline("string(bool) -> string", "'true' if A else 'false'")


@declare.function("dyn(dyn) -> dyn", steps=0)
def to_dyn(value: Any) -> Any:
    return value


@declare.function("type(dyn) -> type")
def type_of(value: Any) -> TypeValue:
    return TypeValue(values.kind_of(value))


@declare.function("int(uint) -> int")
def int_from_uint(value: int) -> int:
    return values.to_int(int(value))


@declare.function("int(double) -> int")
def int_from_double(value: float) -> int:
    if not -(2.0**63) < value < 2.0**63:
        raise EvalError("the double is out of range for an int")
    return int(value)


@declare.function("uint(double) -> uint")
def uint_from_double(value: float) -> UInt:
    if not 0 <= value < 2.0**64:
        raise EvalError("the double is out of range for a uint")
    return UInt(value)


def _whole(budget: CostBudget, text: str) -> int:
    budget.scan(len(text))
    match = _WHOLE.fullmatch(text)
    if not match or text == match[1]:
        raise EvalError("the string is not a whole number")
    return int(match[1] + (match[2][:21] or "0"))


@declare.function("int(string) -> int", steps=8)
def int_from_string(budget: CostBudget, text: str) -> int:
    return values.to_int(_whole(budget, text))


@declare.function("uint(string) -> uint", steps=8)
def uint_from_string(budget: CostBudget, text: str) -> UInt:
    return values.to_uint(_whole(budget, text))


@declare.function("double(string) -> double", steps=8)
def double_from_string(budget: CostBudget, text: str) -> float:
    budget.scan(len(text))
    if not _DOUBLE.fullmatch(text):
        raise EvalError("the string is not a number")
    return float(text)


@declare.function("bool(string) -> bool")
def bool_from_string(text: str) -> bool:
    if text not in _BOOLS:
        raise EvalError("the string is neither 'true' nor 'false'")
    return _BOOLS[text]


@declare.function("string(int) -> string", "string(uint) -> string")
def string_from_whole(value: int) -> str:
    return str(int(value)) if abs(value) <= values.UINT_MAX else values.overflow()


@declare.function("string(double) -> string", steps=8)
def string_from_double(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return repr(float(value)).removesuffix(".0").replace("inf", "Infinity")


@declare.function("string(bytes) -> string")
def string_from_bytes(budget: CostBudget, data: bytes) -> str:
    budget.build_text(len(data))
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvalError("the bytes are not UTF-8") from None


@declare.function("bytes(string) -> bytes")
def bytes_from_string(budget: CostBudget, text: str) -> bytes:
    budget.scan(len(text))
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise EvalError("the string is not valid Unicode") from None
    budget.build_text(len(data))
    return data


@declare.function("base64.encode(bytes) -> string", steps=5)
def encode_base64(budget: CostBudget, data: bytes) -> str:
    budget.build_text((len(data) + 2) // 3 * 4)
    return b64encode(data).decode()


@declare.function("base64.decode(string) -> bytes", steps=8)
def decode_base64(budget: CostBudget, text: str) -> bytes:
    budget.build_text(len(text))
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise EvalError("the string is not base64") from None
