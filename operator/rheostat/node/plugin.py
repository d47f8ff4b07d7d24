"""Defines what the built-in plugins share: their CEL rules, their interface and their decision."""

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
from rheostat.api.rules import NUMBER, Declarations, PolicyCompiler, ResultType
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.node.allocations import AllocationMap
from rheostat.node.state import CgroupRef
from rheostat.node.view import MEASUREMENTS, USAGES, NodeView

UNKNOWN = "Unknown"
S = TypeVar("S", bound=PluginSettings)


class NoValue(ProblemError):
    """Raised when a rule has no result. Whoever catches it keeps only its `problem`."""

    def __init__(self, problem: Problem, *, absent: bool = False) -> None:
        super().__init__(problem)
        self.absent = absent
        """This is true if the rule read something that the pod does not have, such as a label or a limit."""


@dataclass(frozen=True)
class PluginRule:
    """Holds one compiled CEL field of a plugin, with its path in the spec."""

    path: str
    program: cel.Program

    def value(self, view: NodeView, ref: CgroupRef | None = None) -> Any:
        """Evaluates the rule for the node, or for the pod or container `ref`. Raises `NoValue` on failure."""
        try:
            return self.program.evaluate(view.bindings(ref))
        except cel.EvalError as error:
            key = error.missing_key
            if unknown := key is not None and self._unknown_measurement(key, view.bindings(ref)):
                raise NoValue(self.problem(view, ref, f"{unknown} is unknown", UNKNOWN)) from None
            raise NoValue(self.problem(view, ref, str(error)), absent=key is not None) from None

    def _unknown_measurement(self, key: Any, bindings: Json) -> str | None:
        """Returns the unknown measurement that explains a missing key, or None if the key is just absent."""
        if ("forecast", key) in self.program.reads:
            return f"forecast.{key}"
        if key in MEASUREMENTS and not self._is_label(key):
            return str(key)
        # `labels.tier == 'batch' || usage > 1` fails on the label, although a known usage might have matched.
        subjects = (reduce(getitem, path[:-1], bindings) for path in self.program.reads if path in USAGES)
        return "usage" if any("usage" not in subject for subject in subjects) else None

    def _is_label(self, key: str) -> bool:
        """Returns whether the rule reads this key only as a label or an annotation, as in `labels.usage`."""
        parents = {path[-2] for path in self.program.reads if len(path) > 1 and path[-1] == key}
        return bool(parents) and parents <= {"labels", "annotations"}

    def number(self, view: NodeView, ref: CgroupRef | None = None) -> float:
        """Evaluates the rule as `value` does, and also raises `NoValue` if the result is not finite."""
        number = float(self.value(view, ref))
        if not math.isfinite(number):
            raise NoValue(self.problem(view, ref, f"the result is {number}"))
        return number

    def problem(self, view: NodeView, ref: CgroupRef | None, why: str, reason: str = "RuleFailed") -> Problem:
        subject = f" for {view.state.describe(ref)}" if ref else ""
        return Waiting(reason, f"{self.path}{subject}: {why}")


class GaugeSample(NamedTuple):
    """Holds the current value of one series that an `emitter` plugin exports."""

    name: str
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class ForecastRequest:
    """Holds what the agent must send to a model server to get a forecast."""

    url: str
    name: str
    horizon: float
    history: Sequence[tuple[float, float]]


class Reclaim(NamedTuple):
    """Asks the kernel to take `amount` bytes back from pods, which are given by UID and asked in order."""

    amount: int
    pods: Sequence[str]


@dataclass(frozen=True)
class PluginDecision:
    """Holds everything that one plugin wants after one run. The agent carries it out."""

    allocations: AllocationMap = field(default_factory=dict)
    """This is the complete set. An earlier allocation that is missing here is released."""
    forecasts: Mapping[str, float] = field(default_factory=dict)
    advertise: Mapping[str, int] | None = None
    """These are the extended resources to put in the Node's status."""
    reclaim: Reclaim | None = None
    """The agent carries this out first, and evicts only if the plugin still asks for that afterwards."""
    evict: Sequence[str] = ()
    """These are pod UIDs, which the agent tries in order until one eviction succeeds."""
    series: Sequence[GaugeSample] = ()
    forecast_request: ForecastRequest | None = None
    values: Mapping[str, float | bool | None] = field(default_factory=dict)
    """These are the results of the rules, which `explain` shows."""
    problem: Problem | None = None


class FieldCompiler:
    """Compiles the CEL fields of one plugin's settings, and collects the rules in `rules`."""

    def __init__(self, compiler: PolicyCompiler, plugin_type: str) -> None:
        self.rules: list[PluginRule] = []
        self._compiler = compiler
        self._prefix = f"spec.{plugin_type}."

    def compile(self, name: str, source: str, scope: Declarations, result: ResultType = NUMBER) -> PluginRule:
        path = self._prefix + name
        self.rules.append(PluginRule(path, self._compiler.compile(path, source, scope, result)))
        return self.rules[-1]

    def optional(
        self, name: str, source: str | None, scope: Declarations, result: ResultType = NUMBER
    ) -> PluginRule | None:
        """Compiles a field that may be left out, and returns None if it is."""
        return None if source is None else self.compile(name, source, scope, result)

    def refuse(self, name: str, message: str) -> None:
        """Reports an error in a field, which makes the policy invalid."""
        self._compiler.refuse(self._prefix + name, message)


class BuiltinPlugin(ABC, Generic[S]):
    """The interface of a built-in plugin, which decides without I/O and may keep a short history.

    A compiled policy holds one instance as a template. The arbiter makes a shallow copy of it, and calls
    `reset` on the copy before any other method.
    """

    forecasts: ClassVar[bool] = False
    """If this is true, the plugin runs before the others, so that they can read its forecasts."""
    claims: frozenset[str] = frozenset()
    """These name what only one policy on a node may own, as phrases such as "the forecast cpu"."""

    @abstractmethod
    def __init__(self, settings: S, fields: FieldCompiler) -> None: ...

    def reset(self) -> None:
        """Starts an empty history."""

    def classify(self, view: NodeView) -> Mapping[str, str] | None:
        """Returns each pod's level, or None if this plugin sets none. Pods in `view` have their defaults."""
        return None

    def set_forecast(self, forecast: float | Problem) -> None:
        """Receives the model server's answer to the last `ForecastRequest`."""

    @abstractmethod
    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision | None:
        """Returns what the plugin wants now. `held` is its previous allocations, even after a restart."""


class CustomPlugin(BuiltinPlugin[Custom]):
    """Stands in for a user's own plugin, which may block or do I/O and so cannot run in a step."""

    def __init__(self, settings: Custom, fields: FieldCompiler) -> None:
        """Checks nothing, because only an agent that has the plugin installed can check its `config`."""

    def decide(self, view: NodeView, held: AllocationMap) -> None:
        """Returns None, because the agent calls the real plugin on a thread and passes its decision in."""
