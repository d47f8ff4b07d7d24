"""Holds the state of one autoscaler's conversion.

A converter takes fields from a `FieldReader` and adds sources and rules to a `Draft`. At the end, every field
that was not taken is reported, so nothing is dropped silently.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rheostat.api.base import API_VERSION, Json, Key, field_path
from rheostat.api.documents import FieldPath
from rheostat.api.units import parse_quantity
from rheostat.authoring.files import Finding, Manifest
from rheostat.authoring.validation import Rejected, load

_KEYWORDS = ("in", "true", "false", "null")
_RESOURCES = ("resources", "cpu", "cpurequest", "memory", "memoryrequest")
"""These names are reserved for the `resources` source and its metrics, which a later trigger may add."""


class Unconvertible(Exception):
    """Is raised for a field that cannot be converted, with the path of that field."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


class FieldReader:
    """Reads one map of another project's object, and tracks which of its fields are still unread."""

    def __init__(self, value: Any, path: FieldPath) -> None:
        if not isinstance(value, dict | None):
            raise Unconvertible(path, "must be a map")
        self.path = path
        # Charts render an unset value as "", and KEDA treats that as unset.
        self._unread = {name: field for name, field in (value or {}).items() if field not in (None, "")}
        self._children: list[FieldReader] = []

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def error(self, message: str, *names: str) -> Unconvertible:
        """Returns an error about this map, or about the field that `names` leads to."""
        return Unconvertible((*self.path, *names), message)

    def take(self, name: str, default: Any = None) -> Any:
        return self._unread.pop(name, default)

    def text(self, name: str, default: str | None = None) -> str:
        """Takes a field as text. Here and in the other methods, a field without a default is required."""
        if (value := self.take(name, default)) is None:
            raise self.error("is missing", name)
        if isinstance(value, dict | list):
            raise self.error("must be text", name)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def number(self, name: str, default: float | None = None) -> float:
        try:
            number = parse_quantity(self.text(name, None if default is None else str(default)).strip())
        except ValueError as error:
            raise self.error(str(error), name) from None
        if not math.isfinite(number):
            raise self.error("is too large", name)
        return number

    def positive(self, name: str) -> float:
        if (number := self.number(name)) <= 0:
            raise self.error("must be greater than 0", name)
        return number

    def whole(self, name: str, default: int | None = None) -> int:
        if not (number := self.number(name, default)).is_integer() or number < 0:
            raise self.error("must be a whole number, 0 or more", name)
        return int(number)

    def child(self, name: str) -> "FieldReader":
        self._children.append(FieldReader(self.take(name), (*self.path, name)))
        return self._children[-1]

    def children(self, name: str) -> list["FieldReader"]:
        if not isinstance(items := self.take(name, []), list):
            raise self.error("must be a list", name)
        made = [FieldReader(item, (*self.path, name, index)) for index, item in enumerate(items)]
        self._children += made
        return made

    def discard(self) -> None:
        """Forgets the unread fields, because this whole map has already been reported."""
        self._unread, self._children = {}, []

    def unread(self) -> Iterator[FieldPath]:
        yield from ((*self.path, name) for name in self._unread)
        for child in self._children:
            yield from child.unread()


class Draft:
    """Collects the policies that one autoscaler becomes, and the notes that its owner must read."""

    def __init__(self, origin: Manifest, others: Mapping[tuple[str, Key], Manifest]) -> None:
        self.origin = origin
        self.notes: list[Finding] = []
        """A setting that was lost is an error, and a change of meaning is a warning."""
        self.policies: list[Json] = []
        self.window: Json = {"dryRun": True}
        self.rules: list[Json] = []
        self.sources: dict[str, Json] = {}
        """This holds the specs of the MetricSources. The key is the suffix of each one's name."""
        self._others = others
        self._root = FieldReader({"spec": origin.body.get("spec")}, ())
        self._names: set[str] = set()

    def spec(self) -> FieldReader:
        return self._root.child("spec")

    def other(self, kind: str, name: str) -> Manifest | None:
        return self._others.get((kind, Key(self.origin.key.namespace, name)))

    def changed(self, path: FieldPath, message: str) -> None:
        self._note(self.origin.finding(path, f"changes meaning: {message}", warning=True))

    def lost(self, path: FieldPath, message: str) -> None:
        self._note(self.origin.finding(path, f"not carried over: {message}"))

    @contextlib.contextmanager
    def part(self, fields: FieldReader) -> Iterator[None]:
        """Reports a metric or trigger that cannot be converted, and lets the others continue."""
        try:
            yield
        except Unconvertible as error:
            self.lost(error.path, str(error))
            fields.discard()

    def identifier(self, wanted: str, *, built_in: bool = False) -> str:
        """Returns an unused name for a metric and its rule. `built_in` allows the reserved names."""
        words = re.findall("[A-Za-z0-9]+", wanted)
        name = "".join(words[:1] + [word.capitalize() for word in words[1:]])[:40]
        if not name[:1].isalpha() or name in _KEYWORDS or (name.lower() in _RESOURCES and not built_in):
            name = f"metric{name.capitalize()}"
        numbered = (f"{name}{number}" for number in range(2, len(self._names) + 3))
        name = next(candidate for candidate in (name, *numbered) if candidate.lower() not in self._names)
        self._names.add(name.lower())
        return name

    def finish(self) -> None:
        """Builds and validates the policies, and reports every field that no converter has read."""
        if not self.rules:
            raise Unconvertible(("spec",), "none of its metrics or triggers is left, so no policy is made")
        name = self.origin.key.name
        sources = {
            name if len(self.sources) == 1 else f"{name}-{ending}": spec
            for ending, spec in self.sources.items()
        }
        last = {key: self.window.pop(key) for key in ("idle", "fallback", "behavior") if key in self.window}
        window = self.window | ({"sources": list(sources)} if sources else {}) | {"rules": self.rules} | last
        policies = [self._policy("MetricSource", *source) for source in sources.items()]
        self.policies = [*policies, self._policy("ScalingWindow", name, window)]
        self.lose_unread(self._root)

    def lose_unread(self, fields: FieldReader) -> None:
        for path in fields.unread():
            self.lost(path, "Rheostat has no such setting")
        fields.discard()

    def abandon(self, error: Unconvertible) -> None:
        self.notes = [note for note in self.notes if not note.warning]
        self.lost(error.path, str(error))

    def _note(self, note: Finding) -> None:
        if not note.warning or all(earlier.message != note.message for earlier in self.notes):
            self.notes.append(note)

    def _policy(self, kind: str, name: str, spec: Json) -> Json:
        namespace = self.origin.key.namespace
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        try:
            load(body)
        except Rejected as rejected:
            path, message = rejected.violations[0]
            raise Unconvertible(
                ("spec",), f"the {kind} would be refused at {field_path(path)}: {message}"
            ) from None
        return body
