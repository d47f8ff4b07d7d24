"""Defines the clock that a process gives to each of its parts.

No part of a running role reads the time from the `time` or `datetime` modules. A test can therefore pass a
clock that follows an event loop on virtual time, and run minutes of timers in milliseconds.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


@dataclass(frozen=True, slots=True)
class Clock:
    """Holds the functions that tell the time. The defaults read the system's clocks."""

    monotonic: Callable[[], float] = time.monotonic
    """Returns the seconds on which every span of time is measured."""
    now: Callable[[], datetime] = partial(datetime.now, UTC)  # noqa: RUF009 (it is immutable)
    """Returns the wall-clock time, which only schedules, CEL and stored timestamps use."""
    cpu: Callable[[], float] = time.thread_time
    """Returns the CPU seconds that the calling thread has used."""
    uptime: Callable[[], float] = partial(time.clock_gettime, _BOOT_CLOCK)  # noqa: RUF009
    """Returns monotonic seconds that also advance while the machine is suspended, as leadership needs."""
