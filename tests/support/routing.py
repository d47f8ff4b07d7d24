"""Builds the router's parts without a cluster, and the policies and calls for tests on a cluster."""

import urllib3
from aiohttp import web
from prometheus_client import CollectorRegistry

from rheostat.api.base import Key, Spec
from rheostat.api.dispatch_policy import Requests
from rheostat.api.rules import PolicyCompiler
from rheostat.dispatch.backends import SERVER
from rheostat.dispatch.choice import ChoiceRules, CompiledFilter
from rheostat.dispatch.requests import SCOPE, compile_requests
from rheostat.router.balancer import Balancer
from rheostat.router.capacity import Capacity
from rheostat.router.limits import RouterLimits
from rheostat.router.load import Load, RequestStats
from rheostat.router.metrics import RouterMetrics
from rheostat.router.peers import Peers
from rheostat.router.tcp_proxy import HoldingProxy
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from tests.support.waiting import eventually


def rules(*filters, score=None, soft=(), required=(), **requests):
    spec = Requests.model_validate({"selector": {}, "port": 8000, **requests})
    scope = {**SCOPE, "target": SERVER}
    with PolicyCompiler(Spec(), scope) as compiler:
        chosen = ChoiceRules(
            tuple(
                CompiledFilter("f", compiler.compile("f", f, scope, "bool"), f in soft, f in required)
                for f in (*required, *filters, *soft)
            ),
            compiler.compile("score", score, scope, ("double", "int")),
        )
        return compile_requests(compiler, "test", spec, chosen), spec


def capacity(memory=2**30, files=2**20, clock=None):
    """Returns the capacity of a router with these limits. The default is the chart's, on a usual node."""
    return Capacity(memory, files, clock or Clock())


def balancer(
    *filters, pods=None, account=None, share=None, clock=None, limits=None, registry=None, **settings
):
    """Returns a balancer with these rules. `pods` maps the names of its backends to their addresses."""
    clock = clock or Clock()
    stats = RequestStats(Key("test", "test"), Load(clock), RouterMetrics(registry or CollectorRegistry()))
    account = account or CpuBudget(clock).account("test")
    share = share or capacity(clock=clock).share("test")
    made = Balancer(
        *rules(*filters, **settings), stats, account, share, clock, RouterLimits(**(limits or {}))
    )
    for name, address in (pods or {}).items():
        join(made, name, address)
    return made


def join(balancer, name, address, **labels):
    """Adds a backend as the discovery of pods does, and returns it."""
    balancer.queue.notify()
    return balancer.pool.join(name, labels, address)


async def tell_peers(balancer, port=0, others=()):
    """Lets a balancer exchange news with others, as in a router. Returns its `Peers` and their server."""
    peers, app = Peers(), web.Application()
    app.router.add_get("/", peers.serve)
    server = web.AppRunner(app, shutdown_timeout=0.1)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", port).start()
    peers.join("uid", balancer)
    peers.follow({str(other): f"http://127.0.0.1:{other}/" for other in others})
    return peers, server


def holding_proxy(wake, activity, addresses, share=None, **limits):
    metrics, load = RouterMetrics(CollectorRegistry()), Load(Clock())
    share = share or capacity().share("test")
    return HoldingProxy(
        Key("test", "test"), wake, activity, load, share, addresses, metrics, RouterLimits(**limits)
    )


def policy(name="llama", app=None, requests=None, **spec):
    """Returns a DispatchPolicy that routes requests to the pods with the label app=NAME."""
    requests = {"selector": {"matchLabels": {"app": app or name}}, "port": 8000, **(requests or {})}
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "DispatchPolicy",
        "metadata": {"name": name},
        "spec": {"requests": requests, **spec},
    }


def service(name="app", ports=({"port": 80, "targetPort": 8000},), **spec):
    spec = {"selector": {"app": name}, "ports": list(ports), **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def sleeper(name="app", wake=None, **spec):
    """Returns a ScalingWindow for the Deployment and Service of this name. Only connections keep it awake."""
    spec = {
        "target": {"name": name},
        "idle": {"when": "true", "for": "1s"},
        "wake": {"service": name, **(wake or {})},
        **spec,
    }
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "ScalingWindow",
        "metadata": {"name": name},
        "spec": spec,
    }


def address(namespace, kind, name, purpose):
    return eventually(lambda: namespace.status(kind, name)["addresses"][purpose], f"an address for {name}")


def call(address, path="/v1/models", method="GET", **options):
    """Sends one request on a new connection. It is a POST if `json` is given."""
    method = "POST" if "json" in options else method
    with urllib3.PoolManager(retries=False, timeout=60) as pool:
        return pool.request(method, f"http://{address}{path}", **options)
