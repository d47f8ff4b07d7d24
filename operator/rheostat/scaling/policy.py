"""A ScalingWindow with its CEL and schedules compiled."""

from dataclasses import dataclass

from rheostat import cel
from rheostat.api.rules import NUMBER, Compiler, Declarations
from rheostat.api.scaling_window import ScalingRule, ScalingWindow, ScalingWindowSpec
from rheostat.scaling.schedule import BadSchedule, Calendar, compile_schedule

SCOPE: Declarations = {
    "metrics": "map(string, double)",
    "replicas": "double",
    "readyReplicas": "double",
    "now": "timestamp",
}


@dataclass(frozen=True, slots=True)
class Formula:
    """One CEL field, with the metrics that it reads."""

    program: cel.Program
    metrics: tuple[str, ...] | None
    """None if it uses `metrics` as a whole, and so may read any."""


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    window: float
    """0 for the latest sample."""
    aggregate: str
    calendar: Calendar | None
    when: Formula | None
    replicas: Formula | None
    at_most: Formula | None
    keep_for: float

    @property
    def formulas(self) -> list[Formula]:
        return [each for each in (self.when, self.replicas, self.at_most) if each is not None]

    @property
    def reads_counts(self) -> bool:
        reads = {path for formula in self.formulas for path in formula.program.reads}
        return ("replicas",) in reads or ("readyReplicas",) in reads


@dataclass(frozen=True, slots=True)
class Policy:
    spec: ScalingWindowSpec
    rules: tuple[Rule, ...]
    idle_when: Formula | None
    reads: tuple[tuple[str, ...], ...]
    """The paths that any of its CEL reads, such as ("metrics", "queue")."""

    @property
    def sleeps(self) -> bool:
        """Whether only idleness takes the target to zero."""
        return self.spec.idle is not None or self.spec.wake is not None

    @property
    def metric_names(self) -> list[str]:
        return sorted({path[1] for path in self.reads if path[0] == "metrics" and len(path) > 1})


def compile_policy(resource: ScalingWindow) -> Policy:
    spec, idle = resource.spec, resource.spec.idle
    with Compiler(spec, SCOPE) as compiler:
        rules = tuple(_rule(compiler, f"spec.rules[{index}]", rule) for index, rule in enumerate(spec.rules))
        idle_when = _formula(compiler.compile("spec.idle.when", idle.when if idle else None, SCOPE, "bool"))
        if idle is not None and idle.follows == resource.metadata.name:
            compiler.refuse("spec.idle.follows", "a ScalingWindow cannot follow itself; name another one")
    formulas = [formula for rule in rules for formula in rule.formulas] + ([idle_when] if idle_when else [])
    reads = {path for formula in formulas for path in formula.program.reads}
    return Policy(spec, rules, idle_when, tuple(sorted(reads)))


def _rule(compiler: Compiler, path: str, rule: ScalingRule) -> Rule:
    calendar = None
    try:
        calendar = None if rule.schedule is None else compile_schedule(rule.schedule)
    except BadSchedule as error:
        compiler.refuse(f"{path}.schedule.{error.field}", str(error))
    return Rule(
        name=rule.name,
        window=rule.window or 0.0,
        aggregate=rule.aggregate,
        calendar=calendar,
        when=_formula(compiler.compile(f"{path}.when", rule.when, SCOPE, "bool")),
        replicas=_formula(compiler.compile(f"{path}.replicas", rule.replicas, SCOPE, NUMBER)),
        at_most=_formula(compiler.compile(f"{path}.atMost", rule.at_most, SCOPE, NUMBER)),
        keep_for=rule.keep_for or 0.0,
    )


def _formula(program: cel.Program | None) -> Formula | None:
    if program is None:
        return None
    if ("metrics",) in program.reads:
        return Formula(program, None)
    return Formula(program, tuple(sorted({path[1] for path in program.reads if path[0] == "metrics"})))
