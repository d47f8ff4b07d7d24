import contextlib
import json
import logging
import shutil
from collections.abc import AsyncIterator, Callable
from typing import Annotated, TypeVar

import typer
from typer import Option

from rheostat.cli import cluster
from rheostat.cli.options import OutputOption

T = TypeVar("T")


def command(
    *,
    everywhere: cluster.AllNamespaces = False,
    problems: Annotated[
        bool, Option("--problems", help="List every problem and nothing else. Exit with 1 if there are any.")
    ] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    namespace: cluster.Namespace = None,
    operator_namespace: Annotated[
        str, Option(help="The namespace that Rheostat runs in.")
    ] = "rheostat-system",
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    output: OutputOption = "text",
) -> None:
    """Show on one screen what is failing, held, at its maximum, pinned, awake or asleep."""
    from rheostat.kube.client import Client
    from rheostat.oncall import screen, status

    def render(overview: status.Overview) -> str:
        if output == "json":
            return json.dumps(screen.as_json(overview, only_problems=problems), indent=None if watch else 2)
        width, height = shutil.get_terminal_size((120, 24))
        lines = (
            screen.problems(overview) if problems else screen.one_screen(overview, max(width, 40), height - 1)
        )
        return "\n".join(lines)

    async def show(client: Client, where: str) -> bool:
        scope = client, "" if everywhere else where, operator_namespace
        overview = await status.fetch(*scope)  # A missing right ends a watch here, and is not retried.
        if watch:
            await _keep_showing(status.follow(*scope), render, live=output == "text")
        typer.echo(render(overview))
        return bool(overview.problems)

    with contextlib.suppress(KeyboardInterrupt):
        if cluster.run(show, namespace, kubeconfig, context) and problems:
            raise typer.Exit(1)


async def _keep_showing(states: AsyncIterator[T], render: Callable[[T], str], *, live: bool) -> None:
    """Redraws a terminal in place. Anything else gets the whole text again each time that it differs."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    logging.disable()  # The screen itself says when a watch fails.
    if live and Console().is_interactive:
        with Live(auto_refresh=False) as display:
            async for state in states:
                display.update(Text(render(state)), refresh=True)
    shown = ""
    async for state in states:
        if shown != (shown := render(state)):
            typer.echo(f"{shown}\n" if live else shown)
