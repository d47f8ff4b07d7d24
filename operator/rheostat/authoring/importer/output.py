"""Writes imported policies as YAML, with their notes as comments."""

import textwrap
from collections.abc import Iterator, Sequence

import yaml

from rheostat.api import documents
from rheostat.authoring.display import printable
from rheostat.authoring.files import Finding
from rheostat.authoring.importer.draft import ImportDraft


class _Dumper(yaml.SafeDumper):
    """Writes YAML that kubectl reads back with the same types."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quotes text that kubectl, unlike PyYAML, would read as a number or a boolean: `1e3`, `y`."""
        style = None if documents.is_plain_text(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def general_notes(drafts: Sequence[ImportDraft]) -> list[Finding]:
    """Returns each general note once, at the first place to which it applies."""
    first: dict[str, Finding] = {}
    for draft in drafts:
        for note in draft.general_notes:
            first.setdefault(note.message, note)
    return list(first.values())


def as_yaml(drafts: Sequence[ImportDraft]) -> Iterator[str]:
    """Yields the general notes, and then each autoscaler's own notes above its policies."""
    if general := general_notes(drafts):
        yield "# Notes on the whole import."
        for note in general:
            yield from _comment(note.message)
    for draft in drafts if any(draft.policies for draft in drafts) else ():
        yield printable(f"# From {draft.origin.kind} {draft.origin.key}.")
        for note in draft.notes:
            yield from _comment(f"{printable(note.field)}: {note.message}")
        for policy in draft.policies:
            yield "---"
            yield yaml.dump(policy, Dumper=_Dumper, sort_keys=False, width=1000).rstrip("\n")


def _comment(text: str) -> Iterator[str]:
    """Wraps a note's first line. Its other lines are there to be copied, so they stay whole."""
    prose, *verbatim = map(printable, text.split("\n"))
    yield from textwrap.wrap(
        prose, 110, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
    )
    yield from (f"#     {line}" for line in verbatim)
