"""Pairs a resource's model with the function that compiles it. `rheostat.kinds` lists the four kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from rheostat.api.base import Json, Resource, parse

R = TypeVar("R", bound=Resource)
P = TypeVar("P")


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
