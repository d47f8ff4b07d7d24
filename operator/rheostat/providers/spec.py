"""Defines the MetricSource resource, and compiles it.

The model is assembled from the registered providers. Each one adds its settings to the spec, and its own
fields to the entries of `spec.metrics`. Nothing in this file depends on a particular provider.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model
from pydantic.alias_generators import to_camel, to_snake

from rheostat import cel
from rheostat.api import base
from rheostat.api.base import Column, FieldError, Invalid, Kind, ValidationRule, exactly_one
from rheostat.api.fields import Between, Duration, IntOrString, keyed_by
from rheostat.api.rules import NUMBER, PolicyCompiler
from rheostat.cel.errors import suggestion
from rheostat.metrics.exposition import wanted_series
from rheostat.metrics.policy import (
    BODY_SCOPE,
    CompiledSource,
    Metric,
    MetricSpec,
    NameSet,
    SetSpec,
    compile_selectors,
)
from rheostat.metrics.presets import PRESETS, Preset
from rheostat.providers.builtin import PROVIDERS, ProviderFields
from rheostat.providers.interface import Provider
from rheostat.providers.pages import PodMetric, compile_from_preset

_METRIC_FIELDS = {
    name: [field for field in provider.metric_model.model_fields if field not in MetricSpec.model_fields]
    for name, provider in PROVIDERS.items()
}
"""This lists the fields that each provider adds to a metric."""
_SUBJECTS = {
    name: list(provider.subjects or map(to_camel, _METRIC_FIELDS[name][:1]))
    for name, provider in PROVIDERS.items()
}
"""This lists the fields of each provider that say what to measure."""
_EXPRESSION_SCOPE = {
    "metrics": "map(string, double)",
    "sets": "map(string, list(string))",
    "now": "timestamp",
}


def _combined_metric_model() -> type[MetricSpec]:
    """Returns a subclass of every provider's metric model, because a CRD has one schema for all metrics.

    If several providers declare a field of the same name, it has the first one's type and all descriptions.
    """
    fields: dict[str, Any] = {}
    meanings: defaultdict[str, dict[str | None, list[str]]] = defaultdict(dict)
    for name, provider in PROVIDERS.items():
        for field in _METRIC_FIELDS[name]:
            declared = provider.metric_model.model_fields[field]
            annotation, _ = fields.get(field, (declared.rebuild_annotation(), None))
            meanings[field].setdefault(declared.description, []).append(f"`{name}`")
            sentences = (f"For {' and '.join(users)}: {text}" for text, users in meanings[field].items())
            fields[field] = annotation, Field(None, description=" ".join(sentences))
    models = dict.fromkeys(PROVIDERS[name].metric_model for name, added in _METRIC_FIELDS.items() if added)
    return create_model("AnyMetricSpec", __base__=tuple(reversed(models)), **fields)


if TYPE_CHECKING:
    AnyMetricSpec = MetricSpec
else:
    AnyMetricSpec = _combined_metric_model()


class MetricSourceSpec(ProviderFields, base.Spec):
    """Says what a source measures, with which provider, and how often."""

    cel_rules = (
        exactly_one(*PROVIDERS),
        ValidationRule(
            "!has(self.preset) || has(self.pods)", "a preset needs the pods provider", field="preset"
        ),
    )

    interval: Annotated[Duration, Between("50ms", "24h")] | None = None
    """How often to measure. Each provider has its own default."""
    timeout: Annotated[Duration, Between("10ms", "5m")] = 5.0
    """How long to wait for an answer."""
    stale_after: Annotated[Duration, Between("50ms", "72h")] | None = None
    """How long after the last successful fetch its values become unknown. The default is three intervals,
    and at least 2s."""
    # A default in the CRD would add the field to stored sources, which an older release then refuses.
    tolerate_missing: IntOrString | None = None
    """How many pods may give no data without blocking a scale-down, as a count or as a percentage such as
    10%. Each of them counts as the busiest pod that answers. The default is 0."""
    preset: Literal["vllm", "sglang", "triton", "llamacpp"] | None = None
    """Defines the metrics queue, running, kvCache and requests for a model server, or only the first two
    for llamacpp. The vllm preset also defines the set adapters. A metric can ask for more with fromPreset."""
    metrics: Annotated[tuple[AnyMetricSpec, ...], Field(max_length=64), keyed_by("name")] = ()
    """The numbers that policies read as `metrics.<name>`."""
    sets: Annotated[tuple[SetSpec, ...], Field(max_length=16), keyed_by("name")] = ()
    """For `pods`: Lists of names that a DispatchPolicy reads as `target.sets.<name>`."""

    def provider(self) -> tuple[str, Provider]:
        """Returns the name and the settings of the provider. Raises `Invalid` unless there is exactly one."""
        given = [(name, found) for name in PROVIDERS if (found := getattr(self, to_snake(name))) is not None]
        if len(given) != 1:
            raise Invalid([FieldError("spec", f"give exactly one of {', '.join(PROVIDERS)}")])
        return given[0]


class TargetCounts(base.Observed):
    """Counts the targets of a source, for its status."""

    total: int
    """The number of selected pods that have been Ready, or of live routers. It is 1 for other providers."""
    fresh: int
    """The number of targets whose last sample is not stale."""


class MetricSourceStatus(base.Status):
    """Holds what the operator reports about a source. Live values are left out, to avoid constant writes."""

    live_fields = ("targets",)

    targets: TargetCounts | None = None
    """How many targets are being measured."""


class MetricSource(base.Resource):
    """Measures something, such as a workload's pods or a queue, and names the numbers that policies read."""

    names = base.Names("metricsources", "msrc")
    columns = (
        Column("Targets", ".status.targets.total", "integer"),
        Column("Fresh", ".status.targets.fresh", "integer"),
    )

    spec: MetricSourceSpec
    status: MetricSourceStatus = MetricSourceStatus()


def compile_source(source: MetricSource) -> CompiledSource:
    """Checks a source and compiles its selectors and CEL. Raises `Invalid` with every mistake found."""
    spec = source.spec
    with PolicyCompiler(spec, BODY_SCOPE | _EXPRESSION_SCOPE) as compiler:
        name, provider = spec.provider()
        _check(compiler, spec, name, provider)
        preset = provider.built_in if provider.built_in.metrics else PRESETS.get(spec.preset or "", Preset())
        sets = {
            entry.name: NameSet(
                compile_selectors(compiler, f"spec.sets[{index}].series", entry.series), entry.label
            )
            for entries in (preset.sets, spec.sets)
            for index, entry in enumerate(entries)
        }
        metrics = _MetricCompiler(source, compiler, sets).compile(preset)
        if any(metric.value for metric in metrics.values()) and any(
            metric.selectors for metric in metrics.values()
        ):
            compiler.refuse(
                "spec.metrics",
                "value reads JSON, but series and histogram read a metrics page; use two sources",
            )
        interval = spec.interval or provider.default_interval
        if spec.stale_after is not None and spec.stale_after <= interval:
            compiler.refuse(
                "spec.staleAfter", "must be longer than the interval; allow for two or three intervals"
            )
    readers: list[Metric | NameSet] = [*metrics.values(), *sets.values()]
    return CompiledSource(
        spec=spec,
        provider=name,
        target_kind=provider.kind_of_targets(),
        interval=interval,
        timeout=spec.timeout,
        stale_after=spec.stale_after or max(3 * interval, 2.0),
        tolerate_missing=spec.tolerate_missing or 0,
        metrics=metrics,
        sets=sets,
        wanted=wanted_series(tuple(selector.name for reader in readers for selector in reader.selectors)),
        has_rules=any(metric.value or metric.expression for metric in metrics.values()),
    )


def _compile_with_cache_size(source: MetricSource) -> CompiledSource:
    policy, preset = compile_source(source), PRESETS.get(source.spec.preset or "")
    if preset is None or preset.cache_size is None:
        return policy
    wanted = wanted_series((*Counter(policy.wanted.uses).elements(), preset.cache_size.series))
    return replace(policy, wanted=wanted, cache_size=preset.cache_size)


METRIC_SOURCE = Kind(MetricSource, compile_source)
SOURCE_WITH_CACHE_SIZE = Kind(MetricSource, _compile_with_cache_size)
"""With this, a preset's samples also give the size of the pod's prefix cache. Only routers need that."""


def _check(compiler: PolicyCompiler, spec: MetricSourceSpec, name: str, provider: Provider) -> None:
    """Refuses the mistakes that the CRD's schema cannot express."""
    for index, metric in enumerate(spec.metrics):
        _check_metric(compiler, f"spec.metrics[{index}]", metric, name)
    if not (spec.metrics or spec.sets or spec.preset or provider.built_in.metrics):
        compiler.refuse(
            "spec.metrics", "there is nothing to measure; list a metric, or for pods give a preset"
        )
    given, path = 0 if spec.tolerate_missing is None else spec.tolerate_missing, "spec.tolerateMissing"
    if not (given >= 0 if isinstance(given, int) else re.fullmatch(r"([1-9]?[0-9]|100)%", given)):
        compiler.refuse(path, "must be a count such as 2, without quotes, or a whole percentage such as 10%")
    elif given and not provider.kind_of_targets():
        *others, last = (other for other, candidate in PROVIDERS.items() if candidate.target_kind)
        advice = f"needs a provider with several targets: {', '.join(others)} or {last}"
        compiler.refuse(path, "does not apply to a single object" if provider.target_kind else advice)
    if spec.sets and provider.answer_form != "page":
        compiler.refuse("spec.sets", "sets need the pods provider")
    provider.check(compiler, f"spec.{name}")


def _check_metric(compiler: PolicyCompiler, path: str, metric: MetricSpec, provider: str) -> None:
    """Requires either the provider's own fields or an expression, and refuses other providers' fields."""
    own = set(map(to_camel, _METRIC_FIELDS[provider]))
    *subjects, last = allowed = [*_SUBJECTS[provider], "expression"]
    choice = f"{', '.join(subjects)} or {last}" if subjects else last
    given = [to_camel(field) for field, value in vars(metric).items() if value is not None]
    foreign = [
        field for field in given if field not in own and any(field in other for other in _SUBJECTS.values())
    ]
    chosen = [field for field in given if field in allowed]
    if foreign:
        compiler.refuse(f"{path}.{foreign[0]}", f"with the {provider} provider, give {choice}")
    elif len(chosen) != 1:
        compiler.refuse(path, f"give {'either ' * bool(subjects)}{choice}")
    for field in () if foreign else given:
        users = [name for name, fields in _METRIC_FIELDS.items() if to_snake(field) in fields]
        if users and field not in allowed and not (field in own and set(chosen) & set(subjects)):
            user = provider if field in own else users[0]
            subject = " or ".join(f"`{name}`" for name in _SUBJECTS[user])
            compiler.refuse(f"{path}.{field}", f"goes only with {subject}, for the {user} provider")
    if metric.expression is not None and (metric.counter or metric.if_absent is not None):
        field = "counter" if metric.counter else "ifAbsent"
        compiler.refuse(f"{path}.{field}", "does not apply to an expression; set it on the metrics it reads")


class _MetricCompiler:
    """Compiles the metrics of one source in the order of their evaluation, and gives each one its origin."""

    def __init__(self, source: MetricSource, compiler: PolicyCompiler, sets: Mapping[str, NameSet]) -> None:
        self._spec, self._compiler, self._sets = source.spec, compiler, sets
        self._metrics: dict[str, Metric] = {}
        name, self._provider = source.spec.provider()
        self._identity = source.metadata.uid, name, self._provider.model_dump(exclude={"auth"})

    def compile(self, preset: Preset) -> dict[str, Metric]:
        listed = {metric.name for metric in self._spec.metrics}
        for offered in preset.metrics:
            if offered.name not in listed:
                selectors = compile_selectors(self._compiler, "spec.preset", offered.series)
                repeated_by = frozenset() if offered.counter else preset.repeated_by
                self._metrics[offered.name] = Metric(
                    offered, self._origin(offered), True, selectors, repeated_by
                )
        for index, spec in sorted(
            enumerate(self._spec.metrics), key=lambda item: item[1].expression is not None
        ):
            self._metrics[spec.name] = self._metric(f"spec.metrics[{index}]", spec, preset)
        return self._metrics

    def _metric(self, path: str, spec: MetricSpec, preset: Preset) -> Metric:
        if spec.expression is not None:
            program = self._compiler.compile(f"{path}.expression", spec.expression, _EXPRESSION_SCOPE, NUMBER)
            inputs = self._inputs(f"{path}.expression", program)
            return Metric(spec, self._origin(spec, self._spec.variables, inputs), expression=program)
        if isinstance(spec, PodMetric) and spec.from_preset and self._provider.metric_model is PodMetric:
            metric = Metric(spec, self._origin(spec, self._spec.preset))
            return compile_from_preset(self._compiler, path, metric, preset)
        metric = self._provider.compile_metric(self._compiler, path, Metric(spec, self._origin(spec)))
        return replace(metric, origin=self._origin(spec, self._spec.variables)) if metric.value else metric

    def _inputs(self, path: str, program: cel.Program) -> list[object]:
        """Returns the definitions of what an expression reads. Refuses a name that is not defined yet."""
        defined: dict[str, Mapping[str, object]] = {
            "metrics": {name: metric.origin for name, metric in self._metrics.items()},
            "sets": self._sets,
        }
        inputs: list[object] = []
        for root, *names in sorted(read for read in program.reads if read[0] in defined):
            if not names or names[0] in defined[root]:
                inputs.append(defined[root][names[0]] if names else defined[root])
            elif root == "metrics" and any(metric.name == names[0] for metric in self._spec.metrics):
                self._compiler.refuse(path, f"metrics.{names[0]} must be listed before what reads it")
            else:
                hint = suggestion(names[0], defined[root])
                self._compiler.refuse(path, f"this source does not define {root}.{names[0]}; {hint}")
        return inputs

    def _origin(self, spec: MetricSpec, *inputs: object) -> str:
        return hashlib.blake2b(repr((self._identity, spec, inputs)).encode(), digest_size=8).hexdigest()
