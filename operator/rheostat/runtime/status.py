"""The one writer of every kind's status. It writes only what differs from what is stored."""

import asyncio
import json
import logging
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rheostat.api.base import Json
from rheostat.api.status import Problem, Report, settle
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.resources import Collection
from rheostat.kube.waiting import Backoff
from rheostat.runtime.events import Events, Subject

log = logging.getLogger(__name__)

_WORKERS = 4
_LEAST_GAP = 1.0
"""Seconds between two writes about one generation of one object, so that a flapping state is cheap."""


@dataclass(eq=False, slots=True)
class StatusRecord:
    """One object's status, as it is stored and as it should be."""

    subject: Subject
    collection: Collection
    resource_version: str = ""
    report: Report | None = None
    generation: int = 0
    queued: bool = False
    written_at: float = -_LEAST_GAP
    backoff: Backoff = field(default_factory=Backoff)
    _stored: str = "{}"
    """As text, which takes a fifth of the memory and is read only when something has changed."""

    @property
    def stored(self) -> Json:
        status: Json = json.loads(self._stored)
        return status

    def read(self, body: Json) -> None:
        self._stored = json.dumps(body.get("status", {}))
        self.resource_version = body["metadata"]["resourceVersion"]

    def change(self) -> Json | None:
        stored = self.stored
        if self.report is None or self.generation < stored.get("observedGeneration", -1):
            return None
        wanted = settle(stored, self.report, self.generation, datetime.now(UTC))
        return None if wanted == stored else wanted


class StatusWriter:
    """A standby keeps its records up to date too, and writes what differs when it is told to `flush`."""

    def __init__(self, client: Client, events: Events) -> None:
        self.events = events
        self._client = client.in_background()
        self._records: set[StatusRecord] = set()
        self._queue: asyncio.Queue[StatusRecord] = asyncio.Queue()

    def sync(self, record: StatusRecord) -> None:
        """To be called after any change to `record`."""
        self._records.add(record)
        if record.queued or not self._client.may_write or record.change() is None:
            return
        news = record.generation != record.stored.get("observedGeneration")
        self._enqueue(record, 0 if news else record.written_at + _LEAST_GAP - time.monotonic())

    def forget(self, record: StatusRecord) -> None:
        self._records.discard(record)

    def flush(self) -> None:
        for record in tuple(self._records):
            self.sync(record)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WORKERS)))

    def _enqueue(self, record: StatusRecord, delay: float) -> None:
        record.queued = True
        asyncio.get_running_loop().call_later(max(delay, 0), self._queue.put_nowait, record)

    async def _work(self) -> None:
        while True:
            record = await self._queue.get()
            try:
                if record in self._records:
                    await self._write(record)
            except NotLeader:
                pass
            except ApiError as error:
                if not error.not_found:
                    log.warning(
                        "cannot write the status of %s %s: %s", record.subject.kind, record.subject.key, error
                    )
                self._enqueue(record, record.backoff.delay())
                continue
            record.queued = False
            if record in self._records:
                self.sync(record)

    async def _write(self, record: StatusRecord) -> None:
        wanted, report, before = record.change(), record.report, record.stored
        if wanted is None or report is None:
            return
        patch: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": record.resource_version},
            {"op": "add", "path": "/status", "value": wanted},
        ]
        try:
            record.read(
                await self._client.patch(record.collection.path(*record.subject.key, "status"), patch)
            )
        except ApiError as error:
            if not error.conflict:
                raise
            await self._read_again(record)
            return
        record.written_at = time.monotonic()
        record.backoff.reset()
        outcome = report.outcome
        if _health(before) != _health(wanted):
            self.events.post(
                record.subject, outcome.reason, outcome.message, warning=isinstance(outcome, Problem)
            )

    async def _read_again(self, record: StatusRecord) -> None:
        body = await self._client.get(record.collection.path(*record.subject.key))
        if body["metadata"]["uid"] == record.subject.uid:
            record.read(body)
        else:
            self.forget(record)


def _health(status: Json) -> list[tuple[str, str, str]]:
    return [(each["type"], each["status"], each["reason"]) for each in status.get("conditions", ())]
