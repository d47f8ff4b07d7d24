"""Plots a policy's replicas over time. It needs the optional matplotlib."""

from datetime import UTC, datetime
from pathlib import Path

from rheostat.authoring.simulation.plot import figure_in, label_replicas
from rheostat.authoring.simulation.trace import Trace
from rheostat.oncall.history import Timeline


def draw(timeline: Timeline, counts: Trace, file: Path) -> None:
    """Draws the count as a line that breaks at each gap. The changes of each rule have one colour."""
    with figure_in(file, height=3.2) as figure:
        panel, replicas = figure.subplots(), counts.columns["replicas"]
        times = [datetime.fromtimestamp(seconds, UTC) for seconds in counts.times]
        panel.step(times, replicas, where="post", color="#666666", label=str(timeline.key))
        for rule in dict.fromkeys(change.rule for change in timeline.changes):
            changes = [change for change in timeline.changes if change.rule == rule]
            panel.plot(
                [change.time for change in changes], [change.to for change in changes], "o", label=rule
            )
        label_replicas(panel, max((count for count in replicas if count > 0), default=0), columns=5)
