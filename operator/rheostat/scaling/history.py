"""The windows that a policy's rules read, fed from its sources."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import IntEnum

from rheostat.metrics.samples import Reading
from rheostat.metrics.window import Window, new_window
from rheostat.scaling.decision import Doubt, Verdict
from rheostat.scaling.policy import Formula, Policy, Rule

_ABSENT = Reading(why="no source gives it")
_Shape = tuple[float, str]
"""A window's length and aggregate. Rules of one shape share their windows."""


class Side(IntEnum):
    """Which of a metric's two estimates is read in place of its measured value."""

    LOW = 0
    HIGH = 1


class _Track:
    """The latest reading of one metric, and its windows."""

    __slots__ = (
        "broken",
        "estimated_until",
        "estimates",
        "origin",
        "reading",
        "stale_at",
        "why_estimated",
        "windows",
    )

    def __init__(self) -> None:
        self.reading = _ABSENT
        self.origin = ""
        self.stale_at = math.inf
        self.broken = False
        """Whether anything was missed, unknown or redefined since the last look."""
        self.windows: dict[_Shape, Window] = {}
        self.estimates: dict[_Shape, tuple[Window, Window]] = {}
        """The windows of the low and high estimates, kept only while they differ from the measured ones."""
        self.estimated_until = -math.inf
        self.why_estimated = ""

    def record(self, at: float, last_at: float, reading: Reading) -> None:
        if reading.value is not None and reading.stale_at < at:
            reading = Reading(why="its last sample is stale", origin=reading.origin)
        redefined = reading.origin != self.origin
        self.broken = redefined or reading.interrupted or self.stale_at < at
        if redefined:
            self.windows, self.estimates = {shape: new_window(*shape) for shape in self.windows}, {}
        # Nobody was looking when the last sample went stale, or it was coalesced away.
        gap = max(min(self.stale_at, at), last_at) if self.broken and not redefined else None
        if reading.estimate or self.estimates:
            self._record_estimates(at, gap, reading)
        for shape, window in self.windows.items():
            _add(window, shape, at, gap, reading, reading.value)
        self.reading, self.origin = reading, reading.origin
        self.stale_at = math.inf if reading.value is None else reading.stale_at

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
    def __init__(self) -> None:
        self._tracks: dict[str, _Track] = {}
        self._of_any: set[_Shape] | None = None
        """The shapes of the rules that may read any metric, or None if nothing does."""
        self._is_estimated = False
        self._at = -math.inf

    def follow(self, policy: Policy) -> None:
        """Keeps the windows that the policy still reads, and starts the others empty."""
        uses = [((rule.window, rule.aggregate), each) for rule in policy.rules for each in rule.formulas]
        uses += [((0.0, ""), policy.idle_when)] if policy.idle_when else []
        of_any = {shape for shape, formula in uses if formula.metrics is None}
        self._of_any = of_any or None
        wanted = {name: set(of_any) for name in (self._tracks if of_any else ())}
        for name in policy.metric_names:
            wanted[name] = of_any | {shape for shape, formula in uses if name in (formula.metrics or ())}
        self._tracks = {name: self._track(name, shapes) for name, shapes in wanted.items()}

    def record(self, at: float, readings: Mapping[str, Reading]) -> None:
        if self._of_any is not None:
            for name in readings.keys() - self._tracks.keys():
                self._tracks[name] = self._track(name, self._of_any)
        self._is_estimated = False
        for name, track in self._tracks.items():
            track.record(at, self._at, readings.get(name, _ABSENT))
            if track.estimates or track.reading.estimate:
                self._is_estimated = True
        self._at = at

    def read(self, formula: Formula, rule: Rule | None, verdict: Verdict, side: Side | None = None) -> None:
        """Puts the metrics that `formula` reads into the verdict's bindings, and notes every doubt."""
        metrics = verdict.bindings["metrics"]
        if formula.metrics is None and not self._tracks:
            verdict.distrust(Doubt.UNKNOWN, "no source gives any metric")
        for name in self._names(formula):
            track = self._tracks[name]
            reading = track.reading
            if reading.value is None:
                doubt = Doubt.NO_PODS if reading.no_pods else Doubt.UNKNOWN
                verdict.distrust(doubt, f"metrics.{name} is unknown: {reading.why}")
                continue
            if reading.partial:
                verdict.distrust(Doubt.PARTIAL, f"metrics.{name} is partial: {reading.why}")
            if rule is None or not rule.window:
                estimate = None if side is None else reading.estimate
                metrics[name] = (estimate.high if side else estimate.low) if estimate else reading.value
                continue
            shape = rule.window, rule.aggregate
            estimated = side is not None and shape in track.estimates
            window = track.estimates[shape][bool(side)] if estimated else track.windows[shape]
            metrics[name] = window.read()
            if missing := window.missing:
                verdict.distrust(Doubt.FILLING, "its window has not been observed in full")
                verdict.fills_in = max(verdict.fills_in, missing)

    def why_estimated(self, formulas: Iterable[Formula], rule: Rule | None) -> str:
        """Returns why the estimates of what the formulas read differ from the measured values, if they do."""
        if self._is_estimated:
            for track in (self._tracks[name] for formula in formulas for name in self._names(formula)):
                if track.reading.estimate or (rule and (rule.window, rule.aggregate) in track.estimates):
                    return track.why_estimated
        return ""

    def latest(self, formula: Formula) -> dict[str, Reading]:
        return {name: self._tracks[name].reading for name in self._names(formula)}

    def was_broken(self, formula: Formula) -> bool:
        return any(self._tracks[name].broken for name in self._names(formula))

    def _names(self, formula: Formula) -> Iterable[str]:
        return self._tracks if formula.metrics is None else formula.metrics

    def _track(self, name: str, shapes: set[_Shape]) -> _Track:
        track = self._tracks.get(name) or _Track()
        track.windows = {
            shape: track.windows.get(shape) or new_window(*shape) for shape in shapes if shape[0]
        }
        return track
