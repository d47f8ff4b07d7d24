"""Compiles a MetricSource."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rheostat import cel
from rheostat.api.metric_source import PROVIDERS, Auth, MetricSource, MetricSourceSpec, MetricSpec
from rheostat.api.rules import NUMBER, Compiler
from rheostat.cel.errors import suggestion
from rheostat.metrics import settings
from rheostat.metrics.exposition import WantedSeries
from rheostat.metrics.presets import BUILT_IN, PRESETS, Preset
from rheostat.metrics.series import Selector, parse_selector

_NUMBER_OR_NULL = ("double", "int", "null_type")
_INTERVALS = {"pods": 2.0, "http": 2.0, "router": 1.0}
_VALUE_SCOPE = {"body": "dyn", "now": "timestamp"}
_EXPRESSION_SCOPE = {
    "metrics": "map(string, double)",
    "sets": "map(string, list(string))",
    "now": "timestamp",
}


@dataclass(frozen=True, slots=True)
class Metric:
    spec: MetricSpec
    origin: str
    """A digest of all that gives the metric its meaning."""
    from_preset: bool = False
    """It comes with a preset or a provider, so nobody may want it."""
    selectors: tuple[Selector, ...] = ()
    repeated_by: frozenset[str] = frozenset()
    value: cel.Program | None = None
    expression: cel.Program | None = None

    @property
    def counter(self) -> bool:
        return self.spec.counter


@dataclass(frozen=True, slots=True)
class NameSet:
    selectors: tuple[Selector, ...]
    label: str


@dataclass(frozen=True, slots=True)
class CompiledSource:
    spec: MetricSourceSpec
    provider: str
    auth: Auth | None
    interval: float
    stale_after: float
    metrics: Mapping[str, Metric]
    """In the order of evaluation: expressions come last."""
    sets: Mapping[str, NameSet]
    wanted: WantedSeries
    has_rules: bool

    @property
    def per_pod(self) -> bool:
        return self.provider in ("pods", "resources")

    def tolerated(self, targets: int) -> int:
        """How many of these targets may be silent. A percentage is rounded down."""
        given = self.spec.tolerate_missing or 0
        return given if isinstance(given, int) else targets * int(given.removesuffix("%")) // 100


def compile_policy(source: MetricSource) -> CompiledSource:
    spec = source.spec
    with Compiler(spec, _VALUE_SCOPE | _EXPRESSION_SCOPE) as compiler:
        provider = settings.check(spec, compiler)
        preset = BUILT_IN.get(provider) or PRESETS.get(spec.preset or "", Preset())
        sets = {
            each.name: NameSet(_selectors(compiler, f"spec.sets[{index}].series", each.series), each.label)
            for listed in (preset.sets, spec.sets)
            for index, each in enumerate(listed)
        }
        metrics = _Metrics(source, compiler, sets).compile(preset)
        interval = spec.interval or _INTERVALS.get(provider, 15.0)
        if spec.stale_after is not None and spec.stale_after <= interval:
            compiler.refuse(
                "spec.staleAfter", "must be longer than the interval; allow for two or three intervals"
            )
    readers: list[Metric | NameSet] = [*metrics.values(), *sets.values()]
    return CompiledSource(
        spec=spec,
        provider=provider,
        auth=getattr(getattr(spec, provider), "auth", None),
        interval=interval,
        stale_after=spec.stale_after or max(3 * interval, 2.0),
        metrics=metrics,
        sets=sets,
        wanted=_wanted(tuple(selector.name for each in readers for selector in each.selectors)),
        has_rules=any(each.value or each.expression for each in metrics.values()),
    )


class _Metrics:
    def __init__(self, source: MetricSource, compiler: Compiler, sets: Mapping[str, NameSet]) -> None:
        self._spec = source.spec
        self._compiler = compiler
        self._sets = sets
        self._metrics: dict[str, Metric] = {}
        without_auth = {name: {"auth"} for name in PROVIDERS}
        self._place = (
            source.metadata.uid,
            self._spec.model_dump(include=set(PROVIDERS), exclude=without_auth),
        )

    def compile(self, preset: Preset) -> dict[str, Metric]:
        listed = {each.name for each in self._spec.metrics}
        for each in preset.metrics:
            if each.name not in listed:
                selectors = _selectors(self._compiler, "spec.preset", each.series)
                repeated_by = frozenset() if each.counter else preset.repeated_by
                self._metrics[each.name] = Metric(each, self._origin(each), True, selectors, repeated_by)
        for index, each in sorted(enumerate(self._spec.metrics), key=lambda at: at[1].expression is not None):
            self._metrics[each.name] = self._metric(f"spec.metrics[{index}]", each)
        return self._metrics

    def _metric(self, path: str, spec: MetricSpec) -> Metric:
        if spec.expression is not None:
            program = self._compiler.compile(f"{path}.expression", spec.expression, _EXPRESSION_SCOPE, NUMBER)
            inputs = self._inputs(f"{path}.expression", program)
            return Metric(spec, self._origin(spec, self._spec.variables, inputs), expression=program)
        if spec.value is not None:
            program = self._compiler.compile(f"{path}.value", spec.value, _VALUE_SCOPE, _NUMBER_OR_NULL)
            return Metric(spec, self._origin(spec, self._spec.variables), value=program)
        selectors = _selectors(self._compiler, f"{path}.series", spec.series)
        return Metric(spec, self._origin(spec), selectors=selectors)

    def _inputs(self, path: str, program: cel.Program) -> list[object]:
        """What the expression reads, by meaning. A name that is not defined by now is refused."""
        defined: dict[str, Mapping[str, object]] = {
            "metrics": {name: metric.origin for name, metric in self._metrics.items()},
            "sets": self._sets,
        }
        inputs: list[object] = []
        for root, *names in sorted(read for read in program.reads if read[0] in defined):
            if not names or names[0] in defined[root]:
                inputs.append(defined[root][names[0]] if names else defined[root])
            elif root == "metrics" and any(each.name == names[0] for each in self._spec.metrics):
                self._compiler.refuse(path, f"metrics.{names[0]} must be listed before what reads it")
            else:
                hint = suggestion(names[0], defined[root])
                self._compiler.refuse(path, f"this source does not define {root}.{names[0]}; {hint}")
        return inputs

    def _origin(self, spec: MetricSpec, *more: object) -> str:
        return hashlib.blake2b(repr((self._place, spec, more)).encode(), digest_size=8).hexdigest()


def _selectors(compiler: Compiler, path: str, texts: Sequence[str] | None) -> tuple[Selector, ...]:
    try:
        return tuple(map(_selector, texts or ()))
    except ValueError as error:
        compiler.refuse(path, str(error))
        return ()


# Thousands of sources ask for the same few series.
_selector = lru_cache(maxsize=256)(parse_selector)


@lru_cache(maxsize=256)
def _wanted(names: tuple[str, ...]) -> WantedSeries:
    return WantedSeries(Counter(names))


Policy = CompiledSource  # old name
