"""What is wrong with a resource in itself, by field."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from rheostat.api.base import Json, Resource

R = TypeVar("R", bound=Resource)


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


def field_path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def parse(model: type[R], body: Json) -> R:
    """Reads a resource's metadata and spec. Status is left out, since it can never make a policy invalid."""
    try:
        return model.model_validate({key: body[key] for key in ("metadata", "spec") if key in body})
    except ValidationError as error:
        raise Invalid(
            FieldError(field_path(each["loc"]), each["msg"].removeprefix("Value error, "))
            for each in error.errors()
        ) from None
