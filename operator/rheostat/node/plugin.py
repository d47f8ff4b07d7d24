"""What a built-in plugin is: compiled settings, a little history, and a pure decision."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar, overload

from rheostat.api.resource_plugin import PluginSettings
from rheostat.api.rules import NUMBER, Compiler, Declarations, Result
from rheostat.api.status import Problem
from rheostat.node.allocations import Requests
from rheostat.node.formula import Formula
from rheostat.node.view import View

S = TypeVar("S", bound=PluginSettings)


class Series(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class Question:
    """A forecast to ask a model server for."""

    url: str
    name: str
    horizon: float
    history: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Decision:
    allocations: Requests = field(default_factory=dict)
    """All that the plugin wants. What it wanted before and leaves out is released."""
    forecasts: Mapping[str, float] = field(default_factory=dict)
    advertise: Mapping[str, int] | None = None
    """The node's extended resources."""
    evict: Sequence[str] = ()
    """Pod UIDs to try in this order, until one eviction succeeds."""
    series: Sequence[Series] = ()
    question: Question | None = None
    figures: Mapping[str, float | bool | None] = field(default_factory=dict)
    """What the rules gave, for `explain`."""
    trouble: Problem | None = None


class Fields:
    """Compiles the CEL fields under one plugin's key, and remembers them."""

    def __init__(self, compiler: Compiler, plugin_type: str) -> None:
        self.formulas: list[Formula] = []
        self._compiler = compiler
        self._prefix = f"spec.{plugin_type}."

    @overload
    def compile(self, name: str, source: str, scope: Declarations, result: Result = NUMBER) -> Formula: ...
    @overload
    def compile(
        self, name: str, source: str | None, scope: Declarations, result: Result = NUMBER
    ) -> Formula | None: ...
    def compile(
        self, name: str, source: str | None, scope: Declarations, result: Result = NUMBER
    ) -> Formula | None:
        if source is None:
            return None
        path = self._prefix + name
        self.formulas.append(Formula(path, self._compiler.compile(path, source, scope, result)))
        return self.formulas[-1]

    def refuse(self, name: str, message: str) -> None:
        self._compiler.refuse(self._prefix + name, message)


class Builtin(ABC, Generic[S]):
    """A compiled policy holds one as a template. Each node runs a shallow copy, and calls `reset` first."""

    forecasts: ClassVar[bool] = False
    """Whether it decides before the others, which then see its forecasts."""
    claims: frozenset[str] = frozenset()
    """What only one policy on a node may do, as phrases: "the forecast cpu"."""

    @abstractmethod
    def __init__(self, settings: S, fields: Fields) -> None: ...

    def reset(self) -> None:
        """Makes an empty history."""

    def classify(self, view: View) -> Mapping[str, str] | None:
        """Each pod's level, if this plugin has a say in that. The view has the default levels."""
        return None

    def answered(self, answer: float | Problem) -> None:
        """The reply to the last decision's question."""

    @abstractmethod
    def decide(self, view: View, held: Requests) -> Decision | None:
        """`held` is its last allocations, which outlive a restart. None leaves the decision to the agent."""
