"""Evaluates schedules. Whether one is open depends only on the wall clock, so no start can be missed."""

import functools
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from rheostat.api.scaling_window import Schedule
from rheostat.cel.errors import suggest

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_NUMBERS = {spelling: number for number, day in enumerate(_DAYS) for spelling in (day, day[:3])}
_NEVER = datetime.max.replace(tzinfo=UTC)


class BadSchedule(Exception):
    """Names the field of a schedule that is invalid."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Calendar(ABC):
    """Says whether a schedule is open. It caches its answer, because it is asked at every sample."""

    def __init__(self, zone: str) -> None:
        self._zone = _zone(zone)
        self._asked_at = self._until = _NEVER
        self._open = False

    def state(self, now: datetime) -> tuple[bool, datetime]:
        """Returns whether the schedule is open, and a time before which that does not change."""
        if not self._asked_at <= now < self._until:
            self._asked_at = now.astimezone(UTC)
            self._open, self._until = self._work_out(self._asked_at)
        return self._open, self._until

    @abstractmethod
    def _work_out(self, now: datetime) -> tuple[bool, datetime]: ...


def compile_schedule(schedule: Schedule) -> Calendar:
    if schedule.cron is not None:
        return _Cron(schedule.cron, schedule.duration or 0, schedule.time_zone)
    return _Weekly(schedule)


class _Weekly(Calendar):
    """Is open between two times of day, on some days of the week."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.time_zone)
        self._days = {day for text in schedule.days or ("Mon-Sun",) for day in _day_range(text)}
        self._from = _minute(schedule.from_ or "00:00")
        self._to = _minute(schedule.to or "24:00")
        if self._from == self._to:
            raise BadSchedule("to", "must differ from `from`; leave both out for whole days")

    def _work_out(self, now: datetime) -> tuple[bool, datetime]:
        local = now.astimezone(self._zone)
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self._from < self._to:
            inside = day in self._days and self._from <= minute < self._to
        elif minute >= self._from:
            inside = day in self._days
        else:
            inside = minute < self._to and (day - 1) % 7 in self._days
        return inside, now.replace(second=0, microsecond=0) + timedelta(minutes=1)


class _Cron(Calendar):
    """Is open for a duration after each time that a cron expression matches."""

    def __init__(self, expression: str, duration: float, zone: str) -> None:
        super().__init__(zone)
        self._expression = expression
        self._duration = timedelta(seconds=duration)
        shape = "write five fields (minute, hour, day of month, month, day of week), such as `0 8 * * 1-5`"
        if len(expression.split()) != 5:
            raise BadSchedule("cron", shape)
        try:
            next(CronSim(expression, datetime(2000, 1, 1)))
        except CronSimError as error:
            raise BadSchedule("cron", f"{str(error).lower()}; {shape}") from None
        except StopIteration:
            raise BadSchedule("cron", "names a date that never comes") from None

    def _work_out(self, now: datetime) -> tuple[bool, datetime]:
        earliest = now - self._duration
        for local in CronSim(self._expression, earliest.astimezone(self._zone)):
            start = local.astimezone(UTC)
            if start > now:
                return False, start
            if start > earliest:  # An hour that the clock repeats can give an earlier start.
                return True, start + self._duration
        return False, _NEVER


def _minute(text: str) -> int:
    hours, minutes = text.split(":")
    return int(hours) * 60 + int(minutes)


def _day_range(text: str) -> list[int]:
    ends = [end.strip() for end in text.lower().split("-")]
    if len(ends) > 2 or not all(end in _DAY_NUMBERS for end in ends):
        raise BadSchedule("days", f"{text!r} is not a day or a range of days; write one like Sat or Mon-Fri")
    first, last = _DAY_NUMBERS[ends[0]], _DAY_NUMBERS[ends[-1]]
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


@functools.cache
def _zone_names() -> dict[str, str]:
    """Returns the zones by lower-case name. `localtime` is left out, as it differs between machines."""
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _zone(name: str) -> ZoneInfo:
    if name == "UTC":
        return ZoneInfo(name)
    names = _zone_names()
    if name.lower() in names:
        return ZoneInfo(names[name.lower()])
    hint = suggest(name, names.values(), quote="") or "write one like Europe/Berlin"
    raise BadSchedule("timeZone", f"{name!r} is not an IANA time zone; {hint}")
