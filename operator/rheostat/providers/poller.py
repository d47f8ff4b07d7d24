"""Fetches answers at each source's interval, and records them as samples.

A provider subclasses `Poll` with two methods: `fetch` gets an answer, and `read` turns it into a sample. The
poll adds the timeout, the retries, the CPU accounting and the error reports.

A process may have tens of thousands of polls. A task and a timer for each would take more memory than the pod
that it measures, so a poll has a task only while it fetches. One `ScrapeScheduler` holds all waiting polls.
"""

import asyncio
import contextlib
import logging
import math
import random
import traceback
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, Generic, TypeVar

from rheostat.api.units import format_duration
from rheostat.kube.waiting import Backoff, gather_all
from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.sampler import SampleTime, SeriesByMetric
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Labels, Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.http_client import HttpClient
from rheostat.providers.interface import ProviderContext
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

A = TypeVar("A")
K = TypeVar("K")
Q = TypeVar("Q")

TOO_MANY_SERIES = (
    f"the answer has more than the limit of {SERIES_LIMIT:,} series; ask for fewer, or for their sum"
)
_INCOMPLETE = "the server warns that its answer may be incomplete; run the query there to see why"
_START_GAP = 0.001
_STARTS_PER_LOOP_TURN = 64
_GRID, _COARSEST_GRID = 0.05, 0.25
CONCURRENT_QUERIES = 8


class Deadline:
    """Cancels the fetches that started together and take too long. A timer for each would cost too much."""

    __slots__ = ("_fetches", "_timer", "passed")

    def __init__(self, loop: asyncio.AbstractEventLoop, timeout: float) -> None:
        self.passed = False
        self._fetches: set[asyncio.Task[None]] = set()
        self._timer = loop.call_later(timeout, self._pass)

    def add(self, fetch: asyncio.Task[None]) -> None:
        self._fetches.add(fetch)

    def discard(self, fetch: asyncio.Task[None]) -> None:
        self._fetches.discard(fetch)
        if not self._fetches:
            self._timer.cancel()

    def _pass(self) -> None:
        self.passed = True
        for fetch in self._fetches:
            # A task that has not begun would never see its cancellation, so it gets one turn first.
            fetch.get_loop().call_soon(self._cancel, fetch)

    def _cancel(self, fetch: asyncio.Task[None]) -> None:
        if fetch in self._fetches:
            fetch.cancel()


class ScrapeScheduler:
    """Starts every poll of a process when it is due. Polls that are due at the same time share a timer."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._slots: dict[float, dict[Poll[Any], None]] = {}
        self._timers: dict[float, asyncio.TimerHandle] = {}
        self._due: dict[Poll[Any], None] = {}
        self._starting = False
        self._next_first = 0.0

    def first_start(self, interval: float) -> float:
        """Returns when a new poll should first fetch.

        A single new pod is fetched at once. After a restart, thousands are spread over their interval.
        """
        now = self._clock.monotonic()
        if self._next_first - now > interval:
            return now + random.uniform(0, interval)
        start = max(self._next_first, now)
        self._next_first = start + _START_GAP
        return start

    def add(self, poll: "Poll[Any]", at: float) -> None:
        if at not in self._slots:
            self._slots[at] = {}
            delay = at - self._clock.monotonic()
            self._timers[at] = asyncio.get_running_loop().call_later(delay, self._reached, at)
        self._slots[at][poll] = None

    def remove(self, poll: "Poll[Any]", at: float) -> None:
        self._due.pop(poll, None)
        if poll in self._slots.get(at, ()):
            del self._slots[at][poll]
            if not self._slots[at]:
                del self._slots[at]
                self._timers.pop(at).cancel()

    def _reached(self, at: float) -> None:
        del self._timers[at]
        self._due |= self._slots.pop(at)
        if not self._starting:
            self._start_some()

    def _start_some(self) -> None:
        """Starts a limited number of fetches in each turn of the event loop.

        When CPU is short, fetches then start late. Otherwise they would all start, and time out while they
        wait for each other. Only starts are limited, so a fetch that hangs delays no other.
        """
        polls, loop = list(islice(self._due, _STARTS_PER_LOOP_TURN)), asyncio.get_running_loop()
        deadlines: dict[float, Deadline] = {}
        for poll in polls:
            del self._due[poll]
            if (timeout := poll.context.policy.timeout) not in deadlines:
                deadlines[timeout] = Deadline(loop, timeout)
            poll.start(loop, deadlines[timeout])
        self._starting = bool(polls)
        if polls:
            loop.call_soon(self._start_some)


def next_due(due: float, now: float, interval: float, phase: float) -> float:
    """Returns the first moment after `due` that has this phase, which is at most one interval later.

    A slow target gets a pause of a quarter of an interval, so a rate is never measured over an instant.
    """
    periods = math.floor((due - phase) / interval + 1e-3) + 1  # Rounding must not repeat a period.
    return max(phase + periods * interval, now + interval / 4)


def _backoff(interval: float) -> Backoff:
    """Returns delays that retry before the sample is stale, but not so soon that failures add much load."""
    return Backoff(first=min(max(interval / 2, min(interval, 1)), 10), longest=min(max(interval, 5), 30))


class Poll(ABC, Generic[A]):
    """Fetches an answer of type `A` once in each interval, and records a sample for each target in it.

    After a failure it retries with backoff. A poll starts when it is created, and its owner must close it.
    `targets` may change while it runs.
    """

    __slots__ = ("_backoff", "_due", "_phase", "_slot", "_task", "context", "targets")

    def __init__(self, context: ProviderContext, targets: Collection[ScrapeTarget]) -> None:
        self.context, self.targets, self._phase = context, targets, context.next_phase()
        self._backoff: Backoff | None = None
        self._task: asyncio.Task[None] | None = None
        self._due = self._slot = context.scheduler.first_start(context.policy.interval)
        context.scheduler.add(self, self._slot)

    @abstractmethod
    async def fetch(self) -> A:
        """Returns one answer, or raises FetchError. The poll enforces the source's timeout."""

    @abstractmethod
    def read(self, target: ScrapeTarget, answer: A, time: SampleTime) -> Sample:
        """Returns the target's sample from the answer, or raises FetchError."""

    async def until_cancelled(self) -> None:
        """Waits until the calling task is cancelled, and then closes the poll."""
        with contextlib.closing(self):
            await asyncio.Future()

    def start(self, loop: asyncio.AbstractEventLoop, deadline: Deadline) -> None:
        self._task = loop.create_task(self._run(deadline))
        deadline.add(self._task)

    def close(self) -> None:
        self.context.scheduler.remove(self, self._slot)
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _run(self, deadline: Deadline) -> None:
        succeeded = await self._attempt(deadline)
        if self._task is None:
            return  # The attempt itself caused the poll to be closed.
        self._task, now = None, self.context.clock.monotonic()
        interval = self.context.policy.interval
        if succeeded:
            self._due, self._backoff = next_due(self._due, now, interval, self._phase), None
        else:
            self._backoff = self._backoff or _backoff(interval)
            self._due = now + self._backoff.delay()
        # A scrape after a pause finds the processor's caches cold, so times are rounded up to form batches.
        step = max(min(interval / 5, _GRID), min(interval / 60, _COARSEST_GRID))
        self._slot = math.ceil(self._due / step) * step
        self.context.scheduler.add(self, self._slot)

    async def _attempt(self, deadline: Deadline) -> bool:
        """Fetches once, and returns whether that succeeded."""
        context, policy, task = self.context, self.context.policy, self._task
        assert task is not None
        try:
            try:
                answer = await self.fetch()
            except asyncio.CancelledError:
                if deadline.passed and not task.uncancel() and self._task is task:
                    raise TimeoutError from None
                raise
            finally:
                deadline.discard(task)
            await self._record(answer)
            return True
        except TimeoutError:
            error = f"no answer within {format_duration(policy.timeout)}"
        except FetchError as failure:
            error = str(failure)
        except Exception as bug:  # Its text is left out, because it might quote the answer.
            error = f"Rheostat failed with {type(bug).__name__}"
            frame = traceback.extract_tb(bug.__traceback__)[-1]
            log.error(
                "%s in %s:%s", error, frame.filename, frame.lineno, extra={"namespace": context.namespace}
            )
        context.targets.fetches += 1
        context.targets.failed_fetches += 1
        context.secrets.reload_soon()
        if context.targets.policy is policy:
            for target in tuple(self.targets):
                context.targets.fail(target, error)
        return False

    async def _record(self, answer: A) -> None:
        """Takes a turn of the CPU budget for each target, because one answer may cover many pods."""
        context, policy, targets = self.context, self.context.policy, self.context.targets
        time = SampleTime(context.clock.monotonic(), context.clock.now() if policy.has_rules else None)
        for target in tuple(self.targets):
            if context.account.must_wait:
                await context.account.turn()
            if targets.policy is not policy:  # The source was edited, and this task is not cancelled yet.
                return
            if target in self.targets:
                with context.account:
                    targets.expire(time.now)
                    targets.record(target, self.read(target, answer, time))
        targets.fetches += 1


class HttpPoll(Poll[A]):
    """Polls through an HTTP client of its own, and closes the client when it is closed."""

    __slots__ = ("http",)

    def __init__(self, context: ProviderContext, targets: Collection[ScrapeTarget], http: HttpClient) -> None:
        super().__init__(context, targets)
        self.http = http

    def close(self) -> None:
        super().close()
        self.http.close()


class IncompleteSeries(Series):
    """Marks the series of an answer in which the server says that some data is missing."""


class QueryPoll(Poll[SeriesByMetric], Generic[Q]):
    """Polls a source with a single target by running one query of type `Q` for each metric."""

    __slots__ = ("_concurrency", "queries")

    def __init__(self, context: ProviderContext, queries: Mapping[str, Q]) -> None:
        super().__init__(context, context.single_target())
        self.queries = queries
        self._concurrency = asyncio.Semaphore(CONCURRENT_QUERIES)

    @abstractmethod
    async def query(self, query: Q) -> Series | str:
        """Returns the series, or why this metric alone is unknown. Raises FetchError if the server failed."""

    async def fetch(self) -> SeriesByMetric:
        return await gather_by_key({name: self._limited(query) for name, query in self.queries.items()})

    def read(self, target: ScrapeTarget, answer: SeriesByMetric, time: SampleTime) -> Sample:
        sample = target.sampler.read(self.context.policy, answer, *time)
        incomplete = any(isinstance(series, IncompleteSeries) for series in answer.values())
        return replace(sample, incomplete=_INCOMPLETE) if incomplete else sample

    async def _limited(self, query: Q) -> Series | str:
        async with self._concurrency:
            return await self.query(query)


async def gather_by_key(queries: Mapping[K, Awaitable[A]]) -> dict[K, A]:
    """Runs the queries together. A failure is raised only when all have ended, so none outlives its fetch."""
    return dict(zip(queries, await gather_all(queries.values()), strict=True))


def numbered_series(items: Iterable[tuple[Mapping[str, str], float]]) -> Series:
    """Returns one series for each item. Some servers repeat a set of labels, so a label numbers the items."""
    seen: Counter[Labels] = Counter()
    series: Series = {}
    for by_name, value in items:
        labels = tuple(sorted(by_name.items()))
        seen[labels] += 1
        series[(*labels, ("#", str(seen[labels])))] = value
    return series
