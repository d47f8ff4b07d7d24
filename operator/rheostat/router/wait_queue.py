"""Holds the requests of one DispatchPolicy for which no pod has room, and tries them again as pods change."""

import asyncio
from collections.abc import Callable, Collection, Hashable

from rheostat.api.dispatch_policy import QueueSettings
from rheostat.dispatch.queue import KeyedQueue, serve
from rheostat.kube.waiting import Trigger
from rheostat.router.assignment import Assignment, PendingRequest
from rheostat.router.limits import Refused
from rheostat.router.load import RequestStats
from rheostat.runtime.budget import Account
from rheostat.runtime.clock import Clock

_RECHECK_SECONDS = 0.25
"""Waiting requests are retried this often even with no change, since a rule may read `now` and an ejection
may end."""
_LONGEST_PASS = 0.1
"""A pass over the queue may evaluate the rules for every request, so it stops after this many seconds."""

_LEAST_COST = 16.0
"""A request counts as at least this many tokens in its key's turns."""
_FULL = "no pod has room, and the queue is full"

_Result = asyncio.Future[Assignment | Refused | None]
_Waiter = tuple[PendingRequest, _Result]


class WaitQueue:
    """Holds the requests for which no backend has room, within the policy's queue limit and timeout.

    Each route has a queue of its own. The requests of a policy with no routes are under the empty name.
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
        self.is_serving = False
        """This is true while requests wait, and for a moment afterwards."""
        self._assign, self._needs = assign, needs
        self._stats = stats
        self._account = account
        self._clock = clock
        self._queues: dict[str, KeyedQueue[_Waiter]] = {}
        self._trigger = Trigger()
        self._task: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def configure(self, spec: QueueSettings, routes: Collection[str]) -> None:
        """Applies an edit of the policy, whose filters may now read other parts of a request.

        `routes` are those that take requests. The wait ends for the requests of any other route.
        """
        self.spec = spec
        for name in self._queues.keys() - {"", *routes}:
            for _, result in self._queues.pop(name):
                if not result.done():
                    result.set_result(None)
        for queue in self._queues.values():
            queue.regroup(lambda waiter: self._needs(waiter[0]))
        self.notify()

    def notify(self) -> None:
        """Has the waiting requests tried again soon."""
        if self.is_serving:
            self.is_due = True
            self._trigger()

    def has_ahead(self, request: PendingRequest) -> bool:
        """Returns whether a waiting request has the same needs and at least the same priority."""
        return self._queue_of(request).has_ahead(request.priority, self._needs(request))

    def time_left(self, request: PendingRequest) -> float:
        """Returns the seconds for which the request may still wait. All its waits share one timeout."""
        now = self._clock.monotonic()
        request.deadline = request.deadline or now + self.spec.timeout
        return request.deadline - now

    async def wait(self, request: PendingRequest) -> Assignment | None:
        """Waits until a backend has room, or raises `Refused`. It returns None if the route has gone."""
        stats, route, queue, is_refused = self._stats, request.route, self._queue_of(request), False
        activity = route.activity if route else stats.activity
        self._admit(request, queue)
        result: _Result = asyncio.get_running_loop().create_future()
        cost = max(request.view["tokens"], _LEAST_COST) if request.fairness_key else 0.0
        queue.add((request, result), request.priority, self._needs(request), request.fairness_key, cost)
        self._task = self._task or asyncio.create_task(self._keep_serving())
        self.is_serving = True
        activity.begin()
        activity.begin_waiting()
        stats.load.begin_wait(request)
        if route is not None:
            route.load.begin_wait(request)
        try:
            async with asyncio.timeout(self.time_left(request)):
                outcome = await result
        except BaseException as error:
            queue.discard((request, result))
            if result.done() and not result.cancelled() and isinstance(late := result.result(), Assignment):
                late.release()  # The request got a pod in the loop turn in which it gave up.
            if is_refused := isinstance(error, TimeoutError):
                raise stats.refuse(503, "timeout", "no pod had room in time") from None
            stats.outcomes["abandoned"] += 1
            raise
        else:
            if isinstance(outcome, Refused):
                is_refused = True
                raise outcome
            return outcome
        finally:
            activity.end_waiting()
            activity.end()
            stats.queue_time.observe(stats.load.end_wait(request, refused=is_refused))
            if route is not None:
                route.load.end_wait(request, refused=is_refused)

    async def until_empty(self) -> None:
        while self._task is not None:
            await asyncio.wait([self._task])

    def serve(self) -> None:
        """Offers the waiting requests to the backends, in order of priority, turn and arrival."""
        self.is_due, stop_at = False, self._clock.monotonic() + _LONGEST_PASS
        with self._account:
            serve(self._queues.values(), lambda waiter: self._try(*waiter, stop_at))

    def _queue_of(self, request: PendingRequest) -> KeyedQueue[_Waiter]:
        name = request.route.name if request.route else ""
        if name not in self._queues:
            self._queues[name] = KeyedQueue()
        return self._queues[name]

    def _admit(self, request: PendingRequest, queue: KeyedQueue[_Waiter]) -> None:
        """Raises `Refused` if the request may not wait. It may take the place of another key's request."""
        outcome, message = "full", _FULL
        if request.priority < 0:
            outcome, message = "shed", "no pod has room, and a request of this priority does not wait"
        elif len(queue) < self.spec.limit:
            return
        elif request.fairness_key and (other := queue.displaced_by(request.priority, request.fairness_key)):
            queue.discard(other)
            if not other[1].done():
                other[1].set_result(self._stats.refuse(429, outcome, message))
            return
        if request.route is not None:
            request.route.load.refuse()
        raise self._stats.refuse_for_overload(429, outcome, message)

    async def _keep_serving(self) -> None:
        try:
            while len(self):
                await self._trigger.wait(_RECHECK_SECONDS)
                await self._account.turn()
                self.serve()
        finally:
            self._task, self.is_due, self.is_serving = None, False, False

    def _try(self, request: PendingRequest, assigned: _Result, stop_at: float) -> bool:
        if self._clock.monotonic() > stop_at:
            self._trigger()
        elif not assigned.done() and (assignment := self._assign(request)):
            assigned.set_result(assignment)
        return assigned.done()
