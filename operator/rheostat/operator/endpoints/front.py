"""Manages fronts: the router ports of each policy, and the Services and EndpointSlices that lead to them."""

import asyncio
from collections.abc import Collection, Iterable, Sequence

from rheostat.api.base import API_VERSION, Key, Resource, RouterPort
from rheostat.api.dispatch_policy import Requests
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.client import Client
from rheostat.kube.pods import Pod, Pods, host_port
from rheostat.kube.routers import PORTS, Announcement, tag
from rheostat.kube.services import ServicePort, Services
from rheostat.kube.waiting import Listener
from rheostat.operator.endpoints.objects import DesiredObjects
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.operator.endpoints.publisher import Publisher
from rheostat.operator.endpoints.routers import RouterRegistry
from rheostat.runtime.clock import Clock
from rheostat.runtime.events import Subject

PUBLISHING = Waiting(
    "Publishing", "the Service and EndpointSlices that lead to the routers are being written"
)


class Fronts:
    """Holds the caches and the writers that the fronts of all policies share.

    Ports are given out where `client` may write, and Services and EndpointSlices are written by `publishing`.
    """

    def __init__(
        self,
        client: Client,
        publishing: Client,
        namespaces: Sequence[str],
        pods: Pods,
        routers: RouterRegistry,
        ports: PortAllocator,
        clock: Clock,
        kube_proxy_delay: float,
    ) -> None:
        self.pods = pods
        self.clock = clock
        self.kube_proxy_delay = kube_proxy_delay
        self.services = Services(client, namespaces)
        self.routers = routers
        self.publisher = Publisher(publishing, namespaces, self.services)
        self.ports = ports
        self.synced = False
        self.request_fronts: dict[str, tuple[str, Requests]] = {}
        """This maps the tag of each DispatchPolicy for requests to its namespace and its settings."""
        self.waking: dict[Key, set[str]] = {}
        """This maps each Service that some `wake.service` names to the names of those policies."""
        self._client = client
        self._informers = (self.services.informer, routers.informer, self.publisher.slices)
        for informer in self._informers:
            informer.changes.subscribe(self.routers.changes.notify_all, None)

    def leads(self, namespace: str) -> bool:
        return self._client.may_write_in(namespace)

    @property
    def problem(self) -> Waiting | None:
        """This says why the caches cannot be filled, if that is known."""
        error = next(filter(None, (informer.error for informer in self._informers)), None)
        if error is None:
            return None
        return Waiting("Forbidden", f"cannot list Services, EndpointSlices or Leases: {error}")

    def queues_for(self, window: Resource, pods: Collection[Pod]) -> bool:
        """Returns whether a router has work waiting for a ScalingWindow's target, which has `pods`."""
        for queueing in self.routers.queueing:
            namespace, spec = self.request_fronts.get(queueing, ("", None))
            if spec is None or namespace != window.metadata.namespace:
                continue
            selected = [pod for pod in pods if spec.selector.matches(pod.labels)]
            if any(
                spec.wakes(route) == window.metadata.name
                or any(route.selector.matches(pod.labels) for pod in selected)
                for route in self.routers.queueing_routes(queueing, spec.all_routes)
            ):
                return True
        return tag(window.metadata.uid) in self.routers.queueing

    def leadership_changed(self) -> None:
        self.publisher.reconcile_all()
        self.routers.changes.notify_all()

    async def run(self, policies_listed: asyncio.Event) -> None:
        """Starts to write once the caches are filled and every policy has claimed its objects."""
        for event in [*(informer.start().synced for informer in self._informers), policies_listed]:
            await event.wait()
        self.synced = True
        self.routers.changes.notify_all()
        await asyncio.gather(self.routers.run(), self.publisher.run())


class Front:
    """Manages one policy's ports and objects. It calls `changed` when anything that it reads changes."""

    def __init__(
        self, fronts: Fronts, resource: Resource, stored: Sequence[RouterPort] | None, changed: Listener
    ) -> None:
        self.owner = Subject(API_VERSION, type(resource).__name__, resource.key, resource.metadata.uid)
        self._fronts = fronts
        self._changed = changed
        self._namespace = resource.metadata.namespace
        # Every stored port must be known before any policy is given a new one.
        self.ports = self._assign([port.name for port in stored or ()], stored, leading=False)
        fronts.publisher.claim(self._namespace, self.owner.uid, changed)
        fronts.routers.changes.subscribe(changed, tag(self.owner.uid))

    @property
    def status(self) -> tuple[RouterPort, ...] | None:
        return tuple(RouterPort(name=name, port=port) for name, port in self.ports.items()) or None

    def withdraw(self) -> None:
        """Takes the routers out of the path, until the next `publish`. The ports are kept."""
        self._fronts.publisher.release(self._namespace, self.owner.uid)

    def close(self, *, delete: bool = False) -> None:
        """Gives up the ports and slices. With `delete`, it also deletes the Services that it created."""
        self._fronts.publisher.release(self._namespace, self.owner.uid, delete=delete)
        self._assign((), (), leading=False)
        self.follow()
        self._fronts.routers.changes.unsubscribe(self._changed)

    def follow(self, *services: str | None) -> None:
        """Follows the Services with these names. An empty name stands for all in the namespace."""
        keys = [Key(self._namespace, name) for name in services if name is not None]
        self._fronts.services.follow(self._changed, keys)

    def need_ports(self, names: Iterable[str], stored: Sequence[RouterPort] | None) -> None:
        self.ports = self._assign(names, stored, leading=self._fronts.leads(self._namespace))

    def routers(self, name: str) -> list[Announcement]:
        return self._fronts.routers.serving(self.ports.get(name, 0), self.owner.uid)

    def lead(self, wanted: DesiredObjects, name: str, service: str, port: ServicePort) -> None:
        """Adds the slices that lead a Service's port to the routers, once that Service exists."""
        if found := self._fronts.services.get(Key(self._namespace, service)):
            wanted.lead_to(self.routers(name), self.ports.get(name, 0), service, port, found.families)

    def publish(self, wanted: DesiredObjects) -> Problem | None:
        """Has the objects written. Returns None once they all exist, and otherwise the reason."""
        claim = self._fronts.publisher.claim(self._namespace, self.owner.uid, self._changed)
        if self._fronts.publisher.want(wanted):
            return None
        if claim.error:
            return Waiting("CannotPublish", f"cannot write a Service or EndpointSlice: {claim.error}")
        return PUBLISHING

    def name_conflict(self, service: str, remedy: str) -> Stalled | None:
        found = self._fronts.services.get(Key(self._namespace, service))
        if found is None or found.owner == self.owner.uid:
            return None
        return Stalled("ServiceTaken", f"a Service named {service} exists and is not this policy's; {remedy}")

    def router_problem(self, name: str, service: str) -> Waiting | None:
        """Returns why no router takes the traffic of this port, if none does."""
        routers = [router for router in self.routers(name) if not router.draining]
        if not any(not router.draining for router in self._fronts.routers.alive.values()):
            return Waiting(
                "NoRouter", "no router is running; enable it in the chart, or run `rheostat router`"
            )
        if name not in self.ports and (
            self._fronts.ports.awaits_offer or not self._fronts.leads(self._namespace)
        ):
            return Waiting("NotListening", "waiting for the leader to choose a router port")
        if name not in self.ports:
            return Waiting("NoPort", f"all router ports from {PORTS[0]} to {PORTS[-1]} are taken")
        if not routers:
            return Waiting("NotListening", f"waiting for a router to open port {self.ports[name]}")
        found = self._fronts.services.get(Key(self._namespace, service))
        for family in found.families if found else ():
            if not any(router.local or router.address(family) for router in routers):
                return Waiting(
                    "NoRouter", f"Service {service} uses {family}, and no router has such an address"
                )
        return None

    def address(self, name: str, service: str, port: int) -> str | None:
        """Returns the address for callers once a router listens. Outside a cluster it is the router's own."""
        routers = sorted(self.routers(name), key=lambda router: (router.local, router.draining))
        if not routers:
            return None
        if routers[0].local:
            return host_port(str(routers[0].addresses[0]), self.ports[name])
        return f"{service}.{self._namespace}.svc:{port}"

    def _assign(
        self, names: Iterable[str], stored: Sequence[RouterPort] | None, *, leading: bool
    ) -> dict[str, int]:
        known = {entry.name: entry.port for entry in stored or ()}
        return self._fronts.ports.assign(
            self.owner.uid, names, known, self._fronts.clock.monotonic(), leading=leading
        )
