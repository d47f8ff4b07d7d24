"""Records what happens to each ScalingWindow's count, and stores it as the policy's history.

A `Recorder` compares each pass with the one before, and hands what is new to the `HistoryWriter`. That reads
the policy's Lease, adds to it and writes it back, after all scaling writes. No history stays in memory.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter

from rheostat.api.pin import Pin, is_reported
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import shorten
from rheostat.kube import history
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.owned import NewerFormat, Owner, Unreadable, write_lease
from rheostat.kube.resources import LEASES
from rheostat.operator.scaling.actuator import Actuator
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.runtime.workqueue import WorkQueue
from rheostat.scaling.changelog import EXTERNAL, ChangeLog, Update, Usage
from rheostat.scaling.decision import Decision
from rheostat.scaling.policy import CompiledScaling

log = logging.getLogger(__name__)

_DELAY = 1.0
"""An update waits this many seconds, so that a burst of changes is one write."""
_MOST_WAITING = 10_000
_MOST_WAITING_EACH = 100
_REASON_LIMIT = 400
_REFUSALS = (400, 403, 404, 413, 422)


class HistoryWriter:
    """Adds updates to the policies' Leases in the background. An update that is lost leaves a gap.

    Updates are made while this replica `owns` their namespace, and are still stored after that has moved.
    """

    def __init__(self, client: Client, owns: Callable[[str], bool], registry: CollectorRegistry) -> None:
        self.owns = owns
        self._client = client.in_background()
        self._waiting: dict[Owner, list[Update]] = {}
        self._count = 0
        self._queue = WorkQueue(self._store, workers=4, longest_delay=30)
        description = "Changes and notes that could not be added to a policy's history."
        self._dropped = Counter("rheostat_history_dropped", description, registry=registry)

    def add(self, owner: Owner, update: Update) -> None:
        if self._count >= _MOST_WAITING or len(self._waiting.get(owner, ())) >= _MOST_WAITING_EACH:
            self._dropped.inc()
            return
        self._waiting.setdefault(owner, []).append(update)
        self._count += 1
        self._queue.add(owner, _DELAY)

    async def run(self) -> None:
        await self._queue.run()

    async def flush(self, timeout: float) -> None:
        """Writes what is waiting, before the operator gives up its leadership."""
        for owner in self._waiting:
            self._queue.add(owner)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._waiting:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

    async def _store(self, owner: Owner) -> bool:
        if not (updates := self._waiting.get(owner, [])[:]):
            return True
        try:
            await self._write(owner, updates)
        except (ApiError, NewerFormat) as error:
            log.warning("cannot write the history: %s", error, extra={"policy": str(owner.key)})
            if (
                isinstance(error, ApiError)
                and not isinstance(error, NotLeader)
                and error.status not in _REFUSALS
            ):
                return False
            self._dropped.inc(len(updates))
        self._count -= len(updates)
        del self._waiting[owner][: len(updates)]
        if not self._waiting[owner]:
            del self._waiting[owner]
        return True

    async def _write(self, owner: Owner, updates: list[Update]) -> None:
        lease = await self._client.find(LEASES.path(*history.lease_of(owner)))
        if lease is None and all(update.after is None for update in updates):
            return
        try:
            changes = _extended(ChangeLog() if lease is None else history.read_history(lease), updates)
        except NewerFormat:
            raise
        except (Unreadable, ValueError, LookupError, TypeError, AttributeError):
            log.warning("the history is damaged, so a new one is started", extra={"policy": str(owner.key)})
            changes = _extended(ChangeLog(), updates)
        if changes is not None:
            await write_lease(self._client, owner, history.to_metadata(owner, changes), lease)


def _extended(changes: ChangeLog, updates: list[Update]) -> ChangeLog | None:
    """Returns the log with the updates, or None if they add nothing."""
    # A write whose answer was lost may have been stored, and then ended at the time of one of these.
    stored = max((end for end, update in enumerate(updates, 1) if update.time == changes.until), default=0)
    return changes if sum(map(changes.apply, updates[stored:])) else None


class Recorder:
    """Finds what is worth recording about one policy: changes of the count, pins and long holds."""

    __slots__ = ("_applied", "_clock", "_hold", "_leading", "_level", "_pin", "_since", "_writer")

    def __init__(
        self, writer: HistoryWriter, applied: Applied[ScalingWindow, CompiledScaling], clock: Clock
    ) -> None:
        self._writer = writer
        self._applied = applied
        self._clock = clock
        self._level: Usage | None = None
        self._since: datetime = clock.now()
        self._leading = False
        self._pin: Pin | None = None
        self._hold = ""

    def observe(self, decision: Decision, actuator: Actuator, blocked: str) -> None:
        """Takes a pass in which the policy acts and has no write under way."""
        target = decision.target
        if self._level is None:
            self._level, self._since = actuator.usage(target.replicas), self._clock.now()
        elif self._level.replicas != target.replicas:
            why = actuator.changes_by_itself or self._who_changed(decision, self._level)
            self._record(actuator.usage(target.replicas), why, EXTERNAL)
        leading = actuator.client.may_write_in(self._applied.resource.metadata.namespace)
        if leading and not self._leading:
            self._take_over(decision)
        self._leading = leading
        if target.pin != self._pin:
            self._pin = target.pin
            self._note_pin()
        held = decision.held if decision.held_long else ""
        hold = f"a scale-up is blocked: {blocked}" if blocked else held and f"a scale-down is held: {held}"
        if hold.partition(":")[0] != self._hold:
            self._record(self._level, hold or "the hold has ended")
            self._hold = hold.partition(":")[0]

    def scaled(self, decision: Decision, usage: Usage) -> None:
        """Takes a change that this operator has made."""
        self._record(usage, decision.reason, decision.rule, decision.rounded_inputs)

    def stop(self, why: str) -> None:
        """Takes the news that the policy no longer acts on its target."""
        if self._level is not None:
            self._record(None, f"the record stops: {why}")
            self._hold = ""

    def _take_over(self, decision: Decision) -> None:
        """Records what has changed since the last leader wrote the status, as far as that shows."""
        status, pin = self._applied.resource.status, decision.target.pin
        self._leading, self._pin, self._hold = True, pin, ""
        if status.current_replicas not in (None, decision.target.replicas):
            self._record(self._level, "", reported=status.current_replicas)
        if not is_reported(pin, self._applied.resource):
            self._note_pin()

    def _note_pin(self) -> None:
        message = "the pin has ended" if self._pin is None else str(self._pin)
        self._record(self._level, message)
        self._applied.event("Pinned" if self._pin else "Unpinned", message)

    def _who_changed(self, decision: Decision, before: Usage) -> str:
        if decision.target.held_by:
            return f"the environment {decision.target.held_by} changed the count"
        if before.replicas or not self._applied.policy.sleeps:
            return "someone else changed the count"
        return (
            "a router woke it for a caller" if decision.target.active else "a router or someone else woke it"
        )

    def _record(
        self,
        after: Usage | None,
        reason: str,
        rule: str = "",
        inputs: dict[str, float] | None = None,
        reported: int | None = None,
    ) -> None:
        if (before := self._level) is None:
            return
        now, resource = self._clock.now(), self._applied.resource
        if self._leading and self._writer.owns(resource.metadata.namespace):
            reason = shorten(reason, _REASON_LIMIT)
            update = Update(now, before, self._since, after, reason, rule, inputs, reported)
            self._writer.add(Owner(resource.key, resource.metadata.uid), update)
        self._level, self._since = after, now if rule else self._since
