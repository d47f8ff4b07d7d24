"""Plots the metrics, the replicas and the unknown spans of a replay. It needs the optional matplotlib."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rheostat.authoring.simulation.report import MAX_CHARTS, caveat
from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.simulation.simulation import Outcome
from rheostat.authoring.simulation.sweep import unbeaten
from rheostat.authoring.simulation.trace import Trace, peaks

_POINTS = 4_000
_LARGEST = 1e300
"""Values are capped at this, because matplotlib overflows when it computes an axis for larger ones."""
_COLOURS = ("#0072b2", "#d55e00")
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "rheostat",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "timezone": "UTC",
}


def draw(outcome: Outcome, file: Path) -> None:
    """Draws a sweep's cost against its lateness, or else the metrics and the replicas over time."""
    if outcome.swept:
        with figure_in(file, height=5) as figure:
            _draw_sweep(figure.subplots(), outcome)
        return
    trace, results, _, _ = outcome
    metrics, has_waits = list(trace.columns.items())[:MAX_CHARTS], results[0].waiting is not None
    with figure_in(file, height=2.4 + 1.6 * (len(metrics) + has_waits)) as figure:
        panels = figure.subplots(len(metrics) + has_waits + 1, sharex=True, squeeze=False)[:, 0]
        if has_waits:
            _draw_lateness(panels[-2], trace, results)
        for panel, (name, values) in zip(panels, metrics, strict=False):
            panel.fill_between(*_points(trace, values), step="post", color="#666666", linewidth=0.3)
            panel.set_ylabel("requests a second" if trace.of_arrivals else f"metrics.{name}")
            if not any(value < 0 for value in values):
                panel.set_ylim(bottom=0)
        _draw_replicas(panels[-1], trace, results)
        figure.supxlabel(caveat(outcome), fontsize=8, color="#666666")


@contextlib.contextmanager
def figure_in(file: Path, height: float) -> Iterator[Any]:
    """Yields a figure to draw on, and then saves it."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, height), layout="constrained")
        yield figure
        figure.savefig(file, dpi=110, metadata={"Date": None} if file.suffix.lower() == ".svg" else {})


def _draw_replicas(panel: Any, trace: Trace, results: Sequence[ReplayResult]) -> None:
    for result, colour in zip(results, _COLOURS, strict=False):
        harm = (
            f"{result.waiting.late_share:.2%} late"
            if result.waiting
            else f"cold starts: {result.cold_starts}"
        )
        label = f"{result.name}: {result.replica_seconds / 3600:,.2f} replica-hours, {harm}"
        panel.step(*_points(trace, result.counts), where="post", color=colour, label=label, linewidth=1)
    if spans := [span for result in results for span in result.unknown]:
        bars = {(_moment(span.start), timedelta(seconds=span.end - span.start)) for span in spans}
        across = panel.get_xaxis_transform()
        panel.broken_barh(sorted(bars), (0, 1), transform=across, color="#f0e442", alpha=0.5, label="unknown")
    label_replicas(panel, max(result.peak for result in results))


def _draw_lateness(panel: Any, trace: Trace, results: Sequence[ReplayResult]) -> None:
    for result, colour in zip(results, _COLOURS, strict=False):
        assert result.waiting is not None
        totals = list(accumulate(result.waiting.late_rates))
        shares = [total / (totals[-1] or 1) * 100 * result.waiting.late_share for total in totals]
        panel.step(*_points(trace, shares), where="post", color=colour, linewidth=1)
    panel.set_ylabel("late so far, % of all")
    panel.set_ylim(bottom=0)


def _draw_sweep(panel: Any, outcome: Outcome) -> None:
    def point(result: ReplayResult) -> tuple[float, float]:
        return result.replica_seconds / 3600, 100 * result.waiting.late_share if result.waiting else 0.0

    results = [result for _, result in outcome.swept]
    best = sorted(point(result) for result in compress(results, unbeaten(results)))
    panel.scatter(*zip(*map(point, results), strict=True), color="#999999")
    panel.plot(*zip(*best, strict=True), "o-", color=_COLOURS[0], label="no other is better on both")
    labelled = [(", ".join(settings.values()), result) for settings, result in outcome.swept]
    for result in outcome.results[1:]:
        panel.scatter(*point(result), color=_COLOURS[1], marker="s")
        labelled.append((result.name, result))
    for label, result in labelled:
        panel.annotate(label, point(result), xytext=(5, 5), textcoords="offset points")
    panel.set(xlabel="replica-hours", ylabel="late requests, %", title=", ".join(outcome.swept[0][0]))
    panel.set_ylim(bottom=0)
    panel.margins(x=0.1)
    panel.legend(frameon=False)


def label_replicas(panel: Any, peak: float, columns: int = 1) -> None:
    """Gives a panel of replicas over time its axes and its legend."""
    panel.set_ylabel("replicas")
    panel.set_xlabel("time (UTC)")
    panel.set_ylim(-0.2, peak * 1.05 + 0.5)
    panel.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(panel.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    panel.margins(x=0)
    panel.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, borderaxespad=0, ncols=columns)


def _points(trace: Trace, values: Sequence[float]) -> tuple[list[datetime], list[float]]:
    """Returns the points to draw. A long trace is reduced to its peaks, so that no burst is lost."""
    times = trace.times
    if len(times) > _POINTS:
        values = peaks(trace, values, _POINTS)
        times = [times[0] + (times[-1] - times[0]) * index / (_POINTS - 1) for index in range(_POINTS)]
    return list(map(_moment, times)), [
        math.copysign(_LARGEST, value) if abs(value) > _LARGEST else value for value in values
    ]


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
