"""`rheostat import` on kube-green's SleepInfos, and on KEDA's ScaledJobs and HTTPScaledObjects."""

from datetime import datetime

import pytest

from tests.support.importing import QUERY, compiled, decide, deployment, imported, manifest, trigger, whole

JOB = {
    "backoffLimit": 1,
    "template": {
        "spec": {
            "containers": [{"name": "a", "image": "b", "env": [{"name": "HOST", "value": "redis.shop:6379"}]}]
        }
    },
}


def sleep_info(**spec):
    spec = {"weekdays": "1-5", "sleepAt": "20:00", "wakeUpAt": "08:00", "timeZone": "Europe/Rome", **spec}
    return manifest("kube-green.com/v1alpha1", "SleepInfo", spec)


def scaled_job(*triggers, **spec):
    return manifest(
        "keda.sh/v1alpha1", "ScaledJob", {"jobTargetRef": JOB, "triggers": list(triggers), **spec}
    )


def http_scaled_object(**spec):
    spec = {
        "hosts": ["shop.example"],
        "scaleTargetRef": {"name": "web", "service": "web", "port": 80},
        **spec,
    }
    return manifest("http.keda.sh/v1alpha1", "HTTPScaledObject", spec)


@pytest.mark.parametrize(
    ("times", "awake", "asleep"),
    [
        ({}, ["05T08:00", "09T19:59"], ["05T07:59", "09T20:00", "10T12:00"]),
        ({"sleepAt": "01:00"}, ["06T00:30", "10T12:00", "12T00:59"], ["06T01:00", "12T07:59"]),
    ],
    ids=["office hours", "a sleep after midnight, which leaves the weekend awake"],
)
def test_a_sleep_info_is_awake_from_each_wake_to_the_next_sleep(times, awake, asleep):
    (window,) = whole(sleep_info(**times))
    for moment in awake + asleep:  # The 5th is a Monday.
        assert decide(window, 0, datetime.fromisoformat(f"2026-01-{moment}+01:00")) == (moment in awake), (
            moment
        )


def test_a_sleep_infos_exclusions_become_a_selector():
    excluded = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "gateway"},
        {"matchLabels": {"keep": "yes"}},
    ]
    (window,), lost, notes = imported(
        sleep_info(excludeRef=excluded, includeRef=[{"matchLabels": {"a": "b"}}])
    )
    selector = compiled(window).spec.targets.selector
    others = ({}, {"a": "b", "keep": "yes"}, {"a": "b", "rheostat.dev/stays-awake": "true"})
    assert (lost, selector.matches({"a": "b"}), any(map(selector.matches, others))) == ({}, True, False)
    assert "kubectl label deployment gateway -n shop rheostat.dev/stays-awake=true" in notes
    assert "CronJobs are suspended too" in notes


@pytest.mark.parametrize(
    ("given", "field"),
    [
        (sleep_info(wakeUpAt=None), "spec.wakeUpAt"),
        (sleep_info(sleepAt="*:00"), "spec.sleepAt"),
        (sleep_info(sleepAt=1200), "spec.sleepAt"),
        (sleep_info(weekdays="9"), "spec"),
        (sleep_info(suspendDeployments=False), "spec.suspendDeployments"),
        (sleep_info(patches=[{}]), "spec.patches"),
        (sleep_info(excludeRef=[{"name": "a; reboot"}]), "spec.excludeRef[0]"),
        (scaled_job(QUERY, scalingStrategy={"strategy": "custom"}), "spec.scalingStrategy.strategy"),
        (scaled_job(QUERY, jobTargetRef=[]), "spec.jobTargetRef"),
        (
            http_scaled_object(coldStartTimeoutFailoverRef={"service": "a"}),
            "spec.coldStartTimeoutFailoverRef",
        ),
    ],
)
def test_what_cannot_be_carried_over_is_named_and_the_policy_cannot_start(given, field):
    specs, lost, _ = imported(given)
    assert list(lost) == [field]
    assert not specs or specs[-1]["suspend"]


def test_a_scaled_job_becomes_a_template_and_a_policy():
    redis = trigger("redis", addressFromEnv="HOST", listName="render", listLength="2")
    template, source, window = whole(scaled_job(redis, maxReplicaCount=10, failedJobsHistoryLimit=3))
    assert (template["suspend"], template["failedJobsHistoryLimit"]) == (True, 3)
    assert template["jobTemplate"]["spec"]["template"]["spec"]["restartPolicy"] == "OnFailure"
    assert (source["redis"]["url"].startswith("redis://redis.shop:6379"), window["target"]["kind"]) == (
        True,
        "CronJob",
    )
    (name,) = (metric["name"] for metric in source["metrics"])
    assert [decide(window, 1, **{name: length}) for length in (0, 5, 99)] == [1, 3, 10]
    accurate = whole(scaled_job(redis, scalingStrategy={"strategy": "accurate"}))[-1]
    assert decide(accurate, 4, **{name: 2}) == 5


def test_an_http_scaled_object_gets_a_router_that_wakes_it():
    service = manifest(
        "v1", "Service", {"selector": {"tier": "front"}, "ports": [{"port": 80, "targetPort": 8080}]}
    )
    given = http_scaled_object(replicas={"max": 9}, scalingMetric={"concurrency": {"targetValue": 10}})
    routing, source, window = whole(given, service)
    assert routing["requests"] == {
        "selector": {"matchLabels": {"tier": "front"}},
        "port": 8080,
        "wake": "web",
    }
    assert source["router"] == {"dispatchPolicy": "web-router"}
    assert [decide(window, 0, waiting=waiting, inFlight=0, arrivals=0) for waiting in (0, 25)] == [0, 3]
    specs, _, notes = imported(
        http_scaled_object(scalingMetric={"requestRate": {"window": "30s"}}), deployment()
    )
    assert (specs[-1]["rules"][0]["window"], "port 80 is a guess" in notes) == ("30s", True)
