from pathlib import Path

import pytest
from typer.testing import CliRunner

from rheostat.api import crd
from rheostat.cli import build
from rheostat.kinds import KINDS

CRDS = Path(__file__).parents[2] / "crds"


def fields(schema, path=""):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field.get("items", field), f"{path}.{name}")


def test_the_committed_crds_are_current(tmp_path):
    assert CliRunner().invoke(build(), ["crds", "--dir", str(tmp_path)]).exit_code == 0
    generated, committed = (
        {file.name: file.read_text() for file in folder.iterdir()} for folder in (tmp_path, CRDS)
    )
    assert generated == committed, "run `make crds`"


def test_the_command_prints_every_kind():
    printed = CliRunner().invoke(build(), ["crds"]).output
    assert printed.count("kind: CustomResourceDefinition") == len(KINDS) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_has_a_description(kind):
    bare = [path for path, field in fields(crd.schema(KINDS[kind].model)) if not field.get("description")]
    assert bare == [".metadata"]  # The API server describes that one itself.
