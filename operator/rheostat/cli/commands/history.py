import re
import shutil
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import typer
from typer import Option

from rheostat.cli import cluster
from rheostat.cli.options import OutputOption, Plot, check_plot, duration_option, stop, writing


def command(
    policy: cluster.Window,
    *,
    since: Annotated[float, duration_option("How far back to look.", "24h", "1s")],
    at: Annotated[
        str | None,
        Option(metavar="TIME", help="Show only what set the count at this time, such as 02:10 (local time)."),
    ] = None,
    plot: Plot = None,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    output: OutputOption = "text",
) -> None:
    """Show each change of a ScalingWindow's count, with its rule and inputs."""
    from rheostat.api.base import Key
    from rheostat.oncall import history

    name, moment = cluster.window_name(policy), None if at is None else _moment(at)
    check_plot(plot)
    if moment and plot:
        stop("--plot draws a span of time, so it goes with --since and not with --at")
    whole = cluster.run(
        lambda client, where: history.fetch(client, Key(where, name)), namespace, kubeconfig, context
    )
    now = datetime.now(UTC)
    start = now - timedelta(seconds=since)
    shown = whole.at(*moment) if moment else whole.since(start)
    counts = whole.counts(start, now) if whole.changes and not moment else None
    if output == "json":
        typer.echo(history.as_json(shown))
    else:
        typer.echo(f"ScalingWindow {whole.key}. Times are in {now.astimezone():%Z}.")
        chart = history.chart(counts, shutil.get_terminal_size().columns) if counts else ()
        typer.echo("\n".join([*chart, "", *history.as_text(shown)]))
    if plot is not None:
        from rheostat.oncall.plot import draw

        with writing(plot):
            draw(shown, counts or stop("there is nothing to plot, since no change is recorded", 1), plot)


def _moment(text: str) -> tuple[datetime, timedelta]:
    """Returns the time, and the span that its last digit stands for. A time of day is the latest one."""
    text = text.strip().upper()
    try:
        if re.match(r"\d\d?:", text):
            of_day = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            days = (
                datetime.combine(date.today() + timedelta(shift), of_day).astimezone()
                for shift in (1, 0, -1, -2)
            )
            moment = next(day for day in days if day <= datetime.now(UTC))
        else:
            moment = datetime.fromisoformat(text).astimezone()
        if not 1970 <= moment.year < 2200:
            raise ValueError(text)
    except (ValueError, OverflowError, IndexError):
        stop("--at takes a time such as 02:10, '2026-01-31 02:10' or 2026-01-31T02:10:23Z")
    has_seconds = re.search(r"(?<![-+\d])\d\d?:\d\d:\d\d(\.)?", text)
    return moment, timedelta(seconds=60 if not has_seconds else 0.001 if has_seconds[1] else 1)
