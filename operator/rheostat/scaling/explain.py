"""A decision, laid out for people."""

import math
from collections.abc import Mapping

from rheostat.api.durations import format_duration
from rheostat.api.explanation import Cell, Explanation
from rheostat.metrics.samples import Reading
from rheostat.scaling.decision import Decision, Verdict
from rheostat.scaling.policy import Policy, Rule

_Row = dict[str, Cell]


def explain(policy: Policy, decision: Decision, readings: Mapping[str, Reading], at: float) -> Explanation:
    """`at` is the present on the clock of the readings."""
    target, situation = policy.spec.target, decision.situation
    summary = [
        f"{target.kind} {target.name} is set to {situation.replicas}, with {situation.ready_replicas} Ready.",
        f"The policy wants {decision.replicas}: {decision.reason}.",
        *(f"{hold[0].upper()}{hold[1:]}." for hold in decision.holds if hold not in decision.reason),
    ]
    if policy.spec.dry_run:
        summary.append("This is a dry run, so nothing is changed.")
    by_name = {rule.name: rule for rule in policy.rules}
    rules = [_rule(by_name.get(verdict.name), verdict, decision) for verdict in decision.rules]
    if decision.idle is not None:
        rules.append(_rule(None, decision.idle, decision))
    names = readings.keys() if ("metrics",) in policy.reads else policy.metric_names
    inputs = [_input(name, readings.get(name), at) for name in names]
    return Explanation(
        summary, {title: rows for title, rows in (("Rules", rules), ("Inputs", inputs)) if rows}
    )


def _rule(rule: Rule | None, verdict: Verdict, decision: Decision) -> _Row:
    seen = ", ".join(f"{name} = {value:.6g}" for name, value in verdict.inputs.items())
    if seen and rule is not None and rule.window:
        seen += f" ({rule.aggregate} over {format_duration(rule.window)})"
    parts = (("replicas", verdict.replicas), ("up to", verdict.may_need), ("atMost", verdict.at_most))
    value: Cell = ", ".join(f"{field} {number:.6g}" for field, number in parts if number is not None)
    if not value and (verdict.applies is None or (verdict.applies and rule is not None)):
        value = None
    return {
        "rule": verdict.name,
        "applies": verdict.applies,
        "value": value,
        "won": verdict is decision.source,
        "inputs": seen,
        "note": verdict.why or verdict.note or ("" if verdict.bindings else "its schedule is closed"),
    }


def _input(name: str, reading: Reading | None, at: float) -> _Row:
    reading = reading or Reading(why="no source gives it")
    age = format_duration(at - reading.taken_at) if math.isfinite(reading.taken_at) else None
    note = reading.why
    if not note and (estimate := reading.estimate):
        note = f"a scale-up takes it as {estimate.low:.6g}, and a scale-down as {estimate.high:.6g}"
    return {"metric": name, "value": reading.value, "age": age, "note": note}
