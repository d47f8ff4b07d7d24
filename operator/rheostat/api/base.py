"""Defines what all four kinds share: the base models, the common fields, and the errors of a resource."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from rheostat.api.fields import Expression, Identifier, keyed_by

GROUP = "rheostat.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PIN = f"{GROUP}/pin"

Json = dict[str, Any]


class Key(NamedTuple):
    """Identifies an object by namespace and name. The namespace of a cluster-scoped object is empty."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class ValidationRule:
    """Describes a CEL rule that the API server checks across several fields.

    In the rule, `self` is the model that lists it in `cel_rules`, with its defaults filled in.
    """

    rule: str
    message: str
    field: str | None = None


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
    """Is the base class of every part of a resource.

    A field's docstring becomes its description in the CRD. Field names are camelCase in YAML, and a trailing
    underscore is dropped, so `for_` is written `for`.
    """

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
        """Shares the set of given field names between models, because it is most of a model's memory."""
        object.__setattr__(self, "__pydantic_fields_set__", _shared_set(frozenset(self.model_fields_set)))


class Observed(Model):
    """Is the base class of data that the cluster or another release wrote. It ignores unknown fields."""

    model_config = ConfigDict(extra="ignore")


class Metadata(Observed):
    """Holds the parts of an object's metadata that Rheostat reads."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    creation_timestamp: str | None = None
    pin_text: str | None = Field(None, validation_alias=AliasPath("annotations", PIN))
    """This is the one annotation that is kept, since others can be as large as the object."""


class Variable(Model):
    """Gives a name to a CEL expression, so that other expressions can reuse it."""

    name: Identifier
    """Other expressions read the variable as `variables.<name>`."""
    expression: Expression
    """This CEL expression gives the value. It may read the variables that are listed before it."""


class Spec(Model):
    """Holds the spec fields that every kind has."""

    suspend: bool = False
    """The policy does nothing while this is true."""
    variables: Annotated[tuple[Variable, ...], Field(max_length=64), keyed_by("name")] = ()
    """These are named CEL expressions. Each is evaluated when it is first read as `variables.<name>`."""


class ActingSpec(Spec):
    """Holds the spec fields of the kinds that change something in the cluster."""

    dry_run: bool = False
    """If true, the policy decides and reports, but it changes nothing, owns nothing and conflicts with
    nothing."""


class Condition(Observed):
    """Holds one standard Kubernetes status condition."""

    type: str
    """Ready is always present. Reconciling and Stalled are present only while they are true."""
    status: Literal["True", "False", "Unknown"]
    """Says whether the condition holds."""
    reason: str
    """Gives the cause as one word, for programs to read."""
    message: str = ""
    """Describes the cause for people."""
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """This is the time at which `status` last changed."""
    observed_generation: int | None = None
    """This is the generation of the spec that the condition describes."""


class Status(Observed):
    """Holds the status fields that every kind has."""

    live_fields: ClassVar[tuple[str, ...]] = ()
    """These fields go out of date as soon as the policy stops running, so they are then removed."""

    observed_generation: int = -1
    """This is the generation of the spec that the status describes, or -1 until the operator has seen one."""
    conditions: Annotated[tuple[Condition, ...], keyed_by("type")] = ()
    """These report the policy's health, following the kstatus conventions."""


class RouterPort(Observed):
    """Records a port on which every router listens for a policy."""

    name: str
    """Says what the port is for: `proxy`, `picker`, or a Service's port, as in `80` or `web:80`."""
    port: int
    """Every router listens on this port."""


RouterPorts = Annotated[tuple[RouterPort, ...], keyed_by("name")]


@dataclass(frozen=True)
class Column:
    """Describes a column of `kubectl get`. A wide column appears only with `-o wide`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Names:
    """Holds the plural name, the short name and the scope of a kind."""

    plural: str
    short: str
    namespaced: bool = True


class Resource(Observed):
    """Is the base class of the four kinds.

    A subclass narrows the types of `spec` and `status`. Its name is the kind's name, and its docstring is the
    CRD's description.
    """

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
    """Says what is wrong with one field of a resource."""

    path: str
    """The path is written as the API server writes it, such as `spec.rules[0].replicas`."""
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Invalid(Exception):
    """Is raised for a resource that is wrong in itself, and lists every field at fault."""

    def __init__(self, problems: Iterable[FieldError]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


R = TypeVar("R", bound=Resource)
P = TypeVar("P")


def pin_of(body: Json) -> str | None:
    """Returns the text of an object's pin annotation, which `api/pin.py` reads."""
    text: str | None = ((body.get("metadata") or {}).get("annotations") or {}).get(PIN)
    return text


def field_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def parse(model: type[R], body: Json) -> R:
    """Reads a resource's metadata and spec. Status is skipped, because it never makes a policy invalid."""
    try:
        return model.model_validate({key: body[key] for key in ("metadata", "spec") if key in body})
    except ValidationError as error:
        raise Invalid(
            FieldError(field_path(detail["loc"]), detail["msg"].removeprefix("Value error, "))
            for detail in error.errors()
        ) from None


@dataclass(frozen=True)
class Kind(Generic[R, P]):
    """Describes one kind of resource: its model `R`, and how that is compiled into a policy `P`."""

    model: type[R]
    compile: Callable[[R], P]

    @property
    def name(self) -> str:
        return self.model.__name__

    def load(self, body: Json) -> tuple[R, P]:
        """Parses and compiles a resource. Raises `Invalid` for any mistake in the resource itself."""
        resource = parse(self.model, body)
        return resource, self.compile(resource)
