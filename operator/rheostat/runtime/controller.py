"""Reconciles the policies of one kind: it compiles each one, and starts, edits or stops its runner.

Every kind in every role uses this one controller. A *runner* is the object that does a policy's work. The
controller keeps it running, turns what it raises or reports into a status, and stops it when the policy is
deleted, suspended or made invalid.
"""

import asyncio
import json
import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from pydantic import ValidationError

from rheostat.api.base import API_VERSION, Invalid, Json, Key, Kind, P, R, Status, pin_of
from rheostat.api.status import Outcome, ProblemError, Ready, Report, Stalled, Waiting
from rheostat.kube.resources import Collection, key_of
from rheostat.kube.waiting import Backoff, KeyedNotifier
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.events import Subject
from rheostat.runtime.runner import Applied, Runner
from rheostat.runtime.status import StatusRecord, StatusWriter

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Runner)

SUSPENDED = Ready("Suspended", "spec.suspend is set, so the policy does nothing")
_TOMBSTONES = 4096
_LARGE = 2048
"""A spec that is longer than this as JSON may block the event loop noticeably while it is compiled."""


class Scope:
    """Says which policies a process runs. This one runs them all and writes no status, as a router does."""

    async def until_known(self) -> None:
        """Returns once the other methods can be called."""

    def namespace_of(self, body: Json) -> str | None:
        """Returns the namespace whose work a policy is, or None if it is work for the whole cluster."""
        return None

    def has(self, namespace: str | None) -> bool:
        """Returns whether this process does the work of a namespace, or with None that of the cluster."""
        return True

    def runs(self, body: Json) -> bool:
        return self.has(self.namespace_of(body))

    def status_writer(self, namespace: str | None) -> StatusWriter | None:
        return None

    def note_elsewhere(self, uid: str, status: Json) -> None:
        """Takes the status of a policy that another process runs. It is empty when that has ended."""


@dataclass(slots=True)
class _Entry(Generic[R, P]):
    """Holds what the controller knows about one policy."""

    record: StatusRecord
    namespace: str | None = None
    """This is what `Scope.namespace_of` gave for the policy."""
    status: StatusWriter | None = None
    generation: int = -1
    applied: Applied[R, P] | None = None
    task: asyncio.Task[None] | None = None


class Controller(Generic[R, P, N]):
    """Keeps a runner for each valid policy of one kind. Its `Scope` says which policies those are."""

    def __init__(
        self,
        kind: Kind[R, P],
        start: Callable[[Applied[R, P]], N],
        listed: asyncio.Event,
        scope: Scope,
        clock: Clock,
    ) -> None:
        self.changes: KeyedNotifier[Key | None] = KeyedNotifier()
        """This notifies a policy's key, and None, after the policy has been created, edited or deleted."""
        self._clock = clock
        self.kind = kind
        self.collection = Collection.of(kind.model)
        self.runners: dict[Key, N] = {}
        self._start = start
        self._listed = listed
        self.elsewhere: dict[Key, str] = {}
        """These are the UIDs of the policies that another process runs."""
        self._scope = scope
        self._entries: dict[Key, _Entry[R, P]] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def outcome(self, key: Key) -> Outcome | None:
        """Returns the latest report on a policy. If the policy has no runner, the report says why."""
        entry = self._entries.get(key)
        return entry.record.report.outcome if entry and entry.record.report else None

    def uid(self, key: Key) -> str | None:
        entry = self._entries.get(key)
        return entry.record.subject.uid if entry else None

    def uids(self, namespace: str = "") -> dict[Key, str]:
        """Returns the UIDs of the policies in one namespace, or in all, wherever they run."""
        uids = self.elsewhere | {key: entry.record.subject.uid for key, entry in self._entries.items()}
        return {key: uid for key, uid in uids.items() if key.namespace == namespace} if namespace else uids

    def needs_compiling(self, body: Json) -> bool:
        entry, metadata = self._entries.get(key_of(body)), body["metadata"]
        if entry is None:
            return self._scope.runs(body)
        return (entry.record.subject.uid, entry.generation) != (metadata["uid"], metadata["generation"])

    def apply(self, body: Json, load: Callable[[], tuple[R, P]] | None = None) -> None:
        """Takes a policy as it is now. If the caller has compiled it, `load` returns or raises the result."""
        key, metadata = key_of(body), body["metadata"]
        if metadata["uid"] in self._deleted:
            return
        if key in self._entries and self._entries[key].record.subject.uid != metadata["uid"]:
            self.forget(key, self._entries[key].record.subject.uid)
        if (other := self.elsewhere.pop(key, None)) and (other != metadata["uid"] or self._scope.runs(body)):
            self._scope.note_elsewhere(other, {})
        # A runner sees the edit that takes its policy away, so that it can remove what it has made.
        if key in self._entries or self._scope.runs(body):
            self._run(key, body, load)
        if not self._scope.runs(body):
            self._give_up(key, metadata["uid"], body.get("status", {}))

    def release(self) -> None:
        """Stops the policies that the scope no longer has."""
        for key, entry in tuple(self._entries.items()):
            if not self._scope.has(entry.namespace):
                self._give_up(key, entry.record.subject.uid, entry.record.stored)

    def _give_up(self, key: Key, uid: str, status: Json) -> None:
        self.elsewhere[key] = uid
        self._remove(key)
        self._scope.note_elsewhere(uid, status)

    def _run(self, key: Key, body: Json, load: Callable[[], tuple[R, P]] | None) -> None:
        metadata = body["metadata"]
        if key not in self._entries:
            subject = Subject(API_VERSION, self.kind.name, key, metadata["uid"])
            self._entries[key] = _Entry(StatusRecord(subject, self.collection))
        entry = self._entries[key]
        entry.record.read(body)
        if entry.generation != metadata["generation"]:
            entry.generation, entry.namespace = metadata["generation"], self._scope.namespace_of(body)
            if entry.status is not None:
                entry.status.forget(entry.record)
            entry.status = self._scope.status_writer(entry.namespace)
            self._reconcile(key, entry, body, load or partial(self.kind.load, body))
            self._announce(key)
        elif entry.applied is not None:
            entry.applied.resource = _with_status(entry.applied.resource, body)
            self.runners[key].observed()
        if entry.status is not None:
            entry.status.sync(entry.record)

    def forget(self, key: Key, uid: str) -> None:
        self._deleted[uid] = None  # kopf may still deliver older events for this object.
        if len(self._deleted) > _TOMBSTONES:
            self._deleted.popitem(last=False)
        if self.elsewhere.get(key) == uid:
            self._scope.note_elsewhere(self.elsewhere.pop(key), {})
            self._announce(key)
        elif self.uid(key) == uid:
            self._remove(key)

    def _remove(self, key: Key) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._stop(key, entry)
            if entry.status is not None:
                entry.status.forget(entry.record)
        self._announce(key)

    def _reconcile(self, key: Key, entry: _Entry[R, P], body: Json, load: Callable[[], tuple[R, P]]) -> None:
        try:
            resource, policy = load()
            if not resource.spec.suspend:
                self._start_or_edit(key, entry, _with_status(resource, body), policy)
                return
            outcome: Outcome = SUSPENDED
        except Invalid as invalid:
            outcome = Stalled("Invalid", str(invalid))
        except Exception as error:
            outcome = Stalled("InternalError", self._log_failure(key, error))
        self._stop(key, entry)
        self._report(entry, Report(outcome, self._status_at_rest(entry, body)))

    def _status_at_rest(self, entry: _Entry[R, P], body: Json) -> Status | None:
        """Returns the status without the fields that only a running policy keeps current, if it has such."""
        blank: Status = self.kind.model.model_fields["status"].default
        if not blank.live_fields:
            return None
        status = (entry.record.report and entry.record.report.status) or _stored_status(blank, body)
        return status.model_copy(update=dict.fromkeys(status.live_fields))

    def _start_or_edit(self, key: Key, entry: _Entry[R, P], resource: R, policy: P) -> None:
        if entry.applied is not None:
            entry.applied.resource, entry.applied.policy = resource, policy
            self.runners[key].edited()
            return
        entry.record.report = None
        applied = Applied(resource, policy, lambda report: None, partial(_post, entry))
        # A runner that was stopped may still report while it is being cancelled. That is ignored.
        applied._report = lambda report: self._report(entry, report) if entry.applied is applied else None
        entry.applied = applied
        runner = self.runners[key] = self._start(applied)
        entry.task = asyncio.create_task(self._keep_running(applied, runner), name=f"{self.kind.name} {key}")
        log.info("started", extra={"kind": self.kind.name, "policy": str(key)})

    def _stop(self, key: Key, entry: _Entry[R, P]) -> None:
        if entry.task is not None:
            entry.task.cancel()
        entry.applied = entry.task = None
        if (runner := self.runners.pop(key, None)) is not None:
            try:
                runner.close()
            except Exception as error:
                self._log_failure(key, error)
            log.info("stopped", extra={"kind": self.kind.name, "policy": str(key)})

    async def _keep_running(self, applied: Applied[R, P], runner: N) -> None:
        await self._listed.wait()
        backoff = Backoff()
        while True:
            started = self._clock.monotonic()
            try:
                await runner.run()
                return
            except ProblemError as error:
                applied.report(error.problem)
            except Exception as error:
                applied.report(Waiting("InternalError", self._log_failure(applied.resource.key, error)))
            if self._clock.monotonic() - started > 30:
                backoff.reset()
            await asyncio.sleep(backoff.delay())

    def _report(self, entry: _Entry[R, P], report: Report) -> None:
        record = entry.record
        if report.status is None and record.report is not None:
            report = Report(report.outcome, record.report.status)
        if (report, entry.generation) != (record.report, record.generation):
            record.report, record.generation = report, entry.generation
            if entry.status is not None:
                entry.status.sync(record)

    def _announce(self, key: Key) -> None:
        self.changes.notify(key)
        self.changes.notify(None)

    def _log_failure(self, key: Key, error: Exception) -> str:
        """Logs an error and returns a message for status. The error's own text could contain a Secret."""
        log.error("internal error", exc_info=error, extra={"kind": self.kind.name, "policy": str(key)})
        return f"Rheostat failed with {type(error).__name__}; its log has the details"


def _post(entry: _Entry[R, P], reason: str, message: str, *, warning: bool = False) -> None:
    if entry.status is not None:
        entry.status.events.post(entry.record.subject, reason, message, warning=warning)


def _with_status(resource: R, body: Json) -> R:
    """Returns the resource with the parts that can change without a new generation: its status and pin."""
    metadata, pin = resource.metadata, pin_of(body)
    if pin != metadata.pin_text:
        metadata = metadata.model_copy(update={"pin_text": pin})
    return resource.model_copy(update={"metadata": metadata, "status": _stored_status(resource.status, body)})


def _stored_status(like: Status, body: Json) -> Status:
    try:
        return like.model_validate(body.get("status", {}))
    except ValidationError:  # Someone else wrote it, and the next report replaces it.
        return type(like)()


def is_large(body: Json) -> bool:
    return len(json.dumps(body.get("spec"))) > _LARGE


async def compile_policy(budget: CpuBudget, kind: Kind[R, P], body: Json) -> tuple[R, P]:
    """Compiles a policy or raises `Invalid`. It skips the CPU queue, as an edit may make it cheaper."""
    account = budget.account(body.get("metadata", {}).get("namespace", ""))
    if is_large(body):
        return await account.in_thread(partial(kind.load, body))
    if account.refuses():
        await account.turn(first=True)
    with account:
        return kind.load(body)
