"""Tests what Helm renders, without a cluster."""

import json
import tomllib

import pytest
import typer.main
import yaml

from rheostat import cli
from rheostat.api import crd
from rheostat.kinds import KINDS
from tests.support.helm import CHART, container_arguments, helm, only, render, template

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())


def switched_on(values):
    """Returns values that set every `enabled` of the chart to true."""
    nested = {key: switched_on(value) for key, value in values.items() if isinstance(value, dict)}
    return {key: value for key, value in nested.items() if value} | (
        {"enabled": True} if "enabled" in values else {}
    )


EVERYTHING = switched_on(DEFAULTS) | {
    "watchNamespaces": ["shop", "123"],
    "operator": {"shards": 3, "reservedShards": [2]},
    "sources": {"allowAddresses": ["192.0.2.0/24"], "denyAddresses": ["::/0"]},
}


def pod_specs(objects):
    return [body["spec"]["template"]["spec"] for body in objects if "template" in body.get("spec", {})]


def test_the_router_is_told_its_containers_memory_limit():
    (container,) = only(render({}), "Deployment", "rheostat-router")["spec"]["template"]["spec"]["containers"]
    command = typer.main.get_command(cli.build()).commands["router"]
    (variable,) = [option.envvar for option in command.params if option.name == "memory_limit"]
    (source,) = [entry["valueFrom"] for entry in container["env"] if entry["name"] == variable]
    assert source["resourceFieldRef"] == {
        "containerName": container["name"],
        "resource": "limits.memory",
        "divisor": "1",
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_rendering_twice_gives_the_same_bytes_and_no_certificate(values):
    first = template(values).stdout
    assert first == template(values).stdout
    assert "caBundle" not in first
    assert "Secret" not in {body["kind"] for body in render(values)}
    helm("lint", "--strict", CHART, values=values)


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)


def test_the_crds_are_those_of_the_models():
    expected = [crd.definition(kind.model) for kind in KINDS.values()]
    rendered = [body for body in render() if body["kind"] == "CustomResourceDefinition"]
    assert {body["metadata"]["name"]: body["spec"] for body in rendered} == {
        body["metadata"]["name"]: json.loads(json.dumps(body["spec"])) for body in expected
    }, "run `make crds`"


def test_the_crds_can_be_left_out():
    assert "CustomResourceDefinition" not in {body["kind"] for body in render({"crds": {"install": False}})}


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_command_line_takes_every_containers_arguments(values):
    commands = typer.main.get_command(cli.build()).commands
    containers = [container for spec in pod_specs(render(values)) for container in spec["containers"]]
    assert containers
    for container in containers:
        name, *flags = container_arguments(container)
        assert commands[name].make_context(name, flags).params


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"operator": {"resources": {"limit": {}}}}, "limit"),
        ({"operator": {"leaseDuration": "15 seconds"}}, "leaseDuration"),
        ({"operator": {"hostPorts": {"webhook": 443}}}, "webhook"),
        ({"operator": {"hostNetwork": True, "hostPorts": {"webhook": 9000, "health": 9000}}}, "hostPorts"),
        ({"router": {"targetRefs": True}}, "targetRefs"),
        ({"watchNamespaces": "shop"}, "watchNamespaces"),
        ({"watchNamespaces": ["a,b"]}, "watchNamespaces"),
        ({"sources": {"cloudIdentityNamespaces": ["*"]}}, "cloudIdentityNamespaces"),
        ({"rbac": {"scalable": [{"apiGroup": "*", "resource": "rollouts"}]}}, "apiGroup"),
        ({"webhook": {"certManager": {"issuerRef": {"kind": "ClusterIssuer"}}}}, "issuerRef"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    result = template(values, check=False)
    assert result.returncode
    assert named in result.stderr


def test_no_section_of_the_values_takes_unknown_keys():
    def open_sections(schema, path):
        if "properties" in schema and schema.get("additionalProperties") is not False:
            yield path
        for key, part in schema.items():
            if isinstance(part, dict):
                yield from open_sections(part, f"{path}/{key}")

    assert not [*open_sections(json.loads((CHART / "values.schema.json").read_text()), "")]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"tag": "1.10"}, "registry.example:5000/rheostat:1.10"),
        (
            {"tag": "1.10", "digest": "sha256:" + "a" * 64},
            "registry.example:5000/rheostat@sha256:" + "a" * 64,
        ),
    ],
)
def test_every_pod_runs_the_chosen_image(image, expected):
    image = image | {"repository": "registry.example:5000/rheostat", "pullSecrets": ["pull"]}
    specs = pod_specs(render(EVERYTHING | {"image": image}))
    assert {container["image"] for spec in specs for container in spec["containers"]} == {expected}
    assert all(spec["imagePullSecrets"] == [{"name": "pull"}] for spec in specs)


def test_only_the_operator_and_the_router_get_the_cloud_identity_and_lend_it_to_listed_namespaces():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/rheostat"}
    lending = {"cloudIdentityNamespaces": ["shop", "123"], "serviceAccountAnnotations": role}
    before, after = render(EVERYTHING), render(EVERYTHING | {"sources": lending})
    accounts = [body["metadata"] for body in after if body["kind"] == "ServiceAccount"]
    annotated = {account["name"]: account["annotations"] for account in accounts if "annotations" in account}
    assert annotated == {"rheostat-operator": role, "rheostat-router": role}
    assert len(accounts) > len(annotated)
    commands = typer.main.get_command(cli.build()).commands
    for name in annotated:
        old, new = (only(objects, "Deployment", name)["spec"]["template"] for objects in (before, after))
        assert old["metadata"] != new["metadata"], "pods get an identity only when they are created"
        for pod, lent_to in ((old, ()), (new, ("shop", "123"))):
            command, *flags = container_arguments(pod["spec"]["containers"][0])
            options = commands[command].make_context(command, flags).params
            assert tuple(options["cloud_identity_namespaces"] or ()) == lent_to


def test_pod_labels_cannot_break_the_selector():
    labels = {"team": "platform", "app.kubernetes.io/name": "other"}
    spec = only(render({"operator": {"podLabels": labels}}), "Deployment", "rheostat-operator")["spec"]
    wanted = spec["selector"]["matchLabels"] | {"team": "platform"}
    assert wanted.items() <= spec["template"]["metadata"]["labels"].items()


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "internal"}])
def test_with_cert_manager_the_operator_serves_its_certificate_and_loses_the_rights_to_make_one(issuer):
    objects = render({"webhook": {"certManager": {"enabled": True, "issuerRef": issuer}}}, namespace="ops")
    certificate = only(objects, "Certificate", "rheostat-webhook")["spec"]
    pod = only(objects, "Deployment", "rheostat-operator")["spec"]["template"]["spec"]
    assert {"secretName": certificate["secretName"]} in [volume.get("secret") for volume in pod["volumes"]]
    assert (
        f"--cert-dir={pod['containers'][0]['volumeMounts'][-1]['mountPath']}" in pod["containers"][0]["args"]
    )
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
        configuration = only(objects, kind, "rheostat")
        annotations = configuration["metadata"]["annotations"]
        assert annotations["cert-manager.io/inject-ca-from"] == "ops/rheostat-webhook"
        service = configuration["webhooks"][0]["clientConfig"]["service"]
        assert certificate["dnsNames"] == ["{name}.{namespace}.svc".format(**service)]
    issuers = [body["metadata"]["name"] for body in objects if body["kind"] == "Issuer"]
    assert (certificate["issuerRef"] == issuer and not issuers) or certificate["issuerRef"]["name"] in issuers
    assert "webhookconfigurations" not in json.dumps([body.get("rules") for body in objects])


def test_the_service_monitor_reaches_the_health_port_of_every_role():
    objects = render(EVERYTHING | {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})
    monitor, service = (only(objects, kind, "rheostat-metrics") for kind in ("ServiceMonitor", "Service"))
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (port,) = service["spec"]["ports"]
    assert monitor["spec"]["endpoints"][0]["port"] == port["name"]
    for pod in (body["spec"]["template"] for body in objects if body["kind"] in ("Deployment", "DaemonSet")):
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert port["targetPort"] in [listed["name"] for listed in pod["spec"]["containers"][0]["ports"]]


def test_the_network_policy_narrows_each_port_to_its_callers():
    api_server, prometheus = (
        {"ipBlock": {"cidr": "192.0.2.0/28"}},
        {"podSelector": {"matchLabels": {"a": "b"}}},
    )
    values = {"networkPolicy": {"enabled": True, "apiServer": [api_server], "monitoring": [prometheus]}}
    rules = only(render(values), "NetworkPolicy", "rheostat-operator")["spec"]["ingress"]
    assert {rule["ports"][0]["port"]: rule["from"] for rule in rules} == {
        "webhook": [api_server],
        "health": [prometheus, api_server],
    }
    asks_for_load = only(render(values), "NetworkPolicy", "rheostat-router")["spec"]["ingress"][-1]
    roles = [
        peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for peer in asks_for_load["from"]
    ]
    assert (asks_for_load["ports"][0]["port"], roles) == ("health", ["operator", "router", "operator-shard"])


def test_each_shard_has_pods_of_its_own_and_only_the_first_gets_webhooks():
    objects = render(EVERYTHING)
    names = ["rheostat-operator", "rheostat-operator-1", "rheostat-operator-2"]
    pods = {name: only(objects, "Deployment", name)["spec"]["template"] for name in names}

    def selected(labels):
        return [name for name, pod in pods.items() if labels.items() <= pod["metadata"]["labels"].items()]

    for name in names:
        for kind in ("Deployment", "PodDisruptionBudget"):
            assert selected(only(objects, kind, name)["spec"]["selector"]["matchLabels"]) == [name]
    assert selected(only(objects, "Service", "rheostat-webhook")["spec"]["selector"]) == names[:1]
    flags = [
        [flag for flag in pod["spec"]["containers"][0]["args"] if "shard" in flag] for pod in pods.values()
    ]
    assert flags == [["--shards=3", "--reserved-shard=2"], ["--shard=1"], ["--shard=2"]]


@pytest.mark.parametrize("reserved", [[2], [0, 1]])
def test_reserved_shards_must_exist_and_leave_one(reserved):
    result = template({"operator": {"shards": 2, "reservedShards": reserved}}, check=False)
    assert "operator.reservedShards" in result.stderr
