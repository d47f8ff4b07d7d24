"""What a plugin implements, and the copy of the node's cache that it is given."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rheostat.node.allocations import AllocationKey, AllocationMap, Grant, checked
from rheostat.node.state import UNMEASURED, Amounts, Usage

_MAX_ENTRIES = 4096
_MAX_BYTES = 1024
_MAX_NAME = 253


class Allocations:
    """JSON values by pod UID, container and resource. The container `""` is the pod as a whole.

    Reads see the plugin's own entries and those granted to others. Writes touch only its own, which last
    until it deletes them or their pod goes. `Allocations()` is an empty store, for tests.
    """

    def __init__(self) -> None:
        self._own: dict[AllocationKey, Any] = {}
        self._others: dict[AllocationKey, Any] = {}

    def set(self, pod: str, container: str, resource: str, value: Any) -> None:
        """Raises ValueError for a value that cannot be stored or enforced."""
        key = AllocationKey(pod, container, resource)
        if not all(isinstance(part, str) and len(part) <= _MAX_NAME and part.isprintable() for part in key):
            raise ValueError(f"pod, container and resource must be text of up to {_MAX_NAME} characters")
        try:
            text = json.dumps(checked(key, value), allow_nan=False)
        except (TypeError, RecursionError) as error:
            raise ValueError(f"the value of {resource} must be JSON: {error}") from None
        if len(text) > _MAX_BYTES or text.count("[") + text.count("{") > 64:
            raise ValueError(f"the value of {resource} is over {_MAX_BYTES} bytes or 64 brackets of JSON")
        if key not in self._own and len(self._own) >= _MAX_ENTRIES:
            raise ValueError(f"a plugin may hold at most {_MAX_ENTRIES} allocations")
        self._own[key] = json.loads(text)

    def get(self, pod: str, container: str, resource: str) -> Any:
        """A copy of the plugin's own value, else of another's, else None."""
        key = AllocationKey(pod, container, resource)
        return copy.deepcopy(self._own.get(key, self._others.get(key)))

    def pods(self) -> list[str]:
        """The UIDs of the pods that have any allocation."""
        return sorted({key.pod for key in (*self._own, *self._others)})

    def resources(self, pod: str | None = None) -> list[str]:
        """The names of the resources that are allocated, to this pod or to any."""
        return sorted({key.resource for key in (*self._own, *self._others) if pod in (None, key.pod)})

    def delete(
        self, pod: str | None = None, container: str | None = None, resource: str | None = None
    ) -> None:
        """Deletes the plugin's entries that match all that is given; with nothing given, all of them."""
        self._own = {
            key: value
            for key, value in self._own.items()
            if not all(
                given in (None, part) for given, part in zip((pod, container, resource), key, strict=True)
            )
        }


def opened(owner: str, own: AllocationMap, grants: Mapping[AllocationKey, Grant]) -> Allocations:
    """For the agent. The plugin works on a copy, so a call that fails or never ends changes nothing."""
    allocations = Allocations()
    allocations._own = dict(own)
    allocations._others = {key: grant.value for key, grant in grants.items() if grant.owner != owner}
    return allocations


def contents(allocations: Allocations) -> AllocationMap:
    return dict(allocations._own)


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    requests: Amounts = field(default_factory=Amounts)
    usage: Usage = UNMEASURED


@dataclass(frozen=True, kw_only=True)
class Pod:
    uid: str
    name: str
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    level: str = "shared"
    requests: Amounts = field(default_factory=Amounts)
    usage: Usage = UNMEASURED
    containers: Sequence[Container] = ()


@dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    capacity: Amounts = field(default_factory=Amounts)
    allocatable: Amounts = field(default_factory=Amounts)
    usage: Usage = UNMEASURED
    pods: Sequence[Pod] = ()
    forecast: Mapping[str, float] = field(default_factory=dict)


class Plugin(ABC):
    """Each instance lives on one thread of its own, so its methods may block, for up to `initTimeout`.

    After an exception or a timeout, and after an edit of the resource, a new instance is made.
    """

    schema: ClassVar[Mapping[str, Any]] = {"type": "object"}
    """The JSON Schema of `spec.custom.config`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    @abstractmethod
    def decide(self, node: Node, allocations: Allocations) -> Mapping[str, float] | None:
        """Called every `interval`. Changes to `allocations` take effect together, if it returns in time.

        What it returns, other plugins read as `forecast.<name>` until the next call.
        """

    def close(self) -> None:  # noqa: B027 (optional)
        """The instance will not be called again. Not called when the agent exits."""
