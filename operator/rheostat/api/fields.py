"""Defines the field types. Each type gives both the schema in the CRD and the Python value in the model."""

from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from rheostat.api.units import DURATION_PATTERN, format_duration, parse_duration

DURATION_MARK = "x-duration"
UNIQUE = Field(json_schema_extra={"x-kubernetes-list-type": "set"})


def keyed_by(field: str) -> Any:
    """Makes a list a map for the API server, which then refuses two entries with the same `field`."""
    return Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]})


@dataclass(frozen=True)
class Between:
    """Limits a Duration to a range, which both the CRD and the model enforce."""

    minimum: str
    maximum: str

    @property
    def _message(self) -> str:
        return f"must be from {self.minimum} to {self.maximum}"

    def __get_pydantic_core_schema__(self, source: Any, handler: pydantic.GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: pydantic.GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        rule = f"duration(self) >= duration('{self.minimum}') && duration(self) <= duration('{self.maximum}')"
        return handler(schema) | {"x-kubernetes-validations": [{"rule": rule, "message": self._message}]}

    def _check(self, seconds: float) -> float:
        if not parse_duration(self.minimum) <= seconds <= parse_duration(self.maximum):
            raise ValueError(self._message)
        return seconds


Duration = Annotated[
    float,
    BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN, "maxLength": 32, DURATION_MARK: True}),
]
"""A duration is a number of seconds in Python, and a string such as `1m30s` in YAML."""

Expression = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]
"""An expression is CEL source, or a plain YAML integer. The compiler limits its length."""

IntOrString = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True})]

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=63)]
"""An identifier is a name that CEL can read after a dot."""

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
"""This is the name of a Kubernetes object."""

EntryName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=63)]
"""This is the name that a user gives to an entry of a list, such as a rule."""
