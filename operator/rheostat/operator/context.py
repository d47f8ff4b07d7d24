"""What the operator gives each of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.routers import RouterLeases
from rheostat.runtime.events import Events
from rheostat.runtime.leadership import Leadership
from rheostat.runtime.policies import Policies
from rheostat.runtime.process import Process


@dataclass(frozen=True)
class Context:
    process: Process
    client: Client
    """Reads on every replica. A write raises `NotLeader` on all but one."""
    leadership: Leadership
    events: Events
    policies: Policies
    pods: Pods
    routers: RouterLeases
    webhooks: web.Application
    namespace: str
    """Rheostat's own."""
    namespaces: Sequence[str]
    """Those that are watched, Rheostat's own among them. Empty means all."""
