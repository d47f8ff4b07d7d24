"""Waking through Traefik, an ingress controller that follows EndpointSlices and so bypasses kube-proxy."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.traefik import Traefik
from tests.support.routing import service, sleeper
from tests.support.waiting import NOT_YET, eventually, repeating

# Each entry has a Service's port, and the way in which the Ingress refers to it.
PORTS = {
    "unnamed": ({"port": 80, "targetPort": "web"}, {"number": 80}),
    "named": ({"name": "http", "port": 80, "targetPort": 8080}, {"name": "http"}),
}
# The server keeps connections open, so that Traefik pools them. Its front page is the pod's name.
SERVER = """
cd /tmp && cp /etc/hostname index.html && touch healthz
exec python -m http.server --protocol HTTP/1.1 8080
"""


@pytest.fixture
def traefik(namespace, free_port, real_node):
    made = Traefik(namespace, free_port(), free_port())
    made.process.start()
    yield made
    made.process.kill()


def deployment(name, image):
    """Returns a Deployment at zero, with the probe and the preStop delay that docs/waking.md asks for."""
    container = {
        "name": "server",
        "image": image,
        "command": ["sh", "-c", SERVER],
        "ports": [{"name": "web", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": "web"}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
    }
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 5},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def ingress(name, port):
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": port}}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name},
        "spec": {"rules": [{"host": name, "http": {"paths": [path]}}]},
    }


def test_traefik_wakes_a_target_and_loses_no_request_in_a_cycle(traefik, namespace, release, image):
    routers = {pod["status"]["podIP"] for pod in release.pods("router")}

    def call_until(name, backends):
        """Sends requests until Traefik has exactly these backends. A failed request is not tried again."""

        def reached():
            try:
                traefik.get(name, "/")
            except NOT_YET as error:
                pytest.fail(str(error))
            return traefik.backends(name) == backends

        eventually(reached, f"the backends of {name} to be {backends}")

    def wake(name):
        """Wakes the target with one request, and returns its pod's IP once the routers have left."""
        answered_by = traefik.get(name, "/")
        pod = eventually(lambda: namespace.ready_pods(f"app={name}"))[0]
        assert answered_by == pod["metadata"]["name"]
        call_until(name, {pod["status"]["podIP"]})
        return pod["status"]["podIP"]

    def cycle(name):
        port, reference = PORTS[name]
        window = sleeper(name, wake={"healthPaths": ["/healthz"]})
        namespace.apply(deployment(name, image), service(name, [port]), ingress(name, reference), window)
        namespace.wait_for("ScalingWindow", name, reason="Asleep")
        eventually(lambda: traefik.backends(name) == routers)

        # Health checks wake nothing, so they can go on while the target falls asleep. All must succeed.
        with repeating(lambda: traefik.get(name, "/healthz")):
            assert not namespace.list("Pod", f"app={name}")
            address = wake(name)
            call_until(name, {address, *routers})  # The routers join again, because the target looks idle.
            namespace.wait_for_replicas(name, 0)
            eventually(lambda: traefik.backends(name) == routers)
            wake(name)

    with ThreadPoolExecutor() as threads:
        for outcome in [threads.submit(cycle, name) for name in PORTS]:
            outcome.result()
