import json
import math
import textwrap
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import typer
from typer import Option

from rheostat.cli import cluster
from rheostat.cli.options import duration_option, stop


def command(
    *,
    everywhere: cluster.AllNamespaces = False,
    since: Annotated[
        float, duration_option("How far back to look, up to 90d. Whole days count.", "30d", "1s")
    ],
    price: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=PRICE", help="An hour's price of a replica, cpu, GiB of memory or gpu. Repeatable."
        ),
    ] = None,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    output: Annotated[
        Literal["text", "json", "csv"], Option("--output", "-o", help="The format of the report.")
    ] = "text",
) -> None:
    """Show what ScalingWindows used and saved, against holding each day's peak."""
    from rheostat.oncall import savings
    from rheostat.scaling.changelog import DAYS_KEPT

    if since > (DAYS_KEPT - 1) * 86_400:
        stop(f"--since: totals are kept for {DAYS_KEPT - 1} days")
    prices = dict(_price(pair, savings.RESOURCES) for given in price or () for pair in given.split(","))
    now = datetime.now(UTC)
    first_day = (now - timedelta(seconds=since)).date()
    report = cluster.run(
        lambda client, where: savings.fetch(client, "" if everywhere else where, first_day, prices),
        namespace,
        kubeconfig,
        context,
    )
    for warning in report.warnings:
        typer.echo(f"warning: {warning}", err=True)
    if output == "json":
        typer.echo(json.dumps(savings.as_json(report), indent=2))
    elif output == "csv":
        typer.echo(savings.as_csv(report), nl=False)
        typer.echo(savings.METHOD, err=True)
    else:
        typer.echo("\n".join([*savings.as_text(report), "", *textwrap.wrap(savings.METHOD, 100)]))


def _price(pair: str, names: tuple[str, ...]) -> tuple[str, float]:
    name, _, number = pair.lower().partition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if name.strip() not in names or not 0 <= value < 1e12:
        stop(f"--price takes one of {', '.join(names)} and a number with a decimal point, such as cpu=0.03")
    return name.strip(), value
