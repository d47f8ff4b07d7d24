"""Traces a rule by compiling it again, to slower code that records the result of each sub-expression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rheostat.cel import nodes, runtime
from rheostat.cel.codegen import Translator
from rheostat.cel.compiler import Compiler, sources_of
from rheostat.cel.errors import EvalError
from rheostat.cel.limits import CostBudget
from rheostat.cel.nodes import Local, Node
from rheostat.cel.types import Type

_RECORDED = """
try:
    BODY
except errors as error:
    RECORD(NODE, error)
    raise
RECORD(NODE, A)
"""


@dataclass(frozen=True, slots=True)
class Step:
    """Holds the text of a sub-expression, and either its value or its error message."""

    text: str
    value: Any = None
    error: str | None = None


def trace(
    root: Node, variables: Sequence[Local], allowed: tuple[Type, ...], bindings: Mapping[str, Any]
) -> list[Step]:
    """Evaluates a checked tree, and returns a step for each sub-expression that ran."""
    tracer = _Tracer()
    try:
        last = Step(root.span.text, tracer.rule(root, variables, allowed)(bindings))
    except EvalError as error:
        last = Step(root.span.text, error=str(error))
    tracer.outcomes.pop(root, None)
    budget, sources = CostBudget(), sources_of(root, variables)
    return [*(_step(budget, node, outcome, sources) for node, outcome in tracer.outcomes.items()), last]


def _step(budget: CostBudget, node: Node, outcome: Any, sources: tuple[str, ...]) -> Step:
    if not isinstance(outcome, BaseException):
        try:
            return Step(node.span.text, runtime.export(budget, outcome))
        except runtime.FATAL_ERRORS as error:
            return Step(node.span.text, error=f"not shown: {runtime.public_error(error, sources)}")
    return Step(node.span.text, error=str(runtime.public_error(outcome, sources)))


class _Tracer(Compiler):
    """Compiles a rule so that every node except a literal stores its value or error in `outcomes`."""

    shortcuts = False

    def __init__(self) -> None:
        super().__init__(strict=False)
        self.outcomes: dict[Node, Any] = {}
        self._record_name = self.constant(self._record)

    def value(self, node: Node, translate: Translator | None = None) -> str:
        if isinstance(node, nodes.Literal):
            return super().value(node, translate)
        with self.block() as body:
            result = super().value(node, translate)
        self.emit(_RECORDED, BODY=body, RECORD=self._record_name, NODE=self.constant(node), A=result)
        return result

    def _record(self, node: Node, outcome: Any) -> None:
        # In a loop, the latest outcome replaces the earlier one and moves to the end.
        self.outcomes.pop(node, None)
        self.outcomes[node] = outcome
