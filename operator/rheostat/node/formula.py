"""One CEL field of a plugin, and what it means when that has no value."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from rheostat import cel
from rheostat.api.base import Json
from rheostat.api.status import ProblemError, Waiting
from rheostat.node.state import Target
from rheostat.node.view import MEASUREMENTS, USAGES, View

UNKNOWN = "Unknown"


class NoValue(ProblemError):
    def __init__(self, reason: str, message: str, *, absent: bool = False) -> None:
        super().__init__(Waiting(reason, message))
        self.absent = absent
        """The rule read a label, a limit or the like that its subject does not have."""


@dataclass(frozen=True)
class Formula:
    path: str
    program: cel.Program

    def value(self, view: View, target: Target | None = None) -> Any:
        try:
            return self.program.evaluate(view.bindings(target))
        except cel.EvalError as error:
            key = error.missing_key
            if ("forecast", key) in self.program.reads:
                raise self.failure(view, target, f"forecast.{key} is unknown", UNKNOWN) from None
            if key in MEASUREMENTS and not self._is_label(key):
                raise self.failure(view, target, f"{key} is unknown", UNKNOWN) from None
            # `labels.tier == 'batch' || usage > 1` fails on the label, though the usage could have decided.
            if key is not None and self._lacks_usage(view.bindings(target)):
                raise self.failure(view, target, "usage is unknown", UNKNOWN) from None
            raise self.failure(view, target, str(error), absent=key is not None) from None

    def _lacks_usage(self, bindings: Json) -> bool:
        return any(
            "usage" not in reduce(getitem, path[:-1], bindings)
            for path in self.program.reads
            if path in USAGES
        )

    def _is_label(self, key: str) -> bool:
        """Whether the rule reads that name only as a label or an annotation, such as `labels.usage`."""
        parents = {path[-2] for path in self.program.reads if len(path) > 1 and path[-1] == key}
        return bool(parents) and parents <= {"labels", "annotations"}

    def number(self, view: View, target: Target | None = None) -> float:
        number = float(self.value(view, target))
        if not math.isfinite(number):
            raise self.failure(view, target, f"the result is {number}")
        return number

    def failure(
        self, view: View, target: Target | None, why: str, reason: str = "RuleFailed", *, absent: bool = False
    ) -> NoValue:
        subject = f" for {view.state.describe(target)}" if target else ""
        return NoValue(reason, f"{self.path}{subject}: {why}", absent=absent)
