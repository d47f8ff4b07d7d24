"""What the router gives each of its runners, and what it asks of them."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from rheostat.api.base import Key
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.services import Services
from rheostat.providers.hub import Sources
from rheostat.router.activity import Activity
from rheostat.router.listeners import Listeners
from rheostat.router.load import Load
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.runner import Runner


@dataclass(frozen=True)
class Context:
    client: Client
    pods: Pods
    services: Services
    sources: Sources
    listeners: Listeners
    has_picker: bool
    stopping: asyncio.Event
    budget: CpuBudget
    announce: Callable[[], object]
    """Has the router's Lease written soon, with what it should now tell the operator."""
    _activities: WeakValueDictionary[Key, Activity] = field(default_factory=WeakValueDictionary)

    def activity(self, window: Key) -> Activity:
        """The same object for a ScalingWindow and for those that name it, whichever comes first."""
        return self._activities.setdefault(window, Activity())


class FrontRunner(Runner):
    """A policy for which the router takes traffic. `tag` stands for it in the router's Lease."""

    tag: str

    @property
    @abstractmethod
    def load(self) -> Load | None:
        """Its counts of requests or connections, or None if the router takes none for it."""

    @property
    def throttled(self) -> bool:
        return False

    @property
    @abstractmethod
    def prepared(self) -> bool:
        """Whether it knows enough to take traffic. A new router is not Ready before all are."""

    @abstractmethod
    def stop_listening(self) -> None:
        """Takes no more connections, and goes on serving those that it has."""
