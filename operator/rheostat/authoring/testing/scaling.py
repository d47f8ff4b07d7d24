"""Runs the tests of a ScalingWindow, which check the replica counts that a timeline of metrics gives."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Annotated

from pydantic import Field

from rheostat.api.base import Model
from rheostat.api.fields import Between, Duration
from rheostat.api.pin import LONGEST, Pin
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.authoring.testing import harness
from rheostat.authoring.testing.harness import Amount, BadStep, Count, Diagnosis, Harness, Mismatch
from rheostat.authoring.validation import LoadedPolicy, PolicySet
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.scaling import deletion_cost, quota
from rheostat.scaling.decision import DataQuality, Decision
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.quota import QuotaClaim


class Expect(Model):
    """Holds what a step expects the policy to decide."""

    replicas: Count = 0
    changes: Count = 0
    rule: str = ""
    reason: str = ""
    removed_first: list[str] = Field(default_factory=list)
    error: str | None = None


class Rival(Model):
    """Describes another policy that shares the quota, with replicas of the same size."""

    priority: int = 0
    asks: Count
    min_replicas: Count = 0


class QuotaStep(Model):
    """Describes the quota that `budget` names, by how many of the tested policy's replicas it holds."""

    replicas: Annotated[Count, Field(le=MAX_REPLICAS)]
    others: Annotated[list[Rival], Field(max_length=32)] = Field(default_factory=list)


class PinStep(Model):
    """Describes a pin that starts with its step. Without `replicas` it is what `rheostat wake` sets."""

    replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    for_: Annotated[Duration, Between("1s", f"{LONGEST.days * 24}h")]


class ScalingStep(harness.BaseStep):
    """Describes a step that changes the inputs and then lets time pass."""

    for_: harness.StepDuration = 0.0
    metrics: dict[str, Amount] = Field(default_factory=dict)
    replicas: Count | None = None
    startup: harness.StepDuration | None = None
    connected: bool | None = None
    queued: bool | None = None
    followed_asleep: bool | None = None
    pin: PinStep | None = None
    unpin: bool = False
    quota: QuotaStep | None = None
    pods: dict[str, dict[str, Amount]] | None = None
    completed: Count = 0
    failed: Count = 0
    expect: Expect = Expect()


class ScalingHarness(Harness[ScalingStep]):
    """Runs one test of a ScalingWindow against a simulated workload."""

    step = ScalingStep

    def __init__(self, subject: LoadedPolicy, policies: PolicySet) -> None:
        super().__init__(subject, policies)
        self._policy: CompiledScaling = subject.policy
        sources = policies.sources_of(subject).values()
        least = 0 if self._policy.spec.makes_jobs else max(self._policy.spec.min_replicas, 1)
        self._workload = SimulatedWorkload(self._policy, sources, least)
        self._names = {*self._policy.metric_names, *(name for source in sources for name in source.metrics)}
        self._values: dict[str, float | None] = {}
        self._pin: Pin | None = None
        self._decision: Decision | None = None

    def play(self, step: ScalingStep) -> Iterator[Mismatch]:
        self._arrange(step)
        inputs = self.with_earlier_inputs(step)
        changes, errors = 0, dict[str, None]()
        for _ in self.ticks(step.for_, 1.0):
            decision = self._decide(inputs)
            changes += decision.replicas != decision.target.replicas
            for result in (*decision.rules, decision.idle):
                if result is not None and result.quality == DataQuality.ERROR:
                    errors[f"{result.name}: {result.why}"] = None
                    if not step.expect.error:  # Stop here, so that the diagnosis shows this decision.
                        yield from harness.compare_error(None, list(errors))
                        return
        yield from harness.compare(
            step.expect, replicas=decision.replicas, changes=changes, rule=decision.rule
        )
        if step.expect.reason not in (reason := _reason(decision)):
            yield Mismatch(("reason",), step.expect.reason, reason)
        if "removed_first" in step.expect.model_fields_set:
            expected, actual = step.expect.removed_first, self._removal_order(inputs)
            if expected != actual[: len(expected) or None]:
                yield Mismatch(("removedFirst",), expected, actual)
        yield from harness.compare_error(step.expect.error, list(errors))

    def explain(self) -> Diagnosis:
        assert self._decision is not None
        decision, diagnosis = self._decision, Diagnosis([_reason(self._decision)])
        for rule, result in zip(self._policy.rules, decision.rules, strict=True):
            if not result.bindings:
                diagnosis.reasons.append(f"the schedule of rule {rule.name} is closed")
                continue
            fields = {"when": rule.when} | (
                {"replicas": rule.replicas, "atMost": rule.at_most} if result.applies else {}
            )
            if goal := rule.objective:
                fields |= {"demand": goal.demand, "perReplica": goal.per_replica, "late": goal.late}
            for name, expression in fields.items():
                diagnosis.trace(
                    f"rule {rule.name}, {name}", expression.program if expression else None, result.bindings
                )
        if decision.idle is not None and self._policy.idle_when is not None:
            diagnosis.trace("idle.when", self._policy.idle_when.program, decision.idle.bindings)
        if decision.worst is not None:
            diagnosis.reasons.append(decision.worst.why)
        return diagnosis

    def _arrange(self, step: ScalingStep) -> None:
        workload, idle = self._workload, self._policy.spec.idle
        if ("metrics",) not in self._policy.reads:
            harness.require_known(("metrics",), step.metrics, self._names)
        self._values |= step.metrics
        if step.startup is not None:
            workload.startup = step.startup
        if step.replicas is not None and self._decision is None:
            workload.replicas = workload.ready = step.replicas
        elif step.replicas is not None:
            workload.scale(self.clock, step.replicas)
        if step.pin is not None:
            until = self.now + timedelta(seconds=step.pin.for_)
            self._pin = Pin(replicas=step.pin.replicas, until=until, reason="by the test")
        elif step.unpin:
            self._pin = None
        if step.quota is not None and self._policy.spec.budget is None:
            raise BadStep(("quota",), "the policy has no budget")
        self._end_jobs(step)
        if step.followed_asleep is not None and (idle is None or idle.follows is None):
            raise BadStep(("followedAsleep",), "the policy has no idle.follows")

    def _end_jobs(self, step: ScalingStep) -> None:
        workload = self._workload
        for name, count in (("completed", step.completed), ("failed", step.failed)):
            if count > (running := workload.replicas if self._policy.spec.makes_jobs else 0):
                raise BadStep((name,), f"there are {running} unfinished Jobs")
            for _ in range(count):
                workload.jobs.ended(self.clock, failed=name == "failed")
                workload.scale(self.clock, workload.replicas - 1)

    def _within(self, given: QuotaStep, decision: Decision) -> Decision:
        rivals = [
            QuotaClaim(
                f"other-{index}", other.priority, {}, 0, other.asks, min(other.min_replicas, other.asks)
            )
            for index, other in enumerate(given.others)
        ]
        granted, why = quota.divide(
            {"pods": given.replicas}, [QuotaClaim.of("", self._policy, decision, {}), *rivals]
        )[""]
        return quota.limit(decision, granted, f"the quota leaves it {granted}, since {why}")

    def _removal_order(self, inputs: ScalingStep) -> list[str]:
        if (program := self._policy.scale_down_cost) is None or not inputs.pods:
            raise BadStep(("expect", "removedFirst"), "this needs `pods`, and a policy with scaleDownCost")
        costs = {
            name: deletion_cost.pod_cost(
                program, name, {}, {key: value for key, value in metrics.items() if value is not None}
            )
            for name, metrics in inputs.pods.items()
        }
        return sorted(costs, key=lambda name: costs[name].cost)

    def _decide(self, inputs: ScalingStep) -> Decision:
        workload = self._workload
        values = self._values if workload.ready else self._values | dict.fromkeys(workload.from_pods)
        self._decision = workload.decide(
            self.clock,
            self.now,
            values,
            active=bool(inputs.connected),
            queued=bool(inputs.queued),
            followed_asleep=bool(inputs.followed_asleep),
            pin=self._pin,
            limit=partial(self._within, inputs.quota) if inputs.quota else None,
        )
        return self._decision


def _reason(decision: Decision) -> str:
    return "; ".join([decision.reason, *(hold for hold in decision.holds if hold not in decision.reason)])
