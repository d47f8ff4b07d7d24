"""Tests pod dispatch through the real API server. Most tests use idle schedulers, which bind no pods."""

import json
import re
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from rheostat.sandbox.client import ApiError
from rheostat.sandbox.roles import NAMESPACE
from tests.support import workloads
from tests.support.dispatching import (
    ENABLED,
    TOKEN,
    IdleSchedulers,
    job,
    only,
    owned_by,
    pod,
    policy,
    scheduler_of,
    start,
)
from tests.support.waiting import eventually

KIND = "DispatchPolicy"


@pytest.fixture
def team(new_namespace):
    return new_namespace(ENABLED)


@pytest.fixture
def idle(team):
    with IdleSchedulers(team) as schedulers:
        yield schedulers


def loads(namespace, idle):
    """Returns the schedulers' loads from the operator's metrics, which are not delayed as status is."""
    page = namespace.metrics("operator")
    pattern = r'rheostat_dispatch_scheduler_load\{{.*scheduler="{}"\}} (\S+)'
    return [float(re.search(pattern.format(name), page)[1]) for name in idle.names]


def test_real_schedulers_bind_the_pods_that_they_are_given(team):
    start(team, policy())
    team.apply(workloads.deployment("work", 24))
    pods = team.wait_for_pods("app=work", 24)
    assert {item["spec"]["schedulerName"] for item in pods} == {"batch-a", "batch-b"}
    assert [target["live"] for target in team.status(KIND, "batch")["targets"]] == [True, True]


def test_a_burst_with_one_generate_name_is_spread_exactly(team, idle):
    start(team, policy(schedulers=idle.entries()))
    with ThreadPoolExecutor(8) as threads:
        chosen = Counter(threads.map(lambda _: scheduler_of(team, pod()), range(40)))
    assert chosen == dict.fromkeys(idle.names, 20)
    assert loads(team, idle) == [20, 20]
    eventually(lambda: [target["load"] for target in team.status(KIND, "batch")["targets"]] == [20, 20])
    team.kubectl("delete", "--raw", f"/api/v1/namespaces/{team}/pods")
    eventually(lambda: loads(team, idle) == [0, 0])


def test_only_pods_that_have_made_no_choice_are_touched(team, idle, new_namespace):
    start(team, policy(schedulers=idle.entries()[:1], pods={"match": "!('debug' in pod.metadata.labels)"}))
    annotated = team.create(pod(metadata={"annotations": {"mine": "kept"}}))
    assert set(annotated["metadata"]["annotations"]) == {"mine", TOKEN}
    assert scheduler_of(team, pod()) == idle.names[0]
    assert scheduler_of(team, pod(schedulerName="default-scheduler")) == idle.names[0]
    untouched = [
        team.create(pod(schedulerName="volcano")),
        team.create(pod(nodeName="elsewhere")),
        team.create(pod(labels={"debug": ""})),
        team.create(pod(metadata=owned_by("DaemonSet"))),
        new_namespace(ENABLED).create(pod()),
    ]
    assert [item["spec"]["schedulerName"] for item in untouched] == ["volcano"] + ["default-scheduler"] * 4
    assert not any(item["metadata"].get("annotations") for item in untouched)


def test_a_dry_run_reserves_nothing_and_a_refused_pods_reservation_expires(team, idle):
    start(team, policy(schedulers=idle.entries()))
    assert scheduler_of(team, pod(), dryRun="All") in idle.names
    assert loads(team, idle) == [0, 0]
    quota = {"hard": {"pods": "0"}}
    team.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": quota})
    team.patch("ResourceQuota", "none", {"status": quota | {"used": {"pods": "0"}}}, subresource="status")

    def refused():
        try:
            team.delete("Pod", team.create(pod())["metadata"]["name"])
        except ApiError as error:
            return "quota" in str(error)

    eventually(refused)
    eventually(lambda: sum(loads(team, idle)) == 1)
    eventually(lambda: loads(team, idle) == [0, 0])


def review(namespace, body):
    """Asks the webhook as the API server does, and returns its response."""
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": namespace.name}
    with urllib3.PoolManager(ca_certs=str(namespace.workspace.serving.authority), timeout=30) as pool:
        url = f"{namespace.url('operator', 'webhooks')}/dispatch"
        return pool.request("POST", url, json={"request": request | {"object": body}}).json()["response"]


def test_a_reinvocation_keeps_its_reservation(team, idle):
    start(team, policy(schedulers=idle.entries()))
    scheduler, annotations = (
        operation["value"] for operation in json.loads(b64decode(review(team, pod())["patch"]))
    )
    again = review(team, pod(metadata={"annotations": annotations}, schedulerName=scheduler))
    assert again == {"allowed": True, "uid": "1"}
    assert sum(loads(team, idle)) == 1


def test_a_pod_that_cannot_be_read_is_let_in(team, idle):
    start(team, policy(schedulers=idle.entries()))
    assert review(team, {"metadata": {"labels": 7}, "spec": []}) == {"allowed": True, "uid": "1"}


def test_a_copy_of_a_dispatched_pod_is_dispatched_and_counted_as_itself(team, idle):
    start(team, policy(schedulers=idle.entries()))
    original = team.create(pod("original"))
    marks, scheduler = original["metadata"]["annotations"], original["spec"]["schedulerName"]
    copy = team.create(pod("copy", metadata={"annotations": marks}, schedulerName=scheduler))
    assert {scheduler, copy["spec"]["schedulerName"]} == set(idle.names)
    assert copy["metadata"]["annotations"] != marks
    assert loads(team, idle) == [1, 1]


def test_someone_elses_gate_is_kept_and_means_no_load_until_it_lifts(team, idle):
    start(team, policy(schedulers=idle.entries(), filters=only(idle.names[0])))
    gates = [{"name": "example.com/quota"}]
    assert team.create(pod("gated", schedulingGates=gates))["spec"]["schedulingGates"] == gates
    # One watch delivers both pods in order, so the operator has seen the first once it counts the second.
    team.create(pod("witness", schedulerName=idle.names[1]))
    eventually(lambda: loads(team, idle) == [0, 1])
    team.delete("Pod", "witness")
    team.patch("Pod", "gated", {"spec": {"schedulingGates": None}})
    eventually(lambda: loads(team, idle) == [1, 0])
    tried = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    team.patch("Pod", "gated", {"status": {"conditions": [tried]}}, subresource="status")
    eventually(lambda: loads(team, idle) == [0, 0])


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (policy(schedulers=["a", {"name": "b", "lease": {"name": "a"}}]), r"spec.pods.schedulers\[1\].lease"),
        (policy(schedulers=["a", "a"]), "Duplicate"),
        (policy(schedulers=[]), "spec.pods.schedulers"),
        (policy(score="-target.laod"), r"(?s)spec.score.*\^.*load"),
    ],
)
def test_an_invalid_policy_is_refused_by_field(cluster, body, complaint):
    with pytest.raises(ApiError, match=complaint):
        cluster.create(body, dryRun="All")


def test_the_highest_priority_wins_until_it_is_suspended(team, idle):
    first, second = idle.entries()
    start(team, policy("a", [first]))
    start(team, policy("z", [second], priority=1))
    assert scheduler_of(team, pod()) == second["name"]
    start(team, policy("z", [second], priority=1, suspend=True), "Suspended")
    assert scheduler_of(team, pod()) == first["name"]
    team.delete(KIND, "a")
    eventually(lambda: scheduler_of(team, pod(), dryRun="All") == "default-scheduler")


def test_a_group_follows_a_member_from_before_the_policy_and_a_split_is_reported(team, idle):
    a, b = idle.names
    start(team, policy(schedulers=idle.entries(), filters=only(a)))
    team.create(pod(labels={"job": "x"}, schedulerName=b, nodeName="sandbox"))
    by_job = {"group": "pod.metadata.labels[?'job'].orValue('')"}
    start(team, policy(schedulers=idle.entries(), filters=only(a), pods=by_job))
    assert [scheduler_of(team, pod(labels={"job": job})) for job in "xxy"] == [b, b, a]
    team.create(pod(labels={"job": "x"}, schedulerName=a))
    (event,) = eventually(lambda: team.events("batch", "GroupSplit"))
    assert f"group x in {team} is split between {a} and {b}" in event["message"]
    eventually(lambda: team.status(KIND, "batch")["splitGroups"] == 1)


def test_a_failing_rule_leaves_the_pod_as_it_is_and_is_reported(team, idle):
    start(team, policy(schedulers=idle.entries(), score="double(pod.metadata.labels.weight)"))
    created = team.kubectl("create", "-f-", "-ojsonpath={.spec.schedulerName}", stdin=json.dumps(pod("odd")))
    assert created.stdout == "default-scheduler"
    assert "the score failed" in created.stderr
    assert scheduler_of(team, pod(labels={"weight": "1"})) in idle.names
    assert "weight" in team.wait_for(KIND, "batch", status=False, reason="RuleFailed")["message"]
    eventually(lambda: any("odd" in event["message"] for event in team.events("batch", "RuleFailed")))


def test_a_dry_run_policy_only_reports(team, idle):
    start(team, policy(schedulers=idle.entries(), filters=only(idle.names[1]), dryRun=True), "DryRun")
    created = team.create(pod("trial"))
    assert created["spec"]["schedulerName"] == "default-scheduler"
    assert "annotations" not in created["metadata"]
    (event,) = eventually(lambda: team.events("batch", "WouldDispatch"))
    assert f"trial would go to {idle.names[1]}" in event["message"]
    assert loads(team, idle) == [0, 0]


def test_a_policy_waits_for_its_namespaces_label_and_for_a_live_scheduler(namespace):
    schedulers = IdleSchedulers(namespace)
    namespace.apply(policy(schedulers=schedulers.entries()))
    namespace.wait_for(KIND, "batch", status=False, reason="NamespaceNotEnabled")
    namespace.label_namespace(ENABLED)
    assert (
        "does not exist"
        in namespace.wait_for(KIND, "batch", status=False, reason="NoLiveScheduler")["message"]
    )
    assert scheduler_of(namespace, pod()) == "default-scheduler"
    with schedulers:
        eventually(lambda: scheduler_of(namespace, pod(), dryRun="All") in schedulers.names)


def test_only_rheostats_namespace_may_select_others(team, idle, new_namespace, cluster):
    chosen = new_namespace(ENABLED | {"for": team.name})
    wide = policy(team.name, idle.entries(), pods={"namespaceSelector": {"matchLabels": {"for": team.name}}})
    team.apply(wide)
    team.wait_for(KIND, team.name, "Stalled", reason="NamespaceSelectorNotAllowed")
    assert scheduler_of(chosen, pod()) == "default-scheduler"
    home = cluster.within(NAMESPACE)
    try:
        start(home, wide)
        assert scheduler_of(chosen, pod()) in idle.names
        assert scheduler_of(team, pod()) == "default-scheduler"
    finally:
        home.discard(KIND, team.name)


def test_a_policy_learns_nothing_from_another_teams_lease(team, idle, new_namespace):
    other = new_namespace(ENABLED)
    start(other, policy())
    other.apply(policy(schedulers=idle.entries()))
    other.wait_for(KIND, "batch", "Stalled", reason="LeaseNotAllowed")
    assert "targets" not in other.status(KIND, "batch")
    assert scheduler_of(other, pod()) == "default-scheduler"


def test_a_scheduler_has_the_metrics_of_the_pod_that_holds_its_lease(team, idle):
    a, b = idle.names
    for name, queue in (("one", 9), ("two", 1)):
        page = workloads.vllm_page(queue=queue)
        team.create(workloads.pod(name, {"app": "scheduler"}, {"nodeName": "sandbox"}, metrics=page))
    idle.holders |= {a: "one_1", b: "two_1"}
    team.apply(policy(schedulers=idle.entries(), sources=["load"], score="-target.metrics.queue"))
    team.wait_for(KIND, "batch", status=False, reason="SourceNotFound")
    team.apply("""
        apiVersion: rheostat.dev/v1alpha1
        kind: MetricSource
        metadata: {name: load}
        spec: {interval: 200ms, preset: vllm, pods: {selector: {matchLabels: {app: scheduler}}, port: 8000}}
    """)

    def choices():
        return {scheduler_of(team, pod(), dryRun="All") for _ in range(20)}

    eventually(lambda: choices() == {b})
    idle.holders[b] = "unmeasured_1"
    eventually(lambda: choices() == {a})


def test_rescue_deletes_only_the_policys_own_pods_that_will_be_made_again(team, idle, new_namespace):
    a, b = idle.names
    start(
        team, policy(schedulers=idle.entries(), filters=only(a, soft=True), pods={"rescue": {"after": "0s"}})
    )
    stranger = new_namespace(ENABLED)
    stranger.apply(workloads.deployment("stranger", spec={"schedulerName": a}))
    team.apply(
        workloads.deployment("web", 2),
        workloads.deployment("db") | {"kind": "StatefulSet"},
        workloads.deployment("pinned", spec={"schedulerName": a}),
        job("job"),
        pod("bare", {"app": "bare"}),
    )
    eventually(lambda: len(team.list("Pod")) == 6 and stranger.list("Pod"))

    def spared():
        return {
            item["metadata"]["uid"] for item in team.list("Pod", "app notin (web,db)") + stranger.list("Pod")
        }

    before = spared()
    idle.stop(a)
    eventually(
        lambda: [item["spec"]["schedulerName"] for item in team.list("Pod", "app in (web,db)")] == [b] * 3
    )
    eventually(lambda: team.status(KIND, "batch")["strandedPods"] == 3)
    eventually(lambda: team.events("batch", "PodsStranded") and team.events("batch", "Rescued"))
    team.wait_for(KIND, "batch", reason="SchedulerDown")
    assert spared() == before


def test_a_pod_that_asks_for_an_absurd_amount_harms_no_other(new_namespace):
    namespace = new_namespace(ENABLED)
    absurd = pod("absurd", nodeName="elsewhere")
    absurd["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1e1002"}}
    namespace.create(absurd)
    with IdleSchedulers(namespace) as schedulers:
        for name in schedulers.names:  # The second is an edit, which has the namespace's pods read again.
            rules = {"pods": {"match": "pod.metadata.name != ''"}, "filters": only(name)}
            start(namespace, policy(schedulers=schedulers.entries(), **rules))
            assert scheduler_of(namespace, pod(name)) == name
