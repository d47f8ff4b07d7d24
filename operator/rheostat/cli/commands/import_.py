import dataclasses
import json

import typer

from rheostat.cli.options import OutputOption, Paths


def command(paths: Paths, output: OutputOption = "text") -> None:
    """Turn HPAs, KEDA's objects and kube-green's SleepInfos into policies that start as dry runs."""
    from rheostat.authoring.files import read_all
    from rheostat.authoring.importer import convert_all
    from rheostat.authoring.importer.output import as_yaml, general_notes

    manifests, notes = read_all(paths)
    drafts = list(convert_all(manifests))
    notes += general_notes(drafts) + [note for draft in drafts for note in draft.notes]
    if output == "json":
        policies = [policy for draft in drafts for policy in draft.policies]
        typer.echo(
            json.dumps({"policies": policies, "findings": list(map(dataclasses.asdict, notes))}, indent=2)
        )
    else:
        for line in as_yaml(drafts):
            typer.echo(line)
        for note in notes:
            typer.echo(note, err=True)
    if not drafts:
        typer.echo("found no HorizontalPodAutoscaler, ScaledObject or other autoscaler", err=True)
    raise typer.Exit(int(not drafts or not all(note.warning for note in notes)))
