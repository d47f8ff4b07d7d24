"""Waking and routing through real Service addresses, with kube-proxy in the path."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.e2e.servers import cluster_ip, deploy_servers, fetch
from tests.support.routing import call, policy
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.usefixtures("real_node")

KIND = "ScalingWindow"
OURS = "endpointslice.kubernetes.io/managed-by=rheostat.dev"


@pytest.fixture
def deploy(namespace, busybox):
    return partial(deploy_servers, namespace, busybox)


def routers_in(namespace, name):
    found = namespace.list("EndpointSlice", f"{OURS},kubernetes.io/service-name={name}")
    return {endpoint["addresses"][0] for one in found for endpoint in one["endpoints"]}


def greet(ip):
    with socket.create_connection((ip, 25), timeout=60) as connection, connection.makefile("rb") as lines:
        assert lines.readline() == b"220 ready\n"
        connection.sendall(b"HELO\n")
        connection.shutdown(socket.SHUT_WR)
        assert lines.readline() == b"250 HELO\n"


@pytest.mark.smoke
def test_an_idle_deployment_sleeps_and_a_connection_wakes_it(namespace, deploy):
    ip = deploy("web")
    namespace.wait_for(KIND, "web", reason="Asleep")
    eventually(lambda: not namespace.list("Pod"))
    fetch(ip)


def test_each_way_in_wakes_a_deployment_from_zero_after_the_routers_were_replaced(namespace, release, deploy):
    web, mail = deploy("web", wake={"ports": [80, 25]}), deploy("mail")
    deploy("fronted", wake={"front": "front"}, idle={"for": "500ms"})
    deploy("model")
    namespace.apply(policy("routed", app="model", requests={"port": "web", "wake": "model"}))
    names = ("web", "mail", "fronted", "model")
    for name in names:
        namespace.wait_for(KIND, name, reason="Asleep")
    eventually(lambda: not namespace.list("Pod"))

    old = routers_in(namespace, "web")
    assert old == {pod["status"]["podIP"] for pod in release.pods("router")}
    release.cluster.kubectl("rollout", "restart", "deployment/rheostat-router")

    def replaced():
        assert call(web, "/metrics").status == 503  # A router answers throughout the restart.
        return len(now := routers_in(namespace, "web")) == 2 and not now & old

    deadline = time.monotonic() + 180
    while not replaced():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((web, 81), timeout=30)
    consistently(lambda: not any(namespace.replicas(name) for name in names), 1)

    ways = [
        (fetch, web),
        (greet, mail),
        *((fetch, cluster_ip(namespace, name)) for name in ("front", "routed")),
    ]
    with ThreadPoolExecutor() as threads:
        for caller in [threads.submit(*way) for way in ways]:
            caller.result()
    greet(cluster_ip(namespace, "front"))

    for policy_name, says in (("dispatchpolicy/routed", "requests in flight"), ("sw/web", "Deployment web")):
        command = [sys.executable, "-m", "rheostat", "explain", policy_name, "-n", namespace.name]
        assert says in subprocess.check_output(command, env=namespace.environment, text=True)


def test_twenty_cycles_of_sleep_and_wake_lose_no_connection(namespace, deploy):
    """The sleeps here are the traffic pattern. Every call must succeed, whenever it arrives."""

    def cycles(name, talk, lateness):
        ip = deploy(name)
        for cycle in range(4):
            if cycle % 2:  # One call comes while the routers join, and one just before the scale to zero.
                for delay in (0, 1.6 + lateness):
                    eventually(lambda: routers_in(namespace, name))
                    time.sleep(delay)
                    talk(ip)
            while namespace.replicas(name):
                time.sleep(0.03)
            # Calls go on from the scale to zero, or a little later, until the routers have left the Service.
            time.sleep(lateness * cycle)
            talk(ip)
            while routers_in(namespace, name):
                talk(ip)
                time.sleep(0.1)
            for _ in range(8):
                talk(ip)
                time.sleep(0.1)
        return cycle + 1

    with ThreadPoolExecutor(5) as threads:
        names, talks = [f"app-{n}" for n in range(5)], [fetch, greet, fetch, greet, fetch]
        assert sum(threads.map(cycles, names, talks, (0, 0.1, 0.25, 0.4, 0.7))) == 20
