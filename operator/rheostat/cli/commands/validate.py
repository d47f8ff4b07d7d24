import dataclasses
import json
from typing import Annotated

import typer

from rheostat.cli.options import Output, OutputOption, Paths


def command(
    paths: Paths,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Check policies as `kubectl apply` would, and their references, with no cluster."""
    from rheostat.authoring.files import read_all
    from rheostat.authoring.references import References
    from rheostat.authoring.validation import is_ours, load_all

    manifests, unreadable = read_all(paths)
    loaded, flaws = load_all(manifests)
    findings = [*unreadable, *flaws, *References(manifests, loaded).check()]
    findings.sort(key=lambda each: (each.file, each.line))
    policies, warnings = sum(map(is_ours, manifests)), sum(each.warning for each in findings)
    errors = len(findings) - warnings
    if output is Output.JSON:
        listed = [dataclasses.asdict(each) for each in findings]
        typer.echo(json.dumps({"policies": policies, "findings": listed}, indent=2))
    else:
        for finding in findings:
            typer.echo(finding)
        typer.echo(f"policies: {policies}, errors: {errors}, warnings: {warnings}")
    raise typer.Exit(int(bool(errors or (strict and warnings))))
