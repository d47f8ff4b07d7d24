"""What all four kinds share: the model base class, metadata, and the common parts of spec and status."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from rheostat.api.fields import Expression, Identifier, keyed_by

GROUP = "rheostat.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json = dict[str, Any]


class Key(NamedTuple):
    """An object's place in the cluster. The namespace of a cluster-scoped object is empty."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class ValidationRule:
    """A cross-field rule, in the CRD's own CEL. `self` is the model that lists it, with its defaults."""

    rule: str
    message: str
    field: str | None = None


Rule = ValidationRule  # old name


def exactly_one(*names: str) -> ValidationRule:
    return ValidationRule(
        f"[{', '.join(f'has(self.{name})' for name in names)}].filter(given, given).size() == 1",
        f"give exactly one of {', '.join(names)}",
    )


def _add_rules(schema: Json, model: type["Model"]) -> None:
    if model.cel_rules:
        schema["x-kubernetes-validations"] = [
            {"rule": rule.rule, "message": rule.message}
            | ({"fieldPath": f".{rule.field}"} if rule.field else {})
            for rule in model.cel_rules
        ]


@lru_cache(maxsize=256)
def _shared_set(names: frozenset[str]) -> set[str]:
    return set(names)


class Model(BaseModel):
    """A part of a resource. A field's docstring is its description in the CRD; `for_` is spelled `for`."""

    model_config = ConfigDict(
        alias_generator=lambda name: to_camel(name.removesuffix("_")),
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )

    cel_rules: ClassVar[tuple[ValidationRule, ...]] = ()

    def model_post_init(self, _: Any, /) -> None:
        """Shares the set of the fields that were given. It is most of a model's memory, and never changes."""
        object.__setattr__(self, "__pydantic_fields_set__", _shared_set(frozenset(self.model_fields_set)))


class Observed(Model):
    """A part that the cluster or another release of Rheostat wrote, so it may hold more than we know."""

    model_config = ConfigDict(extra="ignore")


class Metadata(Observed):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: str | None = None


class Variable(Model):
    name: Identifier
    """The name after `variables.`."""
    expression: Expression
    """CEL. It may read the variables listed before it."""


class Spec(Model):
    suspend: bool = False
    """Stops the policy until this is unset."""
    variables: Annotated[tuple[Variable, ...], Field(max_length=64), keyed_by("name")] = ()
    """Named CEL expressions, evaluated when first read as `variables.<name>`."""


class ActingSpec(Spec):
    dry_run: bool = False
    """Decides and reports, but changes nothing, owns nothing and conflicts with nothing."""


class Condition(Observed):
    type: str
    """Ready is always present. Reconciling and Stalled are present only while true."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word for programs."""
    message: str = ""
    """The cause, for people."""
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation of the spec that this condition is about."""


class Status(Observed):
    live_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that go out of date as soon as the policy stops running, and are then removed."""

    observed_generation: int = -1
    """The generation of the spec that this status is about, or -1 until the operator has seen one."""
    conditions: Annotated[tuple[Condition, ...], keyed_by("type")] = ()
    """The policy's health, by the kstatus conventions."""


class RouterPort(Observed):
    name: str
    """What the port is for: `proxy`, `picker`, or the number of the Service's port that it stands in for."""
    port: int
    """The port on every router."""


RouterPorts = Annotated[tuple[RouterPort, ...], keyed_by("name")]


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`. A wide one needs `-o wide`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Names:
    plural: str
    short: str
    namespaced: bool = True


class Resource(Observed):
    """A kind: named as its class, described by its docstring, with `spec` and `status` narrowed."""

    names: ClassVar[Names]
    columns: ClassVar[tuple[Column, ...]] = ()

    metadata: Metadata = Metadata()
    spec: Spec
    status: Status = Status()

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)


@dataclass(frozen=True)
class FieldError:
    path: str
    """As the API server writes one: `spec.rules[0].replicas`."""
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Invalid(Exception):
    def __init__(self, problems: Iterable[FieldError]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


R = TypeVar("R", bound=Resource)


def field_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def parse(model: type[R], body: Json) -> R:
    """Reads a resource's metadata and spec. Status is left out, since it can never make a policy invalid."""
    try:
        return model.model_validate({key: body[key] for key in ("metadata", "spec") if key in body})
    except ValidationError as error:
        raise Invalid(
            FieldError(field_path(detail["loc"]), detail["msg"].removeprefix("Value error, "))
            for detail in error.errors()
        ) from None
