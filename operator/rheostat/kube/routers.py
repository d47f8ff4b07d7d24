"""What each router tells the operator, on a Lease of its own in Rheostat's namespace."""

import ipaddress
from typing import Literal

from pydantic import IPvAnyAddress

from rheostat.api.base import GROUP, Json, Observed
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import Lease
from rheostat.kube.resources import LEASES

LABEL = f"{GROUP}/router"
ANNOTATION = f"{GROUP}/router"
PORTS = range(20000, 30000)
"""Below the node ports and below the ports that Linux gives to outgoing connections."""


def tag(uid: str) -> str:
    """Enough of a policy's UID to tell who has a port, and short enough that all ports fit in a Lease."""
    return uid[:8]


def load_path(lease: str) -> str:
    """Where a router reports its load. Its Lease's random name keeps tenants' own sources from asking."""
    return f"/load/{lease}"


class Announcement(Observed):
    version: Literal[1] = 1
    addresses: tuple[IPvAnyAddress, ...]
    """One for each IP family."""
    ports: dict[int, str]
    """Those that it listens on, each with the tag of the policy that it serves there."""
    has_picker: bool = True
    draining: bool = False
    host: str = ""
    health_port: int | None = None
    queueing: frozenset[str] = frozenset()
    """The tags of the policies whose work waits for a pod."""
    throttled: frozenset[str] = frozenset()
    """The tags of the policies that are short of CPU."""

    @classmethod
    def read(cls, lease: Json) -> "Announcement":
        return cls.model_validate_json(lease["metadata"]["annotations"][ANNOTATION])

    @property
    def local(self) -> bool:
        """Outside a cluster: no EndpointSlice may hold a loopback address."""
        return all(address.is_loopback for address in self.addresses)

    def address(self, family: str) -> str | None:
        kind = ipaddress.IPv6Address if family == "IPv6" else ipaddress.IPv4Address
        return next(
            (str(each) for each in self.addresses if type(each) is kind and not each.is_loopback), None
        )


RouterLeases = Informer[tuple[Lease, Announcement]]


def watch(client: Client, namespace: str) -> RouterLeases:
    """Returns an informer of the routers' Leases, which has not been started."""
    return Informer(
        ListWatch(client, LEASES, namespaces=[namespace], labels=LABEL),
        lambda body: (Lease.read(body), Announcement.read(body)),
    )
