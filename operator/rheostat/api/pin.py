"""Defines the pin: an annotation that holds a ScalingWindow's count, or keeps it awake, until a set time.

rheostat.dev/pin: '{"replicas": 8, "until": "2026-01-31T09:00:00Z", "reason": "the launch"}'
"""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field, ValidationError

from rheostat.api.base import PIN, Model, field_path
from rheostat.api.scaling_status import PinStatus
from rheostat.api.scaling_window import MAX_REPLICAS, ScalingWindow
from rheostat.api.status import shorten, timestamp

LONGEST = timedelta(days=7)
REASON_LIMIT = 200
_CLOCK_SKEW = timedelta(minutes=10)
_TEXT_LIMIT = 4096
_EXAMPLE = '{"replicas": 8, "until": "2026-01-31T09:00:00Z", "reason": "the launch"}'


class BadPin(ValueError):
    """Says what is wrong with a pin."""


class Pin(Model):
    """Holds the contents of the annotation."""

    replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] | None = None
    """Without a count, the pin only keeps the target awake."""
    until: AwareDatetime
    reason: Annotated[str, Field(pattern=r"\S", max_length=REASON_LIMIT)]

    def __str__(self) -> str:
        held = "awake" if self.replicas is None else f"to {self.replicas}"
        return f"pinned {held} until {timestamp(self.until)} ({self.reason})"

    def status(self, previous: int | None) -> PinStatus:
        until = timestamp(self.until)
        return PinStatus(replicas=self.replicas, until=until, reason=self.reason, previous_replicas=previous)


def is_reported(pin: Pin | None, resource: ScalingWindow) -> bool:
    """Returns whether the stored status shows this pin, or shows none if `pin` is None."""
    stored = resource.status.pin
    return stored == (pin and pin.status(stored.previous_replicas if stored else None))


def read_pin(text: str | None, now: datetime) -> Pin | None:
    """Returns the pin that is in force, or None if there is none or it has ended. Raises `BadPin`."""
    if text is None:
        return None
    if len(text) > _TEXT_LIMIT:
        raise BadPin(f"the annotation {PIN} is longer than {_TEXT_LIMIT:,} characters")
    try:
        pin = Pin.model_validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join(filter(None, (shorten(field_path(first["loc"]), 60), first["msg"])))
        raise BadPin(f"the annotation {PIN} is malformed ({why}); write one like {_EXAMPLE}") from None
    if pin.until > now + LONGEST + _CLOCK_SKEW:
        raise BadPin(f"the annotation {PIN} must end within {LONGEST.days} days")
    return pin if now < pin.until else None


def pin_in_force(text: str | None, now: datetime) -> Pin | None:
    """Works as `read_pin` does, but ignores a malformed pin, which the policy's status reports."""
    try:
        return read_pin(text, now)
    except BadPin:
        return None
