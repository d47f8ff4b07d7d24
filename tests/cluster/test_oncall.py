"""The on-call commands on a cluster, run by users who have `view` or `edit` in one namespace."""

import csv
import json
import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
import urllib3

from rheostat.kube.history import read_history
from rheostat.sandbox.client import ApiError
from tests.support import routing
from tests.support.users import User
from tests.support.waiting import eventually
from tests.support.windows import IDLE, LOAD, serving_dial, window
from tests.support.workloads import deployment

PATIENT = "--timeout=60s"


@pytest.fixture
def dial():
    with serving_dial(2) as dial:
        yield dial


def annotate(namespace, text):
    namespace.patch("ScalingWindow", "app", {"metadata": {"annotations": {"rheostat.dev/pin": text}}})


def pin_for(seconds, **fields):
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    return json.dumps({"until": until.isoformat(), "reason": "why", **fields})


def recorded(namespace, count):
    """Waits until the history has that many changes."""

    def stored():
        (lease,) = namespace.list("Lease", "rheostat.dev/history")
        assert len(read_history(lease).changes) >= count
        return True

    eventually(lambda: namespace.list("Lease", "rheostat.dev/history") and stored())


def test_a_pin_holds_shows_everywhere_and_survives_a_sync(namespace, dial, tmp_path):
    editor, viewer = User(namespace, "edit", tmp_path), User(namespace, "view", tmp_path)
    policy = json.dumps(window(rules=[LOAD], maxReplicas=3))
    namespace.apply(deployment("app", 2), dial.source())
    namespace.kubectl("apply", "-f-", stdin=policy)
    namespace.wait_for("ScalingWindow", "app")
    assert viewer.json("history", "sw/app")["changes"] == []
    assert namespace.list("Lease") == []
    arguments = ("pin", "sw/app", 5, "--for=1h", "--reason=[the] launch")
    assert "takes the ClusterRole edit" in viewer.run(*arguments, code=1).stderr

    assert editor.json(*arguments, PATIENT)["policies"][0]["confirmed"]
    assert namespace.replicas("app") == 5
    assert namespace.status("ScalingWindow", "app")["pin"]["until"] in namespace.kubectl("get", "sw").stdout
    for shown in (editor.run("explain", "sw/app"), viewer.run("status")):
        assert "([the] launch)" in shown.stdout
    eventually(lambda: namespace.events("app", "Pinned"))

    dial.load = None
    namespace.kubectl("apply", "-f-", stdin=policy.replace('"maxReplicas": 3', '"maxReplicas": 4'))
    namespace.kubectl("apply", "--server-side", "--force-conflicts", "-f-", stdin=policy)
    namespace.scale("app", 1)
    namespace.wait_for_replicas("app", 5)
    dial.load = 2
    assert "unpinned; it was pinned to 5" in editor.run("unpin", "sw/app", PATIENT).stdout
    namespace.wait_for_replicas("app", 2)
    recorded(namespace, 4)

    history = viewer.json("history", "sw/app")
    assert [(change["from"], change["to"], change["rule"]) for change in history["changes"]] == [
        (2, 5, "pin"),
        (5, 1, "external"),
        (1, 5, "pin"),
        (5, 2, "load"),
    ]
    assert history["changes"][-1]["inputs"]["metrics.load"] == 2
    assert [note["reason"][:11] for note in history["notes"]] == ["pinned to 5", "the pin has"]
    second = history["changes"][1]
    assert viewer.json("history", "app", "--at", second["time"])["changes"] == [second]
    text = viewer.run("history", "sw/app", "--plot", tmp_path / "replicas.png").stdout
    assert "█" in text
    assert "5 -> 2    rule load asks for 2 [metrics.load=2, " in text
    assert (tmp_path / "replicas.png").read_bytes().startswith(b"\x89PNG")
    assert '"inputs": {"metrics.load": 2.0' in namespace.log()

    namespace.delete("ScalingWindow", "app")
    eventually(lambda: not namespace.list("Lease", "rheostat.dev/history"))


def test_a_pin_ends_by_itself_and_a_malformed_one_is_refused(namespace, dial):
    dial.load = 1
    namespace.apply(deployment("app", 2), dial.source(), window(idle=IDLE))
    namespace.wait_for("ScalingWindow", "app")
    with pytest.raises(ApiError, match="until: Field required"):
        annotate(namespace, '{"replicas": 4, "reason": "for ever"}')
    annotate(namespace, pin_for(3600, replicas=4))
    namespace.wait_for_replicas("app", 4)
    annotate(namespace, pin_for(2, replicas=4))
    namespace.wait_for_replicas("app", 2)
    eventually(lambda: "pin" not in namespace.status("ScalingWindow", "app"))


def test_a_pin_does_not_fight_an_hpa(namespace, dial):
    namespace.apply(deployment("app", 2), dial.source(), window(idle=IDLE))
    namespace.kubectl("autoscale", "deployment/app", "--min=2", "--max=2")
    namespace.apply(window("rival", target={"name": "app"}, rules=[LOAD]))
    namespace.wait_for("ScalingWindow", "rival", status=False, reason="Conflict")
    namespace.delete("ScalingWindow", "rival")
    annotate(namespace, pin_for(3600, replicas=4))
    assert (
        "only keeps"
        in namespace.wait_for("ScalingWindow", "app", status=False, reason="PinIgnored")["message"]
    )
    assert namespace.replicas("app") == 2


def test_wake_keeps_a_namespace_awake_and_leaves_other_pins_alone(namespace, dial, tmp_path):
    editor, dial.load = User(namespace, "edit", tmp_path), 0
    namespace.apply(dial.source(), *(deployment(name, 2) for name in ("app", "db", "web")))
    namespace.apply(window(idle=IDLE), window("db", idle=IDLE), window("web", rules=[LOAD]))
    namespace.wait_for_replicas("db", 0)
    annotate(namespace, pin_for(3600, replicas=0))
    lines = editor.run("wake", "--for=2h", PATIENT).stdout.splitlines()
    assert [line[:28] for line in lines] == [
        "sw/app left alone, since it ",
        "sw/db pinned awake until 202",
        "sw/web left alone, since it ",
    ]
    namespace.wait_for_pods("app=db", 2)
    namespace.wait_for_scrapes("dial", 20)
    assert (namespace.replicas("app"), namespace.replicas("db")) == (0, 2)
    editor.run("unpin", "sw/db")
    namespace.wait_for_replicas("db", 0)


def test_status_puts_problems_first_and_is_live_on_a_terminal(namespace, dial, tmp_path):
    viewer = User(namespace, "view", tmp_path)
    namespace.apply(dial.source(), window(rules=[LOAD]))
    namespace.wait_for("ScalingWindow", "app", status=False, reason="TargetNotFound")
    namespace.wait_for("MetricSource", "dial")
    assert viewer.run("status", "--problems", code=1).stdout.startswith(
        "TargetNotFound (1): Check the workload"
    )
    assert "forbidden" in viewer.run("status", "-A", code=1).stderr

    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(viewer.command("status", "--watch"), stdout=theirs, env=environment) as watch:
        os.close(theirs)
        try:
            shown = b""
            while b"1 failing" not in shown:
                shown += os.read(ours, 4096)
            namespace.apply(deployment("app", 2))
            while b"ScalingWindow: 1 awake" not in shown:
                shown += os.read(ours, 4096)
        finally:
            watch.kill()
            os.close(ours)
    assert b"\x1b[2K" in shown
    assert viewer.json("status", "--problems")["problems"] == []


def test_the_commands_across_a_restart_a_failover_and_an_outage(new_sandbox, dial, tmp_path):
    sandbox = new_sandbox(
        roles=["operator"], node=False, schedulers=[], flags={"operator": ["--lease-duration=8s"]}
    )
    namespace, operator = sandbox.cluster.new_namespace(), sandbox["operator"]
    namespace.kubectl("delete", "validatingwebhookconfigurations", "--all")
    editor, viewer = User(namespace, "edit", tmp_path), User(namespace, "view", tmp_path)
    namespace.apply(deployment("app", 2), dial.source(), window(idle=IDLE))
    namespace.wait_for("ScalingWindow", "app")
    assert viewer.json("status")["operator"] is None
    # This is the recipe of docs/oncall.md.
    home = namespace.within("rheostat-system")
    home.kubectl(
        "create",
        "role",
        "rheostat-leader",
        "--verb=get",
        "--resource=leases",
        "--resource-name=rheostat-operator",
    )
    home.kubectl(
        "create", "rolebinding", "rheostat-leader", "--role=rheostat-leader", "--group=system:serviceaccounts"
    )

    annotate(namespace, "8")
    namespace.wait_for("ScalingWindow", "app", status=False, reason="PinIgnored")
    editor.run("pin", "sw/app", 8, "--for=1d", "--reason=first", PATIENT)
    operator.stop()
    assert [problem["reason"] for problem in viewer.json("status", "--problems", code=1)["problems"]] == [
        "OperatorDown"
    ]
    for command in (("unpin", "sw/app"), ("wake", "--for=1h")):
        (result,) = editor.json(*command, "--timeout=1s")["policies"]
        assert (result["changed"], result["confirmed"]) == (True, False)
    assert (
        "no operator has acted"
        in editor.run("pin", "app", 6, "--for=1h", "--reason=second", "--timeout=1s").stderr
    )
    assert [change["to"] for change in viewer.json("history", "sw/app")["changes"]] == [8]
    namespace.scale("app", 7)
    assert "The record ends at" in viewer.run("history", "sw/app").stdout
    before = viewer.json("savings")["total"]
    assert viewer.json("savings")["total"]["recordedHours"] == before["recordedHours"]

    operator.start()
    recorded(namespace, 3)
    eventually(lambda: namespace.status("ScalingWindow", "app")["currentReplicas"] == 6)
    sandbox.start_role("operator", "standby")
    operator.kill()
    namespace.scale("app", 1)
    namespace.wait_for_replicas("app", 6)
    editor.run("unpin", "sw/app", PATIENT)
    recorded(namespace, 6)
    history = viewer.json("history", "sw/app")
    assert [(change["to"], change["rule"]) for change in history["changes"]] == [
        (8, "pin"),
        (7, "external"),
        (6, "pin"),
        (1, "external"),
        (6, "pin"),
        (2, "unpin"),
    ]
    assert all(earlier["to"] == later["from"] for earlier, later in pairwise(history["changes"]))
    assert sum("since" in note for note in history["notes"]) == 2


def test_savings_agree_with_the_times_in_the_history(namespace, dial, tmp_path):
    viewer, body = User(namespace, "view", tmp_path), deployment("app", 2)
    body["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "250m"}}
    namespace.apply(body, dial.source(), window(rules=[LOAD]))
    namespace.wait_for("ScalingWindow", "app")
    for changes, dial.load in enumerate((6, 1, 4), 1):
        recorded(namespace, changes)
    namespace.patch("ScalingWindow", "app", {"spec": {"suspend": True}})
    stopped = eventually(lambda: viewer.json("history", "sw/app")["notes"])[0]
    entries = [*viewer.json("history", "sw/app")["changes"], stopped]
    times = [datetime.fromisoformat(entry["time"]) for entry in entries]
    if (times[0] - timedelta(minutes=5)).date() != times[-1].date():
        pytest.skip("each day has its own peak, and this ran over midnight")
    (row,) = csv.DictReader(viewer.run("savings", "--price=cpu=1000", "-o", "csv").stdout.splitlines())
    at_six, at_one, at_four = ((later - earlier).total_seconds() / 3600 for earlier, later in pairwise(times))
    at_two = float(row["recordedHours"]) - at_six - at_one - at_four
    saved = 4 * at_two + 5 * at_one + 2 * at_four
    assert float(row["replicaHoursSaved"]) == pytest.approx(saved, abs=1e-5)
    assert float(row["costSaved"]) == pytest.approx(saved * 0.25 * 1000, abs=1e-2)
    assert "Baseline: each target held at its own peak" in viewer.run("savings").stdout


def test_no_caller_wakes_a_target_that_is_pinned_to_zero(namespace):
    namespace.apply(
        deployment("app", 2),
        routing.service(),
        routing.sleeper(idle={"when": "true", "for": "1h"}, wake={"timeout": "2s"}),
    )
    namespace.wait_for("ScalingWindow", "app")
    annotate(namespace, pin_for(3600, replicas=0))
    eventually(lambda: not namespace.list("Pod") and namespace.replicas("app") == 0)
    namespace.wait_for("ScalingWindow", "app", reason="Pinned")
    generation = namespace.get("Deployment", "app")["metadata"]["generation"]
    with pytest.raises(urllib3.exceptions.HTTPError):
        routing.call(routing.address(namespace, "ScalingWindow", "app", "wake"))
    assert namespace.get("Deployment", "app")["metadata"]["generation"] == generation
    annotate(namespace, None)
    namespace.wait_for_replicas("app", 2)
