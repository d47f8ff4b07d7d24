"""The policies that one autoscaler becomes, and what its owner must know about them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rheostat.api.base import API_VERSION, Json, Key
from rheostat.api.documents import Path
from rheostat.api.errors import field_path
from rheostat.authoring.files import Finding, Manifest
from rheostat.authoring.importing.fields import Fields, Unusable
from rheostat.authoring.validation import Flawed, load

_KEYWORDS = ("in", "true", "false", "null")
_RESOURCES = ("resources", "cpu", "cpurequest", "memory", "memoryrequest")
"""The resources source and its metrics, which a later trigger may add."""


class Draft:
    def __init__(self, origin: Manifest, others: Mapping[tuple[str, Key], Manifest]) -> None:
        self.origin = origin
        self.notes: list[Finding] = []
        """What was lost is an error, and a change of meaning a warning."""
        self.policies: list[Json] = []
        self.window: Json = {"dryRun": True}
        self.rules: list[Json] = []
        self.sources: dict[str, Json] = {}
        """Specs, by the ending of their names."""
        self._others = others
        self._root = Fields({"spec": origin.body.get("spec")}, ())
        self._names: set[str] = set()

    def spec(self) -> Fields:
        return self._root.child("spec")

    def other(self, kind: str, name: str) -> Manifest | None:
        return self._others.get((kind, Key(self.origin.key.namespace, name)))

    def changed(self, path: Path, message: str) -> None:
        self._note(self.origin.finding(path, f"changes meaning: {message}", warning=True))

    def lost(self, path: Path, message: str) -> None:
        self._note(self.origin.finding(path, f"not carried over: {message}"))

    @contextlib.contextmanager
    def part(self, fields: Fields) -> Iterator[None]:
        """A metric or trigger that cannot be used is reported, and the others are still converted."""
        try:
            yield
        except Unusable as unusable:
            self.lost(unusable.path, str(unusable))
            fields.discard()

    def identifier(self, wanted: str, *, built_in: bool = False) -> str:
        """A name that is free for a metric and its rule. `built_in` is for the resources source's own."""
        words = re.findall("[A-Za-z0-9]+", wanted)
        name = "".join(words[:1] + [word.capitalize() for word in words[1:]])[:40]
        if not name[:1].isalpha() or name in _KEYWORDS or (name.lower() in _RESOURCES and not built_in):
            name = f"metric{name.capitalize()}"
        numbered = (f"{name}{number}" for number in range(2, len(self._names) + 3))
        name = next(each for each in (name, *numbered) if each.lower() not in self._names)
        self._names.add(name.lower())
        return name

    def finish(self) -> None:
        if not self.rules:
            raise Unusable(("spec",), "none of its metrics or triggers is left, so no policy is made")
        name = self.origin.key.name
        sources = {
            name if len(self.sources) == 1 else f"{name}-{ending}": spec
            for ending, spec in self.sources.items()
        }
        last = {key: self.window.pop(key) for key in ("idle", "fallback", "behavior") if key in self.window}
        window = self.window | ({"sources": list(sources)} if sources else {}) | {"rules": self.rules} | last
        policies = [self._policy("MetricSource", *each) for each in sources.items()]
        self.policies = [*policies, self._policy("ScalingWindow", name, window)]
        self.lose_unread(self._root)

    def lose_unread(self, fields: Fields) -> None:
        for path in fields.unread():
            self.lost(path, "Rheostat has no such setting")
        fields.discard()

    def abandon(self, unusable: Unusable) -> None:
        self.notes = [each for each in self.notes if not each.warning]
        self.lost(unusable.path, str(unusable))

    def _note(self, note: Finding) -> None:
        if not note.warning or all(each.message != note.message for each in self.notes):
            self.notes.append(note)

    def _policy(self, kind: str, name: str, spec: Json) -> Json:
        metadata: dict[str, Any] = {"name": name}
        if self.origin.key.namespace:
            metadata["namespace"] = self.origin.key.namespace
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        try:
            load(body)
        except Flawed as flawed:
            path, message = flawed.flaws[0]
            raise Unusable(
                ("spec",), f"the {kind} would be refused at {field_path(path)}: {message}"
            ) from None
        return body
