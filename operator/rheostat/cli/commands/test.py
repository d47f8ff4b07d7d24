import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rheostat.cli.options import OutputOption


def command(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", exists=True, help="Test files, folders with *.test files, or policies."),
    ],
    only: Annotated[str, Option("--run", metavar="TEXT", help="Run the tests with this in their name.")] = "",
    junit: Annotated[
        Path | None, Option("--junit", metavar="FILE", dir_okay=False, help="Write JUnit XML here too.")
    ] = None,
    output: OutputOption = "text",
) -> None:
    """Run policy tests written in YAML, with no cluster."""
    from rheostat.authoring.testing import reports, runner

    results = []
    for file in runner.find(paths):
        for result in runner.run_file(file, only):
            results.append(result)
            if output == "text":
                typer.echo("\n".join(reports.as_text(result)))
    counted = reports.counts(results)
    if output == "json":
        typer.echo(json.dumps(reports.as_report(results), indent=2))
    else:
        typer.echo(", ".join(f"{name}: {count}" for name, count in counted.items()))
    if junit is not None:
        try:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(reports.as_junit(results))
        except OSError as error:
            raise typer.BadParameter(f"cannot be written: {error.strerror}", param_hint="--junit") from None
    if not results:
        hint = "no test has that in its name" if only else "the tests of NAME.yaml go in NAME.test"
        typer.echo(f"no tests were found; {hint}", err=True)
    raise typer.Exit(0 if results and counted["passed"] == len(results) else 1)
