"""Writes the manual's tables of fields from the CRDs' schemas, so that they say what the API server enforces.

`make crds` runs this module, which takes the folder to write to.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from rheostat.api import crd
from rheostat.api.base import Json
from rheostat.kinds import KINDS

_HEAD = "| Field | Type | Default | Meaning |\n|---|---|---|---|"
_NUMBERS = (("minimum", "at least"), ("maximum", "at most"))
_WIDEST = 2**31 - 1
"""A bound that only keeps a number within 32 bits is not worth showing."""


def page(kind: str) -> str:
    """Returns the page of one kind, which has a table for each object in its spec and status."""
    schema = crd.schema(KINDS[kind].model)
    parts = [
        f"# {kind} fields",
        "<!-- `make crds` writes this page from the models. Edit their docstrings instead. -->",
        f"{schema['description']}\n\n`kubectl explain {kind.lower()}.spec` shows the same descriptions.",
    ]
    seen: dict[str, str] = {}
    for root in ("spec", "status"):
        parts += _tables(root, schema["properties"][root], seen)
    return "\n\n".join(parts) + "\n"


def _tables(path: str, schema: Json, seen: dict[str, str]) -> Iterator[str]:
    """Yields the table of an object, and those below it. Objects with the same fields share one table."""
    rows, below = [], []
    for name, field in schema["properties"].items():
        inner, prefix = (field["items"], "list of ") if field.get("type") == "array" else (field, "")
        type_ = _scalar(inner)
        if "properties" in inner:
            own = f"{path}.{name}"
            first = seen.setdefault(json.dumps(inner["properties"]), own)
            type_ = f"[object](#{first.replace('.', '').lower()})"
            below += [(own, inner)] * (first == own)
        most = f", up to {field['maxItems']:,}" if "maxItems" in field else ""
        default = "required" if name in schema.get("required", ()) else _default(field)
        rules = [
            f"It {rule['message']}."
            for rule in field.get("x-kubernetes-validations", ())
            if rule["rule"].startswith("duration(self)")
        ]
        meaning = " ".join([*field.get("description", "").split(), *rules]).replace("|", r"\|")
        rows.append(f"| `{name}` | {prefix}{type_}{most} | {default} | {meaning} |")
    yield f"## {path}\n\n" + ("\n".join([_HEAD, *rows]) if rows else "It has no fields.")
    for own, inner in below:
        yield from _tables(own, inner, seen)


def _scalar(field: Json) -> str:
    if "enum" in field:
        return " or ".join(f"`{value}`" for value in field["enum"])
    if field.get("x-kubernetes-int-or-string"):
        return "CEL" if "CEL" in field.get("description", "") else "number or string"
    if "additionalProperties" in field:
        return f"map of {_scalar(field['additionalProperties'])}"
    bounds = [
        f"{'above' if field.get('exclusiveMinimum') and key == 'minimum' else words} {field[key]:,}"
        for key, words in _NUMBERS
        if abs(field.get(key, _WIDEST)) < _WIDEST
    ]
    return ", ".join([field.get("type", "any"), *bounds])


def _default(field: Json) -> str:
    if (value := field.get("default", {})) == {}:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def file_name(kind: str) -> str:
    return f"{kind.lower()}.md"


if __name__ == "__main__":
    for name in KINDS:
        Path(sys.argv[1], file_name(name)).write_text(page(name))
