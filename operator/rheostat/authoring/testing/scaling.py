"""Runs the tests of a ScalingWindow, which check the replica counts that a timeline of metrics gives."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from rheostat.api.base import Model
from rheostat.api.fields import Between, Duration
from rheostat.api.pin import LONGEST, Pin
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.authoring.testing import harness
from rheostat.authoring.testing.harness import Amount, BadStep, Count, Diagnosis, Harness, Mismatch
from rheostat.authoring.validation import LoadedPolicy, PolicySet
from rheostat.authoring.workload import Workload
from rheostat.scaling.decision import DataQuality, Decision
from rheostat.scaling.policy import CompiledScaling


class Expect(Model):
    """Holds what a step expects the policy to decide."""

    replicas: Count = 0
    changes: Count = 0
    rule: str = ""
    reason: str = ""
    error: str | None = None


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
    expect: Expect = Expect()


class ScalingHarness(Harness[ScalingStep]):
    """Runs one test of a ScalingWindow against a simulated workload."""

    step = ScalingStep

    def __init__(self, subject: LoadedPolicy, policies: PolicySet) -> None:
        super().__init__(subject, policies)
        self._policy: CompiledScaling = subject.policy
        sources = policies.sources_of(subject).values()
        self._workload = Workload(self._policy, sources, max(self._policy.spec.min_replicas, 1))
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
        if step.followed_asleep is not None and (idle is None or idle.follows is None):
            raise BadStep(("followedAsleep",), "the policy has no idle.follows")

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
        )
        return self._decision


def _reason(decision: Decision) -> str:
    return "; ".join([decision.reason, *(hold for hold in decision.holds if hold not in decision.reason)])
