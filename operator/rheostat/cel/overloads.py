"""Declares the overloads of CEL functions, and finds the overload that matches a call.

One declaration gives the checker, the compiler and the error messages all that they need:

    @declare.method("charAt(string, int) -> string")
    def char_at(text: str, index: int) -> str: ...

In a signature, T stands for any one type. `steps` is the fixed cost of a call. A function whose work grows
with its arguments takes `budget` as its first parameter, and charges that work to it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from rheostat.cel import types
from rheostat.cel.emitter import Emitter
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.types import DYN, NOTHING, Type
from rheostat.cel.values import kind_of

_F = TypeVar("_F", bound=Callable[..., Any])
_Validator = Callable[[CostBudget, str], object]
_ANY = Type("T")


@dataclass(frozen=True, eq=False)
class Overload:
    """Holds one signature of a function or operator, with its implementation and its fixed cost."""

    name: str
    method: bool
    params: tuple[Type, ...]
    result: Type
    steps: int = 0
    body: Callable[..., Any] | None = None
    inline: str | None = None  # This Python expression over A and B is used if there is no body.
    validate: _Validator | None = None  # This checks a literal second argument at compile time.

    @cached_property
    def takes_budget(self) -> bool:
        code = getattr(self.body, "__code__", None)
        return code is not None and code.co_varnames[:1] == ("budget",)

    @cached_property
    def function(self) -> Callable[..., Any]:
        """Returns the implementation as a Python function, which for an inline overload is compiled here."""
        if self.body:
            return self.body
        emitter = Emitter()
        emitter.emit(f"def function(a, b=None): return {self.inline}", A="a", B="b", R="r")
        return emitter.finish("function")

    @cached_property
    def compared_text(self) -> int | None:
        """Returns the position of the argument whose length sets the cost of an inline text comparison."""
        kinds = [param.kind for param in self.params]
        texts = [position for position, kind in enumerate(kinds) if kind in ("string", "bytes")]
        return texts[-1] if self.inline and texts and len(kinds) == 2 else None

    def __str__(self) -> str:
        params = list(map(str, self.params))
        receiver = f"{params.pop(0)}." if self.method else ""
        return f"{receiver}{self.name}({', '.join(params)})"


class Declarations:
    """Collects the overloads of one library module, in the order in which they are declared."""

    def __init__(self) -> None:
        self.overloads: list[Overload] = []

    def function(self, *signatures: str, steps: int = 3) -> Callable[[_F], _F]:
        """Returns a decorator that declares a global function or an operator."""
        return partial(self._declare_body, signatures, False, steps=steps)

    def method(
        self, *signatures: str, steps: int = 3, validate: _Validator | None = None
    ) -> Callable[[_F], _F]:
        """Returns a decorator that declares a method. The first parameter of a signature is the receiver."""
        return partial(self._declare_body, signatures, True, steps=steps, validate=validate)

    def inline(self, signature: str, expression: str, *, is_method: bool = False, steps: int = 0) -> None:
        """Declares an overload that compiles to a Python expression, which saves a call.

        The expression reads its arguments as A and B, and may use R as a temporary variable.
        """
        self._declare(signature, is_method, inline=expression, steps=steps)

    def _declare_body(self, signatures: Sequence[str], is_method: bool, body: _F, **details: Any) -> _F:
        for signature in signatures:
            self._declare(signature, is_method, body=body, **details)
        return body

    def _declare(self, signature: str, is_method: bool, **details: Any) -> None:
        call, returned = signature.split(" -> ")
        name, _, params = call[:-1].partition("(")
        parsed = tuple(types.parse(text, internal=True) for text in re.findall(r"\w+(?:\(.*?\)+)?", params))
        result = types.parse(returned, internal=True)
        self.overloads.append(Overload(name, is_method, parsed, result, **details))


class Resolution(NamedTuple):
    """Holds the overloads that may match a call, whether one surely does, and the type of the result."""

    overloads: Sequence[Overload]
    certain: bool
    result: Type


@lru_cache(maxsize=1024)
def resolve(candidates: tuple[Overload, ...], given: tuple[Type, ...]) -> Resolution:
    """Returns the first overload that surely matches the types or, if there is none, all that might."""
    possible: dict[Overload, Type] = {}
    for overload in candidates:
        if len(overload.params) != len(given):
            continue
        bound: list[Type] = []
        fits = [accepts(param, arg, bound) for param, arg in zip(overload.params, given, strict=True)]
        common: Type | None = NOTHING
        for binding in bound:
            common = common and types.join(common, binding)
        if None in fits or common is None:
            continue
        possible[overload] = _substitute(overload.result, common)
        if all(fits):
            return Resolution((overload,), True, possible[overload])
    results = set(possible.values())
    return Resolution(tuple(possible), False, results.pop() if len(results) == 1 else DYN)


def accepts(param: Type, given: Type, bound: list[Type] | None = None) -> bool | None:
    """Returns True if every value of `given` fits `param`, False if some might, and None if none can.

    Each type that is matched against T is appended to `bound`.
    """
    if param == _ANY and bound is not None:
        bound.append(given)
    if param in (DYN, _ANY) or given in (NOTHING, param):
        return True
    if given == DYN:
        for inner in param.params:
            accepts(inner, DYN, bound)
        return False
    if param.name != given.name or not param.params or not given.params:
        return None
    fits = [accepts(*pair, bound) for pair in zip(param.params, given.params, strict=True)]
    return None if None in fits else all(fits)


def _substitute(result: Type, bound: Type) -> Type:
    if result == _ANY:
        return bound
    return Type(result.name, *(_substitute(param, bound) for param in result.params))


@lru_cache(maxsize=1024)
def dispatcher(name: str, candidates: tuple[Overload, ...]) -> Callable[..., Any]:
    """Returns a function that selects an overload by the types of its arguments, and calls it."""
    chosen: dict[tuple[type, ...], Overload] = {}

    def pick(args: tuple[Any, ...]) -> Overload:
        kinds = list(map(kind_of, args))
        for overload in candidates:
            pairs = zip(overload.params, kinds, strict=True)
            if all(param.kind in (kind, "dyn", "T") for param, kind in pairs):
                return overload
        raise EvalError(f"'{name}' does not apply to ({', '.join(kinds)})")

    def dispatch(budget: CostBudget, *args: Any) -> Any:
        classes = tuple(map(type, args))
        overload = chosen.get(classes)
        if overload is None:
            try:
                overload = chosen[classes] = pick(args)
            except Exception:
                budget.spend(10 + 6 * len(candidates))
                raise
        if overload.compared_text is not None:
            budget.spend(len(args[overload.compared_text]) >> 8)
        return overload.function(budget, *args) if overload.takes_budget else overload.function(*args)

    return dispatch
