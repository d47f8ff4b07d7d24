import dataclasses
import json
from typing import Annotated

import typer

from rheostat.cli.options import OutputOption, Paths


def command(
    paths: Paths,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    output: OutputOption = "text",
) -> None:
    """Check policies as `kubectl apply` would, and their references, with no cluster."""
    from rheostat.authoring.files import read_all
    from rheostat.authoring.references import ReferenceChecker
    from rheostat.authoring.validation import is_ours, load_all

    manifests, unreadable = read_all(paths)
    loaded, invalid = load_all(manifests)
    findings = [*unreadable, *invalid, *ReferenceChecker(manifests, loaded).check()]
    findings.sort(key=lambda finding: (finding.file, finding.line))
    policies, warnings = sum(map(is_ours, manifests)), sum(finding.warning for finding in findings)
    errors = len(findings) - warnings
    if output == "json":
        listed = [dataclasses.asdict(finding) for finding in findings]
        typer.echo(json.dumps({"policies": policies, "findings": listed}, indent=2))
    else:
        for finding in findings:
            typer.echo(finding)
        typer.echo(f"policies: {policies}, errors: {errors}, warnings: {warnings}")
    raise typer.Exit(int(bool(errors or (strict and warnings))))
