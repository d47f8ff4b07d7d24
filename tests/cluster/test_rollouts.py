"""Scaling beside Kubernetes' own controllers: rollouts, quotas, the scheduler and people."""

import pytest

from rheostat.sandbox.client import ApiError
from tests.support import workloads
from tests.support.sources import source
from tests.support.waiting import consistently, eventually
from tests.support.windows import window
from tests.support.workloads import deployment, vllm_page

BUSY = {"name": "busy", "replicas": "metrics.running / 8.0"}
TEN = {"name": "ten", "replicas": "10"}


def measured(**spec):
    return source("app", preset="vllm", interval="200ms", staleAfter="5s", **spec)


def change_template(namespace, **settings):
    template = {"metadata": {"annotations": workloads.annotations(**settings)}}
    namespace.patch("Deployment", "app", {"spec": {"template": template}})


def message(namespace, reason):
    return namespace.wait_for("ScalingWindow", "app", status=False, reason=reason, timeout=120)["message"]


def gauge(namespace, name):
    return namespace.metric(f"rheostat_scaling_{name}", policy="app") == 1


def saturate(namespace, body):
    namespace.apply(body)
    namespace.wait_for_pods("app=app", 10)
    namespace.apply(measured(), window(sources=["app"], rules=[BUSY]))
    namespace.wait_for("ScalingWindow", "app", reason="Active")


def test_a_stuck_rollout_keeps_a_saturated_fleet_and_status_says_why(namespace):
    saturate(namespace, deployment("app", 10, metrics=vllm_page(running=8)))
    change_template(namespace, ready="false")
    assert "replicas that are not Ready count as the busiest pod" in message(namespace, "ScaleDownHeld")
    assert (namespace.events("app", "Scaled"), gauge(namespace, "held")) == ([], True)

    for pod in namespace.ready_pods("app=app"):
        try:
            workloads.configure(namespace, pod["metadata"]["name"], metrics=vllm_page())
        except ApiError as error:  # The count falls as the first pods go idle, so a later one may be gone.
            if error.status != 404:
                raise
    namespace.wait_for_replicas("app", 1)
    namespace.wait_for("ScalingWindow", "app", reason="Active")


def test_pods_that_are_finishing_their_work_keep_the_count_until_they_are_gone(namespace):
    body = deployment("app", 10, pre_stop=590, metrics=vllm_page(running=8))
    body["spec"]["template"]["spec"] |= {"terminationGracePeriodSeconds": 600}
    saturate(namespace, body)
    old = {pod["metadata"]["name"] for pod in namespace.list("Pod")}
    change_template(namespace, metrics=vllm_page())
    eventually(lambda: sum("deletionTimestamp" in pod["metadata"] for pod in namespace.list("Pod")) == 10)
    namespace.wait_for_pods("app=app", 10)
    namespace.wait_for_scrapes("app", 40)  # That is two rounds of the ten old and the ten new pods.
    consistently(lambda: namespace.replicas("app") == 10, 3)
    assert namespace.events("app", "Scaled") == []

    for name in old:
        workloads.configure(namespace, name, metrics=vllm_page())
    namespace.wait_for_replicas("app", 1)
    for pod in namespace.list("Pod"):
        namespace.discard("Pod", pod["metadata"]["name"], gracePeriodSeconds=0)


def test_a_hanging_pod_is_named_and_blocks_a_fall_until_it_is_tolerated(namespace):
    namespace.apply(deployment("app", 10, metrics=vllm_page()))
    hanging = namespace.wait_for_pods("app=app", 10)[0]["metadata"]["name"]
    workloads.configure(namespace, hanging, metrics_delay="1h")
    namespace.apply(measured(timeout="1s"))
    namespace.wait_for("MetricSource", "app", reason="Partial")
    namespace.apply(window(sources=["app"], rules=[BUSY], dryRun=True))
    namespace.wait_for("ScalingWindow", "app", reason="DryRun")
    consistently(lambda: namespace.status("ScalingWindow", "app")["desiredReplicas"] == 10, 1)

    namespace.apply(measured(timeout="1s", tolerateMissing="10%"))
    eventually(lambda: namespace.status("ScalingWindow", "app")["desiredReplicas"] == 1)
    namespace.wait_for("MetricSource", "app", reason="Partial")
    assert hanging in namespace.status("MetricSource", "app")["conditions"][0]["message"]


@pytest.mark.parametrize(
    ("kind", "saying"), [("Deployment", "exceeded quota: pods"), ("StatefulSet", "creates no more pods")]
)
def test_a_scale_up_that_a_quota_blocks_is_not_ready(namespace, kind, saying):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}}
    namespace.apply(quota | {"spec": {"hard": {"pods": "3"}}})
    eventually(lambda: namespace.status("ResourceQuota", "pods")["used"])
    namespace.apply(deployment("app") | {"kind": kind})
    namespace.apply(window(target={"kind": kind, "name": "app"}, sources=[], rules=[TEN]))
    assert saying in message(namespace, "ScaleUpBlocked")
    assert gauge(namespace, "blocked")

    namespace.apply(window(target={"kind": kind, "name": "app"}, sources=[], rules=[TEN], maxReplicas=3))
    namespace.wait_for("ScalingWindow", "app", reason="Active")


def test_pods_that_cannot_be_scheduled_are_reported_and_do_not_block_a_fall(namespace):
    body = deployment("app", 3, metrics=vllm_page(running=26)) | {"kind": "ReplicaSet"}
    namespace.apply(body)
    pods = namespace.wait_for_pods("app=app", 3)
    namespace.patch("ReplicaSet", "app", {"spec": {"template": {"spec": {"nodeSelector": {"gpu": "none"}}}}})
    namespace.apply(
        measured(), window(target={"kind": "ReplicaSet", "name": "app"}, sources=["app"], rules=[BUSY])
    )
    assert "a pod cannot be scheduled: 0/" in message(namespace, "ScaleUpBlocked")
    assert namespace.replicas("app", "ReplicaSet") == 10

    for pod in pods:
        workloads.configure(namespace, pod["metadata"]["name"], metrics=vllm_page())
    namespace.wait_for_replicas("app", 1, "ReplicaSet")


def test_a_rule_that_adds_one_takes_one_step_for_a_sample(namespace):
    namespace.apply(deployment("app"), deployment("other", metrics=vllm_page(queue=5)))
    namespace.wait_for_pods("app=other", 1)
    step = {"name": "step", "when": "metrics.queue > 0", "replicas": "replicas + 1.0"}
    namespace.apply(source("other", preset="vllm", interval="24h"), window(sources=["other"], rules=[step]))
    namespace.wait_for_pods("app=app", 2)
    eventually(lambda: namespace.status("ScalingWindow", "app")["currentReplicas"] == 2)
    consistently(lambda: namespace.replicas("app") == 2, 3)


def test_a_suspended_policy_shows_no_count_that_could_go_out_of_date(namespace):
    namespace.apply(deployment("app"), measured(), window(sources=[], rules=[TEN]))
    eventually(lambda: namespace.status("ScalingWindow", "app")["currentReplicas"] == 10)
    eventually(lambda: namespace.status("MetricSource", "app")["targets"])
    for kind in ("ScalingWindow", "MetricSource"):
        namespace.patch(kind, "app", {"spec": {"suspend": True}})
        namespace.wait_for(kind, "app", reason="Suspended")
        assert not namespace.status(kind, "app").keys() & {"currentReplicas", "desiredReplicas", "targets"}


def test_the_event_says_that_a_manual_change_was_overridden_and_how_to_pin(namespace):
    namespace.apply(deployment("app"), window(sources=[], rules=[{"name": "three", "replicas": "3"}]))
    [first] = eventually(lambda: namespace.events("app", "Scaled"))
    assert "manual" not in str(first)
    namespace.kubectl("scale", "deployment/app", "--replicas=7")
    advice = "this overrides a manual change from 3 to 7; to hold a count for a while, use `rheostat pin`"
    eventually(lambda: advice in str(namespace.events("app", "Scaled")))
    assert namespace.replicas("app") == 3


def test_the_crds_add_no_field_to_a_policy_that_the_first_release_would_refuse(namespace):
    """During an upgrade, that release's operators and routers must still read every policy."""
    stored = namespace.apply(source("app", preset="vllm"), dryRun="All")["spec"]
    assert stored.keys() <= {"pods", "preset", "metrics", "sets", "timeout", "suspend", "variables"}
    [rule] = namespace.apply(window(rules=[BUSY]), dryRun="All")["spec"]["rules"]
    assert rule.keys() == {"name", "replicas", "aggregate"}
