"""Defines the inputs and the result of a scaling decision, and explains that result to people."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from rheostat.api.explanation import Cell, Explanation, sentence
from rheostat.api.pin import Pin
from rheostat.api.units import format_duration
from rheostat.metrics.samples import Reading
from rheostat.scaling.policy import CompiledRule, CompiledScaling

NO_NEW_SAMPLE = "it has had no new sample since the count changed"
ABSENT = Reading(why="no source gives it")
_MOST_INPUTS = 32


class JobResults(NamedTuple):
    """Says how a policy's latest Jobs have ended."""

    ended_at: Sequence[float] = ()
    retry_at: float = -math.inf
    """Jobs have failed, so none is created before this time."""


class TargetState(NamedTuple):
    """Holds all that a decision knows besides the metrics."""

    replicas: int
    ready_replicas: int
    before_sleep: int | None = None
    """This is the count that was stored when the target last went to sleep, if it ever did."""
    followed_asleep: bool | None = None
    """This says whether the target of `idle.follows` is asleep. None means that it is not known."""
    active: bool = False
    """A router has work for the target. That wakes it and restarts the idle timer."""
    stay_awake: str = ""
    """This is a reason outside the policy why the target must not be at zero. It wakes the target too."""
    queueing: bool = False
    """A router has work for which no pod has room. The count does not fall meanwhile."""
    pin: Pin | None = None
    held_by: str = ""
    """This names the environment that has put the target to sleep. Only a pin overrules that."""
    jobs: JobResults = JobResults()

    @property
    def pinned_count(self) -> int | None:
        return None if self.pin is None else self.pin.replicas


def readings_of(values: Mapping[str, float | None], at: float) -> dict[str, Reading]:
    """Turns the plain values of a trace into readings taken at `at`. None, NaN and infinity are unknown."""
    return {
        name: Reading(float(value), taken_at=at)
        if value is not None and math.isfinite(value)
        else Reading(why="it has no value")
        for name, value in values.items()
    }


class Phase(StrEnum):
    """Names the phases of sleep. `scaling/sleep.py` describes them and has their transitions."""

    AWAKE = "Awake"
    IDLE = "Idle"
    DIVERTING = "Diverting"
    ASLEEP = "Asleep"
    WAKING = "Waking"


class DataQuality(IntEnum):
    """Says how far a result can be trusted. Below GOOD, the count may rise but not fall."""

    ERROR = 0
    UNKNOWN = 1
    NO_PODS = 2
    """A metric is unknown only because there is no pod to measure."""
    PARTIAL = 3
    FILLING = 4
    """The rule's window has not been observed in full yet."""
    GOOD = 5


@dataclass(slots=True)
class RuleResult:
    """Holds the result of one rule, or of `idle.when`."""

    name: str
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """These are the values that the rule's CEL saw. They are empty while its schedule is closed."""
    applies: bool | None = None
    """This says whether the schedule is open and `when` is true. None means that it is not known."""
    replicas: float | None = None
    at_most: float | None = None
    quality: DataQuality = DataQuality.GOOD
    why: str = ""
    """This says why the quality is not good. It is empty if the quality is good."""
    fills_in: float = 0.0
    """This is the number of seconds of the window that have not been observed yet."""
    may_need: float | None = None
    """This is the count that the rule asks for on the high estimates, if that is more than `replicas`."""
    note: str = ""
    """This says why the rule asks for something other than what its CEL gives for the measured values."""

    @property
    def inputs(self) -> dict[str, float]:
        return {f"metrics.{name}": value for name, value in self.bindings.get("metrics", {}).items()}

    def degrade(self, quality: DataQuality, why: str) -> None:
        if quality < self.quality:
            self.quality, self.why = quality, why


class Decision(NamedTuple):
    """Says how many replicas a target should have, and why. It cannot be changed."""

    replicas: int
    rule: str
    """This names the rule that won, or else the part of the spec that set the count, such as `idle`."""
    reason: str
    phase: Phase
    target: TargetState
    rules: Sequence[RuleResult]
    """There is one result for each of the policy's rules, in order."""
    idle: RuleResult | None
    winner: RuleResult | None
    """This is the rule result that set the replica count."""
    worst: RuleResult | None
    """This is the result with the worst data. A filling window and a sleeper's missing pods do not count."""
    holds: tuple[str, ...]
    """These say what keeps the count from being something else, such as "idle for 3m10s of 5m"."""
    held: str
    """This says why a scale-down is held back for lack of evidence. It contains no live figure."""
    held_long: bool
    recheck_in: float
    """After this many seconds the decision must be made again, even if nothing has changed."""
    limited: bool = False
    """The budget allows fewer replicas than the policy would have."""

    @property
    def inputs(self) -> dict[str, float]:
        """These are the metrics that the winning rule saw, or else those of all rules, and the counts."""
        results = [self.winner] if self.winner else [*filter(None, [self.idle]), *self.rules]
        counts = {"replicas": self.target.replicas, "readyReplicas": self.target.ready_replicas}
        return {name: value for result in results for name, value in result.inputs.items()} | counts

    @property
    def rounded_inputs(self) -> dict[str, float]:
        """These are the inputs as status, Events, logs and history have them."""
        return {name: float(f"{value:.6g}") for name, value in list(self.inputs.items())[-_MOST_INPUTS:]}


@dataclass(slots=True)
class Draft:
    """Collects the fields of a `Decision` while the scaler's steps work on it. It never leaves the scaler."""

    replicas: int
    target: TargetState
    rule: str = "idle"
    reason: str = "the count is left alone while awake"
    rules: Sequence[RuleResult] = ()
    idle: RuleResult | None = None
    winner: RuleResult | None = None
    worst: RuleResult | None = None
    holds: list[str] = field(default_factory=list)
    held: str = ""
    held_long: bool = False
    recheck_in: float = math.inf

    def choose(self, replicas: int, rule: str, reason: str, winner: RuleResult | None = None) -> None:
        self.replicas, self.rule, self.reason, self.winner = replicas, rule, reason, winner

    def limit(self, replicas: int, why: str) -> None:
        """Changes the count but keeps the rule that won, and notes why that rule does not get its count."""
        if replicas != self.replicas:
            self.replicas = replicas
            self.reason += f"; {why}"
            self.holds.append(why)

    def recheck(self, seconds: float) -> None:
        if 0 <= seconds < self.recheck_in:
            self.recheck_in = seconds

    def freeze(self, phase: Phase) -> Decision:
        return Decision(
            self.replicas,
            self.rule,
            self.reason,
            phase,
            self.target,
            self.rules,
            self.idle,
            self.winner,
            self.worst,
            tuple(self.holds),
            self.held,
            self.held_long,
            self.recheck_in,
        )


def explain(
    policy: CompiledScaling, decision: Decision, readings: Mapping[str, Reading], at: float
) -> Explanation:
    """Lays a decision out for `rheostat explain`. `at` is the present time on the clock of the readings."""
    reference, target = policy.spec.target, decision.target
    count = (
        f"has {target.replicas} unfinished Jobs" if policy.spec.makes_jobs else f"is set to {target.replicas}"
    )
    summary = [
        f"{reference.kind} {reference.name} {count}, with {target.ready_replicas} Ready."
        if reference
        else f"The environment {count}.",
        f"The policy wants {decision.replicas}: {decision.reason}.",
        *(sentence(hold) for hold in decision.holds if hold not in decision.reason),
    ]
    if target.pin is not None and not any(str(target.pin) in line for line in summary):
        summary.append(f"It is {target.pin}.")
    if policy.spec.dry_run:
        summary.append("This is a dry run, so nothing is changed.")
    by_name = {rule.name: rule for rule in policy.rules}
    rules = [_rule_row(by_name.get(result.name), result, decision) for result in decision.rules]
    if decision.idle is not None:
        rules.append(_rule_row(None, decision.idle, decision))
    names = readings.keys() if ("metrics",) in policy.reads else policy.metric_names
    inputs = [_input_row(name, readings.get(name, ABSENT), at) for name in names]
    return Explanation(
        summary, {title: rows for title, rows in (("Rules", rules), ("Inputs", inputs)) if rows}
    )


def _rule_row(rule: CompiledRule | None, result: RuleResult, decision: Decision) -> dict[str, Cell]:
    seen = ", ".join(f"{name} = {value:.6g}" for name, value in result.inputs.items())
    if seen and rule is not None and rule.window:
        seen += f" ({rule.aggregate} over {format_duration(rule.window)})"
    parts = (("replicas", result.replicas), ("up to", result.may_need), ("atMost", result.at_most))
    value: Cell = ", ".join(f"{name} {number:.6g}" for name, number in parts if number is not None)
    if not value and (result.applies is None or (result.applies and rule is not None)):
        value = None
    return {
        "rule": result.name,
        "applies": result.applies,
        "value": value,
        "won": result is decision.winner,
        "inputs": seen,
        "note": result.why or result.note or ("" if result.bindings else "its schedule is closed"),
    }


def _input_row(name: str, reading: Reading, at: float) -> dict[str, Cell]:
    age = format_duration(at - reading.taken_at) if math.isfinite(reading.taken_at) else None
    note = reading.why
    if not note and (estimate := reading.estimate):
        note = f"a scale-up takes it as {estimate.low:.6g}, and a scale-down as {estimate.high:.6g}"
    return {"metric": name, "value": reading.value, "age": age, "note": note}
