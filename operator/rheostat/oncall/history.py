"""Fetches a policy's history, and shows a span or a moment of it."""

import asyncio
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field, ValidationError

from rheostat.api.base import Json, Key, Observed
from rheostat.api.status import ProblemError
from rheostat.authoring.display import CHART_MARGIN, bar_chart, printable
from rheostat.authoring.simulation.trace import Trace, peaks
from rheostat.kube.client import ApiError, Client
from rheostat.kube.cronjobs import list_jobs
from rheostat.kube.history import lease_of, read_history
from rheostat.kube.owned import Owner, Unreadable
from rheostat.kube.resources import CRON_JOBS, LEASES, key_of
from rheostat.kube.scale import Discovery, read_scale
from rheostat.kube.sleep import Sleeper, find_lease
from rheostat.oncall import CommandFailed
from rheostat.oncall.policies import get_window, makes_jobs
from rheostat.scaling.changelog import ChangeLog, format_inputs


class Note(Observed):
    """Holds an entry that is no change of the count, such as the start of a hold."""

    time: AwareDatetime
    reason: str
    since: AwareDatetime | None = None
    """Nothing was recorded from this time until `time`."""


class Change(Observed):
    """Holds one change of the count."""

    time: AwareDatetime
    from_: Annotated[int, Field(ge=0, lt=2**31)]
    to: Annotated[int, Field(ge=0, lt=2**31)]
    rule: str
    reason: str
    inputs: dict[str, float]


@dataclass(frozen=True)
class Timeline:
    """Holds the entries of one policy's history that are to be shown."""

    key: Key
    changes: Sequence[Change]
    notes: Sequence[Note]
    unknown_since: datetime | None = None
    """The record ends at this time. It is None if the record reaches the present."""
    older: int = 0
    """This many changes are kept but not shown."""

    def since(self, start: datetime) -> "Timeline":
        changes = [change for change in self.changes if change.time >= start]
        notes = [note for note in self.notes if note.time >= start]
        return replace(self, changes=changes, notes=notes, older=len(self.changes) - len(changes))

    def at(self, moment: datetime, precision: timedelta) -> "Timeline":
        """Returns the changes within `precision` after the moment, or else the one that was then in force."""
        earlier = [change for change in self.changes if change.time < moment + precision]
        changes = [change for change in earlier if change.time >= moment] or earlier[-1:]
        notes = [note for note in self.notes if (note.since or note.time) < moment + precision]
        return replace(
            self,
            changes=changes,
            notes=[note for note in notes if not changes or note.time >= changes[0].time],
        )

    def counts(self, start: datetime, now: datetime) -> Trace:
        """Returns the count from the first change after `start` until now. It is NaN in each gap."""
        steps = [(change.time, 2, float(change.to)) for change in self.changes]
        steps += [(note.since, 3, math.nan) for note in self.notes if note.since]
        steps += [(note.time, 1, self._count_after(note.time)) for note in self.notes if note.since]
        steps += [(self.unknown_since, 3, math.nan)] if self.unknown_since else []
        steps.sort()
        first = self.changes[0]
        if start < first.time:  # A short lead-in shows the count that the first change started from.
            start = max(start, first.time - max((now - first.time) / 20, timedelta(seconds=1)))
        held = [float(first.from_), *(count for time, _, count in steps if time <= start)][-1]
        points = [(start, held), *((time, count) for time, _, count in steps if time > start)]
        points.append((max(now, points[-1][0]), points[-1][1]))
        return Trace([time.timestamp() for time, _ in points], {"replicas": [count for _, count in points]})

    def _count_after(self, gap_end: datetime) -> float:
        following = next((change for change in self.changes if change.time > gap_end), None)
        return float(following.from_ if following else self.changes[-1].to)


async def fetch(client: Client, key: Key) -> Timeline:
    policy = await get_window(client, key)
    try:
        lease = await client.find(LEASES.path(*lease_of(Owner(key, policy["metadata"]["uid"]))))
        log = ChangeLog() if lease is None else read_history(lease)
        changes = list(map(Change.model_validate_json, log.changes))
        notes = list(map(Note.model_validate_json, log.notes))
    except Unreadable as error:
        raise CommandFailed(str(error)) from error
    except ValidationError as error:
        raise CommandFailed(f"the history is damaged; delete Lease {key_of(lease or {}).name}") from error
    current = await reaches_the_present(client, Discovery(client), policy, log)
    return Timeline(key, changes, notes, None if current else log.until)


async def reaches_the_present(client: Client, discovery: Discovery, policy: Json, log: ChangeLog) -> bool:
    """Returns whether the target still has the last recorded count. Status could be stale."""
    if log.level is None:
        return False
    try:
        return await _has_count(client, discovery, policy, int(log.level.replicas))
    except (ApiError, ProblemError):
        return False


async def _has_count(client: Client, discovery: Discovery, policy: Json, count: int) -> bool:
    key, target = key_of(policy), policy["spec"].get("target")

    async def count_of(api_version: str, kind: str, name: str) -> int:
        return (
            await read_scale(client, await discovery.find(api_version, kind), Key(key.namespace, name))
        ).replicas

    if target is None:
        lease = await find_lease(client, Sleeper.environment(key))
        if lease is None or not lease.members:
            return count > 0
        counts = (count_of(*member[:3]) for member in lease.members if not member.is_cron_job)
        return not count and not any(await asyncio.gather(*counts))
    if makes_jobs(policy):
        template = await client.get(CRON_JOBS.path(key.namespace, target["name"]))
        return count == sum(
            not job.ended for job in await list_jobs(client, key.namespace, template["metadata"]["uid"])
        )
    return count == await count_of(target["apiVersion"], target["kind"], target["name"])


def as_json(timeline: Timeline) -> str:
    changes, notes = (
        [entry.model_dump(mode="json", exclude_none=True) for entry in entries]
        for entries in (timeline.changes, timeline.notes)
    )
    return json.dumps({**timeline.key._asdict(), "changes": changes, "notes": notes}, indent=2)


def chart(trace: Trace, width: int) -> Iterator[str]:
    parts = max(width - CHART_MARGIN - 1, 40)
    yield from bar_chart("replicas", peaks(trace, trace.columns["replicas"], parts))
    start, end = (_local(datetime.fromtimestamp(trace.times[index])) for index in (0, -1))
    yield " " * (CHART_MARGIN + 1) + start + end.rjust(parts - len(start))


def as_text(timeline: Timeline) -> Iterator[str]:
    """Yields the changes and notes in order of time, which is shown in the user's own time zone."""
    entries: list[Note | Change] = [*timeline.notes, *timeline.changes]
    for entry in sorted(entries, key=lambda entry: entry.time):
        if isinstance(entry, Note):
            since = f" that began at {_local(entry.since)}" if entry.since else ""
            yield printable(f"{_local(entry.time)}  {'':10}  {entry.reason}{since}")
        else:
            inputs = f" [{format_inputs(entry.inputs)}]" if entry.inputs else ""
            yield printable(
                f"{_local(entry.time)}  {entry.from_:>3} -> {entry.to:<3}  {entry.reason}{inputs}"
            )
    if not entries:
        yield "Nothing is recorded for this time. A policy writes no history while its count is steady."
    if timeline.older:
        yield f"{timeline.older:,} earlier changes are kept; a longer --since shows them."
    if timeline.unknown_since:
        yield f"The record ends at {_local(timeline.unknown_since)}. `rheostat status` may say why."


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")
