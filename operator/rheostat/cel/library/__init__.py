"""The operators and functions that a rule can call."""

from collections.abc import Sequence

from rheostat.cel.library import containers, conversions, maths, operators, quantities, strings, times
from rheostat.cel.overloads import Overload, Resolution, resolve
from rheostat.cel.types import Type


def _build_table() -> dict[tuple[str, bool], tuple[Overload, ...]]:
    table: dict[tuple[str, bool], tuple[Overload, ...]] = {}
    for module in (conversions, times, containers, maths, operators, quantities, strings):
        for overload in module.declare.overloads:
            key = overload.name, overload.method
            table[key] = (*table.get(key, ()), overload)
    return table


_TABLE = _build_table()
NAMESPACES = frozenset(name.partition(".")[0] for name, _ in _TABLE if "." in name)


def overloads(name: str, method: bool) -> tuple[Overload, ...]:
    return _TABLE.get((name, method), ())


def names(method: bool) -> list[str]:
    return [name for name, is_method in _TABLE if is_method == method and name[0].isalpha()]


def choose(name: str, method: bool, given: Sequence[Type]) -> Resolution:
    return resolve(overloads(name, method), tuple(given))
