"""Tests of a MetricSource: these answers give these metrics."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from rheostat.api.base import Model
from rheostat.api.documents import Path
from rheostat.authoring.shelf import Shelf
from rheostat.authoring.testing import rig
from rheostat.authoring.testing.rig import Amount, BadStep, Explained, Mismatch, Rig, Span, Step
from rheostat.authoring.validation import Loaded
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.sampler import SeriesByMetric, parse_json
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import SINGLE_TARGET, ScrapeTarget, TargetSet

_AMOUNTS = TypeAdapter(list[Amount])


class Expect(Model):
    metrics: dict[str, Amount] = Field(default_factory=dict)
    partial: list[str] = Field(default_factory=list)
    sets: dict[str, list[str]] = Field(default_factory=dict)


class SourceStep(Step):
    after: Span | None = None
    answer: Any = None
    pods: dict[str, Any] | None = None
    routers: dict[str, Any] | None = None
    expect: Expect = Expect()


class SourceRig(Rig[SourceStep]):
    step = SourceStep

    def __init__(self, subject: Loaded, shelf: Shelf) -> None:
        super().__init__(subject, shelf)
        self._policy: CompiledSource = subject.policy
        self._fleet = TargetSet(self._policy)
        self._answers: dict[str, Any] | None = None

    def play(self, step: SourceStep) -> Iterator[Mismatch]:
        fleet, expect = self._fleet, step.expect
        running = self._answers is not None
        if running:
            self.clock += self._policy.interval if step.after is None else step.after
        self._answers = self._answers_of(step)
        for gone in fleet.targets.keys() - self._answers.keys():
            fleet.remove(gone)
        for name, answer in self._answers.items():
            target = fleet.add(name, name, self.clock, new=running)
            try:
                fleet.record(
                    target, self._read(target, answer, (f"{target.kind}s", name) if name else ("answer",))
                )
            except FetchError as error:
                fleet.fail(target, str(error))
        fleet.expire(self.clock)
        readings = {name: fleet.reading(name) for name in self._policy.metrics}
        yield from rig.compare_entries(
            "metrics", expect.metrics, {name: each.value for name, each in readings.items()}
        )
        rig.require_known(("expect", "partial"), expect.partial, readings)
        named = {*expect.metrics, *expect.partial} or readings.keys()
        partial = [name for name in sorted(named) if readings[name].partial]
        if "partial" in expect.model_fields_set and sorted(expect.partial) != partial:
            yield Mismatch(("partial",), sorted(expect.partial), partial)
        sets = {
            name: sorted(
                {member for each in fleet.targets.values() for member in each.sample.sets.get(name, ())}
            )
            for name in self._policy.sets
        }
        yield from rig.compare_entries(
            "sets", {name: sorted(each) for name, each in expect.sets.items()}, sets
        )

    def explain(self) -> Explained:
        told = Explained()
        for name in self._policy.metrics:
            if (reading := self._fleet.reading(name)).why:
                told.reasons.append(
                    f"metrics.{name} is {'partial' if reading.partial else 'unknown'}: {reading.why}"
                )
        for target in self._fleet.targets.values():
            bindings = {"metrics": target.sample.metrics, "sets": target.sample.sets, "now": self.now}
            if self._policy.provider == "http":
                with contextlib.suppress(FetchError):
                    bindings["body"] = parse_json(rig.as_bytes((self._answers or {})[target.name]))
            for name, metric in self._policy.metrics.items() if target.fresh else ():
                subject = f" of {target.kind} {target.name}" if target.name else ""
                told.trace(f"metric {name}{subject}", metric.expression or metric.value, bindings)
        return told

    def _answers_of(self, step: SourceStep) -> dict[str, Any]:
        given = "answer" in step.model_fields_set
        if step.routers is not None:
            if given or step.pods is not None or self._policy.provider != "router":
                raise BadStep(("routers",), "give `answer` alone, or `routers` alone for a router source")
            return step.routers
        if step.pods is not None:
            if given or not self._policy.per_pod:
                raise BadStep(("pods",), "give `answer` alone, or `pods` alone for a source that has pods")
            return step.pods
        if given:
            return {SINGLE_TARGET: step.answer}
        if self._answers is None:
            raise BadStep((), "the first step needs `answer` or `pods`")
        return self._answers

    def _read(self, target: ScrapeTarget, answer: Any, path: Path) -> Sample:
        policy, sampler = self._policy, target.sampler
        if answer is None:
            raise FetchError("it does not answer")
        if policy.provider == "http":
            return sampler.read_json(policy, rig.as_bytes(answer), self.clock, self.now)
        if policy.provider != "pods":
            return sampler.read(policy, self._found(answer, path), self.clock, self.now)
        if not isinstance(answer, str):
            raise BadStep(path, "must be the text of a metrics page; start it with | and indent its lines")
        return sampler.read_page(policy, rig.as_bytes(answer), self.clock, self.now)

    def _found(self, answer: Any, path: Path) -> SeriesByMetric:
        asked = [name for name, each in self._policy.metrics.items() if each.expression is None]
        if not isinstance(answer, dict):
            raise BadStep(
                path, f"must be a map from metrics to numbers, such as {{{next(iter(asked), 'queue')}: 3}}"
            )
        rig.require_known(path, answer, asked)
        found: dict[str, Series] = {}
        for name in asked:
            given = answer.get(name)
            try:
                values = _AMOUNTS.validate_python(given if isinstance(given, list) else [given])
            except ValidationError:
                raise BadStep((*path, name), "must be a number, or a list with one for each series") from None
            found[name] = {
                (("#", str(index)),): each for index, each in enumerate(values) if each is not None
            }
        return found
