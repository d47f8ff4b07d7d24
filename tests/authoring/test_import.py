import json
from datetime import UTC, datetime

import pytest
import yaml
from typer.testing import CliRunner

from rheostat import cel
from rheostat.authoring.validation import load
from rheostat.cli import build
from rheostat.scaling.decision import TargetState, readings_of
from rheostat.scaling.scaler import Scaler

CPU = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}},
}
QUERY = {
    "type": "prometheus",
    "metadata": {"serverAddress": "http://prometheus:9090", "query": "sum(up)", "threshold": "10"},
}


def manifest(api_version, kind, spec, name="web"):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop"},
        "spec": spec,
    }


def hpa(*metrics, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    return manifest(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        {"scaleTargetRef": target, "maxReplicas": 50, "metrics": list(metrics), **spec},
    )


def scaled_object(*triggers, **spec):
    return manifest(
        "keda.sh/v1alpha1",
        "ScaledObject",
        {"scaleTargetRef": {"name": "web"}, "triggers": list(triggers), **spec},
    )


def cron(start, end):
    return {
        "type": "cron",
        "metadata": {"start": start, "end": end, "timezone": "Europe/Berlin", "desiredReplicas": "3"},
    }


def run(*manifests, flags=()):
    return CliRunner().invoke(
        build(), ["import", "-", *flags], input="\n---\n".join(map(json.dumps, manifests))
    )


def imported(*manifests):
    """The specs in order, what was lost by field, and the changes of meaning."""
    result = run(*manifests, flags=["--output=json"])
    report = json.loads(result.stdout)
    lost = {note["field"]: note["message"] for note in report["findings"] if not note["warning"]}
    assert result.exit_code == bool(lost)
    changes = "\n".join(note["message"] for note in report["findings"] if note["warning"])
    return [policy["spec"] for policy in report["policies"]], lost, changes


def decide(window, replicas, **metrics):
    body = manifest("rheostat.dev/v1alpha1", "ScalingWindow", window)
    now = datetime(2026, 1, 1, tzinfo=UTC)
    return (
        Scaler(load(body)[1])
        .decide(0, now, readings_of(metrics, 0), TargetState(replicas, replicas))
        .replicas
    )


def test_the_output_is_a_dry_run_that_validates_and_carries_its_notes():
    result = run(
        hpa(CPU), scaled_object(QUERY, cron("0 8 * * *", "0 18 * * *")) | {"metadata": {"name": "y"}}
    )
    assert "app=web is a guess" in result.stdout
    assert "KEDA reads an empty answer as 0" in result.stderr
    windows = [body for body in yaml.safe_load_all(result.stdout) if body["kind"] == "ScalingWindow"]
    assert [window["spec"]["dryRun"] for window in windows] == [True, True]
    checked = CliRunner().invoke(build(), ["validate", "--strict", "-"], input=result.stdout)
    assert checked.stdout == "policies: 4, errors: 0, warnings: 0\n"


def test_the_selector_comes_from_the_workload_if_that_is_given():
    selector = {"matchLabels": {"tier": "front"}}
    (source, window), lost, changes = imported(
        hpa(CPU), manifest("apps/v1", "Deployment", {"selector": selector})
    )
    assert (source["resources"]["selector"], lost, "guess" in changes) == (selector, {}, False)
    assert [decide(window, 4, cpuUtilization=used) for used in (2.6, 3.6, 30)] == [4, 6, 8]


def test_an_hpa_without_metrics_has_its_default_of_80_percent_cpu():
    assert decide(imported(hpa())[0][-1], 4, cpuUtilization=4.8) == 6


@pytest.mark.parametrize(
    ("target", "replicas"),
    [({"type": "AverageValue", "averageValue": "1500m"}, 4), ({"type": "Value", "value": 2}, 6)],
)
def test_external_metrics_keep_the_hpas_formulas(target, replicas):
    metric = {"type": "External", "external": {"metric": {"name": "queue_depth"}, "target": target}}
    assert decide(imported(hpa(metric))[0][-1], 2, queueDepth=6) == replicas


def test_whatever_is_left_behind_is_named_and_the_rest_converts():
    specs, lost, _ = imported(
        hpa({"type": "Pods", "pods": {}}, CPU, novelty=1, behavior={"scaleUp": {"other": 2}})
    )
    assert [rule["name"] for rule in specs[-1]["rules"]] == ["cpu"]
    assert set(lost) == {"spec.metrics[0]", "spec.novelty", "spec.behavior.scaleUp.other"}


def test_activation_and_cooldown_become_idle():
    trigger = QUERY | {"name": "open-orders", "metadata": QUERY["metadata"] | {"activationThreshold": "2.5"}}
    fallback = {"failureThreshold": 3, "replicas": 6}
    (_, window), lost, _ = imported(
        scaled_object(trigger, cooldownPeriod=60, pollingInterval=5, fallback=fallback)
    )
    assert lost == {}
    assert window["idle"] == {"when": "metrics.openOrders <= 2.5", "for": "60s"}
    assert window["fallback"] == {"after": "15s", "replicas": 6}
    assert [decide(window, 0, openOrders=orders) for orders in (2, 3, 35)] == [0, 1, 4]


def test_nothing_sleeps_if_a_trigger_that_could_wake_it_was_lost():
    (_, window), lost, _ = imported(scaled_object(QUERY, {"type": "kafka", "metadata": {"topic": "a"}}))
    assert ("idle" in window, window["minReplicas"]) == (False, 1)
    assert set(lost) == {"spec.triggers[1]", "spec.minReplicaCount"}


def test_cpu_and_memory_alone_never_reach_zero():
    cpu = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
    memory = {"type": "memory", "metadata": {"type": "AverageValue", "value": "1Gi"}}
    (_, window), lost, _ = imported(scaled_object(cpu, memory))
    assert (lost, "idle" in window) == ({}, False)
    assert decide(window, 2, cpuUtilization=1, memory=3 * 2**30) == 3


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (
            "0 8 * * 1-5",
            "30 18 * * 1-5",
            {"days": ["Mon", "Tue", "Wed", "Thu", "Fri"], "from": "08:00", "to": "18:30"},
        ),
        ("0 22 * * *", "0 6 * * *", {"from": "22:00", "to": "06:00"}),
        ("0 18 * * 5", "0 6 * * 1", {"cron": "0 18 * * 5", "duration": "60h"}),
        ("30 * * * *", "45 * * * *", {"cron": "30 * * * *", "duration": "15m"}),
    ],
)
def test_cron_pairs_become_schedules(start, end, expected):
    (window,), _, _ = imported(scaled_object(cron(start, end)))
    assert window["rules"][0]["schedule"] == expected | {"timeZone": "Europe/Berlin"}


@pytest.mark.parametrize(("location", "value"), [("a.items.1.n", 7), ("a.items.#", 2), ('a.b\\.c"d', 5)])
def test_value_locations_become_cel(location, value):
    settings = {"url": "http://api/stats", "valueLocation": location, "targetValue": "1"}
    (source, _), _, _ = imported(scaled_object({"type": "metrics-api", "metadata": settings}))
    body = {"a": {"items": [{"n": 1.0}, {"n": 7.0}], 'b.c"d': "5"}}
    assert cel.compile(source["metrics"][0]["value"], {"body": "dyn"}).evaluate({"body": body}) == value


def test_credentials_follow_their_trigger_authentication():
    trigger = QUERY | {"authenticationRef": {"name": "login"}}
    trigger["metadata"] = QUERY["metadata"] | {"authModes": "bearer", "customHeaders": "X-Scope-OrgID=shop"}
    secrets = {"secretTargetRef": [{"parameter": "bearerToken", "name": "prometheus", "key": "token"}]}
    login = manifest("keda.sh/v1alpha1", "TriggerAuthentication", secrets, "login")
    (source, _), lost, changes = imported(scaled_object(trigger), login)
    assert source["prometheus"]["auth"] == {
        "headers": [{"name": "X-Scope-OrgID", "value": "shop"}],
        "bearerToken": {"name": "prometheus", "key": "token"},
    }
    assert (lost, "rheostat.dev/use" in changes) == ({}, True)
    assert "spec.triggers[0].authenticationRef" in imported(scaled_object(trigger))[1]


@pytest.mark.parametrize(
    ("given", "field"),
    [
        (hpa(CPU) | {"apiVersion": "autoscaling/v1"}, "apiVersion"),
        (hpa(CPU, maxReplicas="many"), "spec.maxReplicas"),
        (hpa(CPU, minReplicas=60), "spec"),
        (hpa(CPU) | {"spec": []}, "spec"),
        (scaled_object(cron("0 22 * * 1-5", "0 6 * * 1-5")), "spec.triggers[0].metadata"),
        (scaled_object(cron("0 0 30 2 *", "0 6 * * *")), "spec.triggers[0].metadata"),
        (scaled_object(QUERY, advanced={"scalingModifiers": {}}), "spec.advanced.scalingModifiers"),
        (scaled_object(QUERY) | {"kind": "ScaledJob"}, "kind"),
    ],
)
def test_what_cannot_become_a_policy_says_why(given, field):
    specs, lost, _ = imported(given)
    assert (specs, field in lost) == ([], True)


def test_the_hpa_that_keda_made_is_not_imported_beside_its_scaled_object():
    made = hpa(CPU)
    made["metadata"] = {
        "name": "keda-hpa-web",
        "namespace": "shop",
        "ownerReferences": [{"kind": "ScaledObject", "name": "web"}],
    }
    specs, lost, _ = imported({"kind": "List", "items": [made, scaled_object(QUERY)]})
    assert (len(specs), lost) == (2, {})


def test_finding_nothing_is_a_failure():
    assert run({"kind": "Pod"}).exit_code == 1


def test_nothing_sleeps_if_a_setting_that_shapes_a_triggers_answer_was_lost():
    trigger = QUERY | {"metadata": QUERY["metadata"] | {"queryParameters": "tenant=shop"}}
    (_, window), lost, _ = imported(scaled_object(trigger))
    assert "idle" not in window
    assert set(lost) == {"spec.triggers[0].metadata.queryParameters", "spec.minReplicaCount"}


@pytest.mark.parametrize("name", ["memory", "cpu", "cpu-request", "resources", "if", "namespace"])
def test_a_triggers_name_clashes_with_no_built_in_one(name):
    cpu = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
    result = run(scaled_object(QUERY | {"name": name}, cpu))
    checked = CliRunner().invoke(build(), ["validate", "--strict", "-"], input=result.stdout)
    assert checked.stdout == "policies: 3, errors: 0, warnings: 0\n"


def test_an_empty_setting_is_one_that_was_left_out():
    empty = {"activationThreshold": "", "namespace": ""}
    trigger = QUERY | {"name": "", "metricType": "", "metadata": QUERY["metadata"] | empty}
    assert imported(scaled_object(trigger)) == imported(scaled_object(QUERY))
