"""Writes the status of every kind of policy, and only where it differs from what is stored."""

import json
import logging
import math
from dataclasses import dataclass
from datetime import datetime

from rheostat.api.base import Json
from rheostat.api.status import Problem, Report, settle
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.resources import Collection
from rheostat.runtime.clock import Clock
from rheostat.runtime.events import Events, Subject
from rheostat.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_LEAST_GAP = 1.0
"""Two writes about one generation of one object are this many seconds apart, so that flapping is cheap."""


@dataclass(eq=False, slots=True)
class StatusRecord:
    """Holds one object's status, both as it is stored and as it should be."""

    subject: Subject
    collection: Collection
    resource_version: str = ""
    report: Report | None = None
    generation: int = 0
    written_at: float = -math.inf
    _stored: str = "{}"
    """The stored status is kept as text, which takes a fifth of the memory and is seldom read."""

    @property
    def stored(self) -> Json:
        status: Json = json.loads(self._stored)
        return status

    def read(self, body: Json) -> None:
        self._stored = json.dumps(body.get("status", {}))
        self.resource_version = body["metadata"]["resourceVersion"]

    def change(self, now: datetime) -> Json | None:
        """Returns the status to write, or None if the stored one is right or is about a later generation."""
        stored = self.stored
        if self.report is None or self.generation < stored.get("observedGeneration", -1):
            return None
        wanted = settle(stored, self.report, self.generation, now)
        return None if wanted == stored else wanted


class StatusWriter:
    """Writes statuses in the background. A standby keeps its records too, and calls `flush` when it leads."""

    def __init__(self, client: Client, events: Events, clock: Clock) -> None:
        self.events = events
        self._client = client.in_background()
        self._clock = clock
        self._records: set[StatusRecord] = set()
        self._queue = WorkQueue(self._reconcile, workers=4, longest_delay=10)

    def sync(self, record: StatusRecord) -> None:
        """Queues a write if one is needed. The caller calls this after every change to `record`."""
        self._records.add(record)
        may_write = self._client.may_write_in(record.subject.key.namespace)
        if may_write and record not in self._queue and record.change(self._clock.now()):
            self._queue.add(record, self._delay(record))

    def forget(self, record: StatusRecord) -> None:
        self._records.discard(record)

    def flush(self) -> None:
        for record in tuple(self._records):
            self.sync(record)

    async def run(self) -> None:
        await self._queue.run()

    def _delay(self, record: StatusRecord) -> float:
        """Returns the seconds until the record may be written. The first report on an edit does not wait."""
        edited = record.generation != record.stored.get("observedGeneration")
        return 0.0 if edited else record.written_at + _LEAST_GAP - self._clock.monotonic()

    async def _reconcile(self, record: StatusRecord) -> bool:
        try:
            if record in self._records and self._delay(record) <= 0.001:
                await self._write(record)
        except NotLeader:
            pass
        except ApiError as error:
            if not error.not_found:
                subject = record.subject
                log.warning("cannot write the status of %s %s: %s", subject.kind, subject.key, error)
            return False
        if record in self._records:
            self.sync(record)
        return True

    async def _write(self, record: StatusRecord) -> None:
        wanted, report, before = record.change(self._clock.now()), record.report, record.stored
        if wanted is None or report is None:
            return
        patch: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": record.resource_version},
            {"op": "add", "path": "/status", "value": wanted},
        ]
        path = record.collection.path(*record.subject.key)
        try:
            record.read(await self._client.patch(f"{path}/status", patch))
        except ApiError as error:
            if not error.conflict:
                raise
            if (body := await self._client.get(path))["metadata"]["uid"] == record.subject.uid:
                record.read(body)
            else:
                self.forget(record)
            return
        record.written_at = self._clock.monotonic()
        if _health(before) != _health(wanted):
            outcome = report.outcome
            warning = isinstance(outcome, Problem)
            self.events.post(record.subject, outcome.reason, outcome.message, warning=warning)


def _health(status: Json) -> list[tuple[str, str, str]]:
    return [(entry["type"], entry["status"], entry["reason"]) for entry in status.get("conditions", ())]
