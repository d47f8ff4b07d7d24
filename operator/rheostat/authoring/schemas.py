"""Checks a resource offline as the API server would, and writes the JSON Schemas for editors.

Both use the schema that is generated for the CRD. A CRD leaves `metadata` to the API server, so the rules for
it are written out here. To write the files, run `python -m rheostat.authoring.schemas FOLDER`.
"""

import json
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema

from rheostat import cel
from rheostat.api import crd
from rheostat.api.base import API_VERSION, VERSION, Json, Resource
from rheostat.api.documents import FieldPath
from rheostat.api.units import DURATION_PATTERN
from rheostat.cel.errors import suggestion
from rheostat.kinds import KINDS

Violation = tuple[FieldPath, str]

_ESCAPED = re.compile(r"\.__([a-z]+)__")
_TYPES = {
    "object": "a map",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = {
    "pattern": f"^({_SUBDOMAIN}/)?{_WORD}$",
    "description": "A key is up to 63 letters, digits, '-', '_' and '.', after an optional domain and '/'.",
}
_SET_BY_OTHERS = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
)

_METADATA: Json = {
    "type": "object",
    "required": ["name"],
    "additionalProperties": False,
    "properties": {
        "name": {
            "type": "string",
            "pattern": f"^{_SUBDOMAIN}$",
            "maxLength": 253,
            "description": "A name is lower-case letters, digits, '-' and '.'.",
        },
        "namespace": {
            "type": "string",
            "pattern": f"^({_LABEL})?$",
            "maxLength": 63,
            "description": "A namespace's name is lower-case letters, digits and '-'.",
        },
        "labels": {
            "type": "object",
            "propertyNames": _KEY,
            "additionalProperties": {
                "type": "string",
                "pattern": f"^({_WORD})?$",
                "description": "A label's value is up to 63 letters, digits, '-', '_' and '.'.",
            },
        },
        "annotations": {"type": "object", "additionalProperties": {"type": "string"}},
        **{name: {} for name in _SET_BY_OTHERS},
    },
}


@cache
def json_schema(model: type[Resource]) -> Json:
    """Returns the kind's schema as plain JSON Schema that refuses unknown fields."""
    schema = _strict(crd.schema(model))
    schema["properties"]["apiVersion"]["const"] = API_VERSION
    schema["properties"]["kind"]["const"] = model.__name__
    schema["properties"]["metadata"] = _METADATA
    schema["required"] = ["apiVersion", "kind", "metadata", "spec"]
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": model.__name__} | schema


def as_stored(model: type[Resource], body: Json) -> Json:
    """Returns the object as admission receives it: with defaults, and without nulls or status."""
    stored: Json = _with_defaults(json_schema(model), body)
    stored.pop("status", None)
    return stored


def schema_violations(model: type[Resource], stored: Json) -> list[Violation]:
    errors = jsonschema.Draft7Validator(json_schema(model)).iter_errors(stored)
    return list(dict.fromkeys(violation for error in errors for violation in _describe(error)))


def rule_violations(model: type[Resource], stored: Json) -> list[Violation]:
    """Checks the CRD's CEL rules and looks for duplicates in keyed lists. It skips malformed values."""
    return list(_check_rules(json_schema(model), stored, ()))


def _strict(node: Json) -> Json:
    node = dict(node)
    if node.pop("x-kubernetes-int-or-string", False):
        node["type"] = ["string", "integer"]
    for exclusive, plain in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(exclusive):
            node[exclusive] = node.pop(plain)
    for name in ("items", "additionalProperties"):
        if name in node:
            node[name] = _strict(node[name])
    if "properties" in node:
        node["properties"] = {name: _strict(child) for name, child in node["properties"].items()}
        node["additionalProperties"] = False
    return node


def _child(node: Json, name: str) -> Json:
    return node.get("properties", {}).get(name) or node.get("additionalProperties") or {}


def _with_defaults(node: Json, value: Any) -> Any:
    if isinstance(value, list):
        return [_with_defaults(node.get("items", {}), item) for item in value]
    if isinstance(value, float) and value.is_integer() and "integer" in node.get("type", ""):
        return int(value)  # kubectl sends 2.0 as 2.
    if not isinstance(value, dict) or "x-kubernetes-preserve-unknown-fields" in node:
        return value
    defaults = {
        name: child["default"] for name, child in node.get("properties", {}).items() if "default" in child
    }
    given = {name: child for name, child in value.items() if child is not None}
    return {name: _with_defaults(_child(node, name), child) for name, child in (defaults | given).items()}


def _describe(error: jsonschema.ValidationError) -> Iterator[Violation]:
    path = tuple(error.absolute_path)
    value: Any = error.instance
    node: Any = error.schema
    if error.validator == "additionalProperties":
        known = list(node.get("properties", ()))
        for name in value:
            if name not in known:
                yield (*path, name), f"unknown field; {suggestion(name, known)}"
    elif error.validator == "required":
        for name in node["required"]:
            if name not in value:
                description = _child(node, name).get("description", "")
                yield (*path, name), f"is missing; add it. {description}".strip()
    else:
        yield path, _message(str(error.validator), node, value) or error.message[:300]


def _message(check: str, node: Json, value: Any) -> str | None:
    shown, bound = json.dumps(value, ensure_ascii=False)[:60], node.get(check)
    if node.get("pattern") == DURATION_PATTERN:
        return f"{shown} is not a duration; write one like 500ms, 30s, 1m30s or 72h"
    if check == "type":
        types = node["type"] if isinstance(node["type"], list) else [node["type"]]
        quotable = "string" in types and isinstance(value, bool | int | float)
        fix = "; put it in quotes" if quotable else "; remove the quotes" if _unquotes(value, types) else ""
        return f"must be {' or '.join(_TYPES[name] for name in types)}, not {shown}{fix}"
    if check == "enum":
        return f"{shown} is not allowed; {suggestion(str(value), node['enum'])}"
    return {
        "const": f"must be {bound}",
        "pattern": f"{shown} does not have the form {bound}. {node.get('description', '')}".strip(),
        "minimum": f"must be at least {bound}",
        "maximum": f"must be at most {bound}",
        "minLength": f"needs at least {bound} characters",
        "maxLength": f"may have at most {bound} characters; shorten it",
        "minItems": f"needs at least {bound} entries",
        "maxItems": f"may have at most {bound} entries; remove some",
        "maxProperties": f"may have at most {bound} entries; remove some",
    }.get(check)


def _unquotes(value: Any, types: list[str]) -> bool:
    scalar = {"integer", "number", "boolean"}.intersection(types)
    return bool(scalar and isinstance(value, str) and re.fullmatch(r"true|false|-?[0-9.]+", value))


def _check_rules(node: Json, value: Any, path: FieldPath) -> Iterator[Violation]:
    for rule in node.get("x-kubernetes-validations", ()):
        try:
            holds = _program(rule["rule"]).evaluate({"self": value})
        except cel.EvalError:
            continue  # The value is malformed, and the schema check reports that.
        if not holds:
            yield (*path, *rule.get("fieldPath", "").split(".")[1:]), rule["message"]
    if isinstance(value, list) and "items" in node:
        yield from _duplicates(node, value, path)
        for index, item in enumerate(value):
            yield from _check_rules(node["items"], item, (*path, index))
    elif isinstance(value, dict) and node:
        for name, child in value.items():
            yield from _check_rules(_child(node, name), child, (*path, name))


@cache
def _program(rule: str) -> cel.Program:
    """Compiles a rule of the CRD. Kubernetes escapes a field that is named like a CEL keyword as
    `__name__`."""
    return cel.compile(_ESCAPED.sub(r".\1", rule), {"self": "dyn"}, result="bool")


def _duplicates(node: Json, items: list[Any], path: FieldPath) -> Iterator[Violation]:
    if node.get("x-kubernetes-list-type") not in ("map", "set"):
        return
    keys = node.get("x-kubernetes-list-map-keys")
    seen = set()
    for index, item in enumerate(items):
        identity = json.dumps(item.get(keys[0]) if keys and isinstance(item, dict) else item)
        if identity in seen and identity != "null":
            yield (*path, index), f"{identity[:60]} is in the list twice; rename or remove one"
        seen.add(identity)


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, kind in KINDS.items():
        model: type[Resource] = kind.model
        text = json.dumps(json_schema(model), indent=1)
        (folder / f"{name.lower()}_{VERSION}.json").write_text(text + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
