"""Posts Kubernetes Events without flooding: repeats are counted, and each object has a budget."""

import asyncio
import logging
import secrets
from collections import OrderedDict
from dataclasses import dataclass
from typing import TypeVar

from rheostat.api.base import Json, Key
from rheostat.api.status import shorten, timestamp
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.resources import EVENTS
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")

_REPEAT_AFTER = 60.0
_BURST = 25
_REFILL_SECONDS = 30.0
_REMEMBERED = 8192
_QUEUED = 4096


@dataclass(frozen=True)
class Subject:
    """Names the object that an Event is about."""

    api_version: str
    kind: str
    key: Key
    uid: str


@dataclass(frozen=True)
class Event:
    """Describes one Event. Equal values are repeats of each other."""

    subject: Subject
    reason: str
    message: str
    warning: bool


@dataclass
class _Series:
    """Counts the repeats of one Event, and has its name once it has been written."""

    count: int = 0
    queued_at: float = -_REPEAT_AFTER
    name: str | None = None


class Deduplicator:
    """Decides which occurrences are written. One that is held back is counted in the next write."""

    def __init__(self) -> None:
        self._series: OrderedDict[Event, _Series] = OrderedDict()
        self._budget_full_at: OrderedDict[Subject, float] = OrderedDict()

    def admit(self, event: Event, now: float) -> _Series | None:
        series = _remember(self._series, event, self._series.get(event) or _Series())
        series.count += 1
        full_at = max(self._budget_full_at.get(event.subject, now), now) + _REFILL_SECONDS
        if now - series.queued_at < _REPEAT_AFTER or full_at - now > _BURST * _REFILL_SECONDS:
            return None
        _remember(self._budget_full_at, event.subject, full_at)
        series.queued_at = now
        return series


def _remember(recent: OrderedDict[K, V], key: K, value: V) -> V:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
    return value


class Events:
    """Posts Events in the background. It drops one on a standby, if the queue is full or if a write fails."""

    def __init__(self, client: Client, component: str, clock: Clock) -> None:
        self._clock = clock
        self._client = client.in_background()
        self._component = component
        self._deduplicator = Deduplicator()
        self._queue: asyncio.Queue[tuple[Event, _Series]] = asyncio.Queue(_QUEUED)

    def post(self, subject: Subject, reason: str, message: str, *, warning: bool = False) -> None:
        if self._queue.full() or not self._client.may_write_in(subject.key.namespace):
            return
        event = Event(subject, reason, shorten(message, 1024), warning)
        if series := self._deduplicator.admit(event, self._clock.monotonic()):
            self._queue.put_nowait((event, series))

    async def run(self) -> None:
        while True:
            event, series = await self._queue.get()
            try:
                await self._write(event, series)
            except NotLeader:
                pass
            except ApiError as error:
                log.info("dropped an Event about %s: %s", event.subject.key, error)

    async def _write(self, event: Event, series: _Series) -> None:
        namespace = event.subject.key.namespace or "default"
        latest = {"count": series.count, "lastTimestamp": timestamp(self._clock.now())}
        if series.name and await self._client.patch_if_found(EVENTS.path(namespace, series.name), latest):
            return  # Otherwise the Event has expired, and is created again.
        body = self._body(event) | latest | {"firstTimestamp": latest["lastTimestamp"]}
        series.name = (await self._client.create(EVENTS.path(namespace), body))["metadata"]["name"]

    def _body(self, event: Event) -> Json:
        subject = event.subject
        return {
            "metadata": {"name": f"{subject.key.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": subject.key.namespace,
                "name": subject.key.name,
                "uid": subject.uid,
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
