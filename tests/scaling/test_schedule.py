from datetime import UTC, datetime, timedelta

import pytest

from rheostat.api.base import Invalid
from rheostat.api.scaling_window import Schedule
from rheostat.scaling.schedule import compile_schedule
from tests.support.scaling import Harness, policy

LOS_ANGELES = {"timeZone": "America/Los_Angeles"}
FRIDAY_NIGHT = {"days": ["Fri"], "from": "22:00", "to": "06:00"}
OFFICE = {"days": ["Mon-Fri"], "from": "8:00", "to": "18:00", "timeZone": "Europe/Berlin"}
SKIPPED = {"from": "02:30", "to": "04:00", **LOS_ANGELES}
CHRISTMAS = {"cron": "0 0 24 12 *", "duration": "72h"}
REPEATED = {"cron": "30 1 * * *", "duration": "10m", **LOS_ANGELES}


@pytest.mark.parametrize(
    ("schedule", "moment", "inside"),
    [
        (FRIDAY_NIGHT, "2025-06-07T01:00Z", True),
        (FRIDAY_NIGHT, "2025-06-06T01:00Z", False),
        (FRIDAY_NIGHT, "2025-06-07T23:00Z", False),
        (OFFICE, "2025-06-02T08:00+02:00", True),
        (OFFICE, "2025-06-02T18:00+02:00", False),
        (OFFICE, "2025-12-01T06:30Z", False),
        ({"days": ["saturday - Monday"]}, "2025-06-08T23:59:59Z", True),
        ({"days": ["Sat-Mon"]}, "2025-06-10T00:00Z", False),
        (SKIPPED, "2025-03-09T01:59:59-08:00", False),
        (SKIPPED, "2025-03-09T03:00-07:00", True),
        (SKIPPED, "2025-03-09T03:59:59-07:00", True),
        (SKIPPED, "2025-03-09T04:00-07:00", False),
        (CHRISTMAS, "2025-12-23T23:59:59.5Z", False),
        (CHRISTMAS, "2025-12-24T00:00Z", True),
        (CHRISTMAS, "2025-12-26T23:59:59.5Z", True),
        (CHRISTMAS, "2025-12-27T00:00Z", False),
        ({"cron": "30 2 * * *", "duration": "1h", **LOS_ANGELES}, "2025-03-09T03:10-07:00", True),
        (REPEATED, "2025-11-02T01:35-07:00", True),
        (REPEATED, "2025-11-02T01:20-08:00", False),
    ],
)
def test_open_or_closed(schedule, moment, inside):
    calendar = compile_schedule(Schedule.model_validate(schedule))
    assert calendar.state(datetime.fromisoformat(moment))[0] is inside


@pytest.mark.parametrize("schedule", [SKIPPED, REPEATED, {"cron": "*/20 1-3 * * *", "duration": "30m"}])
def test_what_was_asked_before_changes_no_answer(schedule):
    model = Schedule.model_validate(schedule)
    calendar = compile_schedule(model)
    for day in (datetime(2025, 11, 2, tzinfo=UTC), datetime(2025, 3, 9, tzinfo=UTC)):
        for minute in (*range(0, 720, 5), *range(720, 0, -7)):
            moment = day + timedelta(minutes=minute)
            assert calendar.state(moment)[0] == compile_schedule(model).state(moment)[0]


@pytest.mark.parametrize(
    "schedule", [{"from": "08:10", "to": "09:00"}, {"cron": "10 8 * * *", "duration": "1h"}]
)
def test_a_schedule_that_opened_while_the_operator_was_down_is_open(schedule):
    rules = [{"name": "morning", "schedule": schedule, "replicas": 3}]
    harness = Harness({"rules": rules}, start=datetime(2025, 6, 2, 8, 9, tzinfo=UTC))
    assert harness.step(0) == 1
    assert harness.decision.recheck_in == 60
    harness.restart()
    assert harness.step(180) == 3


@pytest.mark.parametrize(
    ("schedule", "field", "hint"),
    [
        ({"days": ["Mon-Fry"]}, "days", "Mon-Fri"),
        ({"from": "08:00", "to": "8:00"}, "to", "whole days"),
        ({"days": ["Mon"], "timeZone": "Europe/Berln"}, "timeZone", "Europe/Berlin"),
        ({"days": ["Mon"], "timeZone": "../zones"}, "timeZone", "not an IANA"),
        ({"cron": "0 0 8 * * *", "duration": "1h"}, "cron", "five fields"),
        ({"cron": "0 25 * * *", "duration": "1h"}, "cron", "bad hour"),
        ({"cron": "0 0 30 2 *", "duration": "1h"}, "cron", "bad day-of-month"),
    ],
)
def test_a_bad_schedule_is_refused_by_field(schedule, field, hint):
    with pytest.raises(Invalid, match=hint) as raised:
        policy({"rules": [{"name": "r", "schedule": schedule, "replicas": 1}]})
    assert raised.value.problems[0].path == f"spec.rules[0].schedule.{field}"
