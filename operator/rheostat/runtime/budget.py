"""Shares the CPU of one process fairly between namespaces.

All work that a policy causes, such as reading an answer or evaluating its rules, runs on the process's event
loop. So do the Lease renewals, the webhooks and the probes. Each piece of a policy's work is bounded by its
own limits. This module bounds how often those pieces run:

    await account.turn()
    with account:
        ...  # Work that does not await. Its CPU time is charged to the policy's namespace.

A charge is a debt of the namespace. The budget pays debts off at a fixed rate, divided equally between the
namespaces that have one, as in fair queueing. A namespace that uses less than its share never waits. One that
owes more than a small burst waits for its turn, and its policies are served in the order in which they asked.
Whatever the debts, one turn of the event loop starts only so much work, so that everything else runs between.
"""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from rheostat.api.status import Waiting
from rheostat.kube.waiting import Trigger
from rheostat.runtime.clock import Clock

T = TypeVar("T")

CAPACITY = 0.75
"""The policies of all namespaces together may use this part of a core."""
BURST = 0.25
"""A namespace's work waits once it owes more than this many CPU seconds."""
OVERDRAFT = 2.0
"""Past this debt, work that cannot wait is refused."""

_CREDIT = 0.002
"""After an account's first charge, small ones are added up to this much, because booking one has a cost."""
_LONG_WORK = 0.01
_LONG_WORK_PRICE = 4
"""Work that holds the event loop for longer delays everyone, so the excess is charged this many times."""
_WORK_PER_LOOP_TURN = 0.02
_MOST_WORK_PER_LOOP_TURN = 0.5
"""Once one turn of the event loop has used this much, work that cannot wait is refused too."""
_WOKEN_AT_ONCE = 256
_LONGEST_SLEEP = 0.05
"""A share grows when another namespace has paid its debt, so a waiting one is checked this often."""

_NOTICEABLE_WAIT = 0.05
_THROTTLED_AFTER = 2.0
_THROTTLED_FOR = 15.0

THROTTLED = Waiting(
    "Throttled",
    "the policies of this namespace need more than its share of Rheostat's CPU, so this one is slowed down; "
    "simplify their CEL, read smaller answers or lengthen their intervals",
)


class _Namespace:
    """Holds the debt and the waiting work of one namespace."""

    __slots__ = ("__weakref__", "in_debt", "paid_at", "thread", "waiters")

    def __init__(self) -> None:
        self.paid_at = 0.0
        """The namespace owes nothing once the budget's `_paid` has reached this value."""
        self.in_debt = False
        self.thread = asyncio.Lock()
        self.waiters: deque[Trigger] = deque()


class CpuBudget:
    """Keeps the namespaces' debts, and lets their waiting work run in turn."""

    def __init__(self, clock: Clock, longest_sleep: float = _LONGEST_SLEEP) -> None:
        self._longest_sleep = longest_sleep
        self.clock = clock.monotonic
        self.cpu_clock = clock.cpu
        self._namespaces: WeakValueDictionary[str, _Namespace] = WeakValueDictionary()
        self._paid = 0.0
        """This is the total that has been paid off for a namespace that has always been in debt."""
        self._paid_until = self.clock()
        self._debtors: list[tuple[float, int, _Namespace]] = []
        """This is a heap by `paid_at`. An entry's key may be too low, and is corrected at the top."""
        self._waiting: dict[_Namespace, None] = {}
        self._order = itertools.count()
        self._spent_this_turn = 0.0
        self._wakeup: asyncio.Handle | None = None

    def account(self, namespace: str, delayed: Callable[[], object] = lambda: None) -> "Account":
        """Opens an account for one policy. `delayed` is called whenever its work has been held up."""
        shared = self._namespaces.get(namespace) or self._namespaces.setdefault(namespace, _Namespace())
        return Account(self, shared, delayed)

    def debt(self, namespace: _Namespace) -> float:
        self._pay()
        return max(namespace.paid_at - self._paid, 0.0)

    def charge(self, namespace: _Namespace, seconds: float) -> None:
        self._pay()
        price = seconds + max(seconds - _LONG_WORK, 0.0) * (_LONG_WORK_PRICE - 1)
        namespace.paid_at = max(namespace.paid_at, self._paid) + price
        if not namespace.in_debt:
            namespace.in_debt = True
            heapq.heappush(self._debtors, self._entry(namespace))

    def count_on_loop(self, seconds: float) -> None:
        if seconds and not self._spent_this_turn:
            asyncio.get_running_loop().call_soon(self._next_loop_turn)
        self._spent_this_turn += seconds

    def must_wait(self, namespace: _Namespace) -> bool:
        return bool(namespace.waiters) or not self._has_room(namespace)

    def is_overdrawn(self, namespace: _Namespace, limit: float) -> bool:
        stalling = self._spent_this_turn > _MOST_WORK_PER_LOOP_TURN
        return self.debt(namespace) > (BURST / 2 if stalling else limit)

    async def wait(self, namespace: _Namespace, *, first: bool) -> None:
        """Waits for a turn. Waiters are woken in batches, so each one checks that there is still room."""
        woken = Trigger()
        namespace.waiters.insert(0 if first else len(namespace.waiters), woken)
        if namespace not in self._waiting:
            self._waiting[namespace] = None
            self._wake_in(0)
        try:
            await woken.wait()
            while not self._has_room(namespace):
                await woken.wait()
        finally:
            namespace.waiters.remove(woken)
            if not namespace.waiters:
                del self._waiting[namespace]

    def _has_room(self, namespace: _Namespace) -> bool:
        return self._spent_this_turn <= _WORK_PER_LOOP_TURN and (
            namespace.paid_at - self._paid <= BURST or self.debt(namespace) <= BURST
        )

    def _entry(self, namespace: _Namespace) -> tuple[float, int, _Namespace]:
        return namespace.paid_at, next(self._order), namespace

    def _next_loop_turn(self) -> None:
        self._spent_this_turn = 0.0

    def _pay(self) -> None:
        now, debtors = self.clock(), self._debtors
        funds, self._paid_until = (now - self._paid_until) * CAPACITY, now
        while debtors:
            paid_at, _, namespace = debtors[0]
            needed = (paid_at - self._paid) * len(debtors)
            if needed > funds:
                self._paid += funds / len(debtors)
                return
            funds, self._paid = funds - needed, paid_at
            if namespace.paid_at > paid_at:
                heapq.heapreplace(debtors, self._entry(namespace))
            else:
                namespace.in_debt = False
                heapq.heappop(debtors)

    def _wake_in(self, delay: float) -> None:
        if self._wakeup is not None:
            self._wakeup.cancel()
        loop = asyncio.get_running_loop()
        self._wakeup = loop.call_later(delay, self._release) if delay else loop.call_soon(self._release)

    def _release(self) -> None:
        """Wakes the waiters of the namespaces that may work, beginning with the one that owes least."""
        self._pay()
        solvent = [namespace for namespace in self._waiting if namespace.paid_at - self._paid <= BURST]
        solvent.sort(key=lambda namespace: namespace.paid_at)
        waiters = itertools.chain.from_iterable(namespace.waiters for namespace in solvent)
        for wake in itertools.islice(waiters, _WOKEN_AT_ONCE):
            wake()
        if solvent:
            self._wake_in(0)
        elif self._waiting:
            excess = min(namespace.paid_at for namespace in self._waiting) - self._paid - BURST
            self._wake_in(min(excess * len(self._debtors) / CAPACITY + 0.002, self._longest_sleep))


class Account:
    """Charges one policy's work to its namespace. As a context manager, it charges the work of a block."""

    __slots__ = (
        "_began",
        "_budget",
        "_credit",
        "_delayed",
        "_first_delay",
        "_last_delay",
        "_lent",
        "_namespace",
        "last_charge",
    )

    def __init__(self, budget: CpuBudget, namespace: _Namespace, delayed: Callable[[], object]) -> None:
        self.last_charge = 0.0
        """This is the number of CPU seconds that the latest block used."""
        self._budget = budget
        self._namespace = namespace
        self._delayed = delayed
        self._began = self._credit = self._lent = 0.0
        self._first_delay = self._last_delay = -math.inf

    def __enter__(self) -> None:
        self._began = self._budget.cpu_clock()

    def __exit__(self, *_: object) -> None:
        self.last_charge = self._budget.cpu_clock() - self._began
        self._budget.count_on_loop(self.last_charge)
        self._credit -= self.last_charge
        if self._credit < 0:
            self._budget.charge(self._namespace, self._lent - self._credit)
            self._credit = self._lent = _CREDIT

    def charge(self, seconds: float) -> None:
        """Charges work on the event loop that its caller has timed."""
        self._budget.charge(self._namespace, seconds)
        self._budget.count_on_loop(seconds)

    @property
    def must_wait(self) -> bool:
        return self._budget.must_wait(self._namespace)

    @property
    def throttled_for(self) -> float:
        """The policy's status should say that it is throttled for this many more seconds.

        A single delay, as after a burst of edits, is not reported.
        """
        if not self._last_delay - self._first_delay >= _THROTTLED_AFTER:
            return 0.0
        return max(self._last_delay + _THROTTLED_FOR - self._budget.clock(), 0.0)

    async def turn(self, *, first: bool = False) -> None:
        """Returns when the policy may work: at once, unless its namespace has used up its share.

        With `first`, it goes ahead of the namespace's other work.
        """
        budget = self._budget
        if budget.must_wait(self._namespace):
            began, over_share = budget.clock(), budget.debt(self._namespace) > BURST / 2
            try:
                await budget.wait(self._namespace, first=first)
            finally:
                if over_share and budget.clock() - began > _NOTICEABLE_WAIT:
                    self._note_delay(began)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Takes a turn for work that is too long for the event loop. A namespace has one thread at a time."""
        cpu_clock, seconds = self._budget.cpu_clock, 0.0

        def timed() -> T:
            nonlocal seconds
            began = cpu_clock()
            try:
                return work()
            finally:
                seconds = cpu_clock() - began

        async with self._namespace.thread:
            await self.turn(first=True)
            try:
                return await asyncio.to_thread(timed)
            finally:
                self._budget.charge(self._namespace, seconds)

    def refuses(self, debt: float = OVERDRAFT) -> bool:
        """Returns whether to refuse work that cannot wait, because the namespace owes more than `debt`."""
        refused = self._budget.is_overdrawn(self._namespace, debt)
        if refused:
            self._note_delay(self._budget.clock())
        return refused

    def _note_delay(self, began: float) -> None:
        if began - self._last_delay > _THROTTLED_FOR:
            self._first_delay = began
        self._last_delay = self._budget.clock()
        self._delayed()
