"""Scaling on a real node under the chart's own accounts, through upgrade, failover and uninstall."""

import base64
import contextlib
import os
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest

from tests.e2e.admission_load import admission_load, scaling_window
from tests.e2e.queue_app import NAME, QueueApp
from tests.support.waiting import eventually


def names(objects):
    return {body["metadata"]["name"] for body in objects}


def identities(namespace):
    return [namespace.get(kind, NAME)["metadata"]["uid"] for kind in ("MetricSource", "ScalingWindow")]


def kill(pod):
    """Sends SIGKILL to the pod's process, which no API request can do."""
    uid, killed = pod["metadata"]["uid"], 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if uid in (process / "cgroup").read_text() and "rheostat" in (process / "cmdline").read_text():
                os.kill(int(process.name), signal.SIGKILL)
                killed += 1
    assert killed


def handshake(address, bundle):
    """Returns the certificate that is served at an address.

    The API server keeps its connections open, so it would seldom notice a bad certificate itself.
    """
    client = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    try:
        with (
            socket.create_connection((address, 9443), timeout=10) as plain,
            client.wrap_socket(plain, server_hostname="rheostat-webhook.rheostat-system.svc") as secured,
        ):
            return secured.getpeercert(binary_form=True)
    except OSError as error:
        pytest.fail(f"the API server could not have called {address}: {error}")


@pytest.mark.smoke
def test_a_pods_metrics_scale_a_deployment_up_and_to_zero(namespace, busybox):
    app = QueueApp(namespace, busybox, queue=30)
    app.wait_for(3)
    namespace.wait_for("ScalingWindow", NAME)

    # As docs/gitops.md says, the count can be removed from Git once Rheostat owns it.
    owners = "--output=jsonpath={.metadata.managedFields[?(@.fieldsV1.f:spec.f:replicas)].manager}"
    assert namespace.kubectl("get", "deployment", NAME, "--show-managed-fields", owners).stdout == "rheostat"
    generation = app.generation
    app.apply_without_replicas()
    assert app.generation == generation

    namespace.patch("ScalingWindow", NAME, {"spec": {"idle": {"when": "metrics.queue == 0", "for": "2s"}}})
    app.report(0)
    app.wait_for(0)
    eventually(lambda: not namespace.list("Pod"))


def test_scaling_goes_on_within_20_seconds_of_killing_the_leader(release, namespace, busybox, real_node):
    app = QueueApp(namespace, busybox, queue=20)
    app.wait_for(2)
    generation, leader = app.generation, release.leader()
    (standby,) = names(release.pods("operator")) - {leader}

    kill(release.cluster.get("Pod", leader))
    deadline = time.monotonic() + 20
    app.report(30)
    namespace.wait_for_replicas(NAME, 3, timeout=deadline - time.monotonic())

    assert release.leader() == standby
    assert app.generation == generation + 1, "the count changed more than once"
    eventually(lambda: len(release.pods("operator")) == 2)


def test_certificates_are_renewed_and_no_request_is_refused(release, namespace, busybox, real_node):
    addresses = [pod["status"]["podIP"] for pod in release.pods("operator")]
    seen = {address: set() for address in addresses}

    def renewed_twice():
        for address in addresses:
            seen[address].add(handshake(address, release.trusted()))
        return all(len(certificates) > 2 for certificates in seen.values())

    with admission_load(namespace, busybox):
        eventually(renewed_twice)


@pytest.mark.uninstalls
def test_policies_outlast_an_uninstall_and_hold_up_no_namespace(release, namespace, busybox):
    app = QueueApp(namespace, busybox, queue=20)
    app.wait_for(2)
    policies = identities(namespace)

    release.uninstall()

    assert identities(namespace) == policies
    assert namespace.replicas(NAME) == 2
    namespace.create(scaling_window("later", 1))
    namespace.delete("Namespace", namespace.name)
    eventually(lambda: namespace.find("Namespace", namespace.name) is None)
