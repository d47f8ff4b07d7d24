"""Defines what each router tells the operator, on a Lease of its own in Rheostat's namespace."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field, IPvAnyAddress

from rheostat.api.base import GROUP, Json, Observed
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import Lease
from rheostat.kube.resources import LEASES

LABEL = f"{GROUP}/router"
ANNOTATION = f"{GROUP}/router"
PORTS = range(20000, 30000)
"""These are below the node ports, and below the ports that Linux gives to outgoing connections."""
EJECTED_NAMED = 16
"""A Lease, and a status, names at most this many ejected pods of one policy."""
_EJECTED_BYTES = 32 * 1024
_ROUTES_BYTES = 16 * 1024


def tag(uid: str) -> str:
    """Returns the start of a policy's UID. It is short so that the owners of all ports fit in one Lease."""
    return uid[:8]


def load_path(lease: str) -> str:
    """Returns the path of a router's load report. The Lease's random name hides it from tenants' sources."""
    return f"/load/{lease}"


def news_path(lease: str) -> str:
    """Returns the path at which a router tells the others of its prompts. It is hidden in the same way."""
    return f"/news/{lease}"


def fit_routes(policies: Iterable[tuple[str, Sequence[str]]]) -> dict[str, tuple[str, ...]]:
    """Returns the queueing routes of as many policies as fit in a Lease. A policy is listed whole or not."""
    fitting, room = {}, _ROUTES_BYTES
    for policy, routes in policies:
        size = len(policy) + len('"":[],') + sum(len(route) + len('"",') for route in routes)
        if routes and size <= room:
            fitting[policy], room = tuple(routes), room - size
    return fitting


def fit_ejected(policies: Iterable[tuple[str, Sequence[str]]]) -> dict[str, tuple[str, ...]]:
    """Returns as many ejected pods as fit in a Lease. Every policy gets one name before any gets two."""
    ranked = [
        (rank, policy, pod) for policy, pods in policies for rank, pod in enumerate(pods[:EJECTED_NAMED])
    ]
    fitting: dict[str, tuple[str, ...]] = {}
    room = _EJECTED_BYTES
    for _, policy, pod in sorted(ranked):
        room -= len(policy) + len(pod) + len('"":[""],')
        if room < 0:
            break
        fitting[policy] = (*fitting.get(policy, ()), pod)
    return fitting


class PodReference(Observed):
    """Names the pod in which a router runs."""

    namespace: str
    name: str


class Announcement(Observed):
    """Describes one router: its addresses, its open ports and the policies that are short of capacity."""

    version: Literal[1] = 1
    addresses: tuple[IPvAnyAddress, ...]
    """There is one address for each IP family."""
    ports: dict[int, str]
    """This maps each open port to the tag of the policy that the router serves there."""
    has_picker: bool = True
    draining: bool = False
    host: str = ""
    health_port: int | None = None
    pod: PodReference | None = None
    node: str | None = None
    """The pod and the node go into the router's endpoints, if the router was told them."""
    queueing: frozenset[str] = frozenset()
    """These are the tags of the policies whose work waits for a pod."""
    queueing_routes: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """This maps such a tag to the routes whose work waits. Without an entry, it may be any of them."""
    throttled: frozenset[str] = frozenset()
    """These are the tags of the policies that are short of CPU."""
    ejected: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """This maps the tag of a policy to pods that the router has ejected."""

    @classmethod
    def read(cls, lease: Json) -> "Announcement":
        return cls.model_validate_json(lease["metadata"]["annotations"][ANNOTATION])

    @property
    def local(self) -> bool:
        """This is true for a router outside a cluster. No EndpointSlice may list its loopback address."""
        return all(address.is_loopback for address in self.addresses)

    def address(self, family: str) -> str | None:
        kind = ipaddress.IPv6Address if family == "IPv6" else ipaddress.IPv4Address
        return next((str(ip) for ip in self.addresses if type(ip) is kind and not ip.is_loopback), None)


RouterLeases = Informer[tuple[Lease, Announcement]]


def watch(client: Client, namespace: str) -> RouterLeases:
    """Returns an informer of the routers' Leases, which has not been started."""
    return Informer(
        ListWatch(client, LEASES, namespaces=[namespace], labels=LABEL),
        lambda body: (Lease.read(body), Announcement.read(body)),
    )
