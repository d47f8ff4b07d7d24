"""Gives each request of one policy a pod, at once or after a wait. The proxy and the picker both ask here."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

from rheostat.api.base import Json, Key
from rheostat.api.requests import Queue as QueueSettings
from rheostat.dispatch.backends import Backend, BackendPool, Reservation
from rheostat.dispatch.choice import ChoiceRules, RuleFailed, choose
from rheostat.dispatch.queue import KeyedQueue
from rheostat.dispatch.requests import RequestRules, parsing_cost
from rheostat.kube.waiting import Trigger
from rheostat.router import metrics as telemetry
from rheostat.router.activator import Activity
from rheostat.router.limits import Refused
from rheostat.router.load import Load
from rheostat.runtime.budget import BURST, Account

log = logging.getLogger(__name__)

BODY_LIMIT = 16 * 2**20
"""Of one body that a rule reads."""
BUFFER_LIMIT = 128 * 2**20
"""Of all the bodies of one policy that have no pod yet."""

_SLOW_CHOICE = 0.01
"""The CPU seconds past which it is a policy's rules that are costly, and not its amount of traffic."""
_AWAITING_CPU = 1024
"""This many requests may wait for their namespace's turn, or as many as the queue takes."""
_NO_CPU = "the namespace has used up its share of the router's CPU"
_BY_LOAD = RequestRules(ChoiceRules(), None, None)
_SHUN_SECONDS = 1.0
_RECHECK_SECONDS = 0.25
_LONGEST_PASS = 0.1
"""The seconds after which serving the queue, which may have a line for each request, lets other work run."""


@dataclass(eq=False, slots=True)
class PendingRequest:
    """One request, over all its attempts."""

    request: Json
    subset: frozenset[str] | None = None
    """The addresses, with or without ports, to which a gateway has narrowed the choice."""
    key: str = ""
    deadline: float | None = None
    arrived: bool = False


class Assignment:
    """A request's hold on a pod, for the length of a `with` block."""

    __slots__ = ("_activity", "_balancer", "_reservation", "address", "pod")

    def __init__(self, balancer: "Balancer", reservation: Reservation, address: str) -> None:
        self.pod = reservation.backend.name
        self.address = address
        self._balancer = balancer
        self._reservation = reservation
        self._activity = balancer.activity
        self._activity.begin()
        balancer.load.in_flight += 1

    def __enter__(self) -> "Assignment":
        return self

    def __exit__(self, *_: object) -> None:
        self._reservation.release()
        self._activity.end()
        self._balancer.load.in_flight -= 1
        self._balancer.reconsider()


_Waiter = tuple[PendingRequest, asyncio.Future[Assignment]]


class Balancer:
    """`rules`, `settings` and `activity` follow the policy. `refresh` runs before each choice."""

    def __init__(
        self,
        key: Key,
        rules: RequestRules,
        settings: QueueSettings,
        refresh: Callable[[], None],
        account: Account,
        load: Load,
    ) -> None:
        self.account = account
        self.load = load
        self.rules = rules
        self.settings = settings
        self.activity = Activity()
        self.pool = BackendPool()
        self.addresses: dict[str, str] = {}
        self.queue: KeyedQueue[_Waiter] = KeyedQueue()
        self.buffered = 0
        self.last_failure: str | None = None
        self.last_request: Json | None = None
        self._key = key
        self._refresh = refresh
        self._random = Random()
        self._slow = False
        self._awaiting_cpu = 0
        self._shunned: dict[str, float] = {}
        self._serving: asyncio.Task[None] | None = None
        self._changed = Trigger()
        self._due = False
        self._outcomes = telemetry.outcomes(
            telemetry.REQUESTS, key, "dispatched shed full timeout unavailable too_large abandoned"
        )
        self._queue_time = telemetry.QUEUE_TIME.labels(*key)
        self._rule_failures = telemetry.RULE_FAILURES.labels(*key)
        self.pod_failures = telemetry.POD_FAILURES.labels(*key)
        telemetry.IN_FLIGHT.labels(*key).set_function(lambda: load.in_flight)
        telemetry.QUEUED.labels(*key).set_function(lambda: len(self.queue))

    def configure(self, rules: RequestRules, settings: QueueSettings) -> None:
        self.rules, self.settings, self.last_failure = rules, settings, None
        self._slow = False
        self.queue.regroup(lambda waiter: self._needs(waiter[0]))
        self.reconsider()

    def join(self, pod: str, labels: Mapping[str, str], address: str) -> Backend:
        self.addresses[pod] = address
        self.reconsider()
        return self.pool.join(pod, labels)

    def leave(self, pod: str) -> None:
        self.pool.leave(pod)
        self.addresses.pop(pod, None)

    def eject(self, pod: str) -> None:
        """A pod that refuses connections has no load, and would otherwise be every request's first choice."""
        self._shunned[pod] = time.monotonic() + _SHUN_SECONDS
        self.pod_failures.inc()

    @contextlib.contextmanager
    def buffering(self) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with the size of each chunk. Past a limit it raises `Refused`."""
        size = 0

        def grow(more: int) -> None:
            nonlocal size
            size += more
            self.buffered += more
            if size > BODY_LIMIT:
                raise self._refuse(413, "too_large", f"the body is larger than {BODY_LIMIT >> 20} MiB")
            if self.buffered > BUFFER_LIMIT:
                raise self._refuse(429, "full", "too many large requests are waiting")

        try:
            yield grow
        finally:
            self.buffered -= size

    @contextlib.contextmanager
    def parsing(self, body: bytes) -> Iterator[None]:
        """Enter it before a body is parsed, for as long as the result is kept. It may raise `Refused`."""
        cost = parsing_cost(body)
        if len(body) + cost > BUFFER_LIMIT:
            raise self._refuse(413, "too_large", "the body holds too many JSON values")
        if self.buffered + cost > BUFFER_LIMIT:
            raise self._refuse(429, "full", "too many large requests are waiting")
        self.buffered += cost
        try:
            yield
        finally:
            self.buffered -= cost

    async def acquire(self, demand: PendingRequest) -> Assignment:
        """Raises `Refused`. Enter the assignment before the next `await`."""
        self.last_request = demand.request
        self.load.arrivals += not demand.arrived
        demand.arrived = True
        rules = await self._affordable_rules(demand) if self.account.must_wait else self.rules
        if self._due and not self._slow:
            self._serve()
        with self.account:
            bindings = self._bindings(demand)
            demand.key, priority = (
                rules.affinity_key(bindings, self._tolerate),
                rules.priority_of(bindings, self._tolerate),
            )
            behind = len(self.queue) and self.queue.has_ahead(priority, self._needs(demand))
            assignment = None if behind else self._place(rules, demand, bindings)
        if rules is not _BY_LOAD:
            self._slow = self.account.last_charge > _SLOW_CHOICE
        assignment = assignment or await self._wait(demand, priority)
        self._outcomes["dispatched"].inc()
        return assignment

    def reconsider(self) -> None:
        """Something has changed that may let a waiting request through."""
        if len(self.queue):
            self._due = True
            self._changed()

    async def _affordable_rules(self, demand: PendingRequest) -> RequestRules:
        """In a namespace that has used up its CPU, slow rules fail, and quick ones wait for their turn."""
        if self._slow and self.account.refuses(BURST):
            self._tolerate(RuleFailed("a rule", f"{_NO_CPU}; simplify the rules"))
            return _BY_LOAD
        if self.account.throttled_for:
            self.load.note_queue()
        if self._awaiting_cpu >= max(self.settings.limit, _AWAITING_CPU):
            self.load.refuse()
            raise self._refuse(429, "full", _NO_CPU)
        self._awaiting_cpu += 1
        try:
            async with asyncio.timeout(self._time_left(demand)):
                await self.account.turn()
        except TimeoutError:
            self.load.refuse()
            raise self._refuse(503, "timeout", _NO_CPU) from None
        finally:
            self._awaiting_cpu -= 1
        return self.rules

    def _time_left(self, demand: PendingRequest) -> float:
        now = time.monotonic()
        demand.deadline = demand.deadline or now + self.settings.timeout
        return demand.deadline - now

    def _bindings(self, demand: PendingRequest) -> Json:
        return {"request": demand.request, "now": datetime.now(UTC)}

    def _needs(self, demand: PendingRequest) -> Hashable:
        return self.rules.needs(demand.request), demand.subset

    def _place(self, rules: RequestRules, demand: PendingRequest, bindings: Json) -> Assignment | None:
        self._refresh()
        targets = self._candidates(demand)
        target = choose(
            rules.rules,
            targets,
            bindings,
            self._random,
            key=demand.key,
            bounded=True,
            tolerate=self._tolerate,
        )
        if target is None:
            return None
        return Assignment(self, self.pool.reserve(target.name), self.addresses[target.name])

    def _candidates(self, demand: PendingRequest) -> Collection[Backend]:
        targets: Collection[Backend] = self.pool.live.values()
        if self._shunned:
            now = time.monotonic()
            self._shunned = {pod: until for pod, until in self._shunned.items() if until > now}
            targets = [each for each in targets if each.name not in self._shunned]
        if (subset := demand.subset) is not None:
            targets = [
                each for each in targets if not subset.isdisjoint(_spellings(self.addresses[each.name]))
            ]
        return targets

    async def _wait(self, demand: PendingRequest, priority: float) -> Assignment:
        if demand.subset is not None and not self._candidates(demand):
            raise self._refuse(503, "unavailable", "no pod of the gateway's subset is Ready")
        if priority < 0:
            self.load.refuse()
            raise self._refuse(429, "shed", "no pod has room, and a request of this priority does not wait")
        if len(self.queue) >= self.settings.limit:
            self.load.refuse()
            raise self._refuse(429, "full", "no pod has room, and the queue is full")
        activity, timed_out = self.activity, False
        granted: asyncio.Future[Assignment] = asyncio.get_running_loop().create_future()
        self.queue.add((demand, granted), priority, self._needs(demand))
        self._serving = self._serving or asyncio.create_task(self._keep_serving())
        activity.begin()
        activity.begin_waiting()
        self.load.begin_wait(demand)
        try:
            async with asyncio.timeout(self._time_left(demand)):
                return await granted
        except BaseException as error:
            self.queue.discard((demand, granted))
            if granted.done() and not granted.cancelled():
                granted.result().__exit__()  # It was given a pod in the very turn in which it gave up.
            if timed_out := isinstance(error, TimeoutError):
                raise self._refuse(503, "timeout", "no pod had room in time") from None
            self._outcomes["abandoned"].inc()
            raise
        finally:
            activity.end_waiting()
            activity.end()
            self._queue_time.observe(self.load.end_wait(demand, refused=timed_out))

    async def _keep_serving(self) -> None:
        try:
            while len(self.queue):
                # Time alone can change the answer: a rule may read `now`, and a shunned pod comes back.
                await self._changed.wait(_RECHECK_SECONDS)
                await self.account.turn()
                self._serve()
        finally:
            self._serving = None

    def _serve(self) -> None:
        self._due, until = False, time.monotonic() + _LONGEST_PASS
        with self.account:
            self.queue.serve(lambda waiter: self._grant(until, waiter))

    def _grant(self, until: float, waiter: _Waiter) -> bool:
        demand, granted = waiter
        if time.monotonic() > until:
            self._changed()
        elif not granted.done() and (assignment := self._place(self.rules, demand, self._bindings(demand))):
            granted.set_result(assignment)
        return granted.done()

    def _refuse(self, status: int, outcome: str, message: str) -> Refused:
        self._outcomes[outcome].inc()
        return Refused(status, message)

    def _tolerate(self, failure: RuleFailed) -> None:
        self._rule_failures.inc()
        if self.last_failure is None:
            log.warning("on a request, %s", failure, extra={"policy": str(self._key)})
        self.last_failure = str(failure)


def _spellings(address: str) -> tuple[str, str]:
    return address, address.rpartition(":")[0].strip("[]")
