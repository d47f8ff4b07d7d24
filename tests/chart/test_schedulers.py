"""Tests what the chart renders for its kube-schedulers. tests/e2e runs them."""

import pytest
import yaml

from tests.support.helm import CHART, helm, only, render, template

SHARDS = [
    {"name": "batch-a", "nodeLabels": {"shard": "1"}},
    {"name": "batch-b", "nodeLabels": {"shard": "2"}},
]


def test_there_are_none_by_default():
    assert not [body for body in render() if "scheduler" in body["metadata"]["name"]]


def test_each_has_its_own_name_lease_nodes_and_pods():
    objects = render({"scheduler": {"shards": SHARDS, "qps": 2_000_000}})
    selectors = []
    for shard in SHARDS:
        name = f"rheostat-scheduler-{shard['name']}"
        configuration = yaml.safe_load(only(objects, "ConfigMap", name)["data"]["configuration.yaml"])
        (profile,) = configuration["profiles"]
        assert profile["schedulerName"] == configuration["leaderElection"]["resourceName"] == shard["name"]
        assert configuration["clientConnection"]["qps"] == 2_000_000
        affinity = profile["pluginConfig"][0]["args"]["addedAffinity"]
        assert affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
            {
                "matchExpressions": [
                    {"key": "shard", "operator": "In", "values": [shard["nodeLabels"]["shard"]]}
                ]
            }
        ]
        selectors.append(only(objects, "Deployment", name)["spec"]["selector"])
    assert selectors[0] != selectors[1]


def test_the_image_follows_the_clusters_version():
    result = helm(
        "template", CHART, "--kube-version=v1.33.4-eks-1234", values={"scheduler": {"shards": SHARDS}}
    )
    assert 'kube-scheduler:v1.33.4"' in result.stdout


@pytest.mark.parametrize(
    ("shards", "named"),
    [
        ([{"name": "batch-a"}], "nodeLabels"),
        ([SHARDS[0], SHARDS[0]], "a name of its own"),
        ([SHARDS[0] | {"name": "kube-scheduler"}], "name"),
    ],
)
def test_a_shard_that_would_collide_is_refused(shards, named):
    result = template({"scheduler": {"shards": shards}}, check=False)
    assert result.returncode
    assert named in result.stderr
