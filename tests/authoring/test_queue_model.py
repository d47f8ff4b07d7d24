"""Tests the queue model of `rheostat simulate`, against queueing theory and against SimPy."""

import json
import math
import os
import pty
import subprocess
import sys
from random import Random

import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from rheostat.authoring.simulation import load as loads
from rheostat.authoring.simulation.load import CountedLoad, RequestLog
from rheostat.cli import build
from tests.support.policies import POLICIES
from tests.support.sources import source
from tests.support.windows import window

ROUTER = source("router", router={"dispatchPolicy": "app"})
BUSY = source(
    "pods", preset="vllm", metrics=[{"name": "busy", "expression": "metrics.queue + metrics.running"}]
)
MODEL = ("--service-time=1s", "--slots=8")


def rule(replicas):
    return [{"name": "rule", "replicas": replicas}]


@pytest.fixture
def simulate(tmp_path):
    """Runs the command on a load or a log, and returns its JSON, or with `text` the whole result."""

    def run(rows, *options, sources=(), text=False, **spec):
        names = [body["metadata"]["name"] for body in sources]
        policy, file = tmp_path / "app.yaml", tmp_path / "load.csv"
        bodies = [window(sources=names, **{"rules": rule(2)} | spec), *sources]
        policy.write_text("\n---\n".join(map(json.dumps, bodies)))
        file.write_text(rows if isinstance(rows, str) else counts(*rows))
        given = [f"--trace={file}"] if "--arrivals" in options else [f"--load={file}"]
        command = ["simulate", str(policy), *given, *options, *([] if text else ["--output=json"])]
        result = CliRunner().invoke(build(), command, catch_exceptions=False)
        assert text or result.exit_code == 0, result.output
        return result if text else json.loads(result.stdout)

    return run


def counts(*each_minute):
    return "time,count\n" + "".join(f"{60 * minute},{count}\n" for minute, count in enumerate(each_minute))


def erlang_late(rate, slots, service, after):
    load, blocked = rate * service, 1.0
    for slot in range(1, slots + 1):
        blocked = load * blocked / (slot + load * blocked)
    return blocked / (1 - load / slots * (1 - blocked)) * math.exp(-(slots / service - rate) * after)


@pytest.mark.parametrize(
    ("rate", "slots", "service", "after", "seconds"),
    [(160, 164, 1, 1, 150_000), (160, 168, 1, 0.4, 50_000), (155, 16, 0.1, 1, 40_000), (2, 5, 1, 1, 100_000)],
)
def test_a_steady_load_is_as_late_as_erlang_says(rate, slots, service, after, seconds):
    feed = CountedLoad([0, seconds], [rate * seconds], service).feed(after)
    feed.resize(slots)
    for end in range(20, seconds + 1, 20):
        feed.advance(end)
    totals = feed.totals
    assert totals.arrived == rate * seconds
    assert totals.late / totals.arrived == pytest.approx(erlang_late(rate, slots, service, after), abs=0.003)
    assert totals.busy_seconds / seconds == pytest.approx(rate * service, rel=0.01)


def test_a_log_waits_exactly_as_in_simpy_when_pods_are_added():
    random, waits, environment = Random(1), [], simpy.Environment()
    arrivals = sorted(random.uniform(0, 600) for _ in range(6000))
    services = [random.lognormvariate(0, 0.5) for _ in arrivals]
    slots = simpy.Container(environment, init=8)

    def request(at, service):
        yield environment.timeout(at)
        yield slots.get(1)
        waits.append(environment.now - at)
        yield environment.timeout(service)
        yield slots.put(1)

    for pair in zip(arrivals, services, strict=True):
        environment.process(request(*pair))
    environment.timeout(100).callbacks.append(lambda _: slots.put(6))
    environment.run()
    feed = RequestLog(arrivals, services).feed(1.0)
    for end in range(10, 700, 10):
        feed.resize(8 if end <= 100 else 14)
        feed.advance(end)
    assert 1000 < feed.totals.late == sum(wait > 1 for wait in waits)
    assert feed.totals.percentile(90) == pytest.approx(sorted(waits)[5400], rel=0.02)


def test_both_queues_agree_through_a_cold_start_an_overload_and_quiet_times(monkeypatch):
    def run(exact_requests):
        monkeypatch.setattr(loads, "_EXACT_REQUESTS", exact_requests)
        rates = [2, 100, 100, 300, 100, 1, 0, 100] * 3
        feed = CountedLoad(range(0, 60 * len(rates) + 1, 60), [60 * rate for rate in rates], 1.0).feed(1.0)
        for end in range(15, 60 * len(rates) + 1, 15):
            feed.resize(0 if end <= 90 else 200 if end % 480 else 120)
            feed.advance(end)
        return feed.totals.late, feed.totals.percentile(90), feed.totals.percentile(99)

    assert run(0) == pytest.approx(run(10**9), rel=0.04)


@given(st.lists(st.floats(0, 400) | st.just(0), min_size=1, max_size=6), st.floats(1, 100), st.booleans())
def test_exactly_the_counted_requests_arrive_and_none_before_the_announced_one(each, step, is_exact):
    feed = CountedLoad(range(0, 10 * len(each) + 1, 10), each, 0.5).feed(1.0)
    feed._is_small = is_exact
    feed.resize(4)
    while feed.now < 10 * len(each):
        end, before = min(feed.now + step, 10 * len(each)), feed.totals.arrived
        first = feed.next_arrival(end)
        feed.advance(end if first is None else first)
        assert feed.totals.arrived == before
        feed.advance(end)
        assert (feed.totals.arrived > before) == (first is not None)
    assert feed.totals.arrived == round(sum(each))


def test_a_policy_that_is_far_too_small_is_cheaper_and_the_report_leads_with_its_lateness(simulate):
    small, large = (simulate([3000] * 10, *MODEL, f"--replicas={n}", rules=rule(n)) for n in (1, 8))
    assert (small["requests"], small["late"] > 29_900, large["late"]) == (30_000, True, 0)
    assert small["waitSeconds"]["p50"] > 200 > large["waitSeconds"]["p99"]
    assert (small["replicaSeconds"], large["replicaSeconds"]) == (600, 4800)
    lines = simulate([3000] * 10, *MODEL, text=True).output.splitlines()
    assert [line.split()[0] for line in lines[3:8]] == ["Late", "Wait,", "Wait,", "Wait,", "Replica-hours"]
    without = simulate([3000] * 10, rules=rule("metrics.arrivals / 8.0"))
    assert ("late" in without, without["mostReplicas"]) == (False, 7)
    assert "Waiting is not measured" in str(without["notes"])


@pytest.mark.parametrize(
    ("sources", "replicas"),
    [([BUSY], "metrics.busy / 6.0"), ([ROUTER, BUSY], "(metrics.waiting + metrics.busy) / 6.0")],
)
def test_decisions_feed_back_into_the_metrics_and_a_request_waits_in_one_place(simulate, sources, replicas):
    report = simulate([3000] * 10, *MODEL, sources=sources, rules=rule(replicas), maxReplicas=500)
    assert 100 < report["changes"][0]["replicas"] < 125  # 15 s of 50 requests a second, less 8 a second
    assert 5 < report["changes"][-1]["replicas"] < 14


def test_the_first_request_wakes_the_target_and_waits_for_its_start(simulate):
    idle = {"when": "metrics.arrivals == 0", "for": "30s"}
    log = "time,Output Tokens\n0,10\n207.5,20\n217.5,30\n400,10\n"
    options = "--arrivals", "--service-time=row.outputTokens * 0.1", "--startup=20s", "--step=15s"
    report = simulate(log, *options, sources=[ROUTER], rules=rule(1), idle=idle)
    assert [change["time"][14:] for change in report["changes"] if change["replicas"]] == [
        "03:27.500000Z",
        "06:40Z",
    ]
    assert (report["late"], report["coldRequests"], report["coldStarts"]) == (2, 3, 2)
    assert report["waitSeconds"]["p90"] == pytest.approx(20, rel=0.01)


def test_a_routers_short_queue_holds_a_policy_unless_it_has_an_objective(simulate):
    def fewest(*rules):
        spec = {"rules": [{"name": "cap", "atMost": 50}, *rules], "maxReplicas": 50}
        report = simulate([9600] * 5, *MODEL, "--replicas=21", "--step=1s", sources=[ROUTER], **spec)
        return min([21, *(change["replicas"] for change in report["changes"])])

    late = "now > timestamp('1970-01-01T00:00:30Z')"
    goal = {"demand": f"{late} ? 80.0 : 130.0", "perReplica": 8, "late": "0.0 * metrics.late"}
    assert fewest({"name": "a", "objective": goal}) < 16
    assert fewest({"name": "a", "replicas": f"{late} ? 10.0 + 0.0 * metrics.late : 19.0"}) == 19


def test_the_hpa_doubles_at_most_keeps_its_tolerance_and_falls_after_five_minutes(simulate):
    report = simulate([6720] * 10 + [600] * 10, *MODEL, "--compare=hpa:70%", "--replicas=4", maxReplicas=30)
    changes = [(change["time"][14:19], change["replicas"]) for change in report["compared"]["changes"]]
    assert changes[:3] == [("00:15", 6), ("00:30", 9), ("00:45", 13)]  # Busy slots cannot exceed 100%.
    assert 19 <= next(count for at, count in reversed(changes) if at < "10:00") <= 23
    assert next(at for at, count in changes if at > "10:00" and count < 5) in ("15:15", "15:30")
    assert report["compared"]["policy"] == "hpa:70%"


def test_a_sweep_marks_the_values_that_no_other_beats_and_is_drawn(simulate, tmp_path):
    options = *MODEL, "--replicas=2", "--sweep=variables.count=2,4,12", "--sweep=rules.rule.window=1s,2s"
    spec = {"rules": rule("variables.count"), "variables": [{"name": "count", "expression": "1"}]}
    report = simulate([60, 1200, 1200], *options, **spec)
    marks = [(run["values"]["variables.count"], run["unbeaten"]) for run in report["sweep"][::2]]
    assert (len(report["sweep"]), marks) == (6, [("2", True), ("4", True), ("12", False)])
    for extra, title in ((options, "replica-hours"), (MODEL, "late so far")):
        plot = tmp_path / "plot.svg"
        result = simulate([60, 1200], *extra, "--compare=hpa:50%", f"--plot={plot}", text=True, **spec)
        assert (result.exit_code, title in plot.read_text()) == (0, True)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([1, 1], ["--slots=2"], "need the queue model"),
        ([1, 1], ["--compare=hpa:70%"], "need the queue model"),
        ([1, 1], [*MODEL, "--compare=hpa:0.7"], "hpa:70%"),
        ([1, 1], ["--service-time=row.a"], "takes a duration"),
        ([1, 1], [*MODEL, "--sweep=idle.fro=1m"], "idle.fro"),
        ([1, 1], [*MODEL, "--sweep=rules.rlue.window=1m"], "did you mean rule"),
        ([1, 1], [*MODEL, "--sweep=maxReplicas.a=1"], "has no field"),
        ([1, 1], [*MODEL, f"--sweep=maxReplicas={','.join(map(str, range(1, 70)))}"], "limit is 64"),
        ([1], MODEL, "one row"),
        ([1, -1], MODEL, "00:01:00Z is -1"),
        ([1, ""], MODEL, "is unknown"),
        ("time,hits\n0,1\n", MODEL, "--column count=COLUMN"),
        ("time,count\n0,1\n100000000,1\n", MODEL, "raise --step"),
        ("time,a\n0,1\n1,\n", ["--arrivals", "--service-time=row.a"], "load.csv:3: a is unknown"),
        ("time,a\n0,-1\n", ["--arrivals", "--service-time=row.a"], "gives -1 seconds"),
        ("time,a\n0,1\n", ["--arrivals", "--service-time=row.b"], "no column is named 'b'"),
        ("time,a\n0,1\n", ["--arrivals", "--service-time=row.a +"], "CEL over `row`"),
    ],
)
def test_a_mistake_is_named(simulate, rows, options, message):
    result = simulate(rows, *options, text=True)
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_a_metric_that_the_model_lacks_is_named(simulate):
    result = simulate([1, 1], *MODEL, sources=[BUSY], rules=rule("metrics.kvCache"), text=True)
    assert (result.exit_code, "metrics.kvCache, and the queue model gives only" in result.output) == (2, True)


def test_a_load_as_a_spreadsheet_saves_it_reads_as_a_clean_one(simulate):
    saved = (
        "\ufeffRequests by minute\r\n\r\nTime;Count\r\n1970-01-01 00:01;1.200,5\r\n1970-01-01 00:00;600,5\r\n"
    )
    assert simulate(saved, *MODEL)["requests"] == simulate([600.5, 1200.5], *MODEL)["requests"] == 1801


def test_a_long_run_shows_a_bar_on_a_terminal(tmp_path):
    (tmp_path / "load.csv").write_text("time,count\n0,1\n10000000,1\n")
    command = [sys.executable, "-m", "rheostat", "simulate", POLICIES / "objective.yaml", "--load=load.csv"]
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1"}
    with subprocess.Popen([*command, *MODEL], cwd=tmp_path, env=environment, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"%" not in shown:
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    assert b"Simulating" in shown
