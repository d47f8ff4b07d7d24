"""Converts Go durations to seconds, Kubernetes quantities to plain numbers, and RFC 3339 text to times."""

import re
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"
_GREATEST = (2**63 - 1) / 1e9

DURATION_PATTERN = rf"^(0|({_PART})+)$"

_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))([eE][-+]?[0-9]{1,10}|[KMGTPE]i|[numkMGTPE]?)")
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def parse_duration(text: str) -> float:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write one like 500ms, 30s, 1m30s or 72h")
    seconds = sum(float(number) * _NANOSECONDS[unit] for number, unit in re.findall(_PART, text)) / 1e9
    if seconds > _GREATEST:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return seconds


@lru_cache(maxsize=1024)
def format_duration(seconds: float) -> str:
    """Formats seconds to the millisecond and leaves out parts that are zero: `3m10s`, `72h`, `500ms`."""
    milliseconds = round(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    hours, rest = divmod(max(milliseconds, 0), 3_600_000)
    minutes, rest = divmod(rest, 60_000)
    parts = ((str(hours), "h"), (str(minutes), "m"), (f"{rest / 1000:g}", "s"))
    return "".join(number + unit for number, unit in parts if number != "0") or "0s"


@lru_cache(maxsize=1024)
def parse_quantity(text: str | float) -> float:
    """Returns a quantity such as `500m` or `1Gi` as a number of cores, bytes or items."""
    found = _QUANTITY.fullmatch(str(text))
    if not found:
        raise ValueError(f"{text!r} is not a quantity; write one like 2, 500m or 1Gi")
    number, unit = found.groups()
    return float(Decimal(number) * _UNITS[unit]) if unit in _UNITS else float(found[0])


def parse_time(given: object) -> datetime | None:
    """Returns the time that an RFC 3339 string names, or None if `given` is not a time with its zone."""
    try:
        time = datetime.fromisoformat(given.upper() if isinstance(given, str) else "")
    except ValueError:
        return None
    return time if time.tzinfo else None
