"""Converts the `cron` trigger, which has one cron expression that opens and one that closes.

A schedule opens at a time that `start` names, and closes at the next time that `end` names. The spans in
between are listed, and then written as the fewest schedules that cover exactly those times.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from rheostat.api.base import Json
from rheostat.api.units import format_duration
from rheostat.authoring.importer import window
from rheostat.authoring.importer.fields import FieldReader
from rheostat.authoring.importer.triggers.trigger import ALWAYS_INACTIVE, KedaTrigger, WakingTrigger

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONDAY = datetime(2024, 1, 1)
_MINUTE, _DAY, _WEEK = timedelta(minutes=1), timedelta(days=1), timedelta(weeks=1)
_LEAP_CYCLE = timedelta(days=1461)
_MOST_SPANS = 10_080
"""This covers a week of the densest schedule, and a leap cycle of one that opens six times a day."""
_MOST_SCHEDULES = 8


class _Span(NamedTuple):
    """Holds one period in which the trigger is active, on the wall clock."""

    opens: datetime
    closes: datetime


def convert(trigger: KedaTrigger) -> WakingTrigger:
    settings, draft = trigger.settings, trigger.draft
    start, end, zone = _expression(trigger, "start"), _expression(trigger, "end"), settings.text("timezone")
    replicas = settings.whole("desiredReplicas")
    trigger.fields.skip("metricType")
    weekly = start.split()[2:4] == end.split()[2:4] == ["*", "*"]
    try:
        spans = list(_spans(start, end, _WEEK if weekly else _LEAP_CYCLE))
        repeats = [next(CronSim(start, span.opens)) < span.closes for span in spans]
        reopens = [
            next(CronSim(start, span.closes - _MINUTE)) > next(CronSim(end, span.closes)) for span in spans
        ]
    except (CronSimError, StopIteration, ValueError) as error:
        raise settings.error(f"start or end names no time: {error}") from None
    if any(repeats) or any(reopens):
        draft.changed(
            settings.path,
            "the schedule is open from a start to the next end. KEDA is active whenever the next end comes "
            "before the next start, which differs here, because the two do not take turns",
        )
    if trigger.for_formula:
        if not weekly or len(spans) > 14:
            raise settings.error(
                "in a formula, a schedule must repeat each week, and open at most twice a day"
            )
        value = f"{_open_now(spans, zone)} ? {window.double(replicas)} : 0.0"
        return WakingTrigger(
            trigger.given_name, window.add_variable(draft, trigger.name, value), ALWAYS_INACTIVE
        )
    if not (schedules := _schedules(spans, "" if any(repeats) else start, weekly=weekly)):
        raise settings.error("the time from start to end varies too much; write a schedule for each length")
    if any("cron" in schedule for schedule in schedules):
        draft.changed(
            settings.path,
            "it stays open for a duration, so across a change of the clocks it closes an hour off",
        )
    for index, schedule in enumerate(schedules):
        name = draft.identifier(trigger.name) if index else trigger.name
        # An active trigger wakes the target even if it asks for no replicas.
        draft.rules.append(
            {"name": name, "schedule": schedule | {"timeZone": zone}, "replicas": max(replicas, 1)}
        )
    return WakingTrigger(trigger.given_name, "", ALWAYS_INACTIVE)


def schedules_between(fields: FieldReader, start: str, end: str) -> list[Json]:
    """Returns the schedules that are open from each start to the next end. Both repeat every week."""
    try:
        schedules = _schedules(list(_spans(start, end, _WEEK)), "", weekly=True)
    except (CronSimError, StopIteration, ValueError) as error:
        raise fields.error(f"its days and times cannot be read: {error}") from None
    if not schedules:
        raise fields.error("its days and times need too many schedules")
    return schedules


def _expression(trigger: KedaTrigger, name: str) -> str:
    fields = trigger.settings.text(name).replace("?", "*").split()
    if len(fields) != 5:
        raise trigger.settings.error("must be a cron expression of five fields", name)
    if fields[2] != "*" and fields[4] != "*":
        # In KEDA's library either of two restricted days is enough, even if one is written as a step.
        fields[2], fields[4] = fields[2].replace("*/", "1-31/"), fields[4].replace("*/", "0-6/")
    return " ".join(fields)


def _spans(start: str, end: str, period: timedelta) -> Iterator[_Span]:
    """Yields the spans that open in one period. It begins at an end, so that the first span is whole."""
    closes = next(CronSim(end, _MONDAY, reverse=True), None) or next(CronSim(end, _MONDAY))
    for _ in range(_MOST_SPANS):
        if (opens := next(CronSim(start, closes - _MINUTE), None)) is None:
            raise ValueError("its date never comes")
        if opens >= _MONDAY + period:
            return
        closes = next(CronSim(end, opens))
        if opens >= _MONDAY:
            yield _Span(opens, closes)


def _schedules(spans: list[_Span], start: str, *, weekly: bool) -> list[Json]:
    """Returns the schedules, or none if too many are needed. `start` is given if each of its times opens."""
    by_length: dict[timedelta, list[datetime]] = {}
    for span in spans:
        by_length.setdefault(span.closes - span.opens, []).append(span.opens)
    by_days = _by_days(spans) if weekly else []
    if len(by_days) == 1:
        return by_days
    if start and len(by_length) == 1:
        return [{"cron": start, "duration": format_duration(next(iter(by_length)).total_seconds())}]
    if weekly and len(by_days) <= _MOST_SCHEDULES:
        return by_days
    if len(by_length) > _MOST_SCHEDULES or len(spans) == _MOST_SPANS:
        return []
    until = spans[-1].opens if spans else _MONDAY
    schedules = [
        {"cron": _naming(openings, until), "duration": format_duration(length.total_seconds())}
        for length, openings in by_length.items()
    ]
    return schedules if all(schedule["cron"] for schedule in schedules) else []


def _by_days(spans: list[_Span]) -> list[Json]:
    """Writes the spans of one week as times of day, and splits those of a day or more at each midnight."""
    days: dict[tuple[time, time], set[int]] = {}
    for span in spans:
        opens, closes = span
        whole = closes - opens < _DAY
        while opens < closes:
            until = closes if whole else min(closes, datetime.combine(opens.date() + _DAY, time()))
            days.setdefault((opens.time(), until.time()), set()).add(opens.weekday())
            opens = until
    return [
        (
            {"days": [_DAYS[day] for day in sorted(numbers)]}
            if len(numbers) < len(_DAYS) or first == last
            else {}
        )
        | ({} if first == last else {"from": f"{first:%H:%M}", "to": f"{last:%H:%M}"})
        for (first, last), numbers in days.items()
    ]


def _naming(openings: list[datetime], until: datetime) -> str | None:
    """Returns a cron expression that names exactly these times up to `until`, if there is one."""
    times = f"{_listed(at.minute for at in openings)} {_listed(at.hour for at in openings)}"
    months, weekdays = _listed(at.month for at in openings), _listed(at.isoweekday() % 7 for at in openings)
    dates = f"{_listed(at.day for at in openings)} {months} *"
    for days in (f"* * {weekdays}", f"* {months} {weekdays}", dates):
        named = CronSim(f"{times} {days}", _MONDAY - _MINUTE)
        if all(next(named) == at for at in openings) and next(named) > until:
            return f"{times} {days}"
    return None


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, sorted(set(numbers))))


def _open_now(spans: list[_Span], zone: str) -> str:
    """Returns CEL that is true during the spans of a week. It counts minutes from Sunday's midnight."""
    quoted, week = json.dumps(zone), _WEEK // _MINUTE
    minute = f"now.getDayOfWeek({quoted}) * 1440 + now.getHours({quoted}) * 60 + now.getMinutes({quoted})"
    ranges = [
        ((opens - _MONDAY + _DAY) // _MINUTE % week, (closes - opens) // _MINUTE) for opens, closes in spans
    ]
    tests = " || ".join(f"(minute + {week - first}) % {week} < {length}" for first, length in ranges)
    return f"cel.bind(minute, {minute}, {tests})"
