import json
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from rheostat.authoring.simulation.trace import rfc3339
from rheostat.cli import build
from tests.support.prometheus import prometheus
from tests.support.sources import source
from tests.support.windows import LOAD, window

POLICIES = Path(__file__).parents[2] / "policies"
START = 1_769_860_800


def simulate(*arguments):
    return CliRunner().invoke(build(), ["simulate", *map(str, arguments)], catch_exceptions=False)


def report(*arguments):
    result = simulate(*arguments, "--output", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def counts(outcome):
    return [(change["time"], change["replicas"]) for change in outcome["changes"]]


def at(seconds):
    return rfc3339(START + seconds)


@pytest.fixture
def policy(tmp_path):
    def write(*others, file="app.yaml", **spec):
        bodies = [window(**{"rules": [LOAD], **spec}), *others]
        (tmp_path / file).write_text("\n---\n".join(map(json.dumps, bodies)))
        return tmp_path / file

    return write


@pytest.fixture
def trace(tmp_path):
    """A row every ten seconds."""

    def write(*loads):
        lines = [f"{at(10 * index)},{load}" for index, load in enumerate(loads)]
        (tmp_path / "trace.csv").write_text("\n".join(["time,load", *lines]))
        return tmp_path / "trace.csv"

    return write


def test_each_change_is_listed_and_unknown_holds_the_count(policy, trace):
    found = report(policy(), "--trace", trace(2, 5, "", "", 1, 1), "--replicas", 2)
    assert found["changes"] == [
        {"time": at(10), "replicas": 5, "reason": "rule load asks for 5"},
        {"time": at(40), "replicas": 1, "reason": "rule load asks for 1"},
    ]
    assert found["replicaSeconds"] == 2 * 10 + 5 * 30 + 1 * 10
    assert [(span["start"], span["end"]) for span in found["unknown"]] == [(at(20), at(40))]


def test_sleeps_and_cold_starts_are_counted_even_for_a_dry_run(policy, trace):
    file = policy(idle={"when": "metrics.load == 0", "for": "15s"}, dryRun=True)
    found = report(file, "--trace", trace(0, 0, 0, 0, 3, 3, 3, 3), "--startup", "20s")
    assert counts(found) == [(at(20), 0), (at(40), 3)]
    assert (found["sleeps"], found["coldStarts"], found["waitingSeconds"]) == (1, 1, 20)


def test_pods_become_ready_in_their_turn_and_the_youngest_go_first(policy, trace):
    rules = [LOAD, {"name": "probe", "when": "readyReplicas == 4", "replicas": 20}]
    found = report(policy(rules=rules), "--trace", trace(3, 6, 4, 4, 4), "--startup", "30s")
    assert counts(found) == [(at(0), 3), (at(10), 6), (at(20), 4), (at(40), 20)]


def test_a_schedule_follows_the_time_of_the_trace(tmp_path):
    (tmp_path / "day.csv").write_text("time\n" + "".join(f"2026-07-03 {hour:02}:00\n" for hour in range(24)))
    arguments = POLICIES / "office-hours.yaml", "--trace", tmp_path / "day.csv", "--replicas", 0
    assert "choose one with --name" in simulate(*arguments).stderr
    found = report(*arguments, "--name", "staging", "--time-zone", "Europe/Berlin")
    assert counts(found) == [("2026-07-03T06:00:00Z", 3), ("2026-07-03T17:00:00Z", 0)]


def test_two_policies_stand_side_by_side(policy, trace):
    capped = policy(file="capped.yaml", maxReplicas=2)
    arguments = policy(), "--compare", capped, "--trace", trace(*[6] * 361)
    assert report(*arguments)["compared"]["replicaSeconds"] == 7200
    text = simulate(*arguments).stdout
    assert ["Replica-hours", "6.00", "2.00"] in [line.split() for line in text.splitlines()]
    assert "█" in text
    assert "does not model the effect of replicas" in text


def test_a_request_wakes_a_sleeper_through_the_router(tmp_path):
    (tmp_path / "log.csv").write_text(f"time\n{at(0)}\n{at(1000)}\n{at(1001)}\n")
    file = POLICIES / "wake-on-connect.yaml"
    found = report(file, "--trace", tmp_path / "log.csv", "--arrivals", "--replicas", 2)
    assert counts(found) == [(at(903), 0), (at(1001), 2)]
    assert report(file, "--arrivals", tmp_path / "log.csv", "--replicas", 2) == found


def test_a_real_request_log_sleeps_in_its_long_gaps(test_data):
    log = test_data / "azure-llm-code.csv"
    found = report(POLICIES / "request-rate.yaml", "--trace", log, "--arrivals")
    assert found["sleeps"] == found["coldStarts"] > 0
    assert found["unknown"] == []


def test_a_plot_is_a_png_or_an_svg(policy, trace, tmp_path):
    for name in ("plot.png", "plot.svg"):
        assert simulate(policy(), "--trace", trace(1, "", 4, 2), "--plot", tmp_path / name).exit_code == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert all(
        word in (tmp_path / "plot.svg").read_text() for word in ("metrics.load", "replicas", "unknown")
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--prometheus", "http://localhost"], "give either"),
        (["--arrivals"], "the policy reads metrics.load"),
        (["--plot", "plot.pdf"], ".png or .svg"),
        (["--step", "1s"], "--step goes with"),
        (["--column", "load=other"], "trace.csv:1: the policy reads metrics.load"),
        (["--column", "lode=load"], "does not read metrics.lode"),
        (["--time-zone", "Berlin"], "IANA"),
        (["--name", "ap"], "did you mean app?"),
    ],
)
def test_wrong_usage_is_named(policy, trace, more, message):
    result = simulate(policy(), "--trace", trace(1), *more)
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_invalid_policy_is_a_finding(policy, trace):
    result = simulate(policy(rules=[{"name": "a", "replicas": "metrics.load / 2"}]), "--trace", trace(1))
    assert result.exit_code == 1
    assert "write 2.0" in result.stderr


def test_a_range_of_a_real_prometheus_is_replayed(policy):
    """The range is longer than one answer may be, and the counter's rate must carry across the parts."""
    metrics = [
        {
            "name": "rate",
            "query": f"vector(time() * 3) unless vector(time()) >= {START + 12_000}",
            "counter": True,
        },
        {"name": "load", "expression": "metrics.rate + 1.0"},
    ]
    dial = source("dial", prometheus={"url": "http://prometheus"}, metrics=metrics)
    with prometheus() as server:
        span = "--prometheus", server.urls["api"], "--start", at(0), "--end", at(13_000), "--step", "1s"
        found = report(policy(dial), *span)
        assert counts(found) == [(at(1), 4)]
        unknown = [(span["start"], span["end"]) for span in found["unknown"]]
        assert unknown == [(at(0), at(1)), (at(12_000), at(13_000))]

        recent = policy(), "--prometheus", server.urls["api"], "--start", "1m"
        found = report(*recent, "--query", "load=vector(7)")
        assert found["replicaSeconds"] == 7 * 60
        assert found["end"] <= rfc3339(time.time() + 1)
        assert "give --query 'load=PROMQL'" in simulate(*recent).stderr
        assert "parse error" in simulate(*recent, "--query", "load=sum(").stderr
        elsewhere = f"{server.urls['api']}/elsewhere"
        assert "HTTP 404" in simulate(policy(), "--prometheus", elsewhere, "--query", "load=up").stderr


def test_a_server_that_is_down_is_named_without_its_password(policy, free_port):
    result = simulate(
        policy(), "--prometheus", f"http://me:secret@127.0.0.1:{free_port()}", "--query", "load=up"
    )
    assert result.exit_code == 2
    assert "cannot ask http://127.0.0.1" in result.stderr
    assert "secret" not in result.stderr


def test_neither_command_imports_a_cluster_client(policy, trace):
    for arguments in (["simulate", policy(), "--trace", trace(1)], ["test", POLICIES / "cpu.test"]):
        command = [sys.executable, "-X", "importtime", "-m", "rheostat", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports}
        assert "pydantic" in packages
        assert not packages & {"kopf", "kubernetes", "matplotlib"}
