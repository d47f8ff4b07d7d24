"""Finds the Services and ports whose connections can wake a target."""

from collections.abc import Collection, Mapping

from rheostat.api.scaling_window import Wake
from rheostat.api.status import ProblemError, Stalled, Waiting
from rheostat.kube.services import Service, ServicePort

PORT_LIMIT = 100
_MOST_NAMED = 50

WakingPorts = dict[str, list[ServicePort]]


def selected_ports(
    wake: Wake, services: Mapping[str, Service], taken: Collection[str]
) -> tuple[WakingPorts, dict[str, str]]:
    """Returns the ports of each Service that `wake.services` selects, and why each other one is left out."""
    assert wake.services is not None
    chosen: WakingPorts = {}
    left_out, room = {}, PORT_LIMIT
    for name, service in services.items():
        if service.owner is not None or not wake.services.matches(service.labels):
            continue
        ports = [port for port in _asked_for(wake, service) if port.protocol == "TCP"]
        if name in taken:
            left_out[name] = "it is the wake.service of another ScalingWindow"
        elif why := _why_unsuitable(service):
            left_out[name] = f"it {why.partition(';')[0]}"
        elif not ports or len(ports) > room:
            left_out[name] = (
                f"a policy has at most {PORT_LIMIT} ports" if ports else "it has no TCP port that wakes"
            )
        else:
            chosen[name], room = ports, room - len(ports)
    return chosen, dict(list(left_out.items())[:_MOST_NAMED])


def waking_ports(wake: Wake, service: Service | None) -> list[ServicePort]:
    """Returns the ports that wake the target. Raises `ProblemError` if the Service is unsuitable."""
    name = f"Service {wake.service}"
    if service is None:
        raise ProblemError(Waiting("ServiceNotFound", f"{name} does not exist"))
    if why := _why_unsuitable(service):
        raise ProblemError(Stalled("ServiceUnsuitable", f"{name} {why}"))
    for asked in wake.ports:
        if not any(asked in (port.port, port.name) for port in service.ports):
            has = ", ".join(
                f"{port.port} ({port.name})" if port.name else str(port.port) for port in service.ports
            )
            raise ProblemError(Waiting("PortNotFound", f"{name} has no port {asked!r}; it has {has}"))
    chosen = _asked_for(wake, service)
    for port in chosen:
        if port.protocol != "TCP":
            why = f"port {port.port} of {name} is {port.protocol}; list only TCP ports in wake.ports"
            raise ProblemError(Stalled("ServiceUnsuitable", why))
    return chosen


def _asked_for(wake: Wake, service: Service) -> list[ServicePort]:
    return [port for port in service.ports if not wake.ports or {port.port, port.name} & set(wake.ports)]


def _why_unsuitable(service: Service) -> str:
    checks = (
        (service.external_name, "is an ExternalName, so no connection passes through it"),
        (service.headless, "is headless, so callers dial the pods themselves; name one with a cluster IP"),
        (service.local, "has a Local traffic policy, which reaches no router on another node; use Cluster"),
        (not service.selector, "has no selector, so the router cannot tell its pods"),
        (service.owner is not None, "is one that Rheostat made; name the workload's own"),
    )
    return next((why for unsuitable, why in checks if unsuitable), "")
