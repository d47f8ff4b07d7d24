"""Runs each ScalingWindow and each DispatchPolicy in the router.

A runner connects a policy to the parts that serve its traffic. The operator allocates the policy's ports
and writes them to `status.routerPorts`. The runner listens on them as soon as it knows the policy's pods.
"""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from rheostat.api.base import Key
from rheostat.api.dispatch_policy import PICKER, PROXY, DispatchPolicy, Requests
from rheostat.api.explanation import Explanation
from rheostat.api.scaling_window import ScalingWindow, Wake
from rheostat.api.selectors import LabelSelector
from rheostat.dispatch.policy import CompiledDispatch
from rheostat.dispatch.requests import RequestRules
from rheostat.kube.client import Client
from rheostat.kube.pods import Pod, Pods
from rheostat.kube.services import FollowedServices, Services, port_name
from rheostat.providers.registry import SourceRegistry
from rheostat.router.activator import Activator, Activity
from rheostat.router.backends import BackendDiscovery
from rheostat.router.balancer import Balancer
from rheostat.router.capacity import Capacity
from rheostat.router.http_proxy import HttpProxy
from rheostat.router.listeners import Close, Listeners, ListenerSpec, RouterRunner
from rheostat.router.load import Load, RequestStats
from rheostat.router.metrics import RouterMetrics
from rheostat.router.peers import Peers
from rheostat.router.tcp_proxy import Address, HoldingProxy
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.scaling.policy import CompiledScaling


@dataclass(frozen=True, kw_only=True)
class RouterDependencies:
    """Holds what all the runners of one router share."""

    client: Client
    clock: Clock
    budget: CpuBudget
    capacity: Capacity
    pods: Pods
    services: Services
    sources: SourceRegistry
    listeners: Listeners
    peers: Peers
    metrics: RouterMetrics
    has_picker: bool
    stopping: asyncio.Event
    check_prepared: Callable[[], object]
    """A runner calls this when it may have become `prepared`."""
    _activities: WeakValueDictionary[Key, Activity] = field(default_factory=WeakValueDictionary)

    def activity(self, window: Key) -> Activity:
        """Returns the activity that a ScalingWindow shares with the DispatchPolicies that name it."""
        return self._activities.setdefault(window, Activity())


class WindowRunner(RouterRunner):
    """Runs a ScalingWindow's activator and, if the policy has `wake`, its holding proxy.

    The activator runs without `wake` too, because a DispatchPolicy may name any ScalingWindow.
    """

    def __init__(self, deps: RouterDependencies, applied: Applied[ScalingWindow, CompiledScaling]) -> None:
        super().__init__(deps.listeners, applied.resource.metadata.uid)
        self._deps = deps
        self._applied = applied
        self._key = applied.resource.key
        self._activity = deps.activity(self._key)
        wakes = deps.metrics.wakes.labels(*self._key)
        self._activator = Activator(deps.client, deps.pods, deps.clock, applied, self._activity, wakes)
        self._proxy: HoldingProxy | None = None
        self._service_pods = FollowedServices(deps.services, deps.pods, self._key.namespace, self._on_pods)
        self.edited()

    @property
    def prepared(self) -> bool:
        return self._wake is None or self._service_pods.synced

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._activator.run())
            await super().run()

    def edited(self) -> None:
        deps, key, wake = self._deps, self._key, self._wake
        if wake is not None:
            if self._proxy is None:
                load = Load(deps.clock, self._listeners.changed)
                share = deps.capacity.share(key.namespace)
                self._proxy = HoldingProxy(
                    key, wake, self._activity, load, share, self._addresses, deps.metrics
                )
            self._proxy.wake = wake
            self._proxy.neighbour = self._neighbour if self._applied.resource.spec.targets else None
        self.load = self._proxy.load if self._proxy and wake else None
        self.observed()

    def observed(self) -> None:
        if (wake := self._wake) is not None:
            ports = self._applied.resource.status.router_ports or ()
            selected = [port.name.partition(":")[0] for port in ports if ":" in port.name]
            self._service_pods.follow([wake.service] if wake.service else selected)
        super().observed()
        self._activity.changed()

    def stop_listening(self) -> None:
        super().stop_listening()
        self._listeners.drain(self._drain())

    def close(self) -> None:
        self.stop_listening()
        self._deps.metrics.remove_window(self._key)

    def explain(self) -> Explanation:
        activity, problem = self._activity, self._activator.problem
        summary = [
            self.describe_ports(),
            f"It has {activity.open} connections and requests, of which {activity.waiting} wait for a pod.",
        ]
        if self._proxy is not None:
            summary.append(self._proxy.share.describe())
        return Explanation(summary + ([f"It cannot wake: {problem}"] if problem else []))

    @property
    def _wake(self) -> Wake | None:
        spec = self._applied.resource.spec
        return None if spec.dry_run else spec.wake

    def wanted_ports(self) -> dict[int, ListenerSpec]:
        stored = self._applied.resource.status.router_ports if self._wake and self.prepared else None
        return {allocated.port: ListenerSpec(allocated.name) for allocated in stored or ()}

    async def listen(self, port: int, listener: ListenerSpec) -> Close:
        assert self._proxy is not None
        return await self._listeners.tcp(port, partial(self._proxy.protocol, listener.name))

    def _addresses(self, port: str) -> list[Address]:
        """Returns the addresses of the Ready pods behind one port of the policy's Services."""
        assert self._proxy is not None
        return [
            (pod.ip, number)
            for name, followed in self._service_pods.by_name.items()
            for service_port in (followed.service.ports if followed.service else ())
            if port_name(self._proxy.wake, name, service_port.port) == port and service_port.protocol == "TCP"
            for pod in followed.ready()
            if pod.ip and (number := pod.port(service_port.target))
        ]

    def _neighbour(self, address: str) -> Pod | None:
        pods = self._deps.pods.matching(self._key.namespace, LabelSelector())
        return next((pod for pod in pods if pod.ip == address), None)

    def _on_pods(self) -> None:
        if self._proxy is not None:
            self._proxy.pods_changed()
        if self.prepared:
            self._trigger()
            self._deps.check_prepared()

    async def _drain(self) -> None:
        """Follows the pods until the last connection has ended.

        The operator wakes the target of a policy that has stopped, so held connections are still served.
        """
        while self._proxy is not None and self._proxy.callers:
            await asyncio.wait([caller.closed for caller in self._proxy.callers])
        self._service_pods.follow(())


class DispatchRunner(RouterRunner):
    """Runs a DispatchPolicy's balancer, HTTP proxy and endpoint picker.

    It does nothing for a policy that dispatches pods, or for a dry run.
    """

    def __init__(self, deps: RouterDependencies, applied: Applied[DispatchPolicy, CompiledDispatch]) -> None:
        super().__init__(deps.listeners, applied.resource.metadata.uid)
        self._deps = deps
        self._applied = applied
        self._key = applied.resource.key
        self._uid = applied.resource.metadata.uid
        self._balancer: Balancer | None = None
        self._discovery: BackendDiscovery | None = None
        self.edited()

    @property
    def prepared(self) -> bool:
        discovery = self._discovery
        return discovery is None or (self._deps.pods.synced.is_set() and discovery.subscription.tried)

    @property
    def route_loads(self) -> dict[str, Load]:
        return {name: route.load for name, route in self._balancer.routes.items()} if self._balancer else {}

    @property
    def throttled(self) -> bool:
        return self._balancer is not None and self._balancer.account.throttled_for > 0

    @property
    def ejected(self) -> list[str]:
        return self._balancer.ejections.names(self._deps.clock.monotonic()) if self._balancer else []

    def edited(self) -> None:
        deps, spec, rules = self._deps, self._applied.resource.spec, self._applied.policy
        if spec.requests is None or not isinstance(rules, RequestRules) or spec.dry_run:
            self._stop_balancer()
        else:
            if self._balancer is None:
                self.load = Load(deps.clock, self._listeners.changed)
                stats = RequestStats(self._key, self.load, deps.metrics)
                account = deps.budget.account(self._key.namespace)
                share = deps.capacity.share(self._key.namespace)
                self._balancer = Balancer(rules, spec.requests, stats, account, share, deps.clock)
            self._configure(self._balancer, spec.requests, rules)
        self._trigger()

    def close(self) -> None:
        self.stop_listening()
        self._stop_balancer()

    def explain(self) -> Explanation:
        if self._balancer is None:
            return Explanation(["Routers have no part in this policy."])
        explanation = self._balancer.explain()
        peers = [self._deps.peers.describe()] if self._balancer.chooser.signals else []
        return Explanation([self.describe_ports(), *peers, *explanation.summary], explanation.tables)

    def wanted_ports(self) -> dict[int, ListenerSpec]:
        resource, spec = self._applied.resource, self._applied.resource.spec.requests
        if self._balancer is None or spec is None or not self._deps.pods.synced.is_set():
            return {}
        specs = {PROXY: ListenerSpec(PROXY, self._balancer)}
        if self._deps.has_picker:
            specs[PICKER] = ListenerSpec(PICKER, self._balancer, spec.picker.tls)
        stored = resource.status.router_ports or ()
        return {allocated.port: specs[allocated.name] for allocated in stored if allocated.name in specs}

    async def listen(self, port: int, listener: ListenerSpec) -> Close:
        if self._balancer is None:
            raise OSError("the policy has stopped")
        balancer, listeners = self._balancer, self._listeners
        if listener.name == PICKER:
            # The picker is imported only when it is needed, because it is optional and takes much memory.
            # The import is too slow for the event loop.
            await asyncio.to_thread(importlib.import_module, "rheostat.router.picker")
            from rheostat.router.picker import EndpointPicker

            picker = EndpointPicker(balancer, self._deps.stopping)
            await picker.listen(listeners.host, port, tls=listener.tls)
            return lambda: listeners.drain(picker.close())
        proxy = HttpProxy(balancer, self._deps.stopping.is_set)
        stop_listening = await listeners.tcp(port, proxy.server)

        def close() -> None:
            stop_listening()
            listeners.drain(proxy.close())

        return close

    def _configure(self, balancer: Balancer, spec: Requests, rules: RequestRules) -> None:
        """Applies the current spec. The backends keep their loads, and the waiting requests stay."""
        deps, key, replaced = self._deps, self._key, self._discovery

        def changed() -> None:
            balancer.queue.notify()
            deps.check_prepared()

        discovery = BackendDiscovery(balancer, self._applied.resource, deps.pods, deps.sources, changed)
        if replaced is not None:
            replaced.close()  # This comes second, so that a source that both use does not stop in between.
        self._discovery, balancer.chooser.refresh = discovery, discovery.refresh
        balancer.configure(rules, spec)
        balancer.stats.activity = self._activity(spec.wake)
        for route in balancer.routes.values():
            route.activity = self._activity(spec.wakes(route.spec))
        if rules.reads_signals:
            deps.peers.join(self._uid, balancer)
        else:
            deps.peers.leave(self._uid)
        deps.metrics.ejected_pods.labels(*key).set_function(lambda: len(self.ejected))
        deps.metrics.queued.labels(*key).set_function(lambda: len(balancer.queue))
        deps.metrics.unknown_pods.labels(*key).set_function(lambda: discovery.count_unknown(rules))

    def _activity(self, window: str | None) -> Activity:
        return self._deps.activity(Key(self._key.namespace, window)) if window else Activity()

    def _stop_balancer(self) -> None:
        """Stops the balancer. Its pods are still followed until the last waiting request has left."""
        if self._balancer is not None and (discovery := self._discovery) is not None:
            self._deps.metrics.remove_dispatch_policy(self._key)
            self._balancer.drop_signals()
            self._deps.peers.leave(self._uid)
            draining = self._listeners.drain(self._balancer.queue.until_empty())
            draining.add_done_callback(lambda _: discovery.close())
            self._balancer = self._discovery = self.load = None
