"""Loads policies as `kubectl apply` would accept them: it checks the schema, and then compiles them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rheostat.api.base import GROUP, PIN, Invalid, Json, Kind, Resource, pin_of
from rheostat.api.documents import FieldPath
from rheostat.api.pin import BadPin, read_pin
from rheostat.authoring import schemas
from rheostat.authoring.files import BadFiles, Finding, Manifest, read_all
from rheostat.cel.errors import suggestion
from rheostat.kinds import KINDS
from rheostat.metrics.policy import CompiledSource

VALUE_LIMIT = 50_000
"""A policy may hold this many values. The schema's checker is too slow for all that a file may hold."""


@dataclass(frozen=True)
class LoadedPolicy:
    """Holds a valid policy in three forms: as it was read, as a typed model, and compiled."""

    manifest: Manifest
    resource: Resource
    policy: Any


def is_ours(manifest: Manifest) -> bool:
    """Returns whether this is a Rheostat object. A mistyped group counts, so that it is not skipped."""
    group = manifest.group.lower()
    return group == GROUP or (manifest.kind in KINDS and ("." not in group or "rheostat" in group))


def load_all(manifests: Iterable[Manifest]) -> tuple[list[LoadedPolicy], list[Finding]]:
    """Returns the valid policies among `manifests`, and findings for the invalid ones."""
    loaded, findings = [], []
    for manifest in filter(is_ours, manifests):
        # kubectl accepts a repeated key, and other projects' charts have them, so only policies are checked.
        findings += [manifest.finding(path, message) for path, message in manifest.document.repeats()]
        try:
            loaded.append(LoadedPolicy(manifest, *load(manifest.body)))
        except Rejected as rejected:
            findings += [manifest.finding(path, message) for path, message in rejected.violations]
    return loaded, findings


class Rejected(Exception):
    """Is raised for a policy that `kubectl apply` would refuse, and lists every violation."""

    def __init__(self, violations: list[schemas.Violation]) -> None:
        self.violations = violations


def load(body: Json) -> tuple[Resource, Any]:
    """Returns a resource and its compiled policy, or raises `Rejected`."""
    name = str(body.get("kind") or "")
    if name not in KINDS:
        raise Rejected(
            [(("kind",), f"{name[:60]!r} is not a kind of {GROUP}; {suggestion(name[:60], KINDS)}")]
        )
    if sum(1 for _ in itertools.islice(_values(body), VALUE_LIMIT + 1)) > VALUE_LIMIT:
        raise Rejected([((), f"the policy has more than {VALUE_LIMIT:,} values; shorten its lists")])
    kind = KINDS[name]
    stored = schemas.as_stored(kind.model, body)
    shape, rules = schemas.schema_violations(kind.model, stored), schemas.rule_violations(kind.model, stored)
    if not shape and not rules:
        return _compile(kind, stored)
    raise Rejected(shape + rules + _cel_violations(kind, stored, [path for path, _ in shape]))


def _values(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _values(child)


def _compile(kind: Kind[Any, Any], stored: Json) -> tuple[Resource, Any]:
    try:
        if kind.name == "ScalingWindow":
            read_pin(pin_of(stored), datetime.now(UTC))
        return kind.load(stored)
    except BadPin as error:
        raise Rejected([(("metadata", "annotations", PIN), str(error))]) from None
    except Invalid as invalid:
        raise Rejected(
            [(split_path(problem.path), problem.message) for problem in invalid.problems]
        ) from None


def _cel_violations(
    kind: Kind[Any, Any], stored: Json, malformed: list[FieldPath]
) -> list[schemas.Violation]:
    """Removes the malformed fields and compiles the rest, so that one run lists the CEL errors too."""
    for path in malformed:
        _drop(stored, path)
    try:
        _compile(kind, stored)
    except Rejected as rejected:
        return [
            (path, message)
            for path, message in rejected.violations
            if "^" in message and path not in malformed
        ]
    except Exception:  # The compiler may rely on the CRD's rules, which this resource breaks.
        return []
    return []


def _drop(value: Any, path: FieldPath) -> None:
    for step in path[:-1]:
        value = value.get(step, {}) if isinstance(value, dict) else value[step]
    if path and isinstance(value, dict):
        value.pop(path[-1], None)


def split_path(text: str) -> FieldPath:
    return tuple(int(index) if index else name for index, name in re.findall(r"\[(\d+)\]|([^.\[\]]+)", text))


class NoSuchPolicy(Exception):
    """Is raised when a name matches no usable policy, or more than one."""


class PolicySet:
    """Holds the policies of some files and finds them by name. It raises `BadFiles` if any is invalid."""

    def __init__(self, paths: Iterable[Path]) -> None:
        manifests, unreadable = read_all(paths)
        self._all, violations = load_all(manifests)
        if unreadable or violations:
            raise BadFiles(*unreadable, *violations)

    def of_kind(self, kind: str) -> list[LoadedPolicy]:
        return [loaded for loaded in self._all if loaded.manifest.kind.lower() == kind.lower()]

    def pick(self, kind: str, name: str | None) -> LoadedPolicy:
        """Returns the policy called NAME or NAMESPACE/NAME. If `name` is None, returns the only one of its
        kind."""
        every = self.of_kind(kind)
        found = [
            loaded for loaded in every if name in (None, loaded.resource.key.name, str(loaded.resource.key))
        ]
        if len(found) == 1:
            return found[0]
        if found:
            places = (f"{loaded.resource.key} ({loaded.manifest.file})" for loaded in found[:10])
            raise NoSuchPolicy(f"{len(found)} could be meant: {', '.join(places)}")
        if name is None:
            raise NoSuchPolicy(f"there is no {kind}")
        hint = suggestion(name, [loaded.resource.key.name for loaded in every])
        raise NoSuchPolicy(f"there is no {kind} named {name!r}; {hint}")

    def sources_of(self, reader: LoadedPolicy) -> dict[str, CompiledSource]:
        """Returns the sources in this set that `reader` names. An object with no namespace matches any."""
        names, namespace = getattr(reader.resource.spec, "sources", ()), reader.resource.key.namespace
        return {
            key.name: source.policy
            for source in sorted(
                self.of_kind("MetricSource"), key=lambda source: source.resource.key.namespace == namespace
            )
            if (key := source.resource.key).name in names
            and (not namespace or key.namespace in ("", namespace))
        }
