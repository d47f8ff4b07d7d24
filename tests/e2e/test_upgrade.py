"""Tests an upgrade from the released baseline to two shards, and back to one, under load."""

import pytest

from rheostat.kube.layout import LABEL, Layout
from tests.e2e.admission_load import admission_load
from tests.e2e.agent_node import HOG
from tests.e2e.queue_app import QueueApp
from tests.e2e.servers import cluster_ip, deploy_servers, fetch
from tests.support.routing import policy
from tests.support.waiting import eventually, repeating


def stored(namespace):
    """Returns each policy's UID with its ports, and each Deployment's generation."""
    policies = [*namespace.list("ScalingWindow"), *namespace.list("DispatchPolicy")]
    return (
        {body["metadata"]["uid"]: body["status"].get("routerPorts") for body in policies},
        {body["metadata"]["name"]: body["metadata"]["generation"] for body in namespace.list("Deployment")},
    )


@pytest.mark.from_baseline
@pytest.mark.timeout(600)
def test_an_upgrade_under_load_loses_nothing(release, namespace, new_namespace, busybox, node):
    def wait_for_shard(shard):
        lease = ("Lease", "rheostat-operator")
        eventually(lambda: Layout.read(release.cluster.get(*lease)).writer_of(namespace.name) == shard)

    def is_capped():
        assert node.quota("hog/main") == 20_000

    namespace.label_namespace({LABEL: "1"})
    sleeping = deploy_servers(namespace, busybox, "web", idle={"when": "false"})
    deploy_servers(namespace, busybox, "model", idle={"when": "false"})
    namespace.apply(policy("routed", app="model", requests={"port": "web"}))
    namespace.scale("web", 2)
    node.run("hog", HOG, requests={"cpu": "10m"}, limits={"cpu": "1"})
    app = QueueApp(namespace, busybox, queue=20)
    namespace.wait_for_pods("app=web", 2)
    namespace.patch("ScalingWindow", "web", {"spec": {"idle": {"when": "true", "for": "500ms"}}})
    node.wait_until_running("hog")
    originals = node.settings("hog")
    node.allocate("hog", cpuLimit="0.2")
    app.wait_for(2)
    namespace.wait_for("ScalingWindow", "web", reason="Asleep")
    namespace.wait_for("ResourcePlugin", "hog")
    namespace.wait_for("DispatchPolicy", "routed", reason="Routing")
    routed = cluster_ip(namespace, "routed")
    eventually(lambda: fetch(routed) is None)
    before, old = stored(namespace), {pod["metadata"]["uid"] for pod in release.cluster.list("Pod")}

    with (
        admission_load(new_namespace(), busybox),
        repeating(lambda: fetch(routed), 0.1),
        repeating(is_capped, 0.1),
    ):
        release.install({"operator": {"shards": 2, "leaseDuration": "5s"}})
        eventually(lambda: not old & {pod["metadata"]["uid"] for pod in release.cluster.list("Pod")})
        wait_for_shard(1)
        assert stored(namespace) == before
        app.report(30)
        app.wait_for(3)
        before[1]["worker"] += 1
        release.install()
        wait_for_shard(0)

    assert stored(namespace) == before
    namespace.patch("ScalingWindow", "web", {"spec": {"idle": {"for": "1h"}}})
    fetch(sleeping)
    assert namespace.replicas("web") == 2
    namespace.delete("ResourcePlugin", "hog")
    eventually(lambda: node.settings("hog") == originals)
