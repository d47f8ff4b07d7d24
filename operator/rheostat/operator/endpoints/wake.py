"""Carries out the Diverting phase of sleep: it keeps the routers in a Service while its target is down.

The routers join the Service before the last pod goes, and leave it after the first pod is back. Both steps
wait for `--kube-proxy-delay`, because each node's kube-proxy applies a change a little later. If no router
can take the Service's traffic, nothing could wake the target, so it is kept awake.
"""

from collections.abc import Collection
from dataclasses import dataclass

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.api.scaling_status import ScalingWindowStatus, WakeAddresses
from rheostat.api.scaling_window import ScalingWindow, Wake
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.services import FollowedServices, port_name
from rheostat.kube.waiting import Trigger
from rheostat.operator.endpoints.front import PUBLISHING, Front, Fronts
from rheostat.operator.endpoints.objects import DIVERTED, DesiredObjects, OwnService
from rheostat.operator.endpoints.waking_ports import WakingPorts, selected_ports, waking_ports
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
    """This has only the router ports, the addresses and the Services that are left out."""
    known: bool = True
    """This is false until the caches are filled."""
    may_sleep: bool = False
    stay_awake: str = ""
    """This says why the target must have a replica, if it must."""
    problem: Problem | None = None

    def explain(self) -> Explanation:
        left_out = self.status.services_left_out or {}
        return Explanation([f"Service {name} wakes nothing, since {why}." for name, why in left_out.items()])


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
        self._behind = FollowedServices(fronts.services, fronts.pods, resource.key.namespace, trigger)
        self._pods_serve: dict[str, Debounce] = {}
        self._named: Key | None = None
        self._left_out = resource.status.services_left_out
        self._published = Debounce()
        self._unwakeable = Debounce()
        self.state = WakeState(self._status(resource.status.addresses), known=False)

    def close(self, *, delete: bool) -> None:
        self._front.close(delete=delete)
        self._behind.follow(())
        self._name_service(None)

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
        front.follow(wake.front, "" if wake.services else None)
        self._name_service(wake.service)
        try:
            chosen = self._choose(wake) if self._fronts.synced else None
        except ProblemError as error:
            self.withdraw()
            stay_awake = self._why_stay_awake(now, error.problem, at_zero=at_zero)
            return WakeState(self._status(None), stay_awake=stay_awake, problem=error.problem)
        if chosen is None or not self._behind.synced:
            return WakeState(
                self._status(resource.status.addresses), known=False, problem=self._fronts.problem
            )
        names = {
            port_name(wake, service, port.port): service for service in chosen for port in chosen[service]
        }
        front.need_ports(names, resource.status.router_ports)
        no_router = next(filter(None, (front.router_problem(*port) for port in names.items())), None)
        direct = self._served_directly(
            now, chosen, awake=not at_zero and decision.phase is not Phase.DIVERTING
        )
        desired = self._desired(wake, chosen, direct)
        unpublished = front.publish(desired)
        published = not (direct or no_router or unpublished)
        problem = no_router or (None if unpublished is PUBLISHING else unpublished)
        delay = self._fronts.kube_proxy_delay if desired.slices else 0.0
        return WakeState(
            self._status(self._addresses(wake, chosen) or resource.status.addresses),
            may_sleep=self._has_lasted(self._published, now, published, delay),
            stay_awake=self._why_stay_awake(now, problem, at_zero=at_zero),
            problem=problem,
        )

    def _choose(self, wake: Wake) -> WakingPorts:
        """Follows the waking Services, and returns their ports. Raises `ProblemError` if there are none."""
        if wake.service is not None:
            self._behind.follow([wake.service])
            self._left_out, ports = None, waking_ports(wake, self._behind.by_name[wake.service].service)
            if wake.front and (
                conflict := self._front.name_conflict(wake.front, "give wake.front another name")
            ):
                raise ProblemError(conflict)
            return {wake.service: ports}
        namespace = self._applied.resource.key.namespace
        services = self._fronts.services.informer.in_namespace(namespace)
        taken = [name for name in services if Key(namespace, name) in self._fronts.waking]
        chosen, left_out = selected_ports(wake, services, taken)
        self._behind.follow(chosen)
        self._left_out = left_out or None
        if not chosen:
            raise ProblemError(
                Waiting("ServiceNotFound", "wake.services selects no Service that can wake it")
            )
        return chosen

    def _name_service(self, name: str | None) -> None:
        """Tells the policies that select Services which one this policy names, so that they leave it out."""
        policy, waking = self._applied.resource.key, self._fronts.waking
        named = Key(policy.namespace, name) if name else None
        if named != self._named:
            for key in filter(None, (self._named, named)):
                waking[key] = waking.get(key, set()) ^ {policy.name}
                if not waking[key]:
                    del waking[key]
            self._named = named
            self._fronts.services.informer.changes.notify(Key(policy.namespace, ""))

    def _served_directly(self, now: float, services: Collection[str], *, awake: bool) -> set[str]:
        """Returns the Services that the routers may leave.

        The routers stay a little longer than they are needed, as a Ready pod may be about to be deleted.
        """
        self._pods_serve = {name: self._pods_serve.get(name) or Debounce(settled=True) for name in services}
        delay, behind = self._fronts.kube_proxy_delay, self._behind.by_name
        return {
            name
            for name, debounce in self._pods_serve.items()
            if self._has_lasted(debounce, now, awake and bool(behind[name].ready()), delay)
        }

    def _addresses(self, wake: Wake, chosen: WakingPorts) -> WakeAddresses | None:
        found = {
            service: address
            for service, (port, *_) in chosen.items()
            if (
                address := self._front.address(
                    port_name(wake, service, port.port), wake.front or service, port.port
                )
            )
        }
        if not found:
            return None
        return WakeAddresses(wake=next(iter(found.values())), services=found if wake.services else None)

    def _status(self, addresses: WakeAddresses | None) -> ScalingWindowStatus:
        ports = self._front.status
        return ScalingWindowStatus(addresses=addresses, router_ports=ports, services_left_out=self._left_out)

    def _desired(self, wake: Wake, chosen: WakingPorts, direct: Collection[str]) -> DesiredObjects:
        front = self._front
        desired = DesiredObjects(front.owner, leaving=direct)
        for service, ports in chosen.items():
            for port in ports:
                for name in filter(None, (wake.front, None if service in direct else service)):
                    front.lead(desired, port_name(wake, service, port.port), name, port)
            if wake.front and (found := self._behind.by_name[service].service):
                # Without a router, the front leads straight to the pods, which are kept awake.
                label = {DIVERTED: "true"} if any(front.routers(name) for name in front.ports) else {}
                desired.services[wake.front] = OwnService(tuple(ports), {**found.selector, **label})
        return desired

    def _why_stay_awake(self, now: float, problem: Problem | None, *, at_zero: bool) -> str:
        grace = ROUTER_GRACE if at_zero and isinstance(problem, Waiting) else 0.0
        lasted = self._has_lasted(self._unwakeable, now, problem is not None, grace)
        return problem.message if problem and lasted else ""

    def _has_lasted(self, debounce: Debounce, now: float, state: bool, delay: float) -> bool:
        self._trigger.schedule(left := debounce.remaining(now, state, delay))
        return not left
