from datetime import UTC, datetime, timedelta

from rheostat.api.base import Status
from rheostat.api.status import MESSAGE_LIMIT, Ready, Report, Stalled, Waiting, settle

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
LATER = NOON + timedelta(hours=1)


class Counted(Status):
    current_replicas: int | None = None


def states(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


def test_reconciling_and_stalled_are_present_only_while_true():
    waiting = settle({}, Report(Waiting("A", "a")), 1, NOON)
    stalled = settle(waiting, Report(Stalled("B", "b")), 1, NOON)
    ready = settle(stalled, Report(Ready("C", "c")), 1, NOON)
    assert states(waiting) == {"Ready": "False", "Reconciling": "True"}
    assert states(stalled) == {"Ready": "False", "Stalled": "True"}
    assert states(ready) == {"Ready": "True"}


def test_the_same_report_later_changes_nothing():
    report = Report(Ready("A", "a"), Counted(current_replicas=2))
    stored = settle({}, report, 3, NOON)
    assert settle(stored, report, 3, LATER) == stored
    assert (stored["observedGeneration"], stored["currentReplicas"]) == (3, 2)


def test_the_transition_time_moves_only_when_the_status_does():
    stored = settle({}, Report(Waiting("A", "a")), 1, NOON)
    other_reason = settle(stored, Report(Waiting("B", "b")), 2, LATER)
    ready = settle(stored, Report(Ready("C", "c")), 2, LATER)
    assert other_reason["conditions"][0]["lastTransitionTime"] == "2026-01-01T12:00:00Z"
    assert ready["conditions"][0]["lastTransitionTime"] == "2026-01-01T13:00:00Z"


def test_a_report_without_fields_keeps_them_and_one_with_fields_replaces_them():
    stored = settle({}, Report(Ready("A", "a"), Counted(current_replicas=2)), 1, NOON)
    assert settle(stored, Report(Waiting("B", "b")), 1, NOON)["currentReplicas"] == 2
    assert "currentReplicas" not in settle(stored, Report(Ready("A", "a"), Counted()), 1, NOON)


def test_a_long_message_is_cut():
    status = settle({}, Report(Stalled("A", "x" * 100_000)), 1, NOON)
    assert len(status["conditions"][0]["message"]) == MESSAGE_LIMIT
