"""Keeps the recent values of the metrics that a policy reads, in the windows that its rules ask for."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import IntEnum

from rheostat.metrics.samples import Reading
from rheostat.metrics.window import Window, new_window
from rheostat.scaling.decision import ABSENT, DataQuality, RuleResult
from rheostat.scaling.policy import CompiledRule, CompiledScaling, MetricExpression

_Shape = tuple[float, str]
"""A shape is a window's length and aggregate. Rules with the same shape share their windows."""


class Side(IntEnum):
    """Selects which of a metric's two estimates is read in place of its measured value."""

    LOW = 0
    HIGH = 1


class _Track:
    """Holds the latest reading of one metric, and its windows."""

    __slots__ = (
        "estimated_until",
        "estimates",
        "interrupted",
        "origin",
        "reading",
        "stale_at",
        "why_estimated",
        "windows",
    )

    def __init__(self) -> None:
        self.reading = ABSENT
        self.origin = ""
        self.stale_at = math.inf
        self.interrupted = False
        """This is true if a sample was missed, unknown or redefined since the previous decision."""
        self.windows: dict[_Shape, Window] = {}
        self.estimates: dict[_Shape, tuple[Window, Window]] = {}
        """The windows of the low and high estimates exist only while they differ from the measured ones."""
        self.estimated_until = -math.inf
        self.why_estimated = ""

    def record(self, at: float, last_at: float, reading: Reading) -> None:
        if reading.value is not None and reading.stale_at < at:
            reading = Reading(why="its last sample is stale", origin=reading.origin)
        value, gap = reading.value, None
        self.interrupted = reading.interrupted or self.stale_at < at
        if reading.origin != self.origin:
            self.origin, self.interrupted = reading.origin, True
            self.windows, self.estimates = {shape: new_window(*shape) for shape in self.windows}, {}
        elif self.interrupted:
            # The gap began between two decisions, when a sample went stale or an unknown one was replaced.
            gap = max(min(self.stale_at, at), last_at)
        if reading.estimate or self.estimates:
            self._record_estimates(at, gap, reading)
        if gap is None and (not self.windows or reading.is_steady):
            for window in self.windows.values():
                window.add(at, value, reading.partial)
        else:
            for shape, window in self.windows.items():
                _add(window, shape, at, gap, reading, value)
        self.reading = reading
        self.stale_at = math.inf if value is None else reading.stale_at

    def _record_estimates(self, at: float, gap: float | None, reading: Reading) -> None:
        estimate = reading.estimate
        if estimate or self.reading.estimate:
            self.estimated_until = at
            reading = replace(reading, lowest=None, highest=None)  # They are extremes of the measured value.
        if estimate:
            self.why_estimated = estimate.why
            for shape in self.windows.keys() - self.estimates.keys():
                self.estimates[shape] = copy.deepcopy(self.windows[shape]), copy.deepcopy(self.windows[shape])
        for shape, windows in tuple(self.estimates.items()):
            if shape not in self.windows or at > self.estimated_until + shape[0]:
                del self.estimates[shape]
                continue
            for side in Side:
                value = (estimate.low, estimate.high)[side] if estimate else reading.value
                _add(windows[side], shape, at, gap, reading, value)


def _add(
    window: Window, shape: _Shape, at: float, gap: float | None, reading: Reading, value: float | None
) -> None:
    if gap is not None:
        window.add(gap, None)
    extreme = reading.highest if shape[1] == "max" else reading.lowest if shape[1] == "min" else None
    if extreme is not None and extreme != reading.value:
        window.add(at, extreme, partial=reading.partial)
    window.add(at, value, partial=reading.partial)


class History:
    """Records the readings of each decision, and gives each rule the values that it reads."""

    def __init__(self) -> None:
        self._tracks: dict[str, _Track] = {}
        self._of_any: set[_Shape] | None = None
        """These are the shapes of the rules that may read any metric. It is None if there are none."""
        self.is_estimated = False
        """This is true if any metric has estimates that differ from its measured values."""
        self._at = -math.inf

    def follow(self, policy: CompiledScaling) -> None:
        """Keeps the windows that the policy still reads, and starts the others empty."""
        uses = [(rule.shape, used) for rule in policy.rules for used in rule.expressions]
        uses += [((0.0, ""), policy.idle_when)] if policy.idle_when else []
        of_any = {shape for shape, expression in uses if expression.metrics is None}
        self._of_any = of_any or None
        wanted = {name: set(of_any) for name in (self._tracks if of_any else ())}
        for name in policy.metric_names:
            wanted[name] = of_any | {
                shape for shape, expression in uses if name in (expression.metrics or ())
            }
        self._tracks = {name: self._track(name, shapes) for name, shapes in wanted.items()}

    def record(self, at: float, readings: Mapping[str, Reading]) -> None:
        if self._of_any is not None:
            for name in readings.keys() - self._tracks.keys():
                self._tracks[name] = self._track(name, self._of_any)
        self.is_estimated = False
        for name, track in self._tracks.items():
            track.record(at, self._at, readings.get(name, ABSENT))
            if track.estimates or track.reading.estimate:
                self.is_estimated = True
        self._at = at

    def read(
        self,
        expression: MetricExpression,
        rule: CompiledRule | None,
        result: RuleResult,
        side: Side | None = None,
    ) -> None:
        """Puts the metrics that `expression` reads into the result, and degrades it for missing data."""
        metrics, names = result.bindings["metrics"], expression.metrics
        if names is None and not self._tracks:
            result.degrade(DataQuality.UNKNOWN, "no source gives any metric")
        for name in self._tracks if names is None else names:
            track = self._tracks[name]
            reading = track.reading
            if reading.value is None:
                quality = DataQuality.NO_PODS if reading.no_pods else DataQuality.UNKNOWN
                result.degrade(quality, f"metrics.{name} is unknown: {reading.why}")
                continue
            if reading.partial:
                result.degrade(DataQuality.PARTIAL, f"metrics.{name} is partial: {reading.why}")
            if rule is None or not rule.window:
                estimate = None if side is None else reading.estimate
                metrics[name] = (estimate.high if side else estimate.low) if estimate else reading.value
                continue
            shape = rule.shape
            estimated = side is not None and shape in track.estimates
            window = track.estimates[shape][bool(side)] if estimated else track.windows[shape]
            metrics[name] = window.read()
            if missing := window.missing:
                result.degrade(DataQuality.FILLING, "its window has not been observed in full")
                result.fills_in = max(result.fills_in, missing)

    def why_estimated(self, expressions: Iterable[MetricExpression], rule: CompiledRule | None) -> str:
        """Returns why the estimates for these expressions differ from the measured values, or ""."""
        if self.is_estimated:
            for track in (
                self._tracks[name] for expression in expressions for name in self._names(expression)
            ):
                if track.reading.estimate or (rule and rule.shape in track.estimates):
                    return track.why_estimated
        return ""

    def latest(self, expression: MetricExpression) -> dict[str, Reading]:
        return {name: self._tracks[name].reading for name in self._names(expression)}

    def since_last(self, expression: MetricExpression) -> tuple[float, bool, bool]:
        """Describes the samples that an expression reads, since the previous decision.

        Returns when the oldest one in use was taken, whether one was missed, and whether a value has varied.
        """
        oldest, interrupted, varied = math.inf, False, False
        for name in self._names(expression):
            track = self._tracks[name]
            reading = track.reading
            if reading.taken_at < oldest:
                oldest = reading.taken_at
            interrupted = interrupted or track.interrupted
            varied = varied or not reading.is_steady
        return oldest, interrupted, varied

    def _names(self, expression: MetricExpression) -> Iterable[str]:
        return self._tracks if expression.metrics is None else expression.metrics

    def _track(self, name: str, shapes: set[_Shape]) -> _Track:
        track = self._tracks.get(name) or _Track()
        track.windows = {
            shape: track.windows.get(shape) or new_window(*shape) for shape in shapes if shape[0]
        }
        return track
