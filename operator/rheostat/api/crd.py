"""Turns a resource model into its CustomResourceDefinition."""

import inspect
from collections.abc import Iterable
from typing import Any

import yaml

from rheostat.api.base import GROUP, VERSION, Column, Json, Resource
from rheostat.api.fields import DURATION_MARK
from rheostat.api.units import format_duration

_READY = '.status.conditions[?(@.type=="Ready")]'
_LAST_COLUMNS = (
    Column("Ready", f"{_READY}.status"),
    Column("Reason", f"{_READY}.reason"),
    Column("Message", f"{_READY}.message", wide=True),
    Column("Age", ".metadata.creationTimestamp", "date"),
)


def definition(model: type[Resource]) -> Json:
    names = model.names
    columns = [
        {"name": column.name, "type": column.type, "jsonPath": column.path}
        | ({"priority": 1} if column.wide else {})
        for column in (*model.columns, *_LAST_COLUMNS)
    ]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema(model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if names.namespaced else "Cluster",
            "names": {
                "kind": model.__name__,
                "listKind": f"{model.__name__}List",
                "plural": names.plural,
                "singular": model.__name__.lower(),
                "shortNames": [names.short],
                "categories": ["rheostat"],
            },
            "versions": [version],
        },
    }


def schema(model: type[Resource]) -> Json:
    """Returns the structural schema that the API server enforces."""
    source = model.model_json_schema()
    root = _structural(source, source.pop("$defs"))
    spec, status = root["properties"]["spec"], root["properties"]["status"]
    root["description"] = _flowed(inspect.getdoc(model) or "")
    root["properties"] = {
        "apiVersion": {"type": "string", "description": "This is the API group and version."},
        "kind": {"type": "string", "description": "This is the kind of the resource."},
        "metadata": {"type": "object"},
        "spec": spec | {"description": "Describes what the policy should do."},
        "status": _without_defaults(status)
        | {"description": "Reports what the operator last saw.", "default": {"observedGeneration": -1}},
    }
    return root


def to_yaml(models: Iterable[type[Resource]]) -> str:
    return yaml.dump_all(
        map(definition, models), Dumper=_Dumper, explicit_start=True, sort_keys=False, width=110
    )


class _Dumper(yaml.SafeDumper):
    """Writes YAML without anchors, so that each field's schema can be read where it stands."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _structural(node: Json, definitions: Json) -> Json:
    """Rewrites pydantic's JSON Schema in the subset of OpenAPI that a CRD may use."""
    node = _inlined(node, definitions)
    node.pop("title", None)
    if "description" in node:
        node["description"] = _flowed(node["description"])
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for exclusive, plain in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            node[plain], node[exclusive] = node[exclusive], True
    _settle_default(node)
    if "items" in node:
        node["items"] = _structural(node["items"], definitions)
    if "properties" in node:
        node["properties"] = {
            key: _structural(child, definitions) for key, child in node["properties"].items()
        }
    values = node.pop("additionalProperties", False)
    if values is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    elif values:
        node["additionalProperties"] = _structural(values, definitions)
    return dict(sorted(node.items(), key=lambda item: (item[0] != "description", item[0] != "type")))


def _inlined(node: Json, definitions: Json) -> Json:
    node = dict(node)
    if "anyOf" in node:
        (only,) = (choice for choice in node.pop("anyOf") if choice != {"type": "null"})
        return _inlined(only, definitions) | node
    if "$ref" in node:
        target: Json = definitions[node.pop("$ref").rpartition("/")[2]]
        return {key: value for key, value in target.items() if key != "description"} | node
    return node


def _settle_default(node: Json) -> None:
    is_duration = node.pop(DURATION_MARK, False)
    default = node.pop("default", None)
    if default is None or default in ([], ""):
        return
    if is_duration and not isinstance(default, str):
        default = format_duration(default)
    node["default"] = {} if "properties" in node else default  # The properties have defaults of their own.


def _without_defaults(node: Json) -> Json:
    """Removes all defaults. A default in status would make the stored status differ from the written one."""
    node = {key: value for key, value in node.items() if key != "default"}
    if "items" in node:
        node["items"] = _without_defaults(node["items"])
    if "properties" in node:
        node["properties"] = {key: _without_defaults(child) for key, child in node["properties"].items()}
    return node


def _flowed(text: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
