"""Defines the layout, which says which operator shard has which namespace.

The layout is an annotation on the Lease of shard 0, and only the holder of that Lease writes it. A Lease
without one stands for a single shard.
"""

import hashlib
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rheostat import MOST_SHARDS
from rheostat.api.base import GROUP, Json
from rheostat.kube.leases import LAYOUT_ANNOTATION, LEADER_LEASE

LABEL = f"{GROUP}/shard"
"""This label places a namespace on a shard. It also marks the Leases of all shards but the first."""
MOST_PLACED = 500
NO_SHARD = -1


def lease_name(shard: int) -> str:
    return f"{LEADER_LEASE}-{shard}" if shard else LEADER_LEASE


@lru_cache(maxsize=2**16)
def hashed(namespace: str, shards: tuple[int, ...]) -> int:
    """Chooses by rendezvous hashing, so that a new shard takes its part and nothing else moves."""
    return max(
        shards, key=lambda shard: hashlib.sha256(f"{shard}/{namespace}".encode()).digest(), default=NO_SHARD
    )


class Division(BaseModel):
    """Divides the namespaces between some shards."""

    model_config = ConfigDict(frozen=True)

    shards: int = Field(default=1, ge=0, le=MOST_SHARDS)
    shared: tuple[int, ...] = (0,)
    """These shards take the namespaces that are not placed. The others are reserved."""
    placed: dict[str, int] = Field(default_factory=dict)

    def shard_of(self, namespace: str) -> int:
        placed = self.placed.get(namespace)
        return hashed(namespace, self.shared) if placed is None else placed

    def is_same_for(self, shard: int, other: "Division") -> bool:
        """Returns whether a shard is sure to have the same namespaces in both divisions."""
        return self.shared == other.shared and all(
            (self.shard_of(namespace) == shard) == (other.shard_of(namespace) == shard)
            for namespace in self.placed.keys() | other.placed.keys()
        )


NOBODY = Division(shards=0, shared=())


class Layout(BaseModel):
    """Holds what shard 0 tells all shards: their namespaces, and the router ports that each may give out."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    term: int = 0
    """This is the Lease's `leaseTransitions` when the layout was written."""
    division: Division = Division()
    previous: Division | None = None
    """This is set during a move. No shard scales in a namespace on which the two divisions differ."""
    ports: dict[int, tuple[int, ...]] = Field(default_factory=dict)

    @classmethod
    def read(cls, lease: Json) -> "Layout":
        """Returns the layout, or raises ValueError.

        A release without shards acts on every namespace, and leaves the annotation as it is when it takes
        the Lease. A layout of an earlier term therefore counts as none.
        """
        text = lease["metadata"].get("annotations", {}).get(LAYOUT_ANNOTATION)
        layout = cls() if text is None else cls.model_validate_json(text)
        return layout if layout.term == lease.get("spec", {}).get("leaseTransitions", 0) else cls()

    def annotation(self, term: int) -> str | None:
        """Returns the value of the annotation, or None if a single shard has everything."""
        if self.division == Division() and self.previous is None:
            return None
        return self.model_copy(update={"term": term}).model_dump_json(exclude_none=True)

    def writer_of(self, namespace: str) -> int:
        shard = self.division.shard_of(namespace)
        return shard if self.previous is None or self.previous.shard_of(namespace) == shard else NO_SHARD
