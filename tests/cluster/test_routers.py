"""Starts and stops routers and operators in one private sandbox, which each test leaves as it found it."""

import itertools
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.private import private_sandbox
from tests.support.routing import address, call, policy, service, sleeper
from tests.support.sources import source
from tests.support.waiting import consistently, eventually
from tests.support.workloads import deployment

pytestmark = pytest.mark.xdist_group("routers")

KIND = "ScalingWindow"
OURS = "endpointslice.kubernetes.io/managed-by=rheostat.dev"
_NAMES = (f"router-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def sandbox():
    flags = {"operator": ["--kube-proxy-delay=2s", "--lease-duration=10s"]}
    with private_sandbox(roles=["operator"], schedulers=["default-scheduler"], flags=flags) as started:
        yield started


@pytest.fixture
def namespace(sandbox):
    scoped = sandbox.cluster.new_namespace()
    yield scoped
    sandbox.cluster.discard("Namespace", scoped.name)


@pytest.fixture
def new_router(sandbox):
    """Starts routers. Their advertised addresses only go into slices, which nothing in a sandbox follows."""
    started = []

    def start(*flags):
        started.append(sandbox.start_role("router", next(_NAMES), flags))
        return started[-1]

    yield start
    for router in started:
        router.stop()


def endpoints(namespace, name="app"):
    return {
        endpoint["addresses"][0]: endpoint["conditions"]["ready"]
        for found in namespace.list("EndpointSlice", f"{OURS},kubernetes.io/service-name={name}")
        for endpoint in found["endpoints"]
    }


def directly(router, namespace, kind=KIND, name="app"):
    host = router.urls["health"].removeprefix("http://").rpartition(":")[0]
    return f"{host}:{namespace.status(kind, name)['routerPorts'][0]['port']}"


def test_the_slice_comes_before_sleep_follows_the_routers_and_goes_once_a_pod_is_listed(
    namespace, new_router
):
    namespace.apply(
        service(ports=[{"name": "web", "port": 80, "targetPort": 8000}]), deployment("app"), sleeper()
    )
    namespace.wait_for(KIND, "app", "Ready", False, reason="NoRouter")
    namespace.wait_for_pods("app=app", 1)
    consistently(lambda: namespace.replicas("app") == 1, 1.5)

    first = new_router("--advertise=192.0.2.1", "--shutdown-delay=3s")
    namespace.wait_for_replicas("app", 0)
    (made,) = namespace.list("EndpointSlice", OURS)
    status = namespace.status(KIND, "app")
    assert made["ports"] == [{"name": "web", "port": status["routerPorts"][0]["port"], "protocol": "TCP"}]
    assert status["addresses"] == {"wake": f"app.{namespace.name}.svc:80"}
    namespace.delete("EndpointSlice", made["metadata"]["name"])
    eventually(lambda: endpoints(namespace) == {"192.0.2.1": True})

    second = new_router("--advertise=192.0.2.2")
    eventually(lambda: endpoints(namespace) == {"192.0.2.1": True, "192.0.2.2": True})
    with ThreadPoolExecutor() as threads:
        threads.submit(first.stop)
        eventually(lambda: endpoints(namespace) == {"192.0.2.1": False, "192.0.2.2": True})
    eventually(lambda: endpoints(namespace) == {"192.0.2.2": True})
    assert namespace.replicas("app") == 0

    namespace.patch(KIND, "app", {"spec": {"idle": {"for": "1h"}}})
    assert call(directly(second, namespace)).status == 200
    consistently(lambda: endpoints(namespace), 3)  # No slice may list a simulated pod's loopback address.
    namespace.create(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "pods", "labels": {"kubernetes.io/service-name": "app"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["192.0.2.100"]}],
        }
    )
    eventually(lambda: not endpoints(namespace))


def test_an_endpoint_names_the_pod_and_the_node_that_its_router_was_told(namespace, new_router):
    new_router("--advertise=192.0.2.1", "--pod-name=router-a", "--node-name=worker-1.example")
    new_router("--advertise=192.0.2.2")
    namespace.apply(service(), deployment("app"), sleeper())
    eventually(lambda: len(endpoints(namespace)) == 2)
    # The target sleeps only once the stored slice equals the wanted one.
    namespace.wait_for_replicas("app", 0)
    (made,) = namespace.list("EndpointSlice", OURS)
    named, unnamed = made["endpoints"]
    assert named["targetRef"] == {"kind": "Pod", "namespace": "rheostat-system", "name": "router-a"}
    assert named["nodeName"] == "worker-1.example"
    assert unnamed.keys() == {"addresses", "conditions"}


def test_the_target_ports_of_a_dispatch_policys_service_are_those_of_its_slices(namespace, new_router):
    """ingress-nginx also dials the targetPort at the routers, and F5's controller dials only that port."""
    new_router("--advertise=192.0.2.1")
    namespace.apply(policy())
    eventually(lambda: len(namespace.list("EndpointSlice", OURS)) == 2)
    listed = {
        port["name"]: port["port"] for made in namespace.list("EndpointSlice", OURS) for port in made["ports"]
    }
    ports = namespace.get("Service", "llama")["spec"]["ports"]
    assert {port["name"]: port["targetPort"] for port in ports} == listed


def test_a_router_source_counts_routers_whose_health_ports_differ_as_in_an_upgrade(namespace, new_router):
    routers = [new_router(), new_router()]
    assert len({router.urls["health"].rpartition(":")[2] for router in routers}) == 2
    rule = {"name": "held", "replicas": "metrics.waiting + metrics.inFlight"}
    namespace.apply(service(), deployment("app"), source("routers", router={"scalingWindow": "app"}))
    namespace.apply(
        sleeper(wake={"front": "front", "ignorePaths": []}, sources=["routers"], rules=[rule], maxReplicas=5)
    )
    namespace.wait_for(KIND, "app", reason="Asleep")

    def connect(router):
        host, _, port = directly(router, namespace).rpartition(":")
        return socket.create_connection((host, int(port)))

    with eventually(lambda: connect(routers[0])), eventually(lambda: connect(routers[1])):
        namespace.wait_for_replicas("app", 2)


def test_a_router_that_dies_without_a_word_leaves_the_slices(namespace, new_router):
    router = new_router("--advertise=192.0.2.1")
    namespace.apply(policy())
    eventually(lambda: endpoints(namespace, "llama") == {"192.0.2.1": True})
    router.freeze()
    namespace.wait_for("DispatchPolicy", "llama", "Ready", False, reason="NoRouter")
    eventually(lambda: not endpoints(namespace, "llama"))
    router.thaw()
    eventually(lambda: endpoints(namespace, "llama") == {"192.0.2.1": True})


def test_waking_needs_no_operator_and_a_policy_deleted_meanwhile_is_woken_by_the_next(
    sandbox, namespace, new_router
):
    new_router()
    for name in ("called", "deleted", "untouched"):
        namespace.apply(service(name), deployment(name, 2), sleeper(name))
    for name in ("called", "deleted", "untouched"):
        namespace.wait_for(KIND, name, reason="Asleep")
        namespace.wait_for_pods(f"app={name}", 0)
    untouched = namespace.get(KIND, "untouched")

    sandbox["operator"].stop()
    try:
        assert call(address(namespace, KIND, "called", "wake")).status == 200
        assert namespace.replicas("called") == 2
        namespace.delete(KIND, "deleted")
    finally:
        sandbox["operator"].start()
    namespace.wait_for_replicas("deleted", 2)
    namespace.wait_for_replicas("called", 0)
    assert namespace.get(KIND, "untouched") == untouched


def test_a_router_that_is_stopped_finishes_its_streams_and_serves_whom_it_holds(namespace, new_router):
    router = new_router()
    namespace.apply(deployment("llama", token_time="100ms"), policy())
    namespace.apply(service(), deployment("app", start_delay="2s"), sleeper())
    namespace.wait_for(KIND, "app", reason="Asleep")
    namespace.wait_for_pods("app=app", 0)
    proxy, body = address(namespace, "DispatchPolicy", "llama", "proxy"), {"prompt": "x", "max_tokens": 30}
    with ThreadPoolExecutor() as threads:
        stream = threads.submit(call, proxy, "/v1/completions", json=body | {"stream": True})
        held = threads.submit(call, address(namespace, KIND, "app", "wake"))
        eventually(
            lambda: (
                f'in_flight{{namespace="{namespace.name}",policy="llama"}} 1'
                in namespace.metrics(router.name)
            )
        )
        namespace.wait_for_replicas("app", 1)
        router.stop(grace=60)
        assert stream.result().data.rstrip().endswith(b"[DONE]")
        assert held.result().status == 200
    assert router.exit_code == 0
    assert namespace.list("Lease", "rheostat.dev/router", namespace="rheostat-system") == []


def test_without_grpc_the_proxy_works_and_status_says_why_there_is_no_picker(
    namespace, new_router, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['grpc'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    new_router()
    namespace.apply(deployment("llama"), policy())
    assert "rheostat[envoy]" in namespace.wait_for("DispatchPolicy", "llama", reason="ProxyOnly")["message"]
    addresses = namespace.status("DispatchPolicy", "llama")["addresses"]
    assert addresses.keys() == {"proxy"}
    assert call(addresses["proxy"]).status == 200


@pytest.mark.parametrize("operator_runs", [True, False])
def test_wake_all_leaves_no_service_leading_to_a_router(sandbox, namespace, new_router, operator_runs):
    new_router("--advertise=192.0.2.1")
    namespace.apply(service(), deployment("app"), sleeper(wake={"front": "front"}))
    namespace.wait_for(KIND, "app", reason="Asleep")
    assert endpoints(namespace, "app") == endpoints(namespace, "front") == {"192.0.2.1": True}

    def bypassed():
        assert namespace.list("EndpointSlice", OURS) == []
        assert namespace.get("Service", "front")["spec"]["selector"] == {"app": "app"}
        return True

    if not operator_runs:
        sandbox["operator"].stop()
    try:
        command = [sys.executable, "-m", "rheostat", "wake-all", "--namespace=rheostat-system"]
        subprocess.run(command, env=namespace.environment, check=True, capture_output=True)
        eventually(bypassed)
        consistently(bypassed, 1)
    finally:
        sandbox["operator"].restart()  # That ends the pause.


def test_a_chat_keeps_its_pod_through_two_routers_and_when_one_stops(namespace, new_router):
    score = "-(4.0 * target.uncachedTokens + target.pendingTokens)"
    namespace.apply(deployment("llama", 4), policy(score=score))
    first, second = new_router(), new_router()
    namespace.wait_for_pods("app=llama", 4)
    namespace.wait_for("DispatchPolicy", "llama")
    port = {
        entry["name"]: entry["port"] for entry in namespace.status("DispatchPolicy", "llama")["routerPorts"]
    }
    chats = itertools.count()

    def pods(router, numbers):
        host = directly(router, namespace, "DispatchPolicy", "llama").rpartition(":")[0]
        bodies = ({"prompt": f"{number} " * 500, "max_tokens": 1} for number in numbers)
        return [
            call(f"{host}:{port['proxy']}", "/v1/completions", json=body).headers["X-Sandbox-Pod"]
            for body in bodies
        ]

    def follows(teller, hearer):
        numbers = list(itertools.islice(chats, 10))
        chosen = pods(teller, numbers)
        return len(set(chosen)) > 1 and pods(hearer, numbers) == chosen

    eventually(lambda: follows(first, second) and follows(second, first))
    numbers = range(-10, 0)
    before = pods(first, numbers)
    first.stop()
    assert pods(second, numbers) == before
