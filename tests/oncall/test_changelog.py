"""The stored history: its bounds, its gaps, and the totals that `savings` is made from."""

import base64
import json
import random
import zlib
from datetime import UTC, date, datetime, timedelta
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rheostat.api.base import Key
from rheostat.api.pod_resources import template_resources
from rheostat.kube.history import read_history, to_metadata
from rheostat.kube.owned import NewerFormat, Owner, Unreadable
from rheostat.oncall import savings
from rheostat.oncall.history import Change, Note, Timeline
from rheostat.operator.scaling.recorder import _extended
from rheostat.scaling.changelog import ChangeLog, Update, Usage

START = datetime(2026, 1, 5, tzinfo=UTC)
POD = {"requests.cpu": 0.5, "requests.memory": 2**31, "requests.nvidia.com/gpu": 1}
OWNER = Owner(Key("team", "web"), "uid")


def hour(hours):
    return START + timedelta(hours=hours)


def change(at, before, after, since=0, **fields):
    levels = Usage.of(before, POD), None if after is None else Usage.of(after, POD)
    return Update(hour(at), levels[0], hour(since), levels[1], **({"reason": "why", "rule": "load"} | fields))


def log_of(*updates):
    return stored(_extended(ChangeLog(), list(updates)))


def stored(log):
    return read_history({"metadata": to_metadata(OWNER, log)})


def row(log, at):
    log.advance(hour(at))
    return savings.Row.of(OWNER.key, log, START.date(), at * 3600)


def test_savings_agree_with_a_figure_worked_out_by_hand():
    # Monday: 2 for 8 h, 6 for 10 h, and 0 for 6 h is 76 replica-hours, against 6 for 24 h, which is 144.
    # Tuesday: 0 for 8 h and 3 for 4 h is 12, against 3 for 12 h, which is 36.
    totals = row(log_of(change(8, 2, 6), change(18, 6, 0), change(32, 0, 3)), 36)
    assert totals.figures({"cpu": 0.03, "gpu": 2}) == {
        "replicaHours": {"used": 88, "baseline": 180, "saved": 92},
        "cpuHours": {"used": 44, "baseline": 90, "saved": 46},
        "memoryHours": {"used": 176, "baseline": 360, "saved": 184},
        "gpuHours": {"used": 88, "baseline": 180, "saved": 92},
        "cost": {"used": 177.32, "baseline": 362.7, "saved": 185.38},
    }


@pytest.mark.parametrize(
    ("updates", "recorded"),
    [
        ([change(2, 4, 0), change(12, 1, 4, since=10)], 16),
        ([change(2, 4, 0), change(2, 0, None, rule=""), change(12, 1, 4, since=10)], 16),
    ],
    ids=["a missed change", "a suspension"],
)
def test_time_without_a_record_saves_nothing(updates, recorded):
    log = ChangeLog()
    for update in updates:
        log.apply(update)
    totals = row(log, 24)
    assert (totals.recorded / 3600, totals.unrecorded / 3600) == (recorded, 24 - recorded)
    assert totals.figures({})["replicaHours"]["saved"] == 6
    changes, notes = map(Change.model_validate_json, log.changes), map(Note.model_validate_json, log.notes)
    counts = Timeline(OWNER.key, list(changes), list(notes)).counts(START, hour(24))
    assert [count for count, _ in groupby(map(str, counts.columns["replicas"]))][-3:] == ["nan", "1.0", "4.0"]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(0, 9)), min_size=1, max_size=20))
def test_the_totals_equal_a_count_minute_by_minute(steps):
    log, minutes, count = ChangeLog(), [], 1
    for length, after in steps:
        minutes += [count] * length
        log.apply(change(len(minutes) / 60, count, after))
        log, count = stored(log), after
    days = [minutes[start : start + 1440] for start in range(0, len(minutes), 1440)]
    totals = row(log, len(minutes) / 60)
    assert totals.used.replicas == pytest.approx(sum(minutes) * 60)
    assert totals.baseline.replicas == pytest.approx(sum(max(day) * len(day) for day in days) * 60)


def test_the_last_500_changes_and_90_days_fit_in_a_lease_with_the_most_inputs():
    numbers = random.Random(1)
    names = [f"metrics.{numbers.randbytes(30).hex()}" for _ in range(32)]
    log = ChangeLog()
    for step in range(700):
        inputs = {name: float(f"{numbers.random() * 1000:.6g}") for name in names}
        log.apply(
            change(step * 5, step, step + 1, inputs=inputs, reason=f"rule load asks for {step + 1}" * 9)
        )
        log.apply(
            change(step * 5 + 1, step + 1, step + 1, rule="", reason=f"hold {numbers.randbytes(40).hex()}")
        )
    assert sum(len(name + text) for name, text in to_metadata(OWNER, log)["annotations"].items()) < 2**18
    kept = stored(log)
    assert [json.loads(line)["to"] for line in kept.changes] == list(range(201, 701))
    assert (len(kept.notes), len(kept.days)) == (200, 91)


def test_a_write_that_is_repeated_or_has_nothing_new_adds_nothing():
    first, second = change(1, 1, 2), change(2, 2, 3)
    assert _extended(log_of(first), [first, second]) == log_of(first, second)
    hold = change(3, 2, 2, rule="", reason="held")
    assert _extended(log_of(first, hold), [hold._replace(time=hour(4))]) is None
    assert _extended(log_of(first), [change(5, 2, 2, rule="", reason="", reported=1)]) is None


def test_a_later_format_and_a_damaged_lease_are_told_apart():
    def with_annotation(name, text):
        metadata = to_metadata(OWNER, log_of(change(1, 1, 2)))
        metadata["annotations"][f"rheostat.dev/{name}"] = text
        return {"metadata": metadata}

    with pytest.raises(NewerFormat):
        read_history(with_annotation("format", "2"))
    bomb = base64.b64encode(zlib.compress(bytes(50_000_000))).decode()
    for name, text in (("totals", "[]"), ("changes", "é"), ("notes", "AAAA"), ("changes", bomb)):
        with pytest.raises(Unreadable, match="damaged"):
            read_history(with_annotation(name, text))


def test_a_name_in_the_csv_stays_text():
    report = savings.Savings(date(2026, 1, 5), [savings.Row(Key("1e3", "=1+1"))], {}, [])
    assert savings.as_csv(report).splitlines()[1].startswith("'1e3,'=1+1,0.000000,")


def test_a_pod_takes_what_the_scheduler_counts():
    def container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    spec = {
        "initContainers": [container("1", restartPolicy="Always"), container("3")],
        "containers": [container("500m"), {"resources": {"limits": {"nvidia.com/gpu": 2}}}],
    }
    gpus = {"requests.nvidia.com/gpu": 2, "limits.nvidia.com/gpu": 2}
    assert template_resources({"spec": {"template": {"spec": spec}}}) == {"requests.cpu": 4, **gpus}
    assert template_resources({"spec": {"template": "a custom resource's own idea"}}) == {}
