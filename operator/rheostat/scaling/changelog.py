"""Keeps a policy's history: its latest changes and notes, and its use of resources on each day.

The operator describes each thing that happens as an `Update`, and `ChangeLog.apply` adds it. Nothing is added
while the count is steady, so the log holds the present `level` and the time since which it has applied. An
update also says what came before it. If that disagrees with the log, something was missed, and the time in
between is left out of the totals.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from rheostat.api.base import Json
from rheostat.api.pod_resources import Amounts

CHANGES_KEPT = 500
NOTES_KEPT = 200
DAYS_KEPT = 91
"""This is today and the 90 days before it."""
EXTERNAL = "external"
"""A change has this in place of a rule if the operator did not make it."""


class Usage(NamedTuple):
    """Holds replicas, with the cores, bytes and GPUs that they request. In a total they are times seconds."""

    replicas: float = 0
    cpu: float = 0
    memory: float = 0
    gpu: float = 0

    @classmethod
    def of(cls, replicas: int, pod: Amounts) -> "Usage":
        gpus = sum(pod[name] for name in pod if name.startswith("requests.") and name.endswith("/gpu"))
        return cls(1, pod.get("requests.cpu", 0), pod.get("requests.memory", 0), gpus).times(replicas)

    @classmethod
    def total(cls, usages: Iterable["Usage"]) -> "Usage":
        return cls(*map(sum, zip(*usages, strict=True)))

    def times(self, factor: float) -> "Usage":
        return Usage(*(amount * factor for amount in self))


class Day(NamedTuple):
    """Holds the totals of one day in UTC, over the `seconds` of it that were recorded."""

    seconds: float = 0
    used: Usage = Usage()
    peak: Usage = Usage()


class Update(NamedTuple):
    """Describes one change of the count, or one note."""

    time: datetime
    before: Usage
    since: datetime
    """The operator has seen the count of `before` since this time."""
    after: Usage | None
    """This is None if the policy stops acting, so that nothing is known from here on."""
    reason: str = ""
    rule: str = ""
    """A note has no rule."""
    inputs: Json | None = None
    reported: int | None = None
    """This is the count that an earlier operator left in status, if that differs from the one found."""


def format_inputs(inputs: Json) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in inputs.items())


def precise(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass
class ChangeLog:
    """Holds one policy's history. Entries stay lines of JSON, since the operator only appends to them."""

    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    days: dict[date, Day] = field(default_factory=dict)
    until: datetime | None = None
    """The totals are complete up to this time."""
    level: Usage | None = None
    """This has been in use since `until`. It is None while the policy does not act."""

    def apply(self, update: Update) -> bool:
        """Adds an update, and returns whether it had anything new."""
        missed = self._catch_up(update)
        if update.rule:
            assert update.after is not None
            self._change(update.time, update.before.replicas, update.after.replicas, update)
        elif update.reason and not self._repeats(update.reason):
            self._note({"time": precise(update.time), "reason": update.reason})
        elif not missed and update.after is not None:
            return False
        self.advance(update.time)
        self.level, self.until = update.after, update.time
        return True

    def advance(self, now: datetime) -> None:
        """Adds the time from `until` to `now` to the totals, at the present level."""
        oldest = now.astimezone(UTC).date() - timedelta(days=DAYS_KEPT - 1)
        if self.level is not None and self.until is not None:
            for day, seconds in _by_day(max(self.until, midnight(oldest)), now):
                so_far = self.days.get(day, Day())
                used = Usage.total((so_far.used, self.level.times(seconds)))
                self.days[day] = Day(
                    so_far.seconds + seconds, used, Usage(*map(max, so_far.peak, self.level))
                )
            self.until = max(self.until, now)
        self.days = {day: totals for day, totals in self.days.items() if day >= oldest}

    def _catch_up(self, update: Update) -> bool:
        """Brings the log to what came before the update. Returns whether a change was missed."""
        known = update.reported if self.level is None else self.level.replicas
        missed = known is not None and known != update.before.replicas
        if self.level is not None and not missed:
            return False
        resumed = max(update.since, self.until or update.since)
        if self.until is not None and self.until < resumed:
            gap = {"since": precise(self.until), "reason": "the record resumes after a gap"}
            self._note({"time": precise(resumed), **gap})
        if known is not None and missed:
            reason = "the count was found changed; when and by whom is not known"
            found = update._replace(rule=EXTERNAL, reason=reason, inputs=None)
            self._change(resumed, known, update.before.replicas, found)
        self.level, self.until = update.before, resumed
        return missed

    def _change(self, at: datetime, before: float, after: float, update: Update) -> None:
        counts = {"time": precise(at), "from": int(before), "to": int(after)}
        cause = {"rule": update.rule, "reason": update.reason, "inputs": update.inputs or {}}
        self.changes = [*self.changes[1 - CHANGES_KEPT :], json.dumps(counts | cause, separators=(",", ":"))]

    def _note(self, note: Json) -> None:
        self.notes = [*self.notes[1 - NOTES_KEPT :], json.dumps(note, separators=(",", ":"))]

    def _repeats(self, reason: str) -> bool:
        """Returns whether this is the latest entry already, as a hold is that a new leader finds again."""
        note, change = (json.loads(lines[-1] if lines else "{}") for lines in (self.notes, self.changes))
        return bool(note.get("reason") == reason and note["time"] >= change.get("time", ""))


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _by_day(start: datetime, end: datetime) -> Iterator[tuple[date, float]]:
    while start < end:
        day = start.astimezone(UTC).date()
        stop = min(midnight(day + timedelta(days=1)), end)
        yield day, (stop - start).total_seconds()
        start = stop
