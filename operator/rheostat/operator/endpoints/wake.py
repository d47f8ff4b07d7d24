"""Keeps the routers in a Service while its target sleeps, and says when it is safe to sleep."""

import math
from dataclasses import dataclass

from rheostat.api.base import Key
from rheostat.api.fronts import WakeAddresses
from rheostat.api.scaling_window import ScalingWindow, ScalingWindowStatus
from rheostat.api.status import Problem, ProblemError, Stalled, Waiting
from rheostat.api.wake import Wake
from rheostat.kube.services import Service, ServicePods, ServicePort
from rheostat.kube.waiting import Trigger
from rheostat.operator.endpoints.front import PUBLISHING, Front, Fronts
from rheostat.operator.endpoints.objects import DIVERTED, OwnService, Wanted
from rheostat.runtime.runner import Applied
from rheostat.scaling.decision import Decision
from rheostat.scaling.policy import Policy

ROUTER_GRACE = 30.0
"""How long a sleeper may be without a router, as while one is replaced, before it is woken."""


@dataclass(frozen=True)
class WakeState:
    status: ScalingWindowStatus
    """With the ports and addresses, and nothing else."""
    known: bool = True
    """False until the caches are filled."""
    may_sleep: bool = False
    stay_up: str = ""
    """Why the target must have a replica, if it must."""
    problem: Problem | None = None


def waking_ports(wake: Wake, service: Service | None) -> list[ServicePort]:
    """Raises `Problem` where the router cannot be put in the path."""
    name = f"Service {wake.service}"
    if service is None:
        raise ProblemError(Waiting("ServiceNotFound", f"{name} does not exist"))
    for is_so, why in (
        (service.external_name, "is an ExternalName, so no connection passes through it"),
        (service.headless, "is headless, so callers dial the pods themselves; name one with a cluster IP"),
        (service.local, "has a Local traffic policy, which reaches no router on another node; use Cluster"),
        (not service.selector, "has no selector, so the router cannot tell its pods"),
        (service.owner is not None, "is one that Rheostat made; name the workload's own"),
    ):
        if is_so:
            raise ProblemError(Stalled("ServiceUnsuitable", f"{name} {why}"))
    for asked in wake.ports:
        if not any(asked in (each.port, each.name) for each in service.ports):
            has = ", ".join(
                f"{each.port} ({each.name})" if each.name else str(each.port) for each in service.ports
            )
            raise ProblemError(Waiting("PortNotFound", f"{name} has no port {asked!r}; it has {has}"))
    chosen = [each for each in service.ports if not wake.ports or {each.port, each.name} & set(wake.ports)]
    for each in chosen:
        if each.protocol != "TCP":
            why = f"port {each.port} of {name} is {each.protocol}; list only TCP ports in wake.ports"
            raise ProblemError(Stalled("ServiceUnsuitable", why))
    return chosen


class WakeFront:
    """The routers are in the Service from before the last pod goes until after the first is back."""

    def __init__(self, fronts: Fronts, applied: Applied[ScalingWindow, Policy], changed: Trigger) -> None:
        resource = applied.resource
        self._fronts = fronts
        self._applied = applied
        self._changed = changed
        self._front = Front(fronts, resource, resource.status.router_ports, changed)
        self._behind = ServicePods(fronts.services, fronts.context.pods, changed)
        self._needed_at = -math.inf
        self._published_at: float | None = None
        self._troubled_at: float | None = None
        self._recheck_at = math.inf
        self.state = WakeState(self._status(resource.status.addresses), known=False)

    def close(self, *, delete: bool) -> None:
        self._front.close(delete=delete)
        self._behind.follow(None)

    def withdraw(self) -> None:
        self._front.withdraw()
        self._published_at = None
        self.state = WakeState(self.state.status)

    def update(self, wake: Wake, now: float, decision: Decision) -> None:
        """Tells the decision what holds it back, and when time alone may change that."""
        before, replicas, self._recheck_at = self.state, decision.situation.replicas, math.inf
        self.state = self._next(wake, now, asleep=not replicas, wants_sleep=not decision.replicas)
        if self.state.stay_up != before.stay_up:
            self._changed()
        if replicas and not decision.replicas and not self.state.may_sleep:
            decision.holds.append("it sleeps once the routers are in its Service on every node")
        decision.recheck(self._recheck_at - now)

    def _next(self, wake: Wake, now: float, *, asleep: bool, wants_sleep: bool) -> WakeState:
        front, resource = self._front, self._applied.resource
        front.follow(wake.front)
        self._behind.follow(Key(resource.metadata.namespace, wake.service))
        service = self._behind.service
        if not (self._fronts.synced and self._behind.synced):
            self._recheck_at = now + 0.1
            return WakeState(
                self._status(resource.status.addresses), known=False, problem=self._fronts.problem
            )
        try:
            ports = waking_ports(wake, service)
            if wake.front and (taken := front.taken(wake.front, "give wake.front another name")):
                raise ProblemError(taken)
        except ProblemError as error:
            self.withdraw()
            stay_up = self._stay_up(error.problem, asleep, now)
            return WakeState(self._status(None), stay_up=stay_up, problem=error.problem)
        assert service is not None
        front.need_ports([str(each.port) for each in ports], resource.status.router_ports)
        unserved = next(filter(None, (front.unserved(str(each.port), wake.service) for each in ports)), None)
        joined = self._is_needed(asleep or wants_sleep, now)
        wanted = self._wanted(wake, service, ports, joined)
        unpublished = front.publish(wanted)
        trouble = unserved or (None if unpublished is PUBLISHING else unpublished)
        address = front.address(str(ports[0].port), wake.front or wake.service, ports[0].port)
        return WakeState(
            self._status(WakeAddresses(wake=address) if address else resource.status.addresses),
            may_sleep=self._has_settled(joined and not (unserved or unpublished), bool(wanted.slices), now),
            stay_up=self._stay_up(trouble, asleep, now),
            problem=trouble,
        )

    def _status(self, addresses: WakeAddresses | None) -> ScalingWindowStatus:
        return ScalingWindowStatus(addresses=addresses, router_ports=self._front.status)

    def _wanted(self, wake: Wake, service: Service, ports: list[ServicePort], joined: bool) -> Wanted:
        front = self._front
        wanted = Wanted(front.owner, leaving=None if joined else wake.service)
        for port in ports:
            for name in filter(None, (wake.front, wake.service if joined else None)):
                front.lead(wanted, str(port.port), name, port)
        if wake.front:
            # With no router, the front leads straight to the pods, which stay up.
            diverted = {DIVERTED: "true"} if any(front.routers(name) for name in front.ports) else {}
            wanted.services[wake.front] = OwnService(tuple(ports), {**service.selector, **diverted})
        return wanted

    def _is_needed(self, sleeping: bool, now: float) -> bool:
        """Lasts a little longer than its cause: a Ready pod may be about to be deleted."""
        if sleeping or not self._behind.ready():
            self._needed_at = math.inf
            return True
        self._needed_at = min(self._needed_at, now)
        return not self._has_passed(self._needed_at + self._fronts.kube_proxy_delay, now)

    def _has_settled(self, published: bool, has_slices: bool, now: float) -> bool:
        if not published:
            self._published_at = None
            return False
        self._published_at = self._published_at or now
        return not has_slices or self._has_passed(self._published_at + self._fronts.kube_proxy_delay, now)

    def _stay_up(self, trouble: Problem | None, asleep: bool, now: float) -> str:
        if trouble is None:
            self._troubled_at = None
            return ""
        self._troubled_at = self._troubled_at or now
        patient = asleep and isinstance(trouble, Waiting)
        return (
            "" if patient and not self._has_passed(self._troubled_at + ROUTER_GRACE, now) else trouble.message
        )

    def _has_passed(self, moment: float, now: float) -> bool:
        if now < moment:
            self._recheck_at = min(self._recheck_at, moment)
        return now >= moment
