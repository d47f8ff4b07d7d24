"""Converts HPAs and KEDA ScaledObjects into policies, for `rheostat import`."""

import textwrap
from collections.abc import Iterator, Sequence

import yaml

from rheostat.api import documents
from rheostat.authoring.display import printable
from rheostat.authoring.files import Manifest
from rheostat.authoring.importer import hpa, keda
from rheostat.authoring.importer.draft import Draft, Unconvertible

_CONVERTERS = {
    ("autoscaling", "HorizontalPodAutoscaler"): hpa.convert,
    ("keda.sh", "ScaledObject"): keda.convert,
    ("keda.sh", "ScaledJob"): keda.refuse_job,
}


def convert_all(manifests: Sequence[Manifest]) -> Iterator[Draft]:
    """Yields a draft for each autoscaler. The other manifests supply pod selectors and credentials."""
    others = {(manifest.kind, manifest.key): manifest for manifest in manifests}
    for manifest in manifests:
        if convert := _CONVERTERS.get((manifest.api_version.partition("/")[0], manifest.kind)):
            draft = Draft(manifest, others)
            try:
                convert(draft)
            except Unconvertible as error:
                draft.abandon(error)
            yield draft


class _Dumper(yaml.SafeDumper):
    """Writes YAML that kubectl reads back with the same types."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quotes text that kubectl, unlike PyYAML, would read as a number or a boolean: `1e3`, `y`."""
        style = None if documents.is_plain_text(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(draft: Draft) -> Iterator[str]:
    """Yields the draft's policies as YAML, below comments that hold its notes."""
    yield printable(f"# From {draft.origin.kind} {draft.origin.key}.")
    for note in draft.notes:
        text = printable(f"{note.field}: {note.message}")
        yield from textwrap.wrap(text, 110, initial_indent="# - ", subsequent_indent="#   ")
    for policy in draft.policies:
        yield "---"
        yield yaml.dump(policy, Dumper=_Dumper, sort_keys=False, width=1000).rstrip("\n")
