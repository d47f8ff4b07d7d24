"""Counts each policy's requests or connections.

Pods cannot report the work that waits in a router. The router therefore tells the operator about it in two
ways. Its Lease lists the policies that are queueing, which blocks their scale-down. Its health port reports
exact counts to the `router` provider, for rules to read.
"""

import itertools
import math
from collections.abc import Callable, Hashable

from aiohttp import web

from rheostat.api.base import Json, Key
from rheostat.router.activator import Activity
from rheostat.router.limits import NO_MEMORY, Refused
from rheostat.router.metrics import RequestCounts, RouterMetrics
from rheostat.runtime.clock import Clock
from rheostat.scaling.behavior import QUEUEING_FOR

THRESHOLD_LIMIT = 16
"""Sources may measure one policy with this many different values of `lateAfter`."""
_THRESHOLD_KEPT = 600.0


class Load:
    """Counts one policy's work in this router. It calls `began_queueing` when `queueing` turns true."""

    def __init__(self, clock: Clock, began_queueing: Callable[[], object] = lambda: None) -> None:
        self.in_flight = 0
        self.arrivals = 0
        self._began_queueing = began_queueing
        self._clock = clock
        self._monotonic = clock.monotonic
        self._waiting_since: dict[Hashable, float] = {}
        """This maps each piece of waiting work to when it began to wait, oldest first."""
        self._refused = 0
        self._late: dict[float, int] = {}
        """This counts, for each threshold that a source asks about, the finished waits that were longer."""
        self._asked_at: dict[float, float] = {}
        self._queued_at = -math.inf

    def part(self) -> "Load":
        """Returns new counts for one route. Its work is counted in both."""
        return Load(self._clock, self._began_queueing)

    @property
    def waiting(self) -> int:
        return len(self._waiting_since)

    @property
    def queueing(self) -> bool:
        """Returns whether work waits for a pod, or has recently waited or been refused for lack of room."""
        return bool(self._waiting_since) or self._monotonic() - self._queued_at < QUEUEING_FOR

    def begin_wait(self, work: Hashable) -> None:
        self.mark_queueing()
        self._waiting_since[work] = self._monotonic()

    def end_wait(self, work: Hashable, *, refused: bool = False) -> float:
        """Returns how long the work has waited. Work that is `refused` counts as late for every threshold."""
        self.mark_queueing()
        waited = self._monotonic() - self._waiting_since.pop(work)
        for threshold in self._late:
            self._late[threshold] += refused or waited > threshold
        return waited

    def refuse(self) -> None:
        """Counts work that is refused at once for lack of room."""
        self.mark_queueing()
        self._refused += 1

    def report(self, late_after: float) -> Json:
        """Returns the counts for the `router` provider.

        Work counts as late as soon as it has waited for `late_after` seconds, even if it is still waiting.
        """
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
            "waiting": self.waiting,
            "inFlight": self.in_flight,
            "arrivals": self.arrivals,
            "late": self._refused + self._late[late_after] + sum(1 for _ in overdue),
        }

    def mark_queueing(self) -> None:
        """Records that the pods do not currently see all of the demand."""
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
        counts = metrics.request_counts[key] = RequestCounts()
        self.outcomes, self.count_answer = counts.outcomes, counts.count_answer
        self.keep_routes, self.count_prompt = counts.keep_routes, counts.count_prompt
        self.ejections = metrics.ejections.labels(*key)
        self.retries = metrics.retries.labels(*key)
        self.queue_time = metrics.queue_time.labels(*key)
        self.rule_failures = metrics.rule_failures.labels(*key)
        self.pod_failures = metrics.pod_failures.labels(*key)
        metrics.in_flight.labels(*key).set_function(lambda: load.in_flight)

    def refuse(self, status: int, outcome: str, message: str) -> Refused:
        """Counts a refusal by its outcome, and returns the error to raise."""
        self.outcomes[outcome] += 1
        return Refused(status, message)

    def refuse_for_memory(self) -> Refused:
        return self.refuse(429, "full", NO_MEMORY)

    def refuse_for_overload(self, status: int, outcome: str, message: str) -> Refused:
        """Works as `refuse` does, and also counts the request as demand that the pods never saw."""
        self.load.refuse()
        return self.refuse(status, outcome, message)


async def report_load(find: Callable[[str, Key, str], Load | str], request: web.Request) -> web.Response:
    """Answers a request of the `router` provider.

    `find` looks up a load by kind, key and route, or says why there is none.
    """
    query = request.query
    try:
        kind, key = query["kind"], Key(query["namespace"], query["name"])
        late_after = float(query["lateAfter"])
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="give kind, namespace, name and lateAfter\n") from None
    if isinstance(load := find(kind, key, query.get("route", "")), str):
        return web.json_response({"problem": load})
    return web.json_response(load.report(late_after))
