"""Turns one target's answers into samples.

An answer is a metrics page, a JSON body, or series that a provider has found by itself. For each metric, the
sampler turns a counter's totals into rates, applies `ifAbsent`, and reduces the series to one number. For a
histogram, it reads the observations of a recent period. It then evaluates the expressions. A metric that
fails in any step is unknown, and the sample says why.
"""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from rheostat import cel
from rheostat.cel.limits import StepLimit
from rheostat.metrics.aggregates import NO_OBSERVATIONS
from rheostat.metrics.buckets import TOO_MANY_BUCKETS
from rheostat.metrics.counters import CounterRates
from rheostat.metrics.exposition import Page, scan
from rheostat.metrics.histograms import HistogramWindow, read_buckets
from rheostat.metrics.policy import CompiledSource, HistogramQuery, Metric, NameSet, Reduction
from rheostat.metrics.samples import FetchError, Period, Sample, too_large
from rheostat.metrics.series import UNREADABLE, Labels, Selector, Series

JSON_LIMIT = 4 * 2**20
FIRST_SAMPLE = "a counter has no rate until its second sample"
STARTING = "its usage has not been measured since it became Ready"
_ERRATIC = (
    "its counter falls without starting again from zero; probably several processes or servers answer at "
    "this address, each with its own total"
)

SeriesByMetric = Mapping[str, Series | str]
"""For each measured metric, this holds its series, which may be empty, or why it cannot be read."""

_REDUCE: dict[Reduction, Callable[[Collection[float]], float]] = {
    "sum": math.fsum,
    "avg": lambda values: math.fsum(values) / len(values),
    "min": min,
    "max": max,
}
_NOTHING: Any = {}
"""Samples and samplers share this dict in place of an empty one of their own. It is never changed."""


class SampleTime(NamedTuple):
    """Says when an answer arrived. These are the last two arguments of a `Sampler`'s methods."""

    now: float
    date: datetime | None


class Sampler:
    """Reads one target's answers, and remembers its counters between them.

    `now` is monotonic, and `date` is what CEL sees as `now`. All the CEL for one answer shares a step limit.
    """

    __slots__ = ("_rates", "_windows")

    def __init__(self) -> None:
        self._rates: dict[str, CounterRates] = {}
        self._windows: dict[str, HistogramWindow] = _NOTHING

    def read_page(
        self, policy: CompiledSource, page: bytes | Page, now: float, date: datetime | None = None
    ) -> Sample:
        if isinstance(page, bytes):
            page = scan(policy.wanted, page)
        found = {name: _first_present(metric.selectors, page) for name, metric in policy.metrics.items()}
        sets = {
            name: names for name, spec in policy.sets.items() if (names := _names(spec, page)) is not None
        }
        sample = self.read(policy, found, now, date, sets)
        return replace(sample, cache_tokens=policy.cache_size.read(page)) if policy.cache_size else sample

    def read_json(
        self, policy: CompiledSource, body: bytes, now: float, date: datetime | None = None
    ) -> Sample:
        bindings = {"body": parse_json(body)} | ({"now": date} if date else {})
        with StepLimit():
            found = {
                name: _from_body(metric.value, bindings)
                for name, metric in policy.metrics.items()
                if metric.value is not None
            }
            return self._sample(policy, found, now, date, _NOTHING)

    def read(
        self,
        policy: CompiledSource,
        found: SeriesByMetric,
        now: float,
        date: datetime | None = None,
        sets: Mapping[str, list[str]] = _NOTHING,
    ) -> Sample:
        if not policy.has_rules:
            return self._sample(policy, found, now, date, sets)
        with StepLimit():
            return self._sample(policy, found, now, date, sets)

    def retain(self, origins: Collection[str]) -> None:
        """Forgets the counters and histograms whose definition is no longer among these origins."""
        self._rates = {origin: rates for origin, rates in self._rates.items() if origin in origins}
        if self._windows:
            self._windows = {origin: window for origin, window in self._windows.items() if origin in origins}

    def _sample(
        self,
        policy: CompiledSource,
        found: SeriesByMetric,
        now: float,
        date: datetime | None,
        sets: Mapping[str, list[str]],
    ) -> Sample:
        known: dict[str, float] = {}
        unknown: dict[str, str] = {}
        periods: dict[str, Period] | None = None
        for name, metric in policy.metrics.items():
            if metric.expression is not None:
                bindings = {"metrics": known, "sets": sets} | ({"now": date} if date else {})
                value = _derive(metric.expression, bindings, unknown)
            elif metric.histogram is None:
                value = self._measure(metric, found[name], now)
            elif isinstance(period := self._observe(metric, metric.histogram, found[name], now), str):
                value = period
            else:
                periods = (periods or {}) | {name: period}
                value = _from_period(metric, period, on_page=bool(found[name]))
            if isinstance(value, str):
                unknown[name] = value
            else:
                known[name] = value
        return Sample(known, sets or _NOTHING, unknown or _NOTHING, now, "", periods)

    def _measure(self, metric: Metric, series: Series | str, now: float) -> float | str:
        """Returns the metric's value, or why it has none."""
        if isinstance(series, str):
            return series
        if not all(map(math.isfinite, series.values())):
            return _why_not_finite(series)
        spec = metric.spec
        if spec.counter:
            counter = self._rates.get(metric.origin) or self._rates.setdefault(metric.origin, CounterRates())
            rates = counter.advance(series, now)
            if counter.erratic:
                return _ERRATIC
            if rates is None and series:
                return FIRST_SAMPLE
            series = rates or {}
        if not series:
            return _why_absent(metric) if spec.if_absent is None else spec.if_absent
        if metric.repeated_by:
            series = _without_copies(series, metric.repeated_by)
        try:
            return _finite(_REDUCE[spec.reduce](series.values()))
        except OverflowError:
            return _finite(math.inf)

    def _observe(
        self, metric: Metric, query: HistogramQuery, series: Series | str, now: float
    ) -> Period | str:
        """Returns what a histogram has observed during its period, or why that is not known."""
        if isinstance(series, str):
            return series
        if not all(map(math.isfinite, series.values())):
            return _why_not_finite(series)
        if isinstance(histograms := read_buckets(series, query.units), str):
            return histograms
        rates = self._rates.get(metric.origin) or self._rates.setdefault(metric.origin, CounterRates())
        rates.advance({labels: buckets.total for labels, buckets in histograms.items()}, now)
        if (window := self._windows.get(metric.origin)) is not None:
            window.advance(histograms, now)
        problem = (
            _ERRATIC if rates.erratic else TOO_MANY_BUCKETS if window and window.has_too_many_buckets else ""
        )
        if window is None or problem:
            # Before a total is judged erratic, its falls have added false observations, so all are dropped.
            window = HistogramWindow(query, histograms, now)
            self._windows = self._windows | {metric.origin: window}
        if problem:
            return problem
        period = window.period()
        if not series and metric.spec.if_absent is None:
            return _why_absent(metric)
        return FIRST_SAMPLE if series and not period.seconds else period


def parse_json(body: bytes) -> Any:
    """Parses a JSON body, or raises FetchError. Every number becomes a double, and an empty body is null."""
    if len(body) > JSON_LIMIT:
        raise FetchError(too_large(JSON_LIMIT))
    try:
        return json.loads(body, parse_int=float) if body.strip() else None
    except RecursionError:
        raise FetchError("the answer is nested too deeply") from None
    except ValueError:
        raise FetchError("the answer is not JSON; check the URL") from None


def _first_present(selectors: tuple[Selector, ...], page: Page) -> Series:
    for selector in selectors:
        if selector.name in page and (series := selector.select(page[selector.name])):
            return series
    return {}


def _names(name_set: NameSet, page: Page) -> list[str] | None:
    """Returns the members of a set, or None if one of its series cannot be read."""
    series = _first_present(name_set.selectors, page)
    if not series:
        return []
    if any(map(math.isnan, series.values())):
        return None
    greatest = max(series.values())
    lists = (dict(labels).get(name_set.label, "") for labels, value in series.items() if value == greatest)
    return sorted({name.strip() for text in lists for name in text.split(",")} - {""})


def _without_copies(series: Series, repeated_by: frozenset[str]) -> Series:
    """Keeps only the greatest of the series that differ only in these labels."""
    distinct: dict[Labels, float] = {}
    for labels, value in series.items():
        key = tuple(label for label in labels if label[0] not in repeated_by)
        distinct[key] = max(value, distinct.get(key, value))
    return distinct


def _from_period(metric: Metric, period: Period, *, on_page: bool) -> float | str:
    """Returns one target's own value of a histogram's metric, or why it has none."""
    buckets, value = period.buckets, None
    if metric.quantile is not None:
        value = buckets.quantile(metric.quantile) if buckets else None
    elif buckets:
        value = (buckets.total - buckets.counts[0]) / period.seconds  # Its only bound is that of `above`.
    elif on_page:
        value = 0.0
    if value is None:
        return NO_OBSERVATIONS if metric.spec.if_absent is None else metric.spec.if_absent
    return _finite(value)


def _why_not_finite(series: Series) -> str:
    return "its line cannot be read" if UNREADABLE in series else "its value is NaN or infinite"


def _why_absent(metric: Metric) -> str:
    if metric.selectors:
        return f"the page has no series {' or '.join(selector.text for selector in metric.selectors)}"
    return "the answer lacks it or is empty"


def _finite(value: float) -> float | str:
    return value if math.isfinite(value) else "its value is NaN or infinite"


def _from_body(program: cel.Program, bindings: Mapping[str, Any]) -> Series | str:
    """Evaluates a `value`. A missing key, a null and an empty body all give no series."""
    try:
        value = program.evaluate(bindings)
    except cel.EvalError as error:
        if error.missing_key is not None or bindings["body"] in (None, [], {}):
            return {}
        return f"its value fails: {error}"
    return {} if value is None else {(): float(value)}


def _derive(program: cel.Program, bindings: Mapping[str, Any], unknown: Mapping[str, str]) -> float | str:
    """Evaluates an expression, and returns its value or why it is unknown."""
    try:
        return _finite(float(program.evaluate(bindings)))
    except cel.EvalError as error:
        if (why := unknown.get(str(error.missing_key))) is None:
            return f"its expression fails: {error}"
        return why if why in (FIRST_SAMPLE, STARTING) else f"metrics.{error.missing_key} is unknown"
