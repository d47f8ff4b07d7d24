"""Tests the `router` provider, and what a router's queue does to scaling with and without it."""

import contextlib
import socket

from tests.support import routing
from tests.support.callers import calling
from tests.support.sources import source
from tests.support.waiting import consistently, eventually
from tests.support.windows import window
from tests.support.workloads import deployment

ROOM = [{"name": "room", "expression": "target.load < 4"}]
BY_PODS = {"name": "pods", "replicas": "(metrics.queue + metrics.running) / 8.0"}
BY_ROUTER = {"name": "router", "replicas": "(metrics.waiting + metrics.inFlight) / 8.0"}
QUICK = {"interval": "200ms", "staleAfter": "5s"}


def queued(namespace):
    return f'requests_queued{{namespace="{namespace.name}",policy="app"}} 76' in namespace.metrics("router")


def test_a_router_s_queue_blocks_a_fall_and_a_router_source_makes_the_fleet_grow(namespace):
    namespace.apply(deployment("app", 6), source("app", preset="vllm", **QUICK))
    namespace.apply(routing.policy("app", filters=ROOM, requests={"queue": {"timeout": "5m"}}))
    namespace.wait_for_pods("app=app", 6)
    namespace.wait_for("DispatchPolicy", "app")
    with calling(routing.address(namespace, "DispatchPolicy", "app", "proxy"), 100) as statuses:
        eventually(lambda: queued(namespace))
        tag = namespace.get("DispatchPolicy", "app")["metadata"]["uid"][:8]
        routers = namespace.within("rheostat-system")
        eventually(lambda: str(routers.list("Lease", "rheostat.dev/router")).count(tag) >= 3)
        namespace.apply(window(sources=["app"], rules=[BY_PODS]))
        namespace.wait_for("ScalingWindow", "app")
        consistently(lambda: namespace.replicas("app") == 6, 3)

        namespace.apply(source("router", router={"dispatchPolicy": "app"}, **QUICK))
        namespace.apply(window(sources=["app", "router"], rules=[BY_PODS, BY_ROUTER]))
        namespace.wait_for_replicas("app", 13)
    assert statuses.keys() == {200}
    namespace.wait_for_replicas("app", 1)


def test_connections_of_a_front_scale_a_service_that_has_no_metrics(namespace):
    rule = {"name": "connections", "replicas": "(metrics.waiting + metrics.inFlight) / 2.0"}
    wake = {"service": "app", "front": "front", "ignorePaths": []}
    namespace.apply(deployment("app", start_delay="1s"), routing.service())
    namespace.apply(source("router", router={"scalingWindow": "app"}, **QUICK))
    namespace.apply(window(sources=["router"], rules=[rule], wake=wake, idle={"for": "1s"}))
    namespace.wait_for("ScalingWindow", "app", reason="Asleep")
    namespace.wait_for("MetricSource", "router", reason="Measuring")
    host, port = routing.address(namespace, "ScalingWindow", "app", "wake").split(":")
    with contextlib.ExitStack() as connections:
        for _ in range(8):
            connections.enter_context(socket.create_connection((host, int(port))))
        namespace.wait_for_pods("app=app", 4)
        consistently(lambda: namespace.replicas("app") == 4, 2)
    namespace.wait_for_replicas("app", 0)


def test_a_policy_that_routers_do_not_serve_is_unknown_and_not_zero(namespace):
    namespace.apply(deployment("app", 3), source("router", router={"dispatchPolicy": "app"}, **QUICK))
    namespace.apply(window(sources=["router"], rules=[BY_ROUTER]))
    namespace.wait_for("ScalingWindow", "app", status=False, reason="MetricsUnknown")
    namespace.wait_for("MetricSource", "router", status=False, reason="FetchFailed")
    assert "the DispatchPolicy app does not exist" in str(namespace.status("MetricSource", "router"))
    assert namespace.replicas("app") == 3
    namespace.apply(routing.policy("app"))
    namespace.wait_for_replicas("app", 1)


def test_a_dispatch_policy_may_read_a_router_source_too(namespace):
    calm = [{"name": "calm", "expression": "target.metrics.inFlight < 0"}]
    namespace.apply(deployment("app"), source("router", router={"dispatchPolicy": "app"}, **QUICK))
    namespace.apply(routing.policy("app", sources=["router"], filters=calm, requests={"priority": "-1"}))
    namespace.wait_for_pods("app=app", 1)
    proxy = routing.address(namespace, "DispatchPolicy", "app", "proxy")
    namespace.wait_for("DispatchPolicy", "app", reason="Routing")
    eventually(lambda: routing.call(proxy).status == 429)
