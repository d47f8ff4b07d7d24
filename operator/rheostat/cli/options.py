"""Defines the options that several commands share, and how a command refuses them."""

import contextlib
import re
from collections.abc import Iterator
from importlib.util import find_spec
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer import Argument, Option

from rheostat.api.units import parse_duration


def duration_option(description: str, default: str | None, least: str = "0", *names: str) -> Any:
    """Returns an option that takes a duration such as 1m30s or 7d, and gives the command seconds.

    Without a default, the option is required.
    """

    def parse(given: str | float) -> float:
        try:
            seconds = parse_duration(_in_hours(given)) if isinstance(given, str) else given
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        if seconds < parse_duration(least):
            raise typer.BadParameter(f"must be at least {least}")
        return seconds

    settings: Any = {"default_factory": lambda: default, "show_default": default} if default else {}
    return Option(*names, parser=parse, metavar="DURATION", help=description, **settings)


def stop(message: str, code: int = 2) -> NoReturn:
    """Prints a message and exits. The code is 2 for wrong usage, and 1 for a failure or a finding."""
    from rheostat.authoring.display import printable

    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)
    raise typer.Exit(code)


def check_plot(plot: Path | None) -> None:
    if plot is not None and plot.suffix.lower() not in (".png", ".svg"):
        stop("--plot takes a file that ends in .png or .svg")
    if plot is not None and find_spec("matplotlib") is None:
        stop("--plot needs matplotlib; install Rheostat with its extra `plot`")


@contextlib.contextmanager
def writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        stop(f"{file}: cannot be written: {error.strerror}")


def _in_hours(duration: str) -> str:
    """Rewrites leading days, which a Go duration does not have, as hours."""
    return re.sub(r"^([0-9]{1,6}(\.[0-9]+)?)d", lambda days: f"{float(days[1]) * 24:f}h", duration)


def _network(given: str) -> str:
    try:
        return str(ip_network(given))
    except ValueError as error:
        raise typer.BadParameter(f"{error}; write one like 10.0.0.0/8, 10.1.2.3 or fd00::/8") from None


Output = Literal["text", "json"]
OutputOption = Annotated[Output, Option("--output", "-o", help="The format of the report.")]
Plot = Annotated[
    Path | None, Option("--plot", metavar="FILE", dir_okay=False, help="Draw a .png or .svg here.")
]
_Level = Literal["debug", "info", "warning", "error"]
LogLevel = Annotated[_Level, Option("--log-level", help="The least severe level that is logged.")]
Host = Annotated[str, Option("--host", help="The address to listen on.", show_default="all")]
HealthPort = Annotated[
    int, Option("--health-port", min=0, max=65535, help="The port of /healthz, /readyz and /metrics.")
]
OwnNamespace = Annotated[
    str | None, Option("--namespace", help="Rheostat's own namespace.", show_default="the pod's or context's")
]
WatchedNamespaces = Annotated[
    list[str] | None,
    Option("--watch-namespace", help="Act only here and in Rheostat's own namespace. Repeatable."),
]
AllowedAddresses = Annotated[
    list[str] | None,
    Option("--allow-address", parser=_network, metavar="CIDR", help="Let sources connect here. Repeatable."),
]
DeniedAddresses = Annotated[
    list[str] | None,
    Option(
        "--deny-address",
        parser=_network,
        metavar="CIDR",
        help="Refuse connections here, as for loopback and link-local addresses. Repeatable.",
    ),
]
CloudIdentityNamespaces = Annotated[
    list[str] | None,
    Option(
        "--cloud-identity-namespace",
        metavar="NAMESPACE",
        help="Let sources in this namespace use Rheostat's own AWS identity. Repeatable.",
    ),
]
Paths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...", exists=True, allow_dash=True, help="Files, folders, or - for standard input."
    ),
]
