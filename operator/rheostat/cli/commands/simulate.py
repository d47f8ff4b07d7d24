import contextlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer
from typer import Argument, Option

from rheostat.api.units import parse_duration
from rheostat.cli.options import OutputOption, Plot, check_plot, duration_option, stop, writing

if TYPE_CHECKING:
    from rheostat.authoring.simulation.csv_reader import CsvOptions
    from rheostat.authoring.simulation.load import Load
    from rheostat.authoring.simulation.simulation import Simulation
    from rheostat.authoring.simulation.trace import Trace

_PROGRESS_EVERY = 256


def _csv(name: str, description: str, **more: Any) -> Any:
    return Option(name, help=description, rich_help_panel="From a CSV file", **more)


def _model(name: str, description: str, **more: Any) -> Any:
    return Option(name, help=description, rich_help_panel="The queue model", **more)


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
        Option(metavar="DURATION", help="The time between decisions: 1s for --arrivals, and otherwise 15s."),
    ] = None,
    compare: Annotated[
        str | None, Option("--compare", metavar="POLICY", help="A second policy's file, or an HPA: hpa:70%.")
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
    load: Annotated[
        Path | None,
        _csv("--load", "A file with the count of requests in each interval.", metavar="CSV", allow_dash=True),
    ] = None,
    columns: Annotated[
        list[str] | None, _csv("--column", "A metric's column.", metavar="METRIC=COLUMN")
    ] = None,
    time_column: Annotated[str | None, _csv("--time-column", "The time's column.", metavar="COLUMN")] = None,
    time_zone: Annotated[str | None, _csv("--time-zone", "The zone of local times.", metavar="ZONE")] = None,
    day_first: Annotated[bool | None, _csv("--day-first/--month-first", "How to read 01/02/2026.")] = None,
    comma: Annotated[bool | None, _csv("--decimal-comma/--decimal-point", "How to read 1,234.")] = None,
    service_time: Annotated[
        str | None,
        _model(
            "--service-time", "A request's mean time at a pod, or CEL over a log's `row`.", metavar="TIME"
        ),
    ] = None,
    slots: Annotated[
        int | None,
        _model("--slots", "How many requests a replica serves at once.", min=1, max=10_000, show_default="1"),
    ] = None,
    late_after: Annotated[
        str | None,
        _model("--late-after", "The wait that counts as late.", metavar="DURATION", show_default="1s"),
    ] = None,
    sweeps: Annotated[
        list[str] | None, _model("--sweep", "Run each value of a field. Repeatable.", metavar="FIELD=A,B")
    ] = None,
    prometheus: Annotated[str | None, _live("--prometheus", "URL", "The server's address.")] = None,
    start: Annotated[str, _live("--start", "TIME", "An RFC 3339 time, or how long ago.")] = "24h",
    end: Annotated[str, _live("--end", "TIME", "An RFC 3339 time, or how long ago.")] = "0s",
    queries: Annotated[list[str] | None, _live("--query", "METRIC=PROMQL", "A metric's query.")] = None,
    headers: Annotated[list[str] | None, _live("--header", "NAME:VALUE", "A header to send.")] = None,
) -> None:
    """Replay recorded metrics or requests through a ScalingWindow, with no cluster."""
    from rheostat.authoring.display import printable
    from rheostat.authoring.files import SUFFIXES, BadFiles
    from rheostat.authoring.simulation import report
    from rheostat.authoring.simulation.csv_reader import CsvOptions
    from rheostat.authoring.simulation.model import QueueModel
    from rheostat.authoring.simulation.simulation import Simulation, is_hpa
    from rheostat.authoring.simulation.trace import BadTrace, Trace, count_steps
    from rheostat.authoring.validation import NoSuchPolicy

    if log is not None:  # `--arrivals LOG` is accepted as a short form of `--trace LOG --arrivals`.
        if not arrivals or file is not None:
            stop("give one POLICY; a trace follows --trace, and a second policy --compare")
        policy, file = (log, policy) if log.suffix in SUFFIXES else (policy, log)
    with_hpa = compare is not None and is_hpa(compare)
    _refuse(
        (
            sum(source is not None for source in (file, load, prometheus)) != 1 or (arrivals and not file),
            "give either --trace CSV or --prometheus URL, or --load CSV",
        ),
        (
            (columns or time_column) if prometheus else (queries or headers),
            "--query and --header go with --prometheus; --column and --time-column go with --trace",
        ),
        (
            step and file and not arrivals,
            "--step goes with --arrivals or --prometheus, or --load; a trace is decided at each of its rows",
        ),
        (service_time and not (arrivals or load), "--service-time needs requests: give --load or --arrivals"),
        (
            not service_time and (slots or late_after or sweeps or with_hpa),
            "--slots, --late-after, --sweep and an HPA need the queue model; give --service-time",
        ),
        (arrivals and columns, "--column does not go with --arrivals, where each row is one request"),
        (compare and not with_hpa and not Path(compare).exists(), f"--compare: {compare} does not exist"),
    )
    check_plot(plot)
    zone, mark = _zone(time_zone), None if comma is None else "," if comma else "."
    options = CsvOptions(time_column, _pairs("--column", columns, "="), zone, day_first, mark)
    seconds = _step(step or ("1s" if arrivals else "15s"))
    try:
        simulation = Simulation(policy, name, compare, compare_name, _pairs("--sweep", sweeps, "="))
        given: Trace | QueueModel
        if (path := load or file) is None:
            now = int(time.time())
            span = _time("--start", start, now, zone), _time("--end", end, now, zone), seconds
            promql, sent = _pairs("--query", queries, "="), _pairs("--header", headers, ":")
            given = simulation.read_prometheus(prometheus or "", sent, promql, span)
        elif service_time:
            limit = _duration("--late-after", late_after) if late_after else simulation.late_after or 1.0
            given = QueueModel(_read_load(path, options, service_time, arrivals), slots or 1, limit, seconds)
        elif load or arrivals:
            given = _read_rates(simulation, path, options, seconds, arrivals)
        else:
            given = simulation.read_csv(path, options)
        rows = len(given.times) if isinstance(given, Trace) else count_steps(given.seconds, seconds)
        with _progress(rows * simulation.runs) as advanced:
            outcome = simulation.run(given, replicas, startup, advanced)
    except BadFiles as error:
        stop("\n".join(map(str, error.findings)), 1)
    except (NoSuchPolicy, BadTrace) as error:
        stop(str(error))
    if output == "json":
        typer.echo(json.dumps(report.as_json(outcome), indent=2))
    else:
        typer.echo("\n".join(map(printable, report.as_text(outcome, shutil.get_terminal_size().columns))))
    if plot is not None:
        from rheostat.authoring.simulation.plot import draw

        with writing(plot):
            draw(outcome, plot)


def _refuse(*mistakes: tuple[object, str]) -> None:
    for is_made, message in mistakes:
        if is_made:
            stop(message)


def _read_load(file: Path, options: "CsvOptions", service_time: str, is_log: bool) -> "Load":
    from rheostat.authoring.simulation.load_reader import compile_service_time, read_counts, read_log
    from rheostat.authoring.simulation.simulation import reading

    if "row" in service_time and is_log:
        program = compile_service_time(service_time)
        with reading(file) as data:
            return read_log(data, options, program)
    mean = _duration("--service-time", service_time, "; for a log, it may also be CEL over `row`")
    with reading(file) as data:
        return (read_log if is_log else read_counts)(data, options, mean)


def _read_rates(
    simulation: "Simulation", file: Path, options: "CsvOptions", step: float, is_log: bool
) -> "Trace":
    from rheostat.authoring.simulation.csv_reader import read_arrivals
    from rheostat.authoring.simulation.load_reader import read_counts
    from rheostat.authoring.simulation.simulation import reading

    simulation.require_rates("--arrivals" if is_log else "--load")
    with reading(file) as data:
        return read_arrivals(data, step, options) if is_log else read_counts(data, options, 0.0).rates(step)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    """Yields what to call after each of `total` steps. On a terminal, a bar shows a run that takes long."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda: None
        return
    bar, done, shown_at = Progress(console=console, transient=True), 0, time.monotonic() + 0.5
    task = bar.add_task("Simulating", total=total)

    def advance() -> None:
        nonlocal done
        done += 1
        if not done % _PROGRESS_EVERY and time.monotonic() > shown_at:
            bar.update(task, completed=done)
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def _duration(option: str, text: str, more: str = "") -> float:
    message = f"{option} takes a duration from 1ms to 24h, such as 500ms{more}"
    seconds: float = _converted(lambda: parse_duration(text), message)
    return seconds if 0.001 <= seconds <= 86_400 else stop(message)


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
