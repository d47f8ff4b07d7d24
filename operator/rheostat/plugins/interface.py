"""Defines the class that a custom plugin implements, and the objects that the agent passes to it."""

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
    """Gives a plugin access to the node's allocations, which are JSON values by pod, container and resource.

    A pod is named by its UID, and the container `""` means the pod as a whole. A plugin can read its own
    entries and those granted to other policies. It can change only its own, which last until it deletes them
    or their pod is gone. `Allocations()` creates an empty store for a test.
    """

    def __init__(self) -> None:
        self._own: dict[AllocationKey, Any] = {}
        self._others: dict[AllocationKey, Any] = {}

    def set(self, pod: str, container: str, resource: str, value: Any) -> None:
        """Stores a copy of the value. Raises ValueError if the value cannot be stored or enforced."""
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
        """Returns a copy of the plugin's own value, or else of another policy's value, or else None."""
        key = AllocationKey(pod, container, resource)
        return copy.deepcopy(self._own.get(key, self._others.get(key)))

    def pods(self) -> list[str]:
        """Returns the UIDs of the pods that have any allocation."""
        return sorted({key.pod for key in (*self._own, *self._others)})

    def resources(self, pod: str | None = None) -> list[str]:
        """Returns the names of the resources allocated to this pod, or to any pod if none is given."""
        return sorted({key.resource for key in (*self._own, *self._others) if pod in (None, key.pod)})

    def delete(
        self, pod: str | None = None, container: str | None = None, resource: str | None = None
    ) -> None:
        """Deletes the plugin's own entries that match every given argument. The default is all of them."""
        self._own = {
            key: value
            for key, value in self._own.items()
            if not all(
                given in (None, part) for given, part in zip((pod, container, resource), key, strict=True)
            )
        }


def opened(owner: str, own: AllocationMap, grants: Mapping[AllocationKey, Grant]) -> Allocations:
    """Returns the store for one call of a plugin. It is a copy, so a call that fails changes nothing."""
    allocations = Allocations()
    allocations._own = dict(own)
    allocations._others = {key: grant.value for key, grant in grants.items() if grant.owner != owner}
    return allocations


def contents(allocations: Allocations) -> AllocationMap:
    """Returns the plugin's own entries, which the agent reads after a successful call."""
    return dict(allocations._own)


@dataclass(frozen=True, kw_only=True)
class Container:
    """Describes one container of a pod. CPU is in cores and memory is in bytes."""

    name: str
    requests: Amounts = field(default_factory=Amounts)
    usage: Usage = UNMEASURED


@dataclass(frozen=True, kw_only=True)
class Pod:
    """Describes one pod on the node. `level` is system, dedicated, shared or reclaimed."""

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
    """Describes the node at the time of the call. It is a copy, so changing it has no effect."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    capacity: Amounts = field(default_factory=Amounts)
    allocatable: Amounts = field(default_factory=Amounts)
    usage: Usage = UNMEASURED
    pods: Sequence[Pod] = ()
    forecast: Mapping[str, float] = field(default_factory=dict)


class Plugin(ABC):
    """The base class of a custom plugin.

    Each instance has its own thread, so its methods may block for up to `initTimeout`. The agent creates a
    new instance after an exception, a timeout or an edit of the ResourcePlugin.
    """

    schema: ClassVar[Mapping[str, Any]] = {"type": "object"}
    """This is the JSON Schema against which the agent checks `spec.custom.config`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    @abstractmethod
    def decide(self, node: Node, allocations: Allocations) -> Mapping[str, float] | None:
        """Updates `allocations` for the node's current state. The agent calls this every `interval`.

        The changes take effect together, and only if the call returns in time. Other plugins can read the
        returned numbers as `forecast.<name>` until the next call.
        """

    def close(self) -> None:  # noqa: B027 (optional)
        """Releases what the instance holds, once the agent drops it. It is not called on exit."""
