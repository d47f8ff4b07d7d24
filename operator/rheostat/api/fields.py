"""Field types. Each gives the CRD its schema and the model its Python value."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainSerializer,
    WithJsonSchema,
)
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
    """Bounds a Duration, in the CRD and in the model alike."""

    minimum: str
    maximum: str

    @property
    def _message(self) -> str:
        return f"must be from {self.minimum} to {self.maximum}"

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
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
"""Seconds in Python, and `1m30s` in YAML."""

Expression = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]
"""CEL source. A plain YAML integer is taken as one too. The compiler limits its length."""

IntOrString = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True})]

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=63)]
"""A name that CEL reads after a dot."""

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
"""The name of a Kubernetes object."""

EntryName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=63)]
"""A name for people, such as a rule's."""
