"""What a built-in plugin is: compiled settings, a little history, and a pure decision."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rheostat import cel
from rheostat.api.base import Json
from rheostat.api.resource_plugin import Custom, PluginSettings
from rheostat.api.rules import NUMBER, Compiler, Declarations, Result
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.node.allocations import AllocationMap
from rheostat.node.state import CgroupRef
from rheostat.node.view import MEASUREMENTS, USAGES, NodeView

UNKNOWN = "Unknown"
S = TypeVar("S", bound=PluginSettings)


class NoValue(ProblemError):
    def __init__(self, problem: Problem, *, absent: bool = False) -> None:
        super().__init__(problem)
        self.absent = absent
        """The rule read a label, a limit or the like that its subject does not have."""


@dataclass(frozen=True)
class PluginRule:
    path: str
    program: cel.Program

    def value(self, view: NodeView, ref: CgroupRef | None = None) -> Any:
        try:
            return self.program.evaluate(view.bindings(ref))
        except cel.EvalError as error:
            key = error.missing_key
            if unknown := key is not None and self._unknown_measurement(key, view.bindings(ref)):
                raise NoValue(self.problem(view, ref, f"{unknown} is unknown", UNKNOWN)) from None
            raise NoValue(self.problem(view, ref, str(error)), absent=key is not None) from None

    def _unknown_measurement(self, key: Any, bindings: Json) -> str | None:
        if ("forecast", key) in self.program.reads:
            return f"forecast.{key}"
        if key in MEASUREMENTS and not self._is_label(key):
            return str(key)
        # `labels.tier == 'batch' || usage > 1` fails on the label, although a known usage might have matched.
        subjects = (reduce(getitem, path[:-1], bindings) for path in self.program.reads if path in USAGES)
        return "usage" if any("usage" not in subject for subject in subjects) else None

    def _is_label(self, key: str) -> bool:
        """Whether the rule reads that name only as a label or an annotation, such as `labels.usage`."""
        parents = {path[-2] for path in self.program.reads if len(path) > 1 and path[-1] == key}
        return bool(parents) and parents <= {"labels", "annotations"}

    def number(self, view: NodeView, ref: CgroupRef | None = None) -> float:
        number = float(self.value(view, ref))
        if not math.isfinite(number):
            raise NoValue(self.problem(view, ref, f"the result is {number}"))
        return number

    def problem(self, view: NodeView, ref: CgroupRef | None, why: str, reason: str = "RuleFailed") -> Problem:
        subject = f" for {view.state.describe(ref)}" if ref else ""
        return Waiting(reason, f"{self.path}{subject}: {why}")


class GaugeSample(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class ForecastRequest:
    """A forecast to ask a model server for."""

    url: str
    name: str
    horizon: float
    history: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class PluginDecision:
    allocations: AllocationMap = field(default_factory=dict)
    """All that the plugin wants. What it wanted before and leaves out is released."""
    forecasts: Mapping[str, float] = field(default_factory=dict)
    advertise: Mapping[str, int] | None = None
    """The node's extended resources."""
    evict: Sequence[str] = ()
    """Pod UIDs to try in this order, until one eviction succeeds."""
    series: Sequence[GaugeSample] = ()
    forecast_request: ForecastRequest | None = None
    values: Mapping[str, float | bool | None] = field(default_factory=dict)
    """What the rules gave, for `explain`."""
    problem: Problem | None = None


class FieldCompiler:
    """Compiles the CEL fields under one plugin's key, and remembers them."""

    def __init__(self, compiler: Compiler, plugin_type: str) -> None:
        self.rules: list[PluginRule] = []
        self._compiler = compiler
        self._prefix = f"spec.{plugin_type}."

    def compile(self, name: str, source: str, scope: Declarations, result: Result = NUMBER) -> PluginRule:
        path = self._prefix + name
        self.rules.append(PluginRule(path, self._compiler.compile(path, source, scope, result)))
        return self.rules[-1]

    def optional(
        self, name: str, source: str | None, scope: Declarations, result: Result = NUMBER
    ) -> PluginRule | None:
        return None if source is None else self.compile(name, source, scope, result)

    def refuse(self, name: str, message: str) -> None:
        self._compiler.refuse(self._prefix + name, message)


class BuiltinPlugin(ABC, Generic[S]):
    """A compiled policy holds one as a template. Each node runs a shallow copy, and calls `reset` first."""

    forecasts: ClassVar[bool] = False
    """Whether it decides before the others, which then see its forecasts."""
    claims: frozenset[str] = frozenset()
    """What only one policy on a node may do, as phrases: "the forecast cpu"."""

    @abstractmethod
    def __init__(self, settings: S, fields: FieldCompiler) -> None: ...

    def reset(self) -> None:
        """Makes an empty history."""

    def classify(self, view: NodeView) -> Mapping[str, str] | None:
        """Each pod's level, if this plugin has a say in that. The view has the default levels."""
        return None

    def set_forecast(self, forecast: float | Problem) -> None:
        """The reply to the last decision's question."""

    @abstractmethod
    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision | None:
        """`held` is its last allocations, which outlive a restart. None leaves the decision to the agent."""


class CustomPlugin(BuiltinPlugin[Custom]):
    def __init__(self, settings: Custom, fields: FieldCompiler) -> None:
        """There is no CEL to compile, and only an agent that has the plugin can check `config`."""

    def decide(self, view: NodeView, held: AllocationMap) -> None:
        """Returns None, because the agent calls the real plugin on a thread and passes its decision in."""


Decision = PluginDecision  # old name
Question = ForecastRequest  # old name
