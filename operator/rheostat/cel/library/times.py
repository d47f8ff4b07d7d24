"""Declares the functions on timestamps and durations, which are exact to the nanosecond."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from rheostat.cel.errors import EvalError, Malformed
from rheostat.cel.limits import CostBudget
from rheostat.cel.overloads import Declarations
from rheostat.cel.runtime import to_datetime
from rheostat.cel.values import INT_MAX, INT_MIN, NANO, Duration, Timestamp, nanos

declare = Declarations()

# These are the limits of the years 1 to 9999.
_EARLIEST, _LATEST = -62_135_596_800 * NANO, 253_402_300_800 * NANO - 1
_RFC_3339 = re.compile(
    r"(\d{4,5})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d{1,30}))?(Z|[+-]\d\d:\d\d)", re.ASCII | re.I
)
_OFFSET = re.compile(r"([+-]?)([01]?\d|2[0-3]):([0-5]\d)", re.ASCII)
_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_UNITS |= {"s": NANO, "m": 60 * NANO, "h": 3600 * NANO}
_TERM = re.compile(rf"(?=\.?\d)(\d*+)\.?(\d*+)({'|'.join(_UNITS)})", re.ASCII)
_DURATION = re.compile(rf"[+-]?(0|({_TERM.pattern})+)", re.ASCII)
_MAX_DURATION_LENGTH = 128


def _timestamp(count: int) -> Timestamp:
    if not _EARLIEST <= count <= _LATEST:
        raise EvalError("the timestamp is outside the years 1 to 9999")
    return Timestamp(count)


def _duration(count: int) -> Duration:
    if not INT_MIN <= count <= INT_MAX:
        raise EvalError("the duration is longer than 292 years")
    return Duration(count)


@declare.function("timestamp(string) -> timestamp", steps=40)
def parse_timestamp(text: str) -> Timestamp:
    match = _RFC_3339.fullmatch(text)
    if not match:
        raise Malformed("not a timestamp; write one like '2026-01-31T09:00:00Z'")
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    zone = UTC if match[8] in "Zz" else _offset(match[8])
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=zone)
    except ValueError:
        raise EvalError("there is no such date or time in the years 1 to 9999") from None
    return _timestamp(nanos(moment) + int((match[7] or "")[:9].ljust(9, "0")))


@declare.function("duration(string) -> duration", steps=20)
def parse_duration(budget: CostBudget, text: str) -> Duration:
    budget.spend(3 * min(len(text), _MAX_DURATION_LENGTH))
    if len(text) > _MAX_DURATION_LENGTH or not _DURATION.fullmatch(text):
        raise Malformed("not a duration; write one like '1h30m', in h, m, s, ms, us or ns")
    total = sum(
        int(whole + fraction) * _UNITS[unit] // 10 ** len(fraction)
        for whole, fraction, unit in _TERM.findall(text)
    )
    return _duration(-total if text[0] == "-" else total)


@declare.function("timestamp(int) -> timestamp")
def timestamp_from_seconds(seconds: int) -> Timestamp:
    return _timestamp(seconds * NANO)


@declare.function("int(timestamp) -> int", steps=6)
def seconds_from_timestamp(timestamp: Any) -> int:
    return nanos(timestamp) // NANO


def _fraction(count: int) -> str:
    return f".{count % NANO:09}".rstrip("0").rstrip(".")


@declare.function("string(timestamp) -> string", steps=30)
def string_from_timestamp(timestamp: Any) -> str:
    return f"{to_datetime(timestamp).isoformat()[:19]}{_fraction(nanos(timestamp))}Z"


@declare.function("string(duration) -> string", steps=10)
def string_from_duration(duration: Any) -> str:
    count = nanos(duration)
    return f"{'-' * (count < 0)}{abs(count) // NANO}{_fraction(abs(count))}s"


@declare.function("+(timestamp, duration) -> timestamp", "+(duration, timestamp) -> timestamp", steps=12)
def later(left: Any, right: Any) -> Timestamp:
    return _timestamp(nanos(left) + nanos(right))


@declare.function("-(timestamp, duration) -> timestamp", steps=12)
def earlier(left: Any, right: Any) -> Timestamp:
    return _timestamp(nanos(left) - nanos(right))


@declare.function("+(duration, duration) -> duration", steps=12)
def total(left: Any, right: Any) -> Duration:
    return _duration(nanos(left) + nanos(right))


@declare.function("-(timestamp, timestamp) -> duration", "-(duration, duration) -> duration", steps=12)
def difference(left: Any, right: Any) -> Duration:
    return _duration(nanos(left) - nanos(right))


def _offset(text: str) -> tzinfo:
    match = _OFFSET.fullmatch(text)
    if not match:
        raise Malformed("not a time zone; write one like 'Europe/Berlin' or '+01:00'")
    offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
    return timezone(-offset if match[1] == "-" else offset)


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})


@lru_cache(maxsize=1024)
def _zone(name: str) -> tzinfo:
    """Returns a time zone. Only known names are passed to ZoneInfo, which uses them as file paths."""
    return ZoneInfo(name) if ":" not in name and name in _zone_names() else _offset(name)


def _declare_calendar_field(name: str, read: Callable[[datetime], int]) -> None:
    @declare.method(f"{name}(timestamp) -> int", steps=20)
    def in_utc(timestamp: Any) -> int:
        return read(to_datetime(timestamp))

    @declare.method(f"{name}(timestamp, string) -> int", steps=25, validate=lambda _, zone: _zone(zone[:64]))
    def in_zone(timestamp: Any, zone: str) -> int:
        return read(to_datetime(timestamp).astimezone(_zone(zone[:64])))


def _declare_duration_field(name: str, read: Callable[[int], int]) -> None:
    @declare.method(f"{name}(duration) -> int", steps=6)
    def field(duration: Any) -> int:
        count = nanos(duration)
        return read(count) if count >= 0 else -read(-count)


_declare_calendar_field("getFullYear", lambda moment: moment.year)
_declare_calendar_field("getMonth", lambda moment: moment.month - 1)
_declare_calendar_field("getDate", lambda moment: moment.day)
_declare_calendar_field("getDayOfMonth", lambda moment: moment.day - 1)
_declare_calendar_field("getDayOfYear", lambda moment: moment.timetuple().tm_yday - 1)
_declare_calendar_field("getDayOfWeek", lambda moment: moment.isoweekday() % 7)
_declare_calendar_field("getHours", lambda moment: moment.hour)
_declare_calendar_field("getMinutes", lambda moment: moment.minute)
_declare_calendar_field("getSeconds", lambda moment: moment.second)
_declare_calendar_field("getMilliseconds", lambda moment: moment.microsecond // 1000)
_declare_duration_field("getHours", lambda count: count // _UNITS["h"])
_declare_duration_field("getMinutes", lambda count: count // _UNITS["m"])
_declare_duration_field("getSeconds", lambda count: count // NANO)
_declare_duration_field("getMilliseconds", lambda count: count % NANO // _UNITS["ms"])
