"""Carries out the Diverting phase of sleep: it keeps the routers in a Service while its target is down.

The routers join the Service before the last pod goes, and leave it after the first pod is back. Both steps
wait for `--kube-proxy-delay`, because each node's kube-proxy applies a change a little later. If no router
can take the Service's traffic, nothing could wake the target, so it is kept awake.
"""

from dataclasses import dataclass

from rheostat.api.base import Key
from rheostat.api.scaling_window import ScalingWindow, ScalingWindowStatus, Wake, WakeAddresses
from rheostat.api.status import Problem, ProblemError, Stalled, Waiting
from rheostat.kube.services import Service, ServicePods, ServicePort
from rheostat.kube.waiting import Trigger
from rheostat.operator.endpoints.front import PUBLISHING, Front, Fronts
from rheostat.operator.endpoints.objects import DIVERTED, DesiredObjects, OwnService
from rheostat.runtime.debounce import Debounce
from rheostat.runtime.runner import Applied
from rheostat.scaling.decision import Decision, Phase
from rheostat.scaling.policy import CompiledScaling

ROUTER_GRACE = 30.0
"""A sleeping target may be without a router for this many seconds, as in a rollout, before it is woken."""


@dataclass(frozen=True)
class WakeState:
    """Tells an autoscaler whether its target can be woken by traffic, and so whether it may sleep."""

    status: ScalingWindowStatus
    """This has only the router ports and the addresses."""
    known: bool = True
    """This is false until the caches are filled."""
    may_sleep: bool = False
    stay_awake: str = ""
    """This says why the target must have a replica, if it must."""
    problem: Problem | None = None


_NO_FRONT = WakeState(ScalingWindowStatus(), may_sleep=True)


class WakeGate:
    """Gives an autoscaler a `WakeFront` while its policy needs one. Other policies cost no memory here."""

    __slots__ = ("_applied", "_front", "_fronts", "_trigger")

    def __init__(
        self, fronts: Fronts, applied: Applied[ScalingWindow, CompiledScaling], trigger: Trigger
    ) -> None:
        self._fronts = fronts
        self._applied = applied
        self._trigger = trigger
        has_front = applied.resource.spec.wake or applied.resource.status.router_ports
        self._front = WakeFront(fronts, applied, trigger) if has_front else None

    @property
    def state(self) -> WakeState:
        return _NO_FRONT if self._front is None else self._front.state

    def update(self, now: float, decision: Decision, *, owns: bool) -> None:
        """Brings the front into line with a decision. `owns` is false in a dry run and in a conflict."""
        if (wake := self._applied.resource.spec.wake) is None or not owns:
            self.close()
        else:
            self._front = self._front or WakeFront(self._fronts, self._applied, self._trigger)
            self._front.update(wake, now, decision)

    def withdraw(self) -> None:
        """Takes the routers out of the path until the next `update`, and keeps the ports."""
        if self._front is not None:
            self._front.withdraw()

    def close(self) -> None:
        """Closes the front. Its Service is deleted only if the spec no longer has `wake`."""
        if self._front is not None:
            self._front.close(delete=self._applied.resource.spec.wake is None)
            self._front = None


class WakeFront:
    """Works out the objects that lead one ScalingWindow's Service to the routers, and its `WakeState`."""

    def __init__(
        self, fronts: Fronts, applied: Applied[ScalingWindow, CompiledScaling], trigger: Trigger
    ) -> None:
        resource = applied.resource
        self._fronts = fronts
        self._applied = applied
        self._trigger = trigger
        self._front = Front(fronts, resource, resource.status.router_ports, trigger)
        self._behind = ServicePods(fronts.services, fronts.pods, trigger)
        self._pods_serve = Debounce(settled=True)
        self._published = Debounce()
        self._unwakeable = Debounce()
        self.state = WakeState(self._status(resource.status.addresses), known=False)

    def close(self, *, delete: bool) -> None:
        self._front.close(delete=delete)
        self._behind.follow(None)

    def withdraw(self) -> None:
        self._front.withdraw()
        self._published = Debounce()
        self.state = WakeState(self.state.status)

    def update(self, wake: Wake, now: float, decision: Decision) -> None:
        before = self.state
        self.state = self._reconcile(wake, now, decision)
        if self.state.stay_awake != before.stay_awake:
            self._trigger()

    def _reconcile(self, wake: Wake, now: float, decision: Decision) -> WakeState:
        front, resource, at_zero = self._front, self._applied.resource, not decision.target.replicas
        front.follow(wake.front)
        self._behind.follow(Key(resource.metadata.namespace, wake.service))
        if not (self._fronts.synced and self._behind.synced):
            return WakeState(
                self._status(resource.status.addresses), known=False, problem=self._fronts.problem
            )
        try:
            ports = waking_ports(wake, service := self._behind.service)
            if wake.front and (conflict := front.name_conflict(wake.front, "give wake.front another name")):
                raise ProblemError(conflict)
        except ProblemError as error:
            self.withdraw()
            stay_awake = self._why_stay_awake(now, error.problem, at_zero=at_zero)
            return WakeState(self._status(None), stay_awake=stay_awake, problem=error.problem)
        assert service is not None
        names, delay = [str(port.port) for port in ports], self._fronts.kube_proxy_delay
        front.need_ports(names, resource.status.router_ports)
        no_router = next(filter(None, (front.router_problem(name, wake.service) for name in names)), None)
        # The routers stay a little longer than they are needed, as a Ready pod may be about to be deleted.
        pods_serve = not at_zero and decision.phase is not Phase.DIVERTING and bool(self._behind.ready())
        diverted = not self._has_lasted(self._pods_serve, now, pods_serve, delay)
        desired = self._desired(wake, service, ports, diverted=diverted)
        unpublished = front.publish(desired)
        published = diverted and not (no_router or unpublished)
        problem = no_router or (None if unpublished is PUBLISHING else unpublished)
        address = front.address(names[0], wake.front or wake.service, ports[0].port)
        return WakeState(
            self._status(WakeAddresses(wake=address) if address else resource.status.addresses),
            may_sleep=self._has_lasted(self._published, now, published, delay if desired.slices else 0.0),
            stay_awake=self._why_stay_awake(now, problem, at_zero=at_zero),
            problem=problem,
        )

    def _status(self, addresses: WakeAddresses | None) -> ScalingWindowStatus:
        return ScalingWindowStatus(addresses=addresses, router_ports=self._front.status)

    def _desired(
        self, wake: Wake, service: Service, ports: list[ServicePort], *, diverted: bool
    ) -> DesiredObjects:
        front = self._front
        desired = DesiredObjects(front.owner, leaving=None if diverted else wake.service)
        for port in ports:
            for name in filter(None, (wake.front, wake.service if diverted else None)):
                front.lead(desired, str(port.port), name, port)
        if wake.front:
            # Without a router, the front leads straight to the pods, which are kept awake.
            label = {DIVERTED: "true"} if any(front.routers(name) for name in front.ports) else {}
            desired.services[wake.front] = OwnService(tuple(ports), {**service.selector, **label})
        return desired

    def _why_stay_awake(self, now: float, problem: Problem | None, *, at_zero: bool) -> str:
        grace = ROUTER_GRACE if at_zero and isinstance(problem, Waiting) else 0.0
        lasted = self._has_lasted(self._unwakeable, now, problem is not None, grace)
        return problem.message if problem and lasted else ""

    def _has_lasted(self, debounce: Debounce, now: float, state: bool, delay: float) -> bool:
        self._trigger.schedule(left := debounce.remaining(now, state, delay))
        return not left


def waking_ports(wake: Wake, service: Service | None) -> list[ServicePort]:
    """Returns the ports that wake the target. Raises `ProblemError` if the Service is unsuitable."""
    name = f"Service {wake.service}"
    if service is None:
        raise ProblemError(Waiting("ServiceNotFound", f"{name} does not exist"))
    for unsuitable, why in (
        (service.external_name, "is an ExternalName, so no connection passes through it"),
        (service.headless, "is headless, so callers dial the pods themselves; name one with a cluster IP"),
        (service.local, "has a Local traffic policy, which reaches no router on another node; use Cluster"),
        (not service.selector, "has no selector, so the router cannot tell its pods"),
        (service.owner is not None, "is one that Rheostat made; name the workload's own"),
    ):
        if unsuitable:
            raise ProblemError(Stalled("ServiceUnsuitable", f"{name} {why}"))
    for asked in wake.ports:
        if not any(asked in (port.port, port.name) for port in service.ports):
            has = ", ".join(
                f"{port.port} ({port.name})" if port.name else str(port.port) for port in service.ports
            )
            raise ProblemError(Waiting("PortNotFound", f"{name} has no port {asked!r}; it has {has}"))
    chosen = [port for port in service.ports if not wake.ports or {port.port, port.name} & set(wake.ports)]
    for port in chosen:
        if port.protocol != "TCP":
            why = f"port {port.port} of {name} is {port.protocol}; list only TCP ports in wake.ports"
            raise ProblemError(Stalled("ServiceUnsuitable", why))
    return chosen
