"""Loads policies as `kubectl apply` would take them: the schema first, then the checks of admission."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rheostat.api.base import GROUP, Json, Resource
from rheostat.api.documents import Path
from rheostat.api.errors import Invalid
from rheostat.authoring import structure
from rheostat.authoring.files import Finding, Manifest
from rheostat.cel.errors import suggestion
from rheostat.kinds import KINDS, Kind


@dataclass(frozen=True)
class Loaded:
    """A valid policy."""

    manifest: Manifest
    resource: Resource
    policy: Any


def is_ours(manifest: Manifest) -> bool:
    """One of our kinds with a mistyped group is ours too, rather than silently skipped."""
    group = manifest.api_version.partition("/")[0].lower()
    return group == GROUP or (manifest.kind in KINDS and ("." not in group or "rheostat" in group))


def load_all(manifests: Iterable[Manifest]) -> tuple[list[Loaded], list[Finding]]:
    """The valid policies among `manifests`, and all that is wrong with the others in themselves."""
    loaded, findings = [], []
    for manifest in filter(is_ours, manifests):
        findings += manifest.repeats()
        try:
            loaded.append(Loaded(manifest, *load(manifest.body)))
        except Flawed as flawed:
            findings += [manifest.finding(path, message) for path, message in flawed.flaws]
    return loaded, findings


class Flawed(Exception):
    def __init__(self, flaws: list[structure.Flaw]) -> None:
        self.flaws = flaws


def load(body: Json) -> tuple[Resource, Any]:
    """A resource and its compiled policy, if `kubectl apply` would take it."""
    name = str(body.get("kind") or "")
    if name not in KINDS:
        raise Flawed([(("kind",), f"{name[:60]!r} is not a kind of {GROUP}; {suggestion(name[:60], KINDS)}")])
    kind = KINDS[name]
    stored = structure.as_stored(kind.model, body)
    shape, rules = structure.shape_flaws(kind.model, stored), structure.rule_flaws(kind.model, stored)
    if not shape and not rules:
        return _compile(kind, stored)
    raise Flawed(shape + rules + _further_flaws(kind, stored, [path for path, _ in shape]))


def _compile(kind: Kind[Any, Any], stored: Json) -> tuple[Resource, Any]:
    try:
        return kind.load(stored)
    except Invalid as invalid:
        raise Flawed([(split_path(each.path), each.message) for each in invalid.problems]) from None


def _further_flaws(kind: Kind[Any, Any], stored: Json, misshapen: list[Path]) -> list[structure.Flaw]:
    """Mistakes in CEL are listed in the same run, if the rest compiles once the misshapen fields are gone."""
    for path in misshapen:
        _drop(stored, path)
    try:
        _compile(kind, stored)
    except Flawed as flawed:
        return [(path, message) for path, message in flawed.flaws if "^" in message and path not in misshapen]
    except Exception:  # Compiling may count on the CRD's rules, which this resource breaks.
        return []
    return []


def _drop(value: Any, path: Path) -> None:
    for step in path[:-1]:
        value = value.get(step, {}) if isinstance(value, dict) else value[step]
    if path and isinstance(value, dict):
        value.pop(path[-1], None)


def split_path(text: str) -> Path:
    return tuple(int(index) if index else name for index, name in re.findall(r"\[(\d+)\]|([^.\[\]]+)", text))
