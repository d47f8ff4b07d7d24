"""Tests what holds for every kind: admission, status, Events, and leaving users' objects unchanged."""

import json

import pytest
import urllib3

from tests.support.policies import fixed_count
from tests.support.waiting import consistently, eventually
from tests.support.workloads import deployment


def test_a_policy_gets_no_finalizer_or_annotation_and_then_no_more_writes(namespace):
    namespace.apply(deployment("web"), fixed_count("web", 2))
    namespace.wait_for_pods("app=web", 2)
    namespace.wait_for("ScalingWindow", "web")
    eventually(lambda: namespace.status("ScalingWindow", "web")["currentReplicas"] == 2)

    def is_left_alone():
        version = namespace.get("ScalingWindow", "web")["metadata"]["resourceVersion"]
        consistently(
            lambda: namespace.get("ScalingWindow", "web")["metadata"]["resourceVersion"] == version, 3
        )
        return True

    eventually(is_left_alone)
    metadata = namespace.get("ScalingWindow", "web")["metadata"]
    assert not metadata.keys() & {"finalizers", "annotations", "labels"}
    ours = [entry for entry in metadata["managedFields"] if entry.get("subresource") == "status"]
    assert [entry["manager"] for entry in ours] == ["rheostat"]


def test_a_status_that_someone_overwrites_is_put_back(namespace):
    namespace.apply(deployment("web"), fixed_count("web", 1))
    namespace.wait_for("ScalingWindow", "web")
    namespace.patch("ScalingWindow", "web", {"status": {"desiredReplicas": 99}}, subresource="status")
    eventually(lambda: namespace.status("ScalingWindow", "web")["desiredReplicas"] == 1)


def test_a_suspended_policy_does_nothing_until_it_is_resumed(namespace):
    namespace.apply(deployment("web"), fixed_count("web", 3, suspend=True))
    namespace.wait_for("ScalingWindow", "web", reason="Suspended")
    assert namespace.replicas("web") == 1
    namespace.apply(fixed_count("web", 3))
    namespace.wait_for_replicas("web", 3)


def test_a_change_of_health_is_one_event(namespace):
    namespace.apply(fixed_count("web", 1))
    reason = namespace.wait_for("ScalingWindow", "web", status=False)["reason"]
    eventually(lambda: namespace.events("web", reason))
    namespace.apply(fixed_count("web", 2))
    namespace.wait_for("ScalingWindow", "web", status=False, reason=reason)
    assert [(event["type"], event["count"]) for event in namespace.events("web", reason)] == [("Warning", 1)]


@pytest.mark.parametrize(
    ("replicas", "expected"),
    [
        ("metrics.queue / 4", ["^", "4.0"]),
        ("metrcs.queue", ["^", "metrics"]),
        ("'three'", ["string"]),
        ("1 +", ["^"]),
    ],
)
def test_kubectl_shows_the_field_and_the_cause_of_a_refusal(namespace, replicas, expected):
    refusal = namespace.kubectl(
        "apply", "-f", "-", stdin=json.dumps(fixed_count("web", replicas)), check=False
    )
    assert refusal.returncode == 1
    assert all(text in refusal.stderr for text in ["spec.rules[0].replicas", *expected]), refusal.stderr


def test_a_broken_variable_is_reported_once_at_its_own_field(namespace):
    policy = fixed_count("web", "variables.wanted", variables=[{"name": "wanted", "expression": "replicaz"}])
    refusal = namespace.kubectl("apply", "-f", "-", stdin=json.dumps(policy), check=False).stderr
    assert "spec.variables[0].expression" in refusal
    assert "spec.rules" not in refusal


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b"[]", 400), (b"[" * 100_000, 400), (b" " * 9_000_000, 413)],
    ids=["cut", "list", "deep", "large"],
)
def test_the_webhook_refuses_what_is_no_review(cluster, body, status):
    with urllib3.PoolManager(ca_certs=str(cluster.workspace.serving.authority)) as pool:
        assert (
            pool.request("POST", cluster.url("operator", "webhooks") + "/validate", body=body).status
            == status
        )


def test_logs_are_json_lines_and_the_leader_says_so(cluster):
    eventually(lambda: "rheostat_leader 1.0" in cluster.metrics("operator"))
    lines = [json.loads(line) for line in cluster.log().split("\n")[:-1]]
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    assert "started leading" in [line["message"] for line in lines]
