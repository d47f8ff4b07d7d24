import json
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn
from zoneinfo import ZoneInfo

import typer

from rheostat.api.units import parse_duration
from rheostat.cli.options import Output, OutputOption, duration_option

if TYPE_CHECKING:
    from rheostat.authoring.simulation.csv_reader import CsvOptions
    from rheostat.authoring.simulation.replay import ReplayedPolicy
    from rheostat.authoring.simulation.trace import Trace


def _csv(name: str, description: str, **more: Any) -> Any:
    return typer.Option(name, help=description, rich_help_panel="From a CSV file", **more)


def _live(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, rich_help_panel="From Prometheus")


def command(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", exists=True, help="A file with a ScalingWindow.")
    ],
    log: Annotated[Path | None, typer.Argument(metavar="", exists=True, hidden=True)] = None,
    *,
    name: Annotated[str | None, typer.Option("--name", help="Which one, if the file has several.")] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            "--replicas", min=0, max=100_000, help="The count at the start.", show_default="the minimum"
        ),
    ] = None,
    startup: Annotated[float, duration_option("How long a new pod takes to be Ready.", "0s")],
    step: Annotated[
        str | None,
        typer.Option(
            "--step", metavar="DURATION", help="Between samples: 1s for --arrivals, 15s for --prometheus."
        ),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option("--compare", metavar="POLICY", exists=True, help="A second policy's file.")
    ] = None,
    compare_name: Annotated[
        str | None, typer.Option("--compare-name", help="The second policy's name.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", dir_okay=False, help="Draw a .png or .svg here.")
    ] = None,
    output: OutputOption = Output.TEXT,
    file: Annotated[
        Path | None,
        _csv("--trace", "time, then a column for each metric. - is stdin.", metavar="CSV", allow_dash=True),
    ] = None,
    arrivals: Annotated[
        bool, _csv("--arrivals", "Each row is one request, and gives metrics.requests and metrics.arrivals.")
    ] = False,
    columns: Annotated[
        list[str] | None, _csv("--column", "A metric's column.", metavar="METRIC=COLUMN")
    ] = None,
    time_column: Annotated[str | None, _csv("--time-column", "The time's column.", metavar="COLUMN")] = None,
    time_zone: Annotated[str | None, _csv("--time-zone", "Of times that name none.", metavar="ZONE")] = None,
    day_first: Annotated[bool | None, _csv("--day-first/--month-first", "How to read 01/02/2026.")] = None,
    comma: Annotated[bool | None, _csv("--decimal-comma/--decimal-point", "How to read 1,234.")] = None,
    prometheus: Annotated[str | None, _live("--prometheus", "URL", "The server's address.")] = None,
    start: Annotated[str, _live("--start", "TIME", "RFC 3339, or how long ago.")] = "24h",
    end: Annotated[str, _live("--end", "TIME", "RFC 3339, or how long ago.")] = "0s",
    queries: Annotated[list[str] | None, _live("--query", "METRIC=PROMQL", "A metric's query.")] = None,
    headers: Annotated[list[str] | None, _live("--header", "NAME:VALUE", "A header to send.")] = None,
) -> None:
    """Replay recorded metrics through a ScalingWindow, with no cluster."""
    from rheostat.authoring.files import SUFFIXES
    from rheostat.authoring.simulation.csv_reader import CsvOptions

    if log is not None:  # `--arrivals LOG` reads as naturally as `--trace LOG --arrivals`.
        if not arrivals or file is not None:
            _stop("give one POLICY; a trace follows --trace, and a second policy --compare")
        policy, file = (log, policy) if log.suffix in SUFFIXES else (policy, log)
    if (file is None) == (prometheus is None) or (arrivals and file is None):
        _stop("give either --trace CSV or --prometheus URL")
    if (queries or headers) if file else (columns or time_column):
        _stop("--query and --header go with --prometheus; --column and --time-column go with --trace")
    if step and file and not arrivals:
        _stop("--step goes with --arrivals or --prometheus; a trace is decided at each of its rows")
    _check_plot(plot)
    subjects = _subjects(policy, name, compare, compare_name)
    zone = _zone(time_zone)
    if file is not None:
        mark = None if comma is None else "," if comma else "."
        options = CsvOptions(time_column, _pairs("--column", columns, "="), zone, day_first, mark)
        trace = _read(file, subjects, options, _step(step or "1s") if arrivals else None)
    else:
        now = int(time.time())
        span = _time("--start", start, now, zone), _time("--end", end, now, zone), _step(step or "15s")
        asked, sent = _pairs("--query", queries, "="), _pairs("--header", headers, ":")
        trace = _fetch(prometheus or "", sent, asked, subjects, span)
    _replay(subjects, trace, replicas, startup, plot, output)


def _stop(message: str, code: int = 2) -> NoReturn:
    from rheostat.authoring.display import printable

    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)
    raise typer.Exit(code)


def _check_plot(plot: Path | None) -> None:
    if plot is not None and plot.suffix.lower() not in (".png", ".svg"):
        _stop("--plot takes a file that ends in .png or .svg")
    if plot is not None and find_spec("matplotlib") is None:
        _stop("--plot needs matplotlib; install Rheostat with its extra `plot`")


def _pairs(option: str, given: list[str] | None, sign: str) -> dict[str, str]:
    parts = [pair.partition(sign) for pair in given or ()]
    if not all(key.strip() and value.strip() for key, _, value in parts):
        _stop(f"{option} takes a name, {sign!r} and a value")
    return {key.strip(): value.strip() for key, _, value in parts}


def _converted(convert: Callable[[], Any], complaint: str) -> Any:
    try:
        return convert()
    except (ValueError, LookupError, OSError):
        _stop(complaint)


def _zone(name: str | None) -> tzinfo | None:
    complaint = f"--time-zone: {name!r} is not an IANA zone such as Europe/Berlin"
    return _converted(lambda: ZoneInfo(name), complaint) if name else None


def _step(text: str) -> float:
    complaint = "--step takes a duration from 10ms to 24h, such as 15s"
    seconds: float = _converted(lambda: parse_duration(text), complaint)
    return round(seconds, 3) if 0.01 <= seconds <= 86_400 else _stop(complaint)


def _time(option: str, text: str, now: float, zone: tzinfo | None) -> float:
    complaint = (
        f"{option} takes a time since 1970 such as 2026-01-31T09:00:00Z, or how long ago, such as 168h"
    )
    try:
        seconds = now - parse_duration(text)
    except ValueError:
        moment: datetime = _converted(lambda: datetime.fromisoformat(text), complaint)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)).timestamp()
    return seconds if 0 <= seconds < 7e9 else _stop(complaint)


def _subjects(
    policy: Path, name: str | None, other: Path | None, other_name: str | None
) -> "list[ReplayedPolicy]":
    from rheostat.authoring.files import BadFiles
    from rheostat.authoring.simulation.replay import load, with_distinct_names
    from rheostat.authoring.validation import NoSuchPolicy

    try:
        first = load(policy, name, "--name")
        if other is None and other_name is None:
            return [first]
        return with_distinct_names(first, load(other or policy, other_name or name, "--compare-name"))
    except BadFiles as error:
        _stop("\n".join(map(str, error.findings)), 1)
    except NoSuchPolicy as error:
        _stop(str(error))


def _metrics(subjects: "list[ReplayedPolicy]") -> list[str]:
    return sorted({name for subject in subjects for name in subject.policy.metric_names})


def _read(file: Path, subjects: "list[ReplayedPolicy]", options: "CsvOptions", step: float | None) -> "Trace":
    """With a `step`, the file is a log of arrivals."""
    from rheostat.authoring.files import read_bytes
    from rheostat.authoring.simulation import csv_reader
    from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, BadTrace

    metrics, whole = _metrics(subjects), any(("metrics",) in subject.policy.reads for subject in subjects)
    if step is not None and (others := [name for name in metrics if name not in (REQUESTS, ARRIVALS)]):
        _stop(
            f"--arrivals gives only metrics.{REQUESTS} and metrics.{ARRIVALS}, "
            f"and the policy reads metrics.{others[0]}"
        )
    if not whole and (unread := sorted(options.columns.keys() - set(metrics))):
        _stop(f"--column: the policy does not read metrics.{unread[0]}")
    try:
        data = read_bytes(file, csv_reader.SIZE_LIMIT)
        if step is not None:
            return csv_reader.read_arrivals(data, step, options)
        return csv_reader.read_trace(data, sorted({*metrics, *options.columns}), options, others=whole)
    except OSError as error:
        _stop(f"{file}: cannot be read: {error.strerror}")
    except BadTrace as error:
        _stop(f"{file}:{error.line}: {error}" if error.line else f"{file}: {error}")


def _fetch(
    url: str,
    headers: dict[str, str],
    queries: dict[str, str],
    subjects: "list[ReplayedPolicy]",
    span: tuple[float, float, float],
) -> "Trace":
    from rheostat.authoring.simulation.prometheus import PrometheusClient, fetch, steps
    from rheostat.authoring.simulation.trace import BadTrace

    sources = [source for subject in subjects for source in subject.sources]
    try:
        return fetch(
            PrometheusClient(url, headers), _metrics(subjects), queries, sources, steps(*span), span[2]
        )
    except BadTrace as error:
        _stop(str(error))


def _replay(
    subjects: "list[ReplayedPolicy]",
    trace: "Trace",
    replicas: int | None,
    startup: float,
    plot: Path | None,
    output: Output,
) -> None:
    from rheostat.authoring.display import printable
    from rheostat.authoring.simulation import report
    from rheostat.authoring.simulation.replay import notes_on, replay
    from rheostat.authoring.workload import Workload

    count = max(subjects[0].policy.spec.min_replicas, 1) if replicas is None else replicas
    results = [
        replay(subject.name, Workload(subject.policy, subject.sources, count, startup), trace)
        for subject in subjects
    ]
    notes = [*trace.notes, *notes_on(subjects)]
    if output is Output.JSON:
        typer.echo(json.dumps(report.as_json(trace, results, notes), indent=2))
    else:
        lines = report.as_text(trace, results, notes, shutil.get_terminal_size().columns)
        typer.echo("\n".join(map(printable, lines)))
    if plot is not None:
        from rheostat.authoring.simulation.plot import draw

        try:
            draw(trace, results, plot)
        except OSError as error:
            _stop(f"{plot}: cannot be written: {error.strerror}")
