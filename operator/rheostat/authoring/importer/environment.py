"""Works out where the value of a workload's environment variable comes from, as KEDA's `...FromEnv` does."""

import base64
import re
from dataclasses import dataclass
from typing import Any

from rheostat.api.base import Json
from rheostat.api.documents import FieldPath
from rheostat.authoring.files import Manifest
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader, Unconvertible, dig

_REFERENCE = re.compile(r"\$\$|\$\(([^()]+)\)")
VARIABLE_NAME = re.compile(r"[-.\w]+")
_LONGEST_TEXT = 8192
_MOST_REFERENCES = 64


@dataclass(frozen=True)
class Value:
    """Holds one setting of a trigger. If no single Secret key can supply it, it has only an origin."""

    path: FieldPath
    origin: str
    """This tells the owner where the value is, and never holds the value."""
    text: str | None = None
    """This is the value, unless it is in a Secret."""
    secret: Json | None = None
    """This is the name and the key of the Secret that holds the value."""
    hidden: str | None = None
    """This is what the Secret holds, if it is among the files. It may guide a choice, and is never copied."""

    @property
    def known(self) -> str | None:
        return self.hidden if self.text is None else self.text


def from_secret(draft: ImportDraft, path: FieldPath, name: str, key: str) -> Value:
    hidden = _content(draft.other("Secret", name), key)
    return Value(path, f"the key {key} of the Secret {name}", None, {"name": name, "key": key}, hidden)


def from_config_map(draft: ImportDraft, path: FieldPath, name: str, key: str) -> Value:
    if (found := draft.other("ConfigMap", name)) is None:
        raise Unconvertible(path, f"import the manifest of ConfigMap {name} too")
    if (text := _content(found, key)) is None:
        raise Unconvertible(path, f"the ConfigMap {name} has no key {key}")
    return Value(path, f"the key {key} of the ConfigMap {name}", text)


def _content(holder: Manifest | None, key: str) -> str | None:
    """Returns a key's value in a Secret or a ConfigMap, or None if that is missing or unreadable."""
    if holder is None:
        return None
    if (value := dig(holder.body, "stringData", key)) is None:
        value = dig(holder.body, "data", key)
        if value is not None and holder.kind == "Secret":
            try:
                return base64.b64decode(str(value)).decode()
            except ValueError:
                return None
    return None if value is None else str(value)


class ContainerVariables:
    """Looks up the variables of one container of the target. With no name, that is the first container."""

    def __init__(self, draft: ImportDraft, container: str) -> None:
        self._draft, self._container = draft, container
        self._references = 0

    def look_up(self, path: FieldPath, variable: str, container: str = "") -> Value:
        """Returns the variable's value, or raises an error at `path`, which is the field that names it."""
        if not VARIABLE_NAME.fullmatch(variable):  # It may be the value itself, so it is not quoted.
            raise Unconvertible(path, "must be the name of an environment variable")
        found, self._references = self._find_container(path, variable, container or self._container), 0
        value = self._resolve(path, variable, _maps(found.get("env")), _maps(found.get("envFrom")))
        if value is None:
            raise Unconvertible(path, f"the container {found.get('name')} has no variable {variable}")
        if value.text is not None:
            self._draft.changed_in_general(
                path, "a variable that is not secret is copied, so a later change to it is not followed"
            )
        return value

    def _find_container(self, path: FieldPath, variable: str, name: str) -> Json:
        target = self._draft.window["target"]
        described = f"{target['kind']} {target['name']}"
        if (workload := self._draft.workload()) is None:
            raise Unconvertible(path, f"import the manifest of {described} too, for its variable {variable}")
        spec = dig(workload.body, "spec", "jobTargetRef") or dig(workload.body, "spec")
        for container in _maps(dig(spec, "template", "spec", "containers")):
            if name in ("", container.get("name")):
                return container
        raise Unconvertible(path, f"{described} has no container {name}".rstrip())

    def _resolve(self, path: FieldPath, variable: str, entries: list[Json], bulk: list[Json]) -> Value | None:
        """As in the kubelet, the last entry wins, and it may refer only to the variables before it."""
        position = max(
            (at for at, entry in enumerate(entries) if entry.get("name") == variable), default=None
        )
        if position is None:
            return self._from_bulk(path, variable, bulk)
        match entries[position].get("valueFrom"):
            case {"secretKeyRef": {"name": name, "key": key}}:
                return from_secret(self._draft, path, str(name), str(key))
            case {"configMapKeyRef": {"name": name, "key": key}}:
                return from_config_map(self._draft, path, str(name), str(key))
            case {"fieldRef": {"fieldPath": "metadata.namespace"}} if self._draft.origin.key.namespace:
                return Value(path, f"the variable {variable}", self._draft.origin.key.namespace)
            case None:
                text = FieldReader({path[-1]: entries[position].get("value")}, path[:-1]).text(
                    str(path[-1]), ""
                )
                return self._expand(path, variable, text, entries[:position], bulk)
        raise Unconvertible(path, f"the variable {variable} comes from neither a Secret nor a ConfigMap")

    def _expand(
        self, path: FieldPath, variable: str, text: str, earlier: list[Json], bulk: list[Json]
    ) -> Value:
        """Replaces each `$(NAME)` in a variable's text."""
        parts: dict[str, Value] = {}
        for name in filter(None, dict.fromkeys(_REFERENCE.findall(text))):
            self._references += 1
            if self._references > _MOST_REFERENCES:
                raise Unconvertible(path, f"the variable refers to more than {_MOST_REFERENCES} others")
            if part := self._resolve(path, name, earlier, bulk):
                parts[f"$({name})"] = part
        if text in parts:
            return parts[text]
        origin = f"the variable {variable}"
        if any(part.text is None for part in parts.values()):
            return Value(path, origin)
        if max([len(text), *(len(part.text or "") for part in parts.values())]) > _LONGEST_TEXT:
            raise Unconvertible(path, f"the variable {variable} is longer than {_LONGEST_TEXT} characters")
        texts = {"$$": "$"} | {reference: part.text or "" for reference, part in parts.items()}
        return Value(path, origin, _REFERENCE.sub(lambda found: texts.get(found[0], found[0]), text))

    def _from_bulk(self, path: FieldPath, variable: str, bulk: list[Json]) -> Value | None:
        """Searches `envFrom`. A Secret that is not given is taken if nothing else can have the key."""
        unseen, found = [], None
        for entry in reversed(bulk):
            kind, field = ("Secret", "secretRef") if entry.get("secretRef") else ("ConfigMap", "configMapRef")
            name, prefix = str(dig(entry, field, "name")), str(entry.get("prefix") or "")
            if not variable.startswith(prefix):
                continue
            key = variable.removeprefix(prefix)
            if (holder := self._draft.other(kind, name)) is None:
                unseen.append((kind, name, key))
            elif any(dig(holder.body, data, key) is not None for data in ("data", "stringData")):
                found = kind, name, key
                break
        names = " or ".join(f"{kind} {name}" for kind, name, _ in unseen)
        if found is None and len(unseen) > 1:
            raise Unconvertible(
                path, f"the variable {variable} may be in {names}; import their manifests too"
            )
        if found and unseen:
            self._draft.changed(
                path, f"{variable} is taken from {found[0]} {found[1]}; {names} may override it"
            )
        if (chosen := found or next(iter(unseen), None)) is None:
            return None
        return (from_secret if chosen[0] == "Secret" else from_config_map)(self._draft, path, *chosen[1:])


def _maps(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
