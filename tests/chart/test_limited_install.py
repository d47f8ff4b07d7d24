"""With `watchNamespaces`, the chart's rights are enough inside those namespaces and reach no other."""

import json

import pytest
import yaml

from rheostat.sandbox import roles
from tests.support.helm import CHART, NAMESPACE, allowed, helm, only, render
from tests.support.policies import fixed_count
from tests.support.private import private_sandbox
from tests.support.waiting import consistently, eventually
from tests.support.workloads import deployment, vllm_page

pytestmark = pytest.mark.xdist_group("chart-limited")

VALUES = {
    "watchNamespaces": ["shop"],
    "crds": {"install": False},
    "rbac": {"scalable": [{"apiGroup": "argoproj.io", "resource": "rollouts"}], "readSecrets": False},
    "operator": {"replicas": 0},
}
OPERATOR = f"system:serviceaccount:{NAMESPACE}:rheostat-operator"

POLICIES = """
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata: {name: web}
spec:
  interval: 200ms
  pods: {selector: {matchLabels: {app: web}}, port: 8000}
  preset: vllm
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata: {name: web}
spec:
  target: {name: web}
  sources: [web]
  maxReplicas: 3
  rules: [{name: queue, replicas: metrics.queue}]
---
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata: {name: batch}
spec:
  pods:
    selector: {matchLabels: {tier: batch}}
    schedulers: [{name: default-scheduler}]
"""


@pytest.fixture(scope="module")
def sandbox():
    with private_sandbox(roles=[], schedulers=["default-scheduler"]) as sandbox:
        for name in ("shop", "other"):
            sandbox.cluster.kubectl("create", "namespace", name)
        install = ("install", "rheostat", CHART, f"--namespace={NAMESPACE}")
        helm(*install, values=VALUES, environment=sandbox.cluster.environment)
        yield sandbox


def start_operator(sandbox, folder, *flags):
    """Starts an operator outside the cluster, but with the chart's arguments and ServiceAccount."""
    config = yaml.safe_load(sandbox.cluster.kubeconfig.read_text())
    token = sandbox.cluster.within(NAMESPACE).kubectl("create", "token", "rheostat-operator").stdout
    config["users"][0]["user"] = {"token": token.strip()}
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    pod = only(render(VALUES), "Deployment", "rheostat-operator")["spec"]["template"]["spec"]
    name = "operator-with-flags" if flags else "operator"
    operator = roles.role("operator", name, sandbox.workspace, sandbox.reservations)
    operator.command = [word for word in operator.command if not word.startswith("--cert-dir")]
    operator.command += [*pod["containers"][0]["args"][1:], *flags]
    operator.environment["KUBECONFIG"] = str(folder / "kubeconfig")
    sandbox.launch(operator).wait_until_ready()
    return operator


def refusals(cluster):
    lines = cluster.request("GET", "/metrics").splitlines()
    return [
        line for line in lines if line.startswith("authorization_attempts_total") and "allowed" not in line
    ]


def test_the_operator_works_in_its_namespaces_and_is_refused_nothing(sandbox, tmp_path):
    shop, other = sandbox.cluster.within("shop"), sandbox.cluster.within("other")
    for namespace in (other, shop):
        namespace.apply(deployment("web", 1, metrics=vllm_page(queue=5)), POLICIES)
    shop.label_namespace({"rheostat.dev/dispatch": "enabled"})
    before = refusals(shop)

    operator = start_operator(sandbox, tmp_path)

    shop.wait_for_replicas("web", 3)
    for kind, name in (("MetricSource", "web"), ("ScalingWindow", "web"), ("DispatchPolicy", "batch")):
        shop.wait_for(kind, name)
    eventually(lambda: "caBundle" in str(shop.get("MutatingWebhookConfiguration", "rheostat")))
    consistently(lambda: other.replicas("web") == 1, 1)
    assert "conditions" not in other.status("ScalingWindow", "web")
    assert refusals(shop) == before, shop.log()
    operator.stop()


def test_a_watched_namespace_that_is_gone_stops_no_other_and_is_taken_up_when_it_is_back(sandbox, tmp_path):
    shop = sandbox.cluster.within("shop")
    shop.apply(deployment("api"), fixed_count("api", 2))
    flags = ("--watch-namespace=gone", "--lease-duration=4s", "--shutdown-delay=0s")
    operator = start_operator(sandbox, tmp_path, *flags)
    shop.wait_for_replicas("api", 2)
    assert "leaving out namespace gone" in operator.log.read_text()

    sandbox.cluster.kubectl("create", "namespace", "gone")
    for kind in ("Role", "RoleBinding"):
        body = only(render(VALUES | {"watchNamespaces": []}), f"Cluster{kind}", "rheostat-operator")
        sandbox.cluster.within("gone").create(json.loads(json.dumps(body).replace('"ClusterRole', '"Role')))
    eventually(lambda: not operator.running)
    assert operator.exit_code == 0
    assert "exiting to start again" in operator.log.read_text()


@pytest.mark.parametrize(
    ("verb", "resource"),
    [
        ("list", "/pods"),
        ("delete", "/pods"),
        ("create", "/services"),
        ("update", "apps/deployments/scale"),
        ("update", "argoproj.io/rollouts/scale"),
        ("create", "discovery.k8s.io/endpointslices"),
        ("list", "rheostat.dev/scalingwindows"),
    ],
)
def test_a_right_stops_at_the_watched_namespaces(sandbox, verb, resource):
    where = [
        name for name in ("shop", "other", "") if allowed(sandbox.cluster, OPERATOR, verb, resource, name)
    ]
    assert where == ["shop"]


@pytest.mark.parametrize(
    ("verb", "resource", "namespace"),
    [
        ("get", "/secrets", "shop"),
        ("list", "/secrets", NAMESPACE),
        ("create", "/pods", "shop"),
        ("patch", "apps/deployments", "shop"),
        ("patch", "rheostat.dev/scalingwindows", "shop"),
        ("list", "/nodes", ""),
        ("patch", "admissionregistration.k8s.io/mutatingwebhookconfigurations", ""),
        ("patch", "coordination.k8s.io/leases", "kube-system"),
    ],
)
def test_the_operator_lacks_what_it_does_not_need(sandbox, verb, resource, namespace):
    assert not allowed(sandbox.cluster, OPERATOR, verb, resource, namespace, name="another")
