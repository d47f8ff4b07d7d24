"""Compiles the CEL and the schedules of a ScalingWindow."""

from dataclasses import dataclass, field

from rheostat import cel
from rheostat.api.rules import NUMBER, Declarations, PolicyCompiler
from rheostat.api.scaling_window import (
    MOST_OBJECTIVES,
    Objective,
    ScalingRule,
    ScalingWindow,
    ScalingWindowSpec,
    Schedule,
)
from rheostat.scaling.schedule import BadSchedule, Calendar, compile_schedule

SCOPE: Declarations = {
    "metrics": "map(string, double)",
    "replicas": "double",
    "readyReplicas": "double",
    "now": "timestamp",
}
_POD_SCOPE: Declarations = {
    "target": cel.Struct(
        "Pod", {"name": "string", "labels": "map(string, string)", "metrics": "map(string, double)"}
    )
}
_GROUP_TIMEOUT = 120.0


@dataclass(frozen=True, slots=True)
class MetricExpression:
    """Holds one compiled CEL field and the metrics that it reads."""

    program: cel.Program
    metrics: tuple[str, ...] | None
    """This is None if the expression uses `metrics` as a whole, and so may read any metric."""


@dataclass(frozen=True, slots=True)
class CompiledObjective:
    """Holds a rule's objective, ready to be evaluated."""

    demand: MetricExpression
    per_replica: MetricExpression
    late: MetricExpression
    allowed: float
    startup: float | None


@dataclass(slots=True)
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
    objective: CompiledObjective | None = None
    shape: tuple[float, str] = field(init=False)
    """Rules with the same window and aggregate share their windows."""
    follows_metrics: bool = field(init=False)
    """This is true if the count that the rule asks for depends on metrics."""

    def __post_init__(self) -> None:
        self.shape = self.window, self.aggregate
        self.follows_metrics = bool(self.objective or (self.replicas and self.replicas.metrics != ()))

    @property
    def expressions(self) -> list[MetricExpression]:
        goal = self.objective
        of_objective = (goal.demand, goal.per_replica, goal.late) if goal else ()
        return list(filter(None, (self.when, self.replicas, self.at_most, *of_objective)))

    @property
    def reads_counts(self) -> bool:
        reads = {path for expression in self.expressions for path in expression.program.reads}
        return ("replicas",) in reads or ("readyReplicas",) in reads


@dataclass(slots=True)
class CompiledScaling:
    """Holds a valid ScalingWindow, ready to be evaluated."""

    spec: ScalingWindowSpec
    rules: tuple[CompiledRule, ...]
    idle_when: MetricExpression | None
    reads: tuple[tuple[str, ...], ...]
    """These are the paths that the policy's CEL reads, such as ("metrics", "queue")."""
    awake: tuple[Calendar, ...] = ()
    scale_down_cost: cel.Program | None = None
    sleeps: bool = field(init=False)
    """If this is true, the rules keep at least one replica and only idleness scales to zero."""
    makes_jobs: bool = field(init=False)
    reads_now: bool = field(init=False)
    scale_down_window: int = field(init=False)
    metrics_read: tuple[str, ...] | None = field(init=False)
    """This is None if the policy may read any metric."""

    def __post_init__(self) -> None:
        """Works out what every decision reads."""
        spec = self.spec
        self.sleeps, self.makes_jobs = spec.idle is not None or spec.wake is not None, spec.makes_jobs
        self.reads_now, self.scale_down_window = ("now",) in self.reads, spec.scale_down_window
        self.metrics_read = (
            None if ("metrics",) in self.reads or self.makes_jobs else tuple(self.metric_names)
        )

    @property
    def group_timeout(self) -> float:
        targets, wake = self.spec.targets, self.spec.wake
        return (targets and targets.group_timeout) or (wake.timeout if wake else _GROUP_TIMEOUT)

    @property
    def learns(self) -> bool:
        return any(rule.objective for rule in self.rules) or bool(self.spec.idle and self.spec.idle.learn)

    @property
    def judges_queue(self) -> bool:
        """If this is true and the policy measures the routers, their queue does not hold a scale-down.

        Requests wait briefly all the time at an economical count, and an objective knows if they are late.
        """
        return any(rule.objective and not (rule.when or rule.calendar) for rule in self.rules)

    @property
    def metric_names(self) -> list[str]:
        return sorted({path[1] for path in self.reads if path[0] == "metrics" and len(path) > 1})


def compile_policy(resource: ScalingWindow) -> CompiledScaling:
    spec, idle = resource.spec, resource.spec.idle
    with PolicyCompiler(spec, {**SCOPE, **_POD_SCOPE}) as compiler:
        rules = tuple(_rule(compiler, f"spec.rules[{index}]", rule) for index, rule in enumerate(spec.rules))
        idle_when = _expression(
            compiler.compile("spec.idle.when", idle.when if idle else None, SCOPE, "bool")
        )
        if idle is not None and idle.follows == resource.metadata.name:
            compiler.refuse("spec.idle.follows", "a ScalingWindow cannot follow itself; name another one")
        schedules = enumerate(idle.awake if idle else ())
        awake = [_calendar(compiler, f"spec.idle.awake[{index}]", schedule) for index, schedule in schedules]
        cost = compiler.compile("spec.scaleDownCost", spec.scale_down_cost, _POD_SCOPE, NUMBER)
        _refuse_useless_fields(compiler, spec)
        if sum(rule.objective is not None for rule in spec.rules) > MOST_OBJECTIVES:
            compiler.refuse("spec.rules", f"at most {MOST_OBJECTIVES} rules may have an objective")
    expressions = [expression for rule in rules for expression in rule.expressions] + (
        [idle_when] if idle_when else []
    )
    reads = {path for expression in expressions for path in expression.program.reads}
    reads.update(cost.reads if cost else ())
    return CompiledScaling(spec, rules, idle_when, tuple(sorted(reads)), tuple(filter(None, awake)), cost)


def _refuse_useless_fields(compiler: PolicyCompiler, spec: ScalingWindowSpec) -> None:
    of_rules: dict[str, object] = {"budget": spec.budget, "scaleDownCost": spec.scale_down_cost}
    if spec.makes_jobs:
        why = "Jobs are only created, and end by themselves; with `minReplicas: 0`, none runs without work"
        fields = of_rules | {"idle": spec.idle, "wake": spec.wake, "fallback": spec.fallback}
        fields |= {f"rules[{index}].objective": rule.objective for index, rule in enumerate(spec.rules)}
    elif not spec.rules:
        why, fields = "it applies to the count that rules ask for, and there are no rules", dict(of_rules)
    elif spec.target is not None and (spec.target.api_version, spec.target.kind) == (
        "apps/v1",
        "StatefulSet",
    ):
        why, fields = "a StatefulSet always removes its last pod", {"scaleDownCost": spec.scale_down_cost}
    else:
        return
    for name, value in fields.items():
        if value is not None:
            compiler.refuse(f"spec.{name}", f"leave this out: {why}")


def _calendar(compiler: PolicyCompiler, path: str, schedule: Schedule | None) -> Calendar | None:
    try:
        return None if schedule is None else compile_schedule(schedule)
    except BadSchedule as error:
        compiler.refuse(f"{path}.{error.field}", str(error))
        return None


def _rule(compiler: PolicyCompiler, path: str, rule: ScalingRule) -> CompiledRule:
    return CompiledRule(
        name=rule.name,
        window=rule.window or 0.0,
        aggregate=rule.aggregate,
        calendar=_calendar(compiler, f"{path}.schedule", rule.schedule),
        when=_expression(compiler.compile(f"{path}.when", rule.when, SCOPE, "bool")),
        replicas=_expression(compiler.compile(f"{path}.replicas", rule.replicas, SCOPE, NUMBER)),
        at_most=_expression(compiler.compile(f"{path}.atMost", rule.at_most, SCOPE, NUMBER)),
        keep_for=rule.keep_for or 0.0,
        objective=_objective(compiler, f"{path}.objective", rule.objective) if rule.objective else None,
    )


def _objective(compiler: PolicyCompiler, path: str, spec: Objective) -> CompiledObjective:
    def number(field: str, source: str) -> MetricExpression:
        expression = _expression(compiler.compile(f"{path}.{field}", source, SCOPE, NUMBER))
        assert expression is not None
        return expression

    percent = float(spec.allowed.removesuffix("%"))
    if not 0.01 <= percent <= 50:
        compiler.refuse(f"{path}.allowed", "must be from 0.01% to 50%; some load is always late by chance")
    expressions = (
        number("demand", spec.demand),
        number("perReplica", spec.per_replica),
        number("late", spec.late),
    )
    return CompiledObjective(*expressions, percent / 100, spec.startup)


def _expression(program: cel.Program | None) -> MetricExpression | None:
    if program is None:
        return None
    if ("metrics",) in program.reads:
        return MetricExpression(program, None)
    return MetricExpression(
        program, tuple(sorted({path[1] for path in program.reads if path[0] == "metrics"}))
    )
