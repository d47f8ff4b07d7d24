import contextlib
from pathlib import Path
from typing import Annotated

import typer

Directory = Annotated[
    Path | None,
    typer.Option(
        "--dir",
        file_okay=False,
        help="Where to write kubeconfig, bin/kubectl and the logs.",
        show_default="a temporary folder",
    ),
]


def command(directory: Directory = None) -> None:
    """Run a real control plane with Rheostat and a simulated node on this machine, until Ctrl-C."""
    from rheostat.sandbox.sandbox import running, stay_up

    typer.echo("starting the sandbox", err=True)
    with contextlib.suppress(KeyboardInterrupt), running(directory) as sandbox:
        stay_up(sandbox)
