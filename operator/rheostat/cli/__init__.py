"""Builds the `rheostat` program. It exits with 0 on success, 1 on a finding and 2 on wrong usage."""

import importlib
import pkgutil
from typing import Annotated

import typer

from rheostat.cli import commands


def main() -> None:
    build()()


def build() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(found.name.removesuffix("_").replace("_", "-"), context_settings=settings)(module.command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"rheostat {version('rheostat')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measure, scale, dispatch and share nodes on Kubernetes, by policies written in CEL."""
