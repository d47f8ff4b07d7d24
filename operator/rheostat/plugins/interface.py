"""What a plugin implements, and the copy of the node's cache that it is given."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rheostat.node.allocations import Grant, Requests, Slot, checked
from rheostat.node.state import UNMEASURED, Amounts, Usage

_MOST_ENTRIES = 4096
_LONGEST_VALUE = 1024
_LONGEST_NAME = 253


class Allocations:
    """JSON values by pod UID, container and resource. The container `""` is the pod as a whole.

    Reads see the plugin's own entries and those granted to others. Writes touch only its own, which last
    until it deletes them or their pod goes. `Allocations()` is an empty store, for tests.
    """

    def __init__(self) -> None:
        self._own: dict[Slot, Any] = {}
        self._others: dict[Slot, Any] = {}

    def set(self, pod: str, container: str, resource: str, value: Any) -> None:
        """Raises ValueError for a value that cannot be stored or enforced."""
        slot = Slot(pod, container, resource)
        if not all(
            isinstance(part, str) and len(part) <= _LONGEST_NAME and part.isprintable() for part in slot
        ):
            raise ValueError(f"pod, container and resource must be text of up to {_LONGEST_NAME} characters")
        try:
            text = json.dumps(checked(slot, value), allow_nan=False)
        except (TypeError, RecursionError) as error:
            raise ValueError(f"the value of {resource} must be JSON: {error}") from None
        if len(text) > _LONGEST_VALUE or text.count("[") + text.count("{") > 64:
            raise ValueError(f"the value of {resource} is over {_LONGEST_VALUE} bytes or 64 brackets of JSON")
        if slot not in self._own and len(self._own) >= _MOST_ENTRIES:
            raise ValueError(f"a plugin may hold at most {_MOST_ENTRIES} allocations")
        self._own[slot] = json.loads(text)

    def get(self, pod: str, container: str, resource: str) -> Any:
        """A copy of the plugin's own value, else of another's, else None."""
        slot = Slot(pod, container, resource)
        return copy.deepcopy(self._own.get(slot, self._others.get(slot)))

    def pods(self) -> list[str]:
        """The UIDs of the pods that have any allocation."""
        return sorted({slot.pod for slot in (*self._own, *self._others)})

    def resources(self, pod: str | None = None) -> list[str]:
        """The names of the resources that are allocated, to this pod or to any."""
        return sorted({slot.resource for slot in (*self._own, *self._others) if pod in (None, slot.pod)})

    def delete(
        self, pod: str | None = None, container: str | None = None, resource: str | None = None
    ) -> None:
        """Deletes the plugin's entries that match all that is given; with nothing given, all of them."""
        self._own = {
            slot: value
            for slot, value in self._own.items()
            if not all(
                given in (None, part) for given, part in zip((pod, container, resource), slot, strict=True)
            )
        }


def opened(owner: str, own: Requests, grants: Mapping[Slot, Grant]) -> Allocations:
    """For the agent. The plugin works on a copy, so a call that fails or never ends changes nothing."""
    allocations = Allocations()
    allocations._own = dict(own)
    allocations._others = {slot: grant.value for slot, grant in grants.items() if grant.owner != owner}
    return allocations


def contents(allocations: Allocations) -> Requests:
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
