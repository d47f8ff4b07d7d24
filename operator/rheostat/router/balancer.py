"""Assigns each request of one DispatchPolicy to a pod. The HTTP proxy and the endpoint picker both use it.

`Balancer.acquire` takes a request through three steps:

1. If the policy's namespace has used up its share of the router's CPU, the request waits for its turn.
2. The `Chooser` evaluates the policy's rules, and picks the best backend that passes the filters.
3. If none passes, the request waits in the `WaitQueue`, which tries again whenever a backend changes.

Choosing a backend and adding to its load happen with no `await` between them. Each request of a burst
therefore sees the load of those before it, and the burst spreads over the pods before any metric has moved.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from random import Random

from rheostat.api.base import Json
from rheostat.api.dispatch_policy import QueueSettings
from rheostat.api.explanation import Explanation
from rheostat.dispatch.backends import Backend, BackendPool
from rheostat.dispatch.choice import ChoiceRules, RuleFailed, choose
from rheostat.dispatch.queue import KeyedQueue
from rheostat.dispatch.requests import RequestRules
from rheostat.kube.waiting import Trigger
from rheostat.router.backends import Ejections
from rheostat.router.limits import DEFAULT_LIMITS, BodyBudget, RouterLimits
from rheostat.router.load import RequestStats
from rheostat.runtime.budget import BURST, Account
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_SLOW_CHOICE = 0.01
"""A choice that takes more CPU seconds than this shows that the rules are costly, and not the traffic."""
_CPU_WAITERS = 1024
"""This many requests may wait for CPU, or as many as the queue's limit if that is higher."""
_NO_CPU = "the namespace has used up its share of the router's CPU"
_LEAST_LOADED = RequestRules(ChoiceRules(), None, None)
_RECHECK_SECONDS = 0.25
"""Waiting requests are retried this often even with no change, since a rule may read `now` and an ejection
may end."""
_LONGEST_PASS = 0.1
"""A pass over the queue may evaluate the rules for every request, so it stops after this many seconds."""


@dataclass(eq=False, slots=True)
class PendingRequest:
    """Holds what the balancer knows about one request, over all the attempts to send it."""

    view: Json
    """This is the value of `request` in CEL."""
    subset: frozenset[str] | None = None
    """A gateway may limit the choice to these addresses, which may lack their ports."""
    affinity_key: str = ""
    priority: float = 0.0
    deadline: float | None = None
    counted: bool = False


class Assignment:
    """Counts a request as load on its pod, and as activity, until the `with` block ends."""

    __slots__ = ("_activity", "_balancer", "_reservation", "address", "pod")

    def __init__(self, backend: Backend, balancer: "Balancer") -> None:
        self.pod, self.address = backend.name, backend.address
        self._balancer = balancer
        self._reservation = balancer.pool.reserve(backend.name)
        self._activity = balancer.stats.activity
        self._activity.begin()
        balancer.stats.load.in_flight += 1

    def __enter__(self) -> "Assignment":
        return self

    def __exit__(self, *_: object) -> None:
        self._reservation.release()
        self._activity.end()
        self._balancer.stats.load.in_flight -= 1
        self._balancer.queue.notify()


class Chooser:
    """Evaluates a policy's rules for a request. A rule that fails is recorded, and the request goes on."""

    def __init__(
        self, rules: RequestRules, pool: BackendPool, ejections: Ejections, stats: RequestStats
    ) -> None:
        self.rules = rules
        self.last_failure: str | None = None
        self.refresh: Callable[[], None] = lambda: None
        """This brings the backends' metrics up to date. It runs before each choice."""
        self._pool = pool
        self._ejections = ejections
        self._stats = stats
        self._random = Random()

    def candidates(self, subset: frozenset[str] | None) -> Collection[Backend]:
        """Returns the backends that are not ejected and, if a gateway has sent a subset, are in it."""
        backends = self._ejections.filter(self._pool.live.values())
        return backends if subset is None else [backend for backend in backends if _is_in(subset, backend)]

    def choose(self, rules: RequestRules, request: PendingRequest, bindings: Json) -> Backend | None:
        """Returns the best backend for the request, or None if none passes the filters."""
        self.refresh()
        candidates, key = self.candidates(request.subset), request.affinity_key
        return choose(
            rules.rules, candidates, bindings, self._random, key=key, bounded=True, tolerate=self.tolerate
        )

    def needs(self, request: PendingRequest) -> Hashable:
        """Returns a key that two requests share if the same backends would pass the filters for both."""
        return self.rules.needs(request.view), request.subset

    def tolerate(self, failure: RuleFailed) -> None:
        """Counts a rule's failure. Only the first one since the policy was last edited is logged."""
        self._stats.rule_failures.inc()
        if self.last_failure is None:
            log.warning("on a request, %s", failure, extra={"policy": str(self._stats.key)})
        self.last_failure = str(failure)


_Waiter = tuple[PendingRequest, asyncio.Future[Assignment]]


class WaitQueue:
    """Holds the requests for which no backend has room, within the policy's queue limit and timeout.

    `assign` tries to give a request a backend. `needs` groups the requests that would get the same answer.
    """

    def __init__(
        self,
        spec: QueueSettings,
        assign: Callable[[PendingRequest], Assignment | None],
        needs: Callable[[PendingRequest], Hashable],
        stats: RequestStats,
        account: Account,
        clock: Clock,
    ) -> None:
        self.spec = spec
        self.is_due = False
        """This is true when a backend has changed since the waiting requests were last tried."""
        self._assign, self._needs = assign, needs
        self._stats = stats
        self._account = account
        self._clock = clock
        self._waiters: KeyedQueue[_Waiter] = KeyedQueue()
        self._trigger = Trigger()
        self._task: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiters)

    def configure(self, spec: QueueSettings) -> None:
        """Applies an edit of the policy, whose filters may now read other parts of a request."""
        self.spec = spec
        self._waiters.regroup(lambda waiter: self._needs(waiter[0]))
        self.notify()

    def notify(self) -> None:
        """Has the waiting requests tried again soon."""
        if self._task is not None:
            self.is_due = True
            self._trigger()

    def has_ahead(self, request: PendingRequest) -> bool:
        """Returns whether a waiting request has the same needs and at least the same priority."""
        return self._task is not None and self._waiters.has_ahead(request.priority, self._needs(request))

    def time_left(self, request: PendingRequest) -> float:
        """Returns the seconds for which the request may still wait. All its waits share one timeout."""
        now = self._clock.monotonic()
        request.deadline = request.deadline or now + self.spec.timeout
        return request.deadline - now

    async def wait(self, request: PendingRequest) -> Assignment:
        """Waits until a backend has room for the request, or raises `Refused`."""
        stats, activity, timed_out = self._stats, self._stats.activity, False
        if request.priority < 0:
            message = "no pod has room, and a request of this priority does not wait"
            raise stats.refuse_for_overload(429, "shed", message)
        if len(self) >= self.spec.limit:
            raise stats.refuse_for_overload(429, "full", "no pod has room, and the queue is full")
        assigned: asyncio.Future[Assignment] = asyncio.get_running_loop().create_future()
        self._waiters.add((request, assigned), request.priority, self._needs(request))
        self._task = self._task or asyncio.create_task(self._keep_serving())
        activity.begin()
        activity.begin_waiting()
        stats.load.begin_wait(request)
        try:
            async with asyncio.timeout(self.time_left(request)):
                return await assigned
        except BaseException as error:
            self._waiters.discard((request, assigned))
            if assigned.done() and not assigned.cancelled():
                assigned.result().__exit__()  # The request got a pod in the loop turn in which it gave up.
            if timed_out := isinstance(error, TimeoutError):
                raise stats.refuse(503, "timeout", "no pod had room in time") from None
            stats.outcomes["abandoned"].inc()
            raise
        finally:
            activity.end_waiting()
            activity.end()
            stats.queue_time.observe(stats.load.end_wait(request, refused=timed_out))

    async def until_empty(self) -> None:
        while self._task is not None:
            await asyncio.wait([self._task])

    def serve(self) -> None:
        """Offers the waiting requests to the backends, in order of priority and then of arrival."""
        self.is_due, stop_at = False, self._clock.monotonic() + _LONGEST_PASS
        with self._account:
            self._waiters.serve(lambda waiter: self._try(*waiter, stop_at))

    async def _keep_serving(self) -> None:
        try:
            while len(self):
                await self._trigger.wait(_RECHECK_SECONDS)
                await self._account.turn()
                self.serve()
        finally:
            self._task, self.is_due = None, False

    def _try(self, request: PendingRequest, assigned: asyncio.Future[Assignment], stop_at: float) -> bool:
        if self._clock.monotonic() > stop_at:
            self._trigger()
        elif not assigned.done() and (assignment := self._assign(request)):
            assigned.set_result(assignment)
        return assigned.done()


class Balancer:
    """Assigns one policy's requests to its backends, at once or after a wait."""

    def __init__(
        self,
        rules: RequestRules,
        queue: QueueSettings,
        stats: RequestStats,
        account: Account,
        clock: Clock,
        limits: RouterLimits = DEFAULT_LIMITS,
    ) -> None:
        self.stats = stats
        self.account = account
        self.clock = clock
        self.limits = limits
        self.bodies = BodyBudget(limits, stats.refuse)
        self.pool = BackendPool()
        self._ejections = Ejections(clock, limits.ejection_seconds)
        self.chooser = Chooser(rules, self.pool, self._ejections, stats)
        self.queue = WaitQueue(queue, self._try_again, self.chooser.needs, stats, account, clock)
        self._last_request: Json | None = None
        """`rheostat explain` shows where this request would go now."""
        self._awaiting_cpu = 0
        self._rules_are_slow = False

    def configure(self, rules: RequestRules, queue: QueueSettings) -> None:
        """Applies an edit of the policy. The loads and the waiting requests are kept."""
        self.chooser.rules, self.chooser.last_failure, self._rules_are_slow = rules, None, False
        self.queue.configure(queue)

    def eject(self, pod: str) -> None:
        """Records that a pod has refused a connection, and sends it no requests for a while."""
        self._ejections.eject(pod)
        self.stats.pod_failures.inc()

    async def acquire(self, request: PendingRequest) -> Assignment:
        """Returns an assignment, which must be entered before the next `await`, or raises `Refused`."""
        chooser, queue = self.chooser, self.queue
        self._last_request = request.view
        self.stats.load.arrivals += not request.counted
        request.counted = True
        rules = await self._wait_for_cpu(request) if self.account.must_wait else chooser.rules
        if queue.is_due and not self._rules_are_slow:
            queue.serve()  # Requests that already wait get any new room first.
        with self.account:
            bindings = {"request": request.view, "now": self.clock.now()}
            request.affinity_key = rules.affinity_key(bindings, chooser.tolerate)
            request.priority = rules.priority_of(bindings, chooser.tolerate)
            backend = None if queue.has_ahead(request) else chooser.choose(rules, request, bindings)
        if rules is not _LEAST_LOADED:
            self._rules_are_slow = self.account.last_charge > _SLOW_CHOICE
        if backend is None and request.subset is not None and not chooser.candidates(request.subset):
            raise self.stats.refuse(503, "unavailable", "no pod of the gateway's subset is Ready")
        assignment = Assignment(backend, self) if backend else await queue.wait(request)
        self.stats.outcomes["dispatched"].inc()
        return assignment

    def explain(self) -> Explanation:
        chooser = self.chooser
        chooser.refresh()
        summary = [f"It has {self.stats.load.in_flight} requests in flight and {len(self.queue)} waiting."]
        if chooser.last_failure:
            summary.append(f"On a request, {chooser.last_failure}")
        choice = chooser.rules.describe(self._last_request, self.pool.live.values(), self.clock.now())
        return Explanation([*summary, *choice.summary], choice.tables)

    async def _wait_for_cpu(self, request: PendingRequest) -> RequestRules:
        """Returns the rules to use in a namespace that has used up its CPU, or raises `Refused`.

        Slow rules are replaced at once by a choice by load. Quick rules are never skipped, so the request
        waits for its namespace's turn.
        """
        if self._rules_are_slow and self.account.refuses(BURST):
            self.chooser.tolerate(RuleFailed("a rule", f"{_NO_CPU}; simplify the rules"))
            return _LEAST_LOADED
        if self.account.throttled_for:
            self.stats.load.mark_queueing()
        if self._awaiting_cpu >= max(self.queue.spec.limit, _CPU_WAITERS):
            raise self.stats.refuse_for_overload(429, "full", _NO_CPU)
        self._awaiting_cpu += 1
        try:
            async with asyncio.timeout(self.queue.time_left(request)):
                await self.account.turn()
        except TimeoutError:
            raise self.stats.refuse_for_overload(503, "timeout", _NO_CPU) from None
        finally:
            self._awaiting_cpu -= 1
        return self.chooser.rules

    def _try_again(self, request: PendingRequest) -> Assignment | None:
        bindings = {"request": request.view, "now": self.clock.now()}
        backend = self.chooser.choose(self.chooser.rules, request, bindings)
        return Assignment(backend, self) if backend else None


def _is_in(subset: frozenset[str], backend: Backend) -> bool:
    return backend.address in subset or backend.address.rpartition(":")[0].strip("[]") in subset
