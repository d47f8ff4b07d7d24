"""Environments on a cluster: the order of sleep and wake, and that every member gets back what it had."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import routing
from tests.support.environments import DB, cron_job, environment, member, revisions
from tests.support.status import condition
from tests.support.users import User
from tests.support.waiting import eventually
from tests.support.windows import IDLE, LOAD, serving_dial, window

KIND = "ScalingWindow"
BY_DIAL = {"sources": ["dial"], "idle": IDLE}
AWAKE = {"db": 1, "web": 2, "api": 1, "off": 0, "report": False, "paused": True}
ASLEEP = {"db": 0, "web": 0, "api": 0, "off": 0, "report": True, "paused": True}


@pytest.fixture
def dial():
    with serving_dial(0) as dial:
        yield dial


def deploy(namespace, **db_settings):
    headless = routing.service("db")
    headless["spec"]["clusterIP"] = "None"
    namespace.apply(
        member("db", 1, DB, "StatefulSet", **({"start_delay": "1s"} | db_settings)),
        *(member(name, AWAKE[name]) for name in ("web", "api", "off")),
        cron_job("report"),
        cron_job("paused", suspend=True),
        *(routing.service("web"), routing.service("api"), headless),
    )


def counts(namespace):
    bodies = [body for kind in ("Deployment", "StatefulSet", "CronJob") for body in namespace.list(kind)]
    return {
        body["metadata"]["name"]: body["spec"].get("replicas", body["spec"].get("suspend")) for body in bodies
    }


def wait_until(namespace, expected):
    def reached():
        assert counts(namespace) == expected
        return True

    eventually(reached)


def first(changes, name, test):
    """Returns the position of the first change of the object with that name that passes the test."""
    bodies = (change["object"] for change in changes)
    found = [at for at, body in enumerate(bodies) if body["metadata"]["name"] == name and test(body)]
    assert found, f"{name} has had no such change"
    return found[0]


def assert_woke_in_order(changes):
    ready = first(changes, "db-0", lambda pod: (condition(pod) or {}).get("status") == "True")
    assert all(ready < first(changes, name, lambda body: body["spec"]["replicas"]) for name in ("web", "api"))


def test_it_sleeps_in_reverse_order_and_a_call_to_either_service_wakes_it_in_order(namespace):
    deploy(namespace)
    last = {pod["metadata"]["name"] for pod in namespace.wait_for_pods("", 4)} - {"db-0"}
    changes = revisions(namespace, "StatefulSet", "Deployment", "CronJob", "Pod")
    namespace.apply(environment(idle={"for": "1s"}, wake={"services": {}}))
    namespace.wait_for(KIND, "env", reason="Asleep")
    assert counts(namespace) == ASLEEP
    asleep = changes()
    last_pod_gone = max(
        first(asleep, name, lambda pod: pod["status"]["phase"] == "Succeeded") for name in last
    )
    assert first(asleep, "report", lambda body: body["spec"]["suspend"]) < first(
        asleep, "web", lambda body: not body["spec"]["replicas"]
    )
    assert last_pod_gone < first(asleep, "db", lambda body: not body["spec"]["replicas"])
    status = namespace.status(KIND, "env")
    assert status["servicesLeftOut"] == {"db": "it is headless, so callers dial the pods themselves"}

    for name in ("web", "api"):
        namespace.wait_for(KIND, "env", reason="Asleep")
        eventually(lambda: not namespace.list("Pod"))
        changes = revisions(namespace, "Deployment", "Pod")
        assert routing.call(status["addresses"]["services"][name]).headers["X-Sandbox-Pod"].startswith(name)
        assert_woke_in_order(changes())
    namespace.wait_for(KIND, "env", reason="Asleep")
    namespace.delete(KIND, "env")
    wait_until(namespace, AWAKE)
    eventually(lambda: not namespace.list("Lease"))


def test_a_member_that_leaves_is_restored_and_one_that_comes_or_is_scaled_wakes_the_rest(namespace, dial):
    deploy(namespace)
    selector = {"matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]}
    namespace.apply(dial.source(), environment(targets={"selector": selector}, **BY_DIAL))
    wait_until(namespace, ASLEEP)
    namespace.kubectl("label", "deployment/web", "cronjob/report", "free=yes")
    wait_until(namespace, ASLEEP | {"web": 2, "report": False})
    assert namespace.wait_for(KIND, "env", reason="Asleep")

    for disturb in (lambda: namespace.scale("off", 3), lambda: namespace.apply(member("new", 2))):
        namespace.wait_for_replicas("db", 0, "StatefulSet")
        changes = revisions(namespace, "Deployment")
        disturb()
        eventually(lambda changes=changes: first(changes(), "api", lambda body: body["spec"]["replicas"]) + 1)
    namespace.wait_for(KIND, "env", reason="Asleep")
    namespace.patch(KIND, "env", {"spec": {"suspend": True}})
    wait_until(namespace, AWAKE | {"off": 3, "new": 2})


def test_a_group_that_is_never_ready_is_reported_and_does_not_strand_the_rest(namespace, dial):
    deploy(namespace, ready="false")
    namespace.apply(dial.source(), environment(targets={"groupTimeout": "2s"}, **BY_DIAL))
    namespace.wait_for(KIND, "env", reason="Asleep")
    dial.load = 1
    assert (
        "StatefulSet db was not"
        in namespace.wait_for(KIND, "env", status=False, reason="GroupNotReady")["message"]
    )
    wait_until(namespace, AWAKE)
    namespace.kubectl("annotate", "--overwrite", "pod/db-0", "sandbox.rheostat.dev/ready=true")
    namespace.wait_for(KIND, "env", reason="Active")


def test_a_members_own_policy_sets_the_count_while_awake_and_a_second_environment_conflicts(namespace, dial):
    dial.load = 3
    namespace.apply(
        member("app"), member("db", 1, DB), dial.source(), window(rules=[LOAD]), environment(**BY_DIAL)
    )
    namespace.wait_for_replicas("app", 3)
    namespace.wait_for(KIND, "env")
    namespace.apply(environment("rival", **BY_DIAL))
    namespace.wait_for(KIND, "rival", status=False, reason="Conflict")
    dial.load = 0
    namespace.wait_for(KIND, "app", reason="Asleep")
    namespace.wait_for(KIND, "env", reason="Asleep")
    namespace.wait_for_scrapes("dial", 15)
    assert counts(namespace) == {"app": 0, "db": 0}
    until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    pin = json.dumps({"replicas": 2, "until": until, "reason": "a member's pin keeps its environment awake"})
    namespace.kubectl("annotate", "sw/app", f"rheostat.dev/pin={pin}")
    namespace.wait_for(KIND, "env", reason="Active")
    namespace.wait_for_scrapes("dial", 25)
    assert counts(namespace) == {"app": 2, "db": 1}
    namespace.kubectl("annotate", "sw/app", "rheostat.dev/pin-")
    wait_until(namespace, {"app": 0, "db": 0})
    dial.load = 5
    wait_until(namespace, {"app": 5, "db": 1})


def test_pins_history_and_savings_work_on_an_environment(namespace, dial, tmp_path):
    editor = User(namespace, "edit", tmp_path)
    deploy(namespace)
    namespace.apply(dial.source(), environment(**BY_DIAL))
    namespace.wait_for(KIND, "env", reason="Asleep")
    assert "beforeSleep" in str(editor.json("explain", "sw/env")["tables"]["Members"])
    editor.run("wake", "--for=1h", "--timeout=60s")
    wait_until(namespace, AWAKE)
    dial.load = 1
    editor.run("pin", "sw/env", 0, "--for=1h", "--reason=night", "--timeout=60s")
    wait_until(namespace, ASLEEP)
    namespace.scale("web", 5)
    wait_until(namespace, ASLEEP)
    steps = eventually(lambda: (found := editor.json("history", "sw/env")["changes"])[4:] and found)
    assert [(step["from"], step["to"]) for step in steps] == [(4, 0), (0, 4), (4, 0), (0, 7), (7, 0)]
    saved = [editor.json("savings")["total"]["replicaHours"]["saved"] for _ in range(2)]
    assert 0 < saved[0] < saved[1]
    editor.run("unpin", "sw/env")
    wait_until(namespace, AWAKE | {"web": 5})


def test_with_no_operator_a_router_wakes_in_order_and_wake_all_restores(new_sandbox):
    sandbox = new_sandbox(schedulers=["default-scheduler"])
    called, quiet = sandbox.cluster.new_namespace(), sandbox.cluster.new_namespace()
    for namespace in (called, quiet):
        deploy(namespace)
    quiet.apply(member("set", 2, {"extra": "yes"}, "ReplicaSet"))
    called.apply(environment(idle={"for": "1s"}, wake={"services": {}}))
    sets = {
        "kinds": [{"apiVersion": "apps/v1", "kind": "ReplicaSet"}],
        "selector": {"matchLabels": {"extra": "yes"}},
    }
    quiet.apply(environment("sets", targets=sets, idle={"when": "true", "for": "1s"}))
    quiet.apply(environment(idle={"when": "true", "for": "1s"}))
    for namespace, name in ((called, "env"), (quiet, "env"), (quiet, "sets")):
        namespace.wait_for(KIND, name, reason="Asleep")
    eventually(lambda: not called.list("Pod"))
    assert quiet.replicas("set", "ReplicaSet") == 0
    sandbox["operator"].kill()

    changes = revisions(called, "Deployment", "Pod")
    assert routing.call(called.status(KIND, "env")["addresses"]["services"]["web"]).status == 200
    assert_woke_in_order(changes())
    wait_until(called, AWAKE)

    command = [sys.executable, "-m", "rheostat", "wake-all", "--namespace=rheostat-system"]
    assert f"woke Environment {quiet}/env" in subprocess.check_output(
        command, env=quiet.environment, text=True
    )
    assert (counts(quiet), quiet.replicas("set", "ReplicaSet")) == (AWAKE, 2)


def test_nothing_is_stopped_or_counted_as_asleep_while_a_cron_job_cannot_be_suspended(namespace, dial):
    name, only_here = namespace.name, {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
    rule = {
        "apiGroups": ["batch"],
        "apiVersions": ["v1"],
        "resources": ["cronjobs"],
        "operations": ["UPDATE"],
    }
    refusal = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "false", "reason": "Forbidden"}],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    namespace.apply(
        head | {"kind": "ValidatingAdmissionPolicy", "spec": refusal},
        head
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": name, "validationActions": ["Deny"]},
        },
    )
    deploy(namespace)
    eventually(
        lambda: (
            namespace.kubectl("label", "cronjob/report", "a=b", "--dry-run=server", check=False).returncode
        )
    )
    namespace.apply(dial.source(), environment(**BY_DIAL))
    assert (
        "rbac.suspendCronJobs" in namespace.wait_for(KIND, "env", status=False, reason="Forbidden")["message"]
    )
    assert (counts(namespace), namespace.status(KIND, "env")["currentReplicas"]) == (AWAKE, 4)
    namespace.delete("ValidatingAdmissionPolicyBinding", name)
    wait_until(namespace, ASLEEP)
