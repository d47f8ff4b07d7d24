"""What every provider is given, and the steps of one fetch."""

import asyncio
import contextlib
import logging
import random
import traceback
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from prometheus_client import CollectorRegistry

from rheostat.api.durations import format_duration
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.routers import RouterLeases
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.targets import SINGLE_TARGET, ScrapeTarget, TargetSet
from rheostat.providers.guard import Guard
from rheostat.providers.keyring import Keyring
from rheostat.providers.timetable import Poll, Timetable
from rheostat.runtime.budget import Account, CpuBudget
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

A = TypeVar("A")

_TOGETHER = 8
"""So many pods of a source are scraped at one moment, and share a decision. More would make a burst."""


class Moment(NamedTuple):
    """The last arguments of a Sampler's methods."""

    now: float
    date: datetime | None


Read = Callable[[ScrapeTarget, A, Moment], Sample]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What all sources of a process share."""

    client: Client
    pods: Pods
    routers: RouterLeases
    guard: Guard
    budget: CpuBudget
    clock: Clock
    registry: CollectorRegistry
    timetable: Timetable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "timetable", Timetable(self.clock))


@dataclass(slots=True)
class Counts:
    fetches: int = 0
    errors: int = 0


@dataclass(slots=True)
class Job:
    """One generation of one source at work. A provider is a coroutine that takes this, until cancelled."""

    policy: CompiledSource
    namespace: str
    fleet: TargetSet
    keyring: Keyring
    counts: Counts
    surroundings: Surroundings
    account: Account
    _polls: int = 0
    _phase: float = 0.0

    def sole_target(self) -> list[ScrapeTarget]:
        target = self.fleet.add(SINGLE_TARGET, SINGLE_TARGET, self.surroundings.clock.monotonic())
        self.fleet.set_discovery_error("")
        return [target]

    async def poll(
        self, targets: Collection[ScrapeTarget], fetch: Callable[[], Awaitable[A]], read: Read[A]
    ) -> None:
        """Fetches for ever. `targets` are those that an answer is about. Both callables raise FetchError."""
        with contextlib.closing(self.start_polling(targets, fetch, read)):
            await asyncio.Future()

    def start_polling(
        self, targets: Collection[ScrapeTarget], fetch: Callable[[], Awaitable[A]], read: Read[A]
    ) -> Poll:
        """Like `poll`, for a provider that has many things to fetch. It must close each."""
        if self._polls % _TOGETHER == 0:
            self._phase = random.uniform(0, self.policy.interval)
        self._polls += 1
        attempt = partial(self._attempt, targets, fetch, read)
        return Poll(self.surroundings.timetable, self.policy.interval, self._phase, attempt)

    async def _attempt(
        self, targets: Collection[ScrapeTarget], fetch: Callable[[], Awaitable[A]], read: Read[A]
    ) -> bool:
        try:
            async with asyncio.timeout(self.policy.spec.timeout):
                answer = await fetch()
            clock = self.surroundings.clock
            moment = Moment(clock.monotonic(), clock.now() if self.policy.has_rules else None)
            await self._record(targets, answer, read, moment)
            return True
        except TimeoutError:
            error = f"no answer within {format_duration(self.policy.spec.timeout)}"
        except FetchError as bad:
            error = str(bad)
        except Exception as bug:  # Its text might quote the answer.
            error = f"Rheostat failed with {type(bug).__name__}"
            log.error("%s in %s", error, _place(bug), extra={"namespace": self.namespace})
        self.counts.fetches += 1
        self.counts.errors += 1
        self.keyring.doubt()
        if self.fleet.policy is self.policy:
            for target in tuple(targets):
                self.fleet.fail(target, error)
        return False

    async def _record(
        self, targets: Collection[ScrapeTarget], answer: A, read: Read[A], moment: Moment
    ) -> None:
        """One answer may be about many pods, and the CEL for each is a piece of work of its own."""
        for target in tuple(targets):
            await self.account.turn()
            if self.fleet.policy is not self.policy:  # After an edit, this task may not be cancelled yet.
                return
            if target in targets:
                with self.account:
                    self.fleet.expire(moment.now)
                    self.fleet.record(target, read(target, answer, moment))
        self.counts.fetches += 1


def _place(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}"
