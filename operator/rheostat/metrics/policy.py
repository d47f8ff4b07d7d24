"""Describes a source's metrics and sets, both as they are written and as they are compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, WithJsonSchema

from rheostat import cel
from rheostat.api.base import Model, Spec
from rheostat.api.fields import Expression, Identifier
from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.exposition import Page, WantedSeries
from rheostat.metrics.series import Selector, Series, parse_selector

BODY_SCOPE = {"body": "dyn", "now": "timestamp"}
"""CEL that takes a metric from a JSON body may read these names."""

Reduction = Literal["sum", "avg", "min", "max"]
SeriesSelectors = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
    Field(min_length=1, max_length=8),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),  # A CRD cannot say "string or list".
]


class MetricSpec(Model):
    """Holds the fields that an entry of `spec.metrics` has with every provider."""

    name: Identifier
    """The name that policies write after `metrics.`. It replaces a preset's metric of the same name."""
    expression: Expression | None = None
    """For any provider: CEL over this source's other `metrics` and its `sets`. It is evaluated for each pod,
    before acrossPods. It may read another expression only if that one is listed earlier."""
    counter: bool = False
    """Treats the value as a counter and gives its rate per second. Resets are handled."""
    if_absent: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The value to use when the answer lacks this series or is empty. By default the metric is then
    unknown."""
    reduce: Reduction = "sum"
    """How the matching series of one answer are combined."""
    across_pods: Reduction = "sum"
    """How the values of the pods are combined."""


M = TypeVar("M", bound=MetricSpec)


class SetSpec(Model):
    """Describes a list of names that is read from a label on a metrics page."""

    name: Identifier
    """The name that policies write after `sets.`. It replaces a preset's set of the same name."""
    series: SeriesSelectors
    """A series selector, or a list of them. The matching series with the greatest value is read."""
    label: Annotated[str, Field(min_length=1, max_length=253)]
    """The label whose comma-separated value is the set."""


@dataclass(frozen=True, slots=True)
class HistogramQuery:
    """Says what a metric takes from a histogram. Either `quantile` or `above` is set."""

    quantile: float | None
    above: float | None
    over: float
    units: float
    """The page's bounds are divided by this, which is 1000 if a preset's server counts milliseconds."""


@dataclass(frozen=True, slots=True)
class Metric:
    """Holds one compiled metric."""

    spec: MetricSpec
    origin: str
    """This is a digest of everything that defines the metric. History is kept while it stays the same."""
    from_preset: bool = False
    """A metric that comes with a preset or a provider may be one that no policy reads."""
    selectors: tuple[Selector, ...] = ()
    """On a metrics page, the first of these selectors that matches is read."""
    repeated_by: frozenset[str] = frozenset()
    """Series that differ only in these labels are copies, and count once."""
    value: cel.Program | None = None
    """This program takes the metric from a JSON body."""
    expression: cel.Program | None = None
    """This program derives the metric from other metrics."""
    histogram: HistogramQuery | None = None
    """If this is set, the selectors pick the buckets of a histogram."""

    @property
    def quantile(self) -> float | None:
        """Returns the quantile, if the metric is one. `acrossPods` then does not apply."""
        return self.histogram.quantile if self.histogram else None


@dataclass(frozen=True, slots=True)
class NameSet:
    """Holds one compiled entry of `spec.sets`."""

    selectors: tuple[Selector, ...]
    label: str


@dataclass(frozen=True, slots=True)
class CacheSize:
    """Says how to read the tokens that a model server's prefix cache holds."""

    series: str
    tokens: Callable[[Series], float]
    """This is given all series of that name."""

    def read(self, page: Page) -> int:
        """Returns the size, or 0 if the page does not give a usable one."""
        try:
            return max(int(self.tokens(page.get(self.series, {}))), 0)
        except (KeyError, ValueError, OverflowError):
            return 0


@dataclass(frozen=True, slots=True)
class CompiledSource:
    """Holds a MetricSource that has been checked, with its defaults filled in and its CEL compiled."""

    spec: Spec
    provider: str
    target_kind: str
    """This is "pod" or "router", or empty for a source with a single target."""
    interval: float
    timeout: float
    stale_after: float
    tolerate_missing: int | str
    metrics: Mapping[str, Metric]
    """The metrics are in the order of their evaluation, so expressions come last."""
    sets: Mapping[str, NameSet]
    wanted: WantedSeries
    has_rules: bool
    """This is true if any metric evaluates CEL."""
    cache_size: CacheSize | None = None

    @property
    def per_pod(self) -> bool:
        return self.target_kind == "pod"

    @property
    def reads_page(self) -> bool:
        """Returns whether the source looks for series, so that its answers must be metrics pages."""
        return bool(self.wanted.uses)

    def tolerated(self, targets: int) -> int:
        """Returns how many of this many targets may give no data. A percentage is rounded down."""
        given = self.tolerate_missing
        return given if isinstance(given, int) else targets * int(given.removesuffix("%")) // 100

    def measured(self, model: type[M]) -> dict[str, M]:
        """Returns the specs of the listed metrics that are not expressions, typed as a provider's model."""
        return {
            name: metric.spec
            for name, metric in self.metrics.items()
            if isinstance(metric.spec, model) and metric.expression is None
        }


def compile_selectors(
    compiler: PolicyCompiler, path: str, texts: Sequence[str] | None
) -> tuple[Selector, ...]:
    """Parses series selectors, and refuses the field at `path` if one of them is malformed."""
    try:
        return tuple(map(_cached_selector, texts or ()))
    except ValueError as error:
        compiler.refuse(path, str(error))
        return ()


# Thousands of sources ask for the same few series, so they share the parsed selectors.
_cached_selector = lru_cache(maxsize=256)(parse_selector)
