"""ScalingWindows on the shared sandbox."""

import pytest

from rheostat.sandbox.client import ApiError
from tests.support.sources import source
from tests.support.waiting import consistently, eventually
from tests.support.windows import IDLE, LOAD, serving_dial, sleep_leases, window
from tests.support.workloads import configure, deployment, vllm_page

KIND = "ScalingWindow"
HPA = """
    apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: classic}
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: app}
      maxReplicas: 20
"""


@pytest.fixture
def dial(namespace):
    with serving_dial() as served:
        namespace.apply(served.source())
        yield served


def stays_at(namespace, count, name="app", seconds=1):
    consistently(lambda: namespace.replicas(name) == count, seconds)


def own_metric(namespace, metric):
    return namespace.metric(f"rheostat_scaling_{metric}", policy="app")


def test_the_pods_own_metrics_scale_them_up_and_to_zero(namespace):
    busy = vllm_page(queue=17, running=4)
    namespace.apply(
        deployment("app", metrics=vllm_page()),
        source("app", preset="vllm", interval="100ms"),
        window(
            sources=["app"],
            rules=[
                {"name": "busy", "window": "500ms", "replicas": "(metrics.queue + metrics.running) / 8.0"}
            ],
            idle={"when": "metrics.requests == 0 && metrics.running == 0", "for": "1h"},
            fallback={"after": "1s", "replicas": 1},
        ),
    )
    (pod,) = namespace.wait_for_pods("app=app", 1)
    configure(namespace, pod["metadata"]["name"], metrics=busy)
    namespace.wait_for_pods("app=app", 3)
    configure(namespace, pod["metadata"]["name"], metrics=vllm_page())
    namespace.patch(KIND, "app", {"spec": {"idle": {"for": "1s"}}})
    namespace.wait_for(KIND, "app", reason="Asleep")
    eventually(lambda: not namespace.list("Pod"))
    eventually(lambda: namespace.metric("rheostat_source_targets", source="app") == 0)
    stays_at(namespace, 0, seconds=2)
    assert own_metric(namespace, "asleep_replica_seconds_total") >= 2
    assert own_metric(namespace, "unknown") == 0


def test_status_events_and_metrics_say_why_and_then_stay_quiet(namespace, dial):
    dial.load = 2.5
    namespace.apply(deployment("app"), window(rules=[LOAD]))
    eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 3)
    policy = namespace.get(KIND, "app")
    decision = policy["status"]["lastDecision"]
    assert (decision["rule"], decision["inputs"]["metrics.load"]) == ("load", 2.5)
    assert not policy["metadata"].keys() & {"finalizers", "annotations"}
    (event,) = eventually(lambda: namespace.events("app", "Scaled"))
    assert event["message"].startswith(
        "scaled Deployment app from 1 to 3: rule load asks for 3 [metrics.load=2.5, "
    )
    assert own_metric(namespace, "desired_replicas") == own_metric(namespace, "current_replicas") == 3
    row = namespace.kubectl("get", "sw").stdout.splitlines()[1].split()
    assert row[:9] == ["app", "app", "1", "20", "3", "3", "load", "True", "Active"]

    dial.load = 2.9
    namespace.wait_for_scrapes("dial")
    consistently(lambda: namespace.get(KIND, "app") == policy, 1.5)
    namespace.delete(KIND, "app")
    eventually(lambda: own_metric(namespace, "desired_replicas") is None)


def test_an_unknown_metric_holds_the_count_and_says_so(namespace, dial):
    namespace.apply(deployment("app", 2), window(rules=[LOAD], minReplicas=0))
    assert "metrics.load" in namespace.wait_for(KIND, "app", status=False, reason="MetricsUnknown")["message"]
    stays_at(namespace, 2)
    namespace.patch(KIND, "app", {"spec": {"fallback": {"after": "1s", "replicas": 3}}})
    namespace.wait_for_replicas("app", 3)
    dial.load = 0
    namespace.wait_for_replicas("app", 0)
    namespace.wait_for(KIND, "app")


def test_the_order_of_applying_does_not_matter(namespace):
    with serving_dial(2) as dial:
        namespace.apply(window(rules=[{"name": "typo", "replicas": "metrics.laod"}]))
        namespace.wait_for(KIND, "app", "Reconciling", reason="TargetNotFound")
        namespace.apply(deployment("app"))
        namespace.wait_for(KIND, "app", "Reconciling", reason="SourceNotFound")
        namespace.apply(dial.source())
        assert (
            "did you mean load"
            in namespace.wait_for(KIND, "app", status=False, reason="UnknownMetric")["message"]
        )
        namespace.apply(window(rules=[LOAD]))
        namespace.wait_for_replicas("app", 2)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"rules": [{"name": "r", "replicas": "metrics.load / 4"}]}, r"spec.rules\[0\].replicas.*4\.0"),
        ({"rules": [LOAD], "maxReplicas": None}, "spec.maxReplicas.*required"),
        ({"rules": [LOAD], "minReplicas": 21}, "spec.minReplicas"),
        ({"rules": [LOAD, LOAD]}, "duplicate"),
        ({"rules": [{"name": "r"}]}, "give replicas, atMost or both"),
        ({"rules": [{**LOAD, "aggregate": "p100"}]}, r"spec.rules\[0\].aggregate"),
        ({"rules": [{**LOAD, "schedule": {"cron": "0 8 * * *"}}]}, "cron and duration go together"),
        ({"rules": [{**LOAD, "schedule": {"from": "08:00"}}]}, "from and to go together"),
        ({"rules": [{**LOAD, "schedule": {"days": ["Mon"], "timeZone": "CEST"}}]}, "schedule.timeZone"),
        ({"idle": {"when": "true", "follows": "other"}}, "spec.idle"),
        ({}, "spec.rules"),
    ],
)
def test_what_is_wrong_in_itself_is_refused_at_apply(cluster, spec, complaint):
    body = window(**spec)
    body["spec"] = {name: value for name, value in body["spec"].items() if value is not None}
    with pytest.raises(ApiError, match=f"(?is){complaint}"):
        cluster.create(body, dryRun="All")


def test_the_api_server_defaults_each_direction_of_behavior(cluster):
    behavior = {"scaleUp": {"tolerance": 0.05}, "scaleDown": {"tolerance": "100m"}}
    stored = cluster.create(window(rules=[LOAD], behavior=behavior), dryRun="All")["spec"]["behavior"]
    assert [stored[way]["stabilizationWindowSeconds"] for way in ("scaleUp", "scaleDown")] == [0, 300]


def test_it_sleeps_and_wakes_to_its_count_beside_an_hpa(namespace, dial):
    dial.load = 0
    namespace.apply(deployment("app", 2), HPA, window(idle=IDLE))
    namespace.wait_for_replicas("app", 0)
    (lease,) = sleep_leases(namespace)
    assert lease["metadata"]["annotations"] == {"rheostat.dev/format": "1", "rheostat.dev/replicas": "2"}
    assert (
        lease["metadata"]["ownerReferences"][0]["uid"]
        == namespace.get("Deployment", "app")["metadata"]["uid"]
    )
    dial.load = 9
    namespace.wait_for_replicas("app", 2)


def test_a_sleeper_wakes_when_its_policy_stops_acting_on_it(namespace, dial):
    dial.load = 0
    edits = {"suspended": {"suspend": True}, "dry": {"dryRun": True}, "moved": {"target": {"name": "other"}}}
    names = [*edits, "deleted"]
    for name in names:
        namespace.apply(deployment(name, 2), window(name, idle=IDLE))
    for name in names:
        namespace.wait_for_replicas(name, 0)
    for name, edit in edits.items():
        namespace.patch(KIND, name, {"spec": edit})
    namespace.delete(KIND, "deleted")
    for name in names:
        namespace.wait_for_replicas(name, 2)
    eventually(lambda: not sleep_leases(namespace))


def test_a_renewed_lease_is_work(namespace, dial):
    dial.load = 0
    namespace.apply(deployment("app"), window(idle=IDLE))
    namespace.wait_for_replicas("app", 0)
    renewal = {"renewTime": "2001-01-01T00:00:00.000000Z", "leaseDurationSeconds": 3}
    namespace.patch("Lease", sleep_leases(namespace)[0]["metadata"]["name"], {"spec": renewal})
    namespace.wait_for_replicas("app", 1)
    namespace.wait_for_replicas("app", 0)


def test_a_lease_of_a_later_format_is_left_alone(namespace, dial):
    dial.load = 0
    uid = namespace.apply(deployment("app"))["metadata"]["uid"]
    metadata = {
        "name": f"rheostat-sleep-{uid}",
        "labels": {"rheostat.dev/sleep": "true"},
        "annotations": {"rheostat.dev/format": "2", "rheostat.dev/replicas": "7"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "app", "uid": uid}],
    }
    lease = namespace.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
    namespace.apply(window(idle=IDLE))
    namespace.wait_for(KIND, "app", "Stalled", reason="NewerFormat")
    assert (namespace.replicas("app"), namespace.get("Lease", metadata["name"])) == (1, lease)


def test_namesakes_share_no_history(namespace, new_namespace, dial):
    def slowly(scoped):
        scoped.apply(deployment("app"), window(rules=[LOAD], behavior={}))

    dial.load = 3
    slowly(namespace)
    eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 3)
    dial.load = 1
    other = new_namespace()
    other.apply(dial.source())
    slowly(other)
    other.wait_for(KIND, "app")
    namespace.wait_for_scrapes("dial")
    assert (namespace.replicas("app"), other.replicas("app")) == (3, 1)

    namespace.delete("Deployment", "app")
    namespace.create(deployment("app", 1))
    eventually(lambda: namespace.status(KIND, "app")["currentReplicas"] == 1)
    namespace.scale("app", 4)
    namespace.wait_for_replicas("app", 1)  # Stabilization would stop at 3 if it knew of the old one.


def test_an_hpa_stalls_it_and_a_dry_run_rehearses_beside_one(namespace, dial):
    dial.load = 3
    namespace.apply(deployment("app"), HPA)
    namespace.apply(window(rules=[LOAD], dryRun=True))
    namespace.wait_for(KIND, "app", reason="DryRun")
    assert namespace.status(KIND, "app")["desiredReplicas"] == 3
    eventually(lambda: namespace.events("app", "WouldScale"))
    namespace.apply(window(rules=[LOAD]))
    assert "classic" in namespace.wait_for(KIND, "app", "Stalled", reason="Conflict")["message"]
    stays_at(namespace, 1)
    namespace.delete("HorizontalPodAutoscaler", "classic")
    namespace.wait_for_replicas("app", 3)


def test_the_older_of_two_policies_scales_until_it_goes(namespace):
    def fixed(name, count, **spec):
        return window(name, {"name": "app"}, sources=[], rules=[{"name": "n", "replicas": count}], **spec)

    namespace.apply(deployment("app"), fixed("rehearsal", 9, dryRun=True), fixed("older", 2))
    namespace.wait_for(KIND, "older", reason="Active")
    namespace.apply(fixed("newer", 3))
    namespace.wait_for(KIND, "newer", "Stalled", reason="Conflict")
    namespace.wait_for_replicas("app", 2)
    stays_at(namespace, 2)
    namespace.delete(KIND, "older")
    namespace.wait_for_replicas("app", 3)


def test_followers_move_as_one_and_are_never_stranded(namespace, dial):
    def all_at(*counts):
        eventually(lambda: tuple(namespace.replicas(name) for name in ("app", "db", "cache")) == counts)

    dial.load = 0
    namespace.apply(deployment("app"), deployment("db", 2), deployment("cache"))
    namespace.apply(window("cache", idle={"follows": "db"}), window("db", idle={"follows": "app"}))
    namespace.wait_for(KIND, "db", "Reconciling", reason="FollowedNotFound")
    namespace.apply(window(idle=IDLE))
    all_at(0, 0, 0)
    dial.load = 1
    all_at(1, 2, 1)
    dial.load = 0
    all_at(0, 0, 0)
    namespace.apply(window(idle={"follows": "cache"}))
    all_at(1, 2, 1)
    namespace.wait_for(KIND, "db", "Stalled", reason="FollowsInCircle")


def test_a_custom_resource_is_scaled_once_its_kind_exists(namespace, dial, request):
    group = f"{namespace.name}.example.com"
    target = {"apiVersion": f"{group}/v1", "kind": "Herd", "name": "app"}
    dial.load = 2
    namespace.apply(window(target=target, rules=[{"name": "r", "replicas": "metrics.load + readyReplicas"}]))
    namespace.wait_for(KIND, "app", status=False, reason="TargetNotFound")
    request.addfinalizer(lambda: namespace.discard("CustomResourceDefinition", f"herds.{group}"))
    namespace.create(f"""
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {{name: herds.{group}}}
        spec:
          group: {group}
          scope: Namespaced
          names: {{kind: Herd, plural: herds}}
          versions:
          - name: v1
            served: true
            storage: true
            schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}
            subresources:
              scale:
                specReplicasPath: .spec.size
                statusReplicasPath: .status.size
                labelSelectorPath: .status.pods
    """)
    herd = {"apiVersion": f"{group}/v1", "kind": "Herd", "metadata": {"name": "app"}}
    eventually(
        lambda: namespace.create(herd | {"spec": {"size": 1}, "status": {"pods": "app in (cow,ox),!x"}})
    )
    namespace.wait_for_replicas("app", 2, "Herd")
    namespace.apply(deployment("cow"))
    namespace.wait_for_replicas("app", 3, "Herd")

    dial.load = 0
    namespace.apply(window(target=target, idle=IDLE))
    namespace.wait_for_replicas("app", 0, "Herd")
    namespace.delete(KIND, "app")
    eventually(lambda: namespace.get("Herd", "app")["spec"]["size"] > 0)


def test_a_kind_without_scale_is_named(namespace):
    namespace.apply(window(target={"kind": "DaemonSet", "name": "app"}, rules=[LOAD]))
    namespace.wait_for(KIND, "app", status=False, reason="TargetNotScalable")
