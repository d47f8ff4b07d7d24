"""Assembles the table of the operators and functions that a rule can call.

Each module here declares its overloads on its own `declare` object. `rheostat.cel.overloads` shows how.
"""

from collections.abc import Sequence

from rheostat.cel.library import containers, conversions, maths, operators, quantities, strings, times
from rheostat.cel.overloads import Overload, Resolution, resolve
from rheostat.cel.types import Type


def _build_table() -> dict[tuple[str, bool], tuple[Overload, ...]]:
    """Groups the overloads by name and call style. The order matters, because the first match wins."""
    table: dict[tuple[str, bool], tuple[Overload, ...]] = {}
    for module in (conversions, times, containers, maths, operators, quantities, strings):
        for overload in module.declare.overloads:
            key = overload.name, overload.method
            table[key] = (*table.get(key, ()), overload)
    return table


_TABLE = _build_table()
NAMESPACES = frozenset(name.partition(".")[0] for name, _ in _TABLE if "." in name)


def overloads(name: str, method: bool) -> tuple[Overload, ...]:
    """Returns the overloads of the method or the global function with this name."""
    return _TABLE.get((name, method), ())


def names(method: bool) -> list[str]:
    """Returns the names of all methods or of all global functions, without the operators."""
    return [name for name, is_method in _TABLE if is_method == method and name[0].isalpha()]


def choose(name: str, method: bool, given: Sequence[Type]) -> Resolution:
    """Returns the overloads that match a call with arguments of the given types."""
    return resolve(overloads(name, method), tuple(given))
