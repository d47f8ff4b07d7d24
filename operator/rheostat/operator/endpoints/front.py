"""What all fronts share, and one policy's part of it."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Sequence

from rheostat.api.base import API_VERSION, Key, Resource
from rheostat.api.fronts import RouterPort
from rheostat.api.requests import Requests
from rheostat.api.status import Problem, Stalled, Waiting
from rheostat.kube.pods import Pod, host_port
from rheostat.kube.routers import PORTS, Announcement, tag
from rheostat.kube.services import ServicePort, Services
from rheostat.operator.context import Context
from rheostat.operator.endpoints.objects import Wanted
from rheostat.operator.endpoints.ports import Ports
from rheostat.operator.endpoints.publisher import Publisher
from rheostat.operator.endpoints.roster import Roster
from rheostat.runtime.events import Subject

PUBLISHING = Waiting(
    "Publishing", "the Service and EndpointSlices that lead to the routers are being written"
)


class Fronts:
    def __init__(self, context: Context, kube_proxy_delay: float) -> None:
        self.context = context
        self.kube_proxy_delay = kube_proxy_delay
        self.services = Services(context.client, context.namespaces)
        self.roster = Roster(context, self._tell_all)
        self.publisher = Publisher(context, self.services)
        self.ports = Ports()
        self.synced = False
        self.request_fronts: dict[str, tuple[str, Requests]] = {}
        """The namespace and settings of each DispatchPolicy for requests, by its tag."""
        self.listeners: set[Callable[[], object]] = set()
        self._informers = (self.services.informer, self.roster.informer, self.publisher.slices)
        context.leadership.listen(self._tell_all)
        context.process.spawn("fronts", self._run())

    @property
    def problem(self) -> Waiting | None:
        """Why the caches are not being filled, if that is known."""
        error = next(filter(None, (each.error for each in self._informers)), None)
        if error is None:
            return None
        return Waiting("Forbidden", f"cannot list Services, EndpointSlices or Leases: {error}")

    def queues_for(self, window: Resource, pods: Collection[Pod]) -> bool:
        """Whether a router has work waiting for a ScalingWindow's target, whose pods these are."""
        for queueing in self.roster.queueing:
            namespace, spec = self.request_fronts.get(queueing, ("", None))
            if spec is None or namespace != window.metadata.namespace:
                continue
            if spec.wake == window.metadata.name or any(spec.selector.matches(pod.labels) for pod in pods):
                return True
        return tag(window.metadata.uid) in self.roster.queueing

    async def _run(self) -> None:
        for synced in [each.start().synced for each in self._informers]:
            await synced.wait()
        await self.context.policies.listed.wait()
        self.synced = True
        self._tell_all()
        await asyncio.gather(self.roster.run(), self.publisher.run())

    def _tell_all(self) -> None:
        for listener in tuple(self.listeners):
            listener()


class Front:
    """One policy's ports and objects. `changed` is called when anything that it reads has changed."""

    def __init__(
        self,
        fronts: Fronts,
        resource: Resource,
        stored: Sequence[RouterPort] | None,
        changed: Callable[[], object],
    ) -> None:
        self.owner = Subject(API_VERSION, type(resource).__name__, resource.key, resource.metadata.uid)
        self._fronts = fronts
        self._changed = changed
        self._namespace = resource.metadata.namespace
        # Done now, so that every stored port is known before any policy is given a new one.
        self.ports = self._assign([each.name for each in stored or ()], stored, leading=False)
        fronts.publisher.claim(self._namespace, self.owner.uid, changed)
        fronts.listeners.add(changed)

    @property
    def status(self) -> tuple[RouterPort, ...] | None:
        return tuple(RouterPort(name=name, port=port) for name, port in self.ports.items()) or None

    def withdraw(self) -> None:
        """Takes the routers out of the path, until the next `publish`. The ports are kept."""
        self._fronts.publisher.release(self._namespace, self.owner.uid)

    def close(self, *, delete: bool = False) -> None:
        """With `delete`, its Services go too: the policy is staying, and has no more use for them."""
        self._fronts.publisher.release(self._namespace, self.owner.uid, delete=delete)
        self._assign((), (), leading=False)
        self.follow()
        self._fronts.listeners.discard(self._changed)

    def follow(self, *services: str | None) -> None:
        self._fronts.services.follow(self._changed, [Key(self._namespace, name) for name in services if name])

    def need_ports(self, names: Iterable[str], stored: Sequence[RouterPort] | None) -> None:
        self.ports = self._assign(names, stored, leading=self._fronts.context.leadership.leading)

    def routers(self, name: str) -> list[Announcement]:
        return self._fronts.roster.serving(self.ports.get(name, 0), self.owner.uid)

    def lead(self, wanted: Wanted, name: str, service: str, port: ServicePort) -> None:
        """Adds the slices that lead a Service's port to the routers, once that Service exists."""
        if found := self._fronts.services.get(Key(self._namespace, service)):
            wanted.lead_to(self.routers(name), self.ports.get(name, 0), service, port, found.families)

    def publish(self, wanted: Wanted) -> Problem | None:
        """None once it all exists."""
        claim = self._fronts.publisher.claim(self._namespace, self.owner.uid, self._changed)
        if self._fronts.publisher.want(wanted):
            return None
        if claim.error:
            return Waiting("CannotPublish", f"cannot write a Service or EndpointSlice: {claim.error}")
        return PUBLISHING

    def taken(self, service: str, remedy: str) -> Stalled | None:
        found = self._fronts.services.get(Key(self._namespace, service))
        if found is None or found.owner == self.owner.uid:
            return None
        return Stalled("ServiceTaken", f"a Service named {service} exists and is not this policy's; {remedy}")

    def unserved(self, name: str, service: str) -> Waiting | None:
        """Why no router takes the traffic of this port, if none does."""
        routers = [each for each in self.routers(name) if not each.draining]
        if not any(not each.draining for each in self._fronts.roster.alive.values()):
            return Waiting(
                "NoRouter", "no router is running; enable it in the chart, or run `rheostat router`"
            )
        if name not in self.ports and not self._fronts.context.leadership.leading:
            return Waiting("NotListening", "waiting for the leader to choose a router port")
        if name not in self.ports:
            return Waiting("NoPort", f"all router ports from {PORTS[0]} to {PORTS[-1]} are taken")
        if not routers:
            return Waiting("NotListening", f"waiting for a router to open port {self.ports[name]}")
        found = self._fronts.services.get(Key(self._namespace, service))
        for family in found.families if found else ():
            if not any(each.local or each.address(family) for each in routers):
                return Waiting(
                    "NoRouter", f"Service {service} uses {family}, and no router has such an address"
                )
        return None

    def address(self, name: str, service: str, port: int) -> str | None:
        """None until a router listens. Outside a cluster, where no Service leads to one, its own."""
        routers = sorted(self.routers(name), key=lambda each: (each.local, each.draining))
        if not routers:
            return None
        if routers[0].local:
            return host_port(str(routers[0].addresses[0]), self.ports[name])
        return f"{service}.{self._namespace}.svc:{port}"

    def _assign(
        self, names: Iterable[str], stored: Sequence[RouterPort] | None, *, leading: bool
    ) -> dict[str, int]:
        known = {each.name: each.port for each in stored or ()}
        return self._fronts.ports.assign(self.owner.uid, names, known, time.monotonic(), leading=leading)
