import json
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer
from typer import Argument, Option

from rheostat.api.units import parse_duration
from rheostat.cli.options import OutputOption, Plot, check_plot, duration_option, stop, writing


def _csv(name: str, description: str, **more: Any) -> Any:
    return Option(name, help=description, rich_help_panel="From a CSV file", **more)


def _live(name: str, metavar: str, description: str) -> Any:
    return Option(name, metavar=metavar, help=description, rich_help_panel="From Prometheus")


def command(
    policy: Annotated[Path, Argument(metavar="POLICY", exists=True, help="A file with a ScalingWindow.")],
    log: Annotated[Path | None, Argument(metavar="", exists=True, hidden=True)] = None,
    *,
    name: Annotated[str | None, Option(help="The ScalingWindow to replay, if the file has several.")] = None,
    replicas: Annotated[
        int | None, Option(min=0, max=100_000, help="The count at the start.", show_default="the minimum")
    ] = None,
    startup: Annotated[float, duration_option("How long a new pod takes to be Ready.", "0s")],
    step: Annotated[
        str | None,
        Option(metavar="DURATION", help="The time between samples: 1s for --arrivals, 15s for --prometheus."),
    ] = None,
    compare: Annotated[
        Path | None, Option("--compare", metavar="POLICY", exists=True, help="A second policy's file.")
    ] = None,
    compare_name: Annotated[str | None, Option(help="The second policy's name.")] = None,
    plot: Plot = None,
    output: OutputOption = "text",
    file: Annotated[
        Path | None,
        _csv("--trace", "A file of times and metrics, or - for stdin.", metavar="CSV", allow_dash=True),
    ] = None,
    arrivals: Annotated[
        bool, _csv("--arrivals", "Each row is one request, and gives metrics.requests and metrics.arrivals.")
    ] = False,
    columns: Annotated[
        list[str] | None, _csv("--column", "A metric's column.", metavar="METRIC=COLUMN")
    ] = None,
    time_column: Annotated[str | None, _csv("--time-column", "The time's column.", metavar="COLUMN")] = None,
    time_zone: Annotated[str | None, _csv("--time-zone", "The zone of local times.", metavar="ZONE")] = None,
    day_first: Annotated[bool | None, _csv("--day-first/--month-first", "How to read 01/02/2026.")] = None,
    comma: Annotated[bool | None, _csv("--decimal-comma/--decimal-point", "How to read 1,234.")] = None,
    prometheus: Annotated[str | None, _live("--prometheus", "URL", "The server's address.")] = None,
    start: Annotated[str, _live("--start", "TIME", "An RFC 3339 time, or how long ago.")] = "24h",
    end: Annotated[str, _live("--end", "TIME", "An RFC 3339 time, or how long ago.")] = "0s",
    queries: Annotated[list[str] | None, _live("--query", "METRIC=PROMQL", "A metric's query.")] = None,
    headers: Annotated[list[str] | None, _live("--header", "NAME:VALUE", "A header to send.")] = None,
) -> None:
    """Replay recorded metrics through a ScalingWindow, with no cluster."""
    from rheostat.authoring.display import printable
    from rheostat.authoring.files import SUFFIXES, BadFiles
    from rheostat.authoring.simulation import report
    from rheostat.authoring.simulation.csv_reader import CsvOptions
    from rheostat.authoring.simulation.replay import Simulation
    from rheostat.authoring.simulation.trace import BadTrace
    from rheostat.authoring.validation import NoSuchPolicy

    if log is not None:  # `--arrivals LOG` is accepted as a short form of `--trace LOG --arrivals`.
        if not arrivals or file is not None:
            stop("give one POLICY; a trace follows --trace, and a second policy --compare")
        policy, file = (log, policy) if log.suffix in SUFFIXES else (policy, log)
    if (file is None) == (prometheus is None) or (arrivals and file is None):
        stop("give either --trace CSV or --prometheus URL")
    if (queries or headers) if file else (columns or time_column):
        stop("--query and --header go with --prometheus; --column and --time-column go with --trace")
    if step and file and not arrivals:
        stop("--step goes with --arrivals or --prometheus; a trace is decided at each of its rows")
    check_plot(plot)
    try:
        simulation = Simulation(policy, name, compare, compare_name)
        zone = _zone(time_zone)
        if file is not None:
            mark = None if comma is None else "," if comma else "."
            options = CsvOptions(time_column, _pairs("--column", columns, "="), zone, day_first, mark)
            trace = simulation.read_csv(file, options, _step(step or "1s") if arrivals else None)
        else:
            now = int(time.time())
            span = _time("--start", start, now, zone), _time("--end", end, now, zone), _step(step or "15s")
            promql, sent = _pairs("--query", queries, "="), _pairs("--header", headers, ":")
            trace = simulation.read_prometheus(prometheus or "", sent, promql, span)
    except BadFiles as error:
        stop("\n".join(map(str, error.findings)), 1)
    except (NoSuchPolicy, BadTrace) as error:
        stop(str(error))
    results, notes = simulation.run(trace, replicas, startup), [*trace.notes, *simulation.notes()]
    if output == "json":
        typer.echo(json.dumps(report.as_json(trace, results, notes), indent=2))
    else:
        lines = report.as_text(trace, results, notes, shutil.get_terminal_size().columns)
        typer.echo("\n".join(map(printable, lines)))
    if plot is not None:
        from rheostat.authoring.simulation.plot import draw

        with writing(plot):
            draw(trace, results, plot)


def _pairs(option: str, given: list[str] | None, sign: str) -> dict[str, str]:
    parts = [pair.partition(sign) for pair in given or ()]
    if not all(key.strip() and value.strip() for key, _, value in parts):
        stop(f"{option} takes a name, {sign!r} and a value")
    return {key.strip(): value.strip() for key, _, value in parts}


def _converted(convert: Callable[[], Any], message: str) -> Any:
    try:
        return convert()
    except (ValueError, LookupError, OSError):
        stop(message)


def _zone(name: str | None) -> tzinfo | None:
    message = f"--time-zone: {name!r} is not an IANA zone such as Europe/Berlin"
    return _converted(lambda: ZoneInfo(name), message) if name else None


def _step(text: str) -> float:
    message = "--step takes a duration from 10ms to 24h, such as 15s"
    seconds: float = _converted(lambda: parse_duration(text), message)
    return round(seconds, 3) if 0.01 <= seconds <= 86_400 else stop(message)


def _time(option: str, text: str, now: float, zone: tzinfo | None) -> float:
    message = f"{option} takes a time since 1970 such as 2026-01-31T09:00:00Z, or how long ago, such as 168h"
    try:
        seconds = now - parse_duration(text)
    except ValueError:
        moment: datetime = _converted(lambda: datetime.fromisoformat(text), message)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)).timestamp()
    return seconds if 0 <= seconds < 7e9 else stop(message)
