"""Divides a policy's requests among its routes by weight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from rheostat import cel
from rheostat.api.dispatch_policy import Route
from rheostat.dispatch.backends import unit_hash


@dataclass(frozen=True)
class CompiledRoute:
    """Holds one entry of `requests.routes` with its compiled condition."""

    spec: Route
    when: cel.Program | None


def pick_route(routes: Sequence[Route], key: str, random: Random) -> Route:
    """Returns one of the routes that match a request. Each has a chance in proportion to its weight.

    A non-empty `key` gets the same route from every router. This is weighted rendezvous hashing, so raising
    one route's weight moves keys only to that route.
    """
    if len(routes) == 1:
        return routes[0]
    if not key:
        return random.choices(routes, [route.weight for route in routes])[0]
    return max(routes, key=lambda route: math.log(unit_hash(f"{route.name}/{key}")) / route.weight)
