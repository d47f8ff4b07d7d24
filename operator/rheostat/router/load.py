"""Counts one policy's requests or connections, and reports the counts to the `router` provider."""

import itertools
import math
from collections.abc import Callable, Hashable

from aiohttp import web

from rheostat.api.base import Json, Key
from rheostat.router.activator import Activity
from rheostat.router.limits import Refused
from rheostat.router.metrics import RouterMetrics, outcome_counters
from rheostat.runtime.clock import Clock

THRESHOLD_LIMIT = 16
"""The number of different values of `lateAfter` with which sources may measure one policy."""
_THRESHOLD_KEPT = 600.0
_QUEUEING_FOR = 5.0
"""A policy counts as queueing for this long afterwards, so that a queue that comes and goes is not missed."""


class Load:
    """The demand on one policy in this router. `began_queueing` is called when `queueing` turns true."""

    def __init__(self, clock: Clock, began_queueing: Callable[[], object] = lambda: None) -> None:
        self.in_flight = 0
        self.arrivals = 0
        self._began_queueing = began_queueing
        self._monotonic = clock.monotonic
        self._waiting_since: dict[Hashable, float] = {}
        """Oldest first."""
        self._refused = 0
        self._late: dict[float, int] = {}
        """For each threshold that a source asks about, how many finished waits were longer."""
        self._asked_at: dict[float, float] = {}
        self._queued_at = -math.inf

    @property
    def queueing(self) -> bool:
        """Whether work waits for a pod, or has just waited or been refused for lack of room."""
        return bool(self._waiting_since) or self._monotonic() - self._queued_at < _QUEUEING_FOR

    def begin_wait(self, work: Hashable) -> None:
        self.mark_queueing()
        self._waiting_since[work] = self._monotonic()

    def end_wait(self, work: Hashable, *, refused: bool = False) -> float:
        """Returns how long the work has waited. If it is `refused` now, it is late by any threshold."""
        self.mark_queueing()
        waited = self._monotonic() - self._waiting_since.pop(work)
        for threshold in self._late:
            self._late[threshold] += refused or waited > threshold
        return waited

    def refuse(self) -> None:
        """Counts work that is turned away at once for lack of room."""
        self.mark_queueing()
        self._refused += 1

    def report(self, late_after: float) -> Json:
        """Work counts as late from the moment that it has waited too long, and not only once it is served."""
        now = self._monotonic()
        if late_after not in self._late:
            for unused in [old for old, at in self._asked_at.items() if now - at > _THRESHOLD_KEPT]:
                del self._late[unused], self._asked_at[unused]
            if len(self._late) >= THRESHOLD_LIMIT:
                return {
                    "problem": f"sources may measure one policy with {THRESHOLD_LIMIT} values of lateAfter"
                }
            self._late[late_after] = 0
        self._asked_at[late_after] = now
        overdue = itertools.takewhile(lambda since: now - since > late_after, self._waiting_since.values())
        return {
            "waiting": len(self._waiting_since),
            "inFlight": self.in_flight,
            "arrivals": self.arrivals,
            "late": self._refused + self._late[late_after] + sum(1 for _ in overdue),
        }

    def mark_queueing(self) -> None:
        """Records that the pods do not see all of the demand just now."""
        was_queueing, self._queued_at = self.queueing, self._monotonic()
        if not was_queueing:
            self._began_queueing()


class RequestStats:
    """Holds everything that counts one DispatchPolicy's requests: its load, activity and metric series."""

    def __init__(self, key: Key, load: Load, metrics: RouterMetrics) -> None:
        self.key = key
        self.load = load
        self.activity = Activity()
        """The runner replaces this with the activity of the ScalingWindow that `requests.wake` names."""
        self.outcomes = outcome_counters(
            metrics.requests, key, "dispatched shed full timeout unavailable too_large abandoned"
        )
        self.queue_time = metrics.queue_time.labels(*key)
        self.rule_failures = metrics.rule_failures.labels(*key)
        self.pod_failures = metrics.pod_failures.labels(*key)
        metrics.in_flight.labels(*key).set_function(lambda: load.in_flight)

    def refuse(self, status: int, outcome: str, message: str) -> Refused:
        """Counts a refusal by its outcome, and returns the error to raise."""
        self.outcomes[outcome].inc()
        return Refused(status, message)

    def refuse_for_overload(self, status: int, outcome: str, message: str) -> Refused:
        """Works as `refuse` does, and also counts the request as demand that the pods never saw."""
        self.load.refuse()
        return self.refuse(status, outcome, message)


async def report_load(find: Callable[[str, Key], Load | None], request: web.Request) -> web.Response:
    """Handles the provider's request. `find` gives the load of the policy with this kind and key."""
    query = request.query
    try:
        kind, key = query["kind"], Key(query["namespace"], query["name"])
        late_after = float(query["lateAfter"])
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="give kind, namespace, name and lateAfter\n") from None
    if (load := find(kind, key)) is None:
        needs = "`requests`" if kind == "DispatchPolicy" else "`wake`"
        problem = f"the {kind} {key.name} does not exist, has no {needs}, or is suspended or a dry run"
        return web.json_response({"problem": problem})
    return web.json_response(load.report(late_after))
