"""Holds the state of one autoscaler's conversion.

A converter takes fields from a `FieldReader` and adds sources and rules to an `ImportDraft`. At the end,
every field that was not taken is reported, so nothing is dropped silently.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from rheostat.api.base import API_VERSION, Json, Key, Resource, field_path
from rheostat.api.documents import FieldPath
from rheostat.authoring.files import Finding, Manifest
from rheostat.authoring.importer.fields import FieldReader, Unconvertible, dig
from rheostat.authoring.importer.inputs import Inputs
from rheostat.authoring.validation import Rejected, load
from rheostat.metrics.merged import check_names
from rheostat.metrics.policy import CompiledSource
from rheostat.providers.auth import USE_LABEL, secret_keys

_KEYWORDS = ("in", "true", "false", "null")
_RESOURCES = ("resources", "cpu", "cpurequest", "memory", "memoryrequest")
"""These names are reserved for the `resources` source and its metrics, which a later trigger may add."""


class ImportDraft:
    """Collects the policies that one autoscaler becomes, and the notes that its owner must read."""

    def __init__(self, origin: Manifest, inputs: Inputs) -> None:
        self.origin = origin
        self.notes: list[Finding] = []
        """A setting that was lost is an error. A change of meaning and a step to take are warnings."""
        self.general_notes: list[Finding] = []
        """These notes hold for other autoscalers too, so a run shows each of them once."""
        self.policies: list[Json] = []
        self.companions: list[Json] = []
        """These objects come before the sources, such as the CronJob that holds a ScaledJob's template."""
        self.window: Json = {"dryRun": True}
        self.rules: list[Json] = []
        self.sources: dict[str, Json] = {}
        """This holds the specs of the MetricSources. The key is the suffix of each one's name."""
        self._inputs = inputs
        self._root = FieldReader({"spec": origin.body.get("spec")}, ())
        self._names: dict[str, int] = {}
        self._compiled: dict[str, CompiledSource] = {}
        self._new_secrets: dict[str, str] = {}

    @cached_property
    def window_name(self) -> str:
        return self._reserve("ScalingWindow", self.origin.key.name)

    def spec(self) -> FieldReader:
        return self._root.child("spec")

    def annotations(self) -> FieldReader:
        """Returns a reader whose unread fields are not reported, since most belong to other tools."""
        return FieldReader(dig(self.origin.body, "metadata", "annotations"), ("metadata", "annotations"))

    def other(self, kind: str, name: str) -> Manifest | None:
        return self._inputs.find(self.origin, kind, name)

    def workload(self) -> Manifest | None:
        """Returns the target, or the Deployment from which an Argo Rollout takes its pods."""
        if self.origin.kind == "ScaledJob":
            return self.origin
        found = self.other(self.window["target"]["kind"], self.window["target"]["name"])
        match found and found.body:
            case {"spec": {"workloadRef": {"kind": str(kind), "name": str(name)}}}:
                return self.other(kind, name) or found
        return found

    def changed(self, path: FieldPath, message: str) -> None:
        self.notes.append(self.origin.finding(path, f"changes meaning: {message}", warning=True))

    def changed_in_general(self, path: FieldPath, message: str) -> None:
        note = self.origin.finding(path, f"changes meaning, in general: {message}", warning=True)
        self.general_notes.append(note)

    def to_do(self, path: FieldPath, message: str) -> None:
        self.notes.append(self.origin.finding(path, f"to do: {message}", warning=True))

    def general_to_do(self, path: FieldPath, message: str) -> None:
        self.general_notes.append(self.origin.finding(path, f"to do: {message}", warning=True))

    def lost(self, path: FieldPath, message: str) -> None:
        self.notes.append(self.origin.finding(path, f"not carried over: {message}"))

    @contextlib.contextmanager
    def part(self, fields: FieldReader, consequence: str = "") -> Iterator[None]:
        """Reports a metric or trigger that cannot be converted, and lets the others continue."""
        notes, general_notes = len(self.notes), len(self.general_notes)
        try:
            yield
        except Unconvertible as error:
            self._drop_warnings(notes, general_notes)
            self.lost(error.path, f"{error}. {consequence}" if consequence else str(error))
            fields.discard()

    def identifier(self, wanted: str, *, built_in: bool = False) -> str:
        """Returns an unused name for a metric and its rule. `built_in` allows the reserved names."""
        words = re.findall("[A-Za-z0-9]+", wanted)
        stem = "".join(words[:1] + [word[0].upper() + word[1:] for word in words[1:]])[:40]
        if not stem[:1].isalpha() or stem in _KEYWORDS or (stem.lower() in _RESOURCES and not built_in):
            stem = f"metric{stem.capitalize()}"
        name = stem
        while name.lower() in self._names:
            self._names[stem.lower()] += 1
            name = f"{stem}{self._names[stem.lower()]}"
        self._names[name.lower()] = 1
        return name

    def new_secret(self, ending: str) -> str:
        """Returns the name of a Secret that the owner is asked to create."""
        if ending not in self._new_secrets:
            self._new_secrets[ending] = self._reserve("Secret", f"{self.origin.key.name}-rheostat{ending}")
        return self._new_secrets[ending]

    def add_source(self, path: FieldPath, ending: str, spec: Json) -> None:
        """Adds a source, or adds the spec's metrics to the source with that ending."""
        if earlier := self.sources.get(ending, {}).get("metrics"):
            spec = spec | {"metrics": earlier + spec.get("metrics", [])}
        body = {"apiVersion": API_VERSION, "kind": "MetricSource", "metadata": {"name": "x"}, "spec": spec}
        compiled = self._compiled | {ending: _load(path, body)[1]}
        if check_names(compiled, ()):
            raise Unconvertible(path, "one policy measures either whole pods or a single container")
        self.sources[ending], self._compiled = spec, compiled

    def add_dispatch_policy(self, name: str, spec: Json) -> str:
        """Adds a DispatchPolicy, and returns the name that it gets."""
        self.companions.append(self._policy("DispatchPolicy", self._reserve("DispatchPolicy", name), spec))
        return str(self.companions[-1]["metadata"]["name"])

    def metadata(self, kind: str, name: str) -> Json:
        return self._in_namespace(self._reserve(kind, name))

    def finish(self) -> None:
        """Builds and validates the policies, and reports every field that no converter has read."""
        if not self.rules and "targets" not in self.window:
            raise Unconvertible(("spec",), "none of its metrics or triggers is left")
        self.lose_unread(self._root)
        if not all(note.warning for note in self.notes):
            self.window["suspend"] = True
            self.to_do(("spec",), "the policy is incomplete, so it has `suspend: true`; complete it first")
        name, last = self.origin.key.name, ("idle", "fallback", "behavior")
        policies = [
            self._policy(
                "MetricSource",
                self._reserve("MetricSource", name if len(self.sources) == 1 else f"{name}-{ending}"),
                spec,
            )
            for ending, spec in self.sources.items()
        ]
        window: Json = {key: self.window[key] for key in ("dryRun", "suspend") if key in self.window}
        window |= {key: value for key, value in self.window.items() if key not in last}
        window |= {"sources": [policy["metadata"]["name"] for policy in policies]} if policies else {}
        window |= {"rules": self.rules} if self.rules else {}
        window |= {key: self.window[key] for key in last if key in self.window}
        self.policies = [*self.companions, *policies, self._policy("ScalingWindow", self.window_name, window)]
        if (given := self.window_name) != name:
            self.changed(("metadata", "name"), f"another autoscaler has this name, so the policy is {given}")

    def lose_unread(self, fields: FieldReader) -> None:
        for path in fields.unread():
            self.lost(path, "Rheostat has no such setting")
        fields.discard()

    def abandon(self, error: Unconvertible) -> None:
        self._drop_warnings(0, 0)
        self.lost(error.path, f"{error}. The {self.origin.kind} {self.origin.key} gets no policy")

    def _drop_warnings(self, notes: int, general_notes: int) -> None:
        """Keeps these numbers of notes, and after them only what was lost."""
        self.notes[notes:] = [note for note in self.notes[notes:] if not note.warning]
        del self.general_notes[general_notes:]

    def _reserve(self, kind: str, name: str) -> str:
        return self._inputs.reserve(kind, Key(self.origin.key.namespace, name))

    def _in_namespace(self, name: str) -> Json:
        namespace = self.origin.key.namespace
        return {"name": name} | ({"namespace": namespace} if namespace else {})

    def _policy(self, kind: str, name: str, spec: Json) -> Json:
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": self._in_namespace(name), "spec": spec}
        for secret in dict.fromkeys(key.name for key in secret_keys(_load(("spec",), body)[0].spec)):
            self._ask_for_label(secret)
        return body

    def _ask_for_label(self, secret: str) -> None:
        """The policy has passed validation, so the names are safe in a shell command."""
        given, namespace = self.other("Secret", secret), self.origin.key.namespace
        if given is None or dig(given.body, "metadata", "labels", USE_LABEL) != "true":
            command = f"kubectl label secret {secret}{f' -n {namespace}' * bool(namespace)} {USE_LABEL}=true"
            self.general_to_do(("spec",), f"let Rheostat read the Secret {secret}:\n{command}")


def _load(path: FieldPath, body: Json) -> tuple[Resource, Any]:
    try:
        return load(body)
    except Rejected as rejected:
        field, message = rejected.violations[0]
        message = f"the {body['kind']} would be refused at {field_path(field)}: {message.rstrip('.')}"
        raise Unconvertible(path, message) from None
