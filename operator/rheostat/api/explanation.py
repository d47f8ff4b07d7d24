"""Defines the answer to `rheostat explain`, which has the same form for every kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Cell = str | int | float | bool | None


@dataclass(frozen=True)
class Explanation:
    """Says why a policy decided as it did."""

    summary: Sequence[str]
    """These few sentences say what was decided, by which rule, and what holds the decision back."""
    tables: Mapping[str, Sequence[Mapping[str, Cell]]] = field(default_factory=dict)
    """This maps each table's title to its rows. Column names are camelCase, and None means unknown."""


def sentence(clause: str) -> str:
    """Turns a status message or a reason into a sentence of a summary."""
    return f"{clause[:1].upper()}{clause[1:]}."
