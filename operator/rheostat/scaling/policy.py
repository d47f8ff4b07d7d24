"""Compiles the CEL and the schedules of a ScalingWindow."""

from dataclasses import dataclass

from rheostat import cel
from rheostat.api.rules import NUMBER, Declarations, PolicyCompiler
from rheostat.api.scaling_window import ScalingRule, ScalingWindow, ScalingWindowSpec
from rheostat.scaling.schedule import BadSchedule, Calendar, compile_schedule

SCOPE: Declarations = {
    "metrics": "map(string, double)",
    "replicas": "double",
    "readyReplicas": "double",
    "now": "timestamp",
}


@dataclass(frozen=True, slots=True)
class MetricExpression:
    """Holds one compiled CEL field and the metrics that it reads."""

    program: cel.Program
    metrics: tuple[str, ...] | None
    """This is None if the expression uses `metrics` as a whole, and so may read any metric."""


@dataclass(frozen=True, slots=True)
class CompiledRule:
    """Holds one entry of `spec.rules`, ready to be evaluated."""

    name: str
    window: float
    """A window of 0 means the latest sample."""
    aggregate: str
    calendar: Calendar | None
    when: MetricExpression | None
    replicas: MetricExpression | None
    at_most: MetricExpression | None
    keep_for: float

    @property
    def expressions(self) -> list[MetricExpression]:
        return list(filter(None, (self.when, self.replicas, self.at_most)))

    @property
    def reads_counts(self) -> bool:
        reads = {path for expression in self.expressions for path in expression.program.reads}
        return ("replicas",) in reads or ("readyReplicas",) in reads


@dataclass(frozen=True, slots=True)
class CompiledScaling:
    """Holds a valid ScalingWindow, ready to be evaluated."""

    spec: ScalingWindowSpec
    rules: tuple[CompiledRule, ...]
    idle_when: MetricExpression | None
    reads: tuple[tuple[str, ...], ...]
    """These are the paths that the policy's CEL reads, such as ("metrics", "queue")."""

    @property
    def sleeps(self) -> bool:
        """If this is true, the rules keep at least one replica and only idleness scales to zero."""
        return self.spec.idle is not None or self.spec.wake is not None

    @property
    def metric_names(self) -> list[str]:
        return sorted({path[1] for path in self.reads if path[0] == "metrics" and len(path) > 1})


def compile_policy(resource: ScalingWindow) -> CompiledScaling:
    spec, idle = resource.spec, resource.spec.idle
    with PolicyCompiler(spec, SCOPE) as compiler:
        rules = tuple(_rule(compiler, f"spec.rules[{index}]", rule) for index, rule in enumerate(spec.rules))
        idle_when = _expression(
            compiler.compile("spec.idle.when", idle.when if idle else None, SCOPE, "bool")
        )
        if idle is not None and idle.follows == resource.metadata.name:
            compiler.refuse("spec.idle.follows", "a ScalingWindow cannot follow itself; name another one")
    expressions = [expression for rule in rules for expression in rule.expressions] + (
        [idle_when] if idle_when else []
    )
    reads = {path for expression in expressions for path in expression.program.reads}
    return CompiledScaling(spec, rules, idle_when, tuple(sorted(reads)))


def _rule(compiler: PolicyCompiler, path: str, rule: ScalingRule) -> CompiledRule:
    calendar = None
    try:
        calendar = None if rule.schedule is None else compile_schedule(rule.schedule)
    except BadSchedule as error:
        compiler.refuse(f"{path}.schedule.{error.field}", str(error))
    return CompiledRule(
        name=rule.name,
        window=rule.window or 0.0,
        aggregate=rule.aggregate,
        calendar=calendar,
        when=_expression(compiler.compile(f"{path}.when", rule.when, SCOPE, "bool")),
        replicas=_expression(compiler.compile(f"{path}.replicas", rule.replicas, SCOPE, NUMBER)),
        at_most=_expression(compiler.compile(f"{path}.atMost", rule.at_most, SCOPE, NUMBER)),
        keep_for=rule.keep_for or 0.0,
    )


def _expression(program: cel.Program | None) -> MetricExpression | None:
    if program is None:
        return None
    if ("metrics",) in program.reads:
        return MetricExpression(program, None)
    return MetricExpression(
        program, tuple(sorted({path[1] for path in program.reads if path[0] == "metrics"}))
    )
