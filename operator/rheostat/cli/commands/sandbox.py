import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rheostat import MOST_SHARDS

Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        file_okay=False,
        help="Where to write kubeconfig, bin/kubectl and the logs.",
        show_default="a temporary folder",
    ),
]


def command(
    directory: Directory = None,
    shards: Annotated[int, typer.Option(min=1, max=MOST_SHARDS, help="How many operator shards to run.")] = 1,
) -> None:
    """Run a real control plane with Rheostat and a simulated node on this machine, until Ctrl-C."""
    from rheostat.sandbox.sandbox import SandboxOptions, running, stay_up

    typer.echo("starting the sandbox", err=True)
    with contextlib.suppress(KeyboardInterrupt), running(directory, SandboxOptions(shards=shards)) as sandbox:
        stay_up(sandbox)
