"""What the router gives each of its runners, and what it asks of them."""

import asyncio
import importlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.explanation import Explanation
from rheostat.api.requests import PICKER, PROXY
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.wake import Wake
from rheostat.dispatch.policy import AnyPolicy
from rheostat.dispatch.requests import RequestRules
from rheostat.kube import routers
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.services import ServicePods, Services
from rheostat.kube.waiting import Trigger
from rheostat.providers.hub import Sources
from rheostat.router import metrics as telemetry
from rheostat.router.activator import Activator, Activity
from rheostat.router.backends import Backends
from rheostat.router.http_proxy import HttpProxy
from rheostat.router.listeners import Close, Listeners, ListenerSpec, PolicyPorts
from rheostat.router.load import Load
from rheostat.router.tcp_proxy import Address, HoldingProxy
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.runner import Applied, Runner
from rheostat.scaling.policy import Policy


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


class RouterRunner(Runner):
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


class WindowRunner(RouterRunner):
    """It runs without `wake` too, since a DispatchPolicy may name any ScalingWindow."""

    def __init__(self, context: Context, applied: Applied[ScalingWindow, Policy]) -> None:
        self.tag = routers.tag(applied.resource.metadata.uid)
        self._context = context
        self._applied = applied
        self._key = applied.resource.key
        self._trigger = Trigger()
        self._activity = context.activity(self._key)
        self._activator = Activator(context.client, applied, self._activity)
        self._holder: HoldingProxy | None = None
        self._behind = ServicePods(context.services, context.pods, self._pods_changed)
        self._ports = PolicyPorts(context.listeners, applied.resource.metadata.uid, self._listen)
        self.edited()

    @property
    def prepared(self) -> bool:
        return self._wake is None or self._behind.synced

    @property
    def load(self) -> Load | None:
        return self._holder.load if self._holder and self._wake else None

    def edited(self) -> None:
        if (wake := self._wake) is not None:
            self._holder = self._holder or HoldingProxy(
                self._key, wake, self._activity, Load(self._context.announce), self._backends
            )
            self._holder.wake = wake
            self._behind.follow(Key(self._key.namespace, wake.service))
        self.observed()

    def observed(self) -> None:
        self._trigger()
        self._activity.changed()

    def stop_listening(self) -> None:
        self._ports.close()
        self._context.listeners.finish(self._finish())

    def close(self) -> None:
        self.stop_listening()
        telemetry.forget(telemetry.OF_WAKING, self._key)

    def explain(self) -> Explanation:
        activity = self._activity
        summary = [
            self._ports.describe(),
            f"It has {activity.open} connections and requests, of which {activity.waiting} wait for a pod.",
        ]
        return Explanation(
            summary + ([f"It cannot wake: {self._activator.problem}"] if self._activator.problem else [])
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._activator.run())
            while True:
                stored = self._applied.resource.status.router_ports if self._wake and self.prepared else None
                retry = await self._ports.reconcile(
                    {each.port: ListenerSpec(each.name) for each in stored or ()}
                )
                await self._trigger.wait(retry if self.prepared else 0.05)

    @property
    def _wake(self) -> Wake | None:
        spec = self._applied.resource.spec
        return None if spec.dry_run else spec.wake

    async def _listen(self, port: int, listener: ListenerSpec) -> Close:
        assert self._holder is not None
        return await self._context.listeners.tcp(port, partial(self._holder.protocol, listener.name))

    def _backends(self, port: str) -> list[Address]:
        service = self._behind.service
        return [
            (pod.ip, number)
            for each in (service.ports if service else ())
            if str(each.port) == port and each.protocol == "TCP"
            for pod in self._behind.ready()
            if pod.ip and (number := pod.port(each.target))
        ]

    def _pods_changed(self) -> None:
        if self._holder is not None:
            self._holder.pods_changed()

    async def _finish(self) -> None:
        """Connections that are held when the policy goes are still served, once the operator has woken it."""
        while self._holder is not None and self._holder.callers:
            await asyncio.wait([each.closed for each in self._holder.callers])
        self._behind.follow(None)


class DispatchRunner(RouterRunner):
    """It does nothing for a policy that dispatches pods, or for a dry run."""

    def __init__(self, context: Context, applied: Applied[DispatchPolicy, AnyPolicy]) -> None:
        self.tag = routers.tag(applied.resource.metadata.uid)
        self._context = context
        self._applied = applied
        self._trigger = Trigger()
        self._backends: Backends | None = None
        self._ports = PolicyPorts(context.listeners, applied.resource.metadata.uid, self._listen)
        self.edited()

    @property
    def prepared(self) -> bool:
        return self._backends is None or (self._context.pods.synced.is_set() and self._backends.feed.tried)

    @property
    def load(self) -> Load | None:
        return self._backends.balancer.load if self._backends else None

    @property
    def throttled(self) -> bool:
        return self._backends is not None and self._backends.balancer.account.throttled_for > 0

    def edited(self) -> None:
        resource, rules = self._applied.resource, self._applied.policy
        spec = resource.spec
        if spec.requests is None or not isinstance(rules, RequestRules) or spec.dry_run:
            self._retire_backends()
        elif self._backends is None:
            self._backends = Backends(self._context, resource.key, spec.requests, spec.sources, rules)
        else:
            self._backends.configure(spec.requests, spec.sources, rules)
        self._trigger()

    def observed(self) -> None:
        self._trigger()

    def stop_listening(self) -> None:
        self._ports.close()

    def close(self) -> None:
        self._ports.close()
        self._retire_backends()

    def explain(self) -> Explanation:
        if self._backends is None:
            return Explanation(["Routers have no part in this policy."])
        told = self._backends.explain()
        return Explanation([self._ports.describe(), *told.summary], told.tables)

    async def run(self) -> None:
        while True:
            if self._backends is not None:
                await self._context.pods.synced.wait()
            await self._trigger.wait(await self._ports.reconcile(self._wanted_ports()))

    def _wanted_ports(self) -> dict[int, ListenerSpec]:
        if self._backends is None:
            return {}
        listeners = {PROXY: ListenerSpec(PROXY, self._backends)}
        if self._context.has_picker:
            listeners[PICKER] = ListenerSpec(PICKER, self._backends, self._backends.spec.picker.tls)
        stored = self._applied.resource.status.router_ports or ()
        return {each.port: listeners[each.name] for each in stored if each.name in listeners}

    async def _listen(self, port: int, listener: ListenerSpec) -> Close:
        if self._backends is None:
            raise OSError("the policy has stopped")
        balancer, listeners = self._backends.balancer, self._context.listeners
        if listener.name == PICKER:
            # It needs an extra and much memory, and loads too slowly to do that on the event loop.
            await asyncio.to_thread(importlib.import_module, "rheostat.router.picker")
            from rheostat.router.picker import EndpointPicker

            picker = EndpointPicker(balancer, lambda: not self._context.stopping.is_set())
            await picker.listen(listeners.host, port, tls=listener.tls)
            return lambda: listeners.finish(picker.close())
        proxy = HttpProxy(balancer, self._context.stopping.is_set)
        stop_listening = await listeners.tcp(port, proxy.server)

        def close() -> None:
            stop_listening()
            listeners.finish(proxy.close())

        return close

    def _retire_backends(self) -> None:
        if self._backends is not None:
            telemetry.forget(telemetry.OF_REQUESTS, self._applied.resource.key)
            self._context.listeners.finish(self._backends.finish())
            self._backends = None
