"""Holds what `pin`, `wake` and `unpin` share."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from rheostat.cli.options import Output, duration_option

if TYPE_CHECKING:
    from rheostat.api.pin import Pin
    from rheostat.oncall.pins import Result

For = Annotated[float, duration_option("How long it lasts, up to 7d.", None, "1s", "--for")]
Timeout = Annotated[float, duration_option("How long to wait for the operator to act.", "5s", "1s")]


def new_pin(replicas: int | None, seconds: float, reason: str) -> "Pin":
    from rheostat.api.pin import LONGEST, REASON_LIMIT, Pin

    if seconds > LONGEST.total_seconds():
        raise typer.BadParameter(
            f"a pin lasts at most {LONGEST.days}d; edit the spec for more", param_hint="--for"
        )
    if not reason.strip() or len(reason) > REASON_LIMIT or not reason.isprintable():
        raise typer.BadParameter(f"give one line of 1 to {REASON_LIMIT} characters", param_hint="--reason")
    until = datetime.now(UTC) + timedelta(seconds=seconds + 0.5)
    return Pin(replicas=replicas, until=until.replace(microsecond=0), reason=reason)


def show(results: Sequence["Result"], output: Output) -> None:
    from rheostat.authoring.display import printable

    if output == "json":
        typer.echo(json.dumps({"policies": [result.as_json() for result in results]}, indent=2))
    for result in results:
        if output == "text":
            typer.echo(printable(f"sw/{result.key.name} {result.message}"))
        if result.warning:
            typer.echo(printable(f"warning: sw/{result.key.name}: {result.warning}"), err=True)
