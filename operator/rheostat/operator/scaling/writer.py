"""Applies decisions through an actuator.

The writer has what all kinds of target share: one write at a time, retries, the order of the writes for
sleep, and the Event and the record of each change.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.client import NotLeader
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.operator.scaling.actuator import Actuator, Observation, Outdated
from rheostat.operator.scaling.recorder import Recorder
from rheostat.operator.scaling.telemetry import ScalingMetrics
from rheostat.operator.uninstall import SleepPause
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.scaling.changelog import format_inputs
from rheostat.scaling.decision import Decision
from rheostat.scaling.policy import CompiledScaling

log = logging.getLogger(__name__)

_CONFLICTS_WITHOUT_DELAY = 3
"""A target's status changes in bursts, and each change makes a write that is on its way fail."""
_REPEAT_GAP = 1.0
"""The same change is not repeated within this many seconds, in case a controller keeps undoing it."""
_OVERRIDE_WITHIN = 900.0
"""An Event says that a write overrides a manual change if it follows within this many seconds."""
_HOW_TO_PIN = "to hold a count for a while, use `rheostat pin`"


class Writer:
    """Applies one policy's decisions, one write at a time, and triggers a new pass after each write."""

    def __init__(
        self,
        actuator: Actuator,
        applied: Applied[ScalingWindow, CompiledScaling],
        trigger: Trigger,
        clock: Clock,
        pause: SleepPause,
        metrics: ScalingMetrics,
        recorder: Recorder,
        prepare: Callable[[int, int], Awaitable[None]],
    ) -> None:
        self.problem: Problem | None = None
        """This says why the last write failed, for as long as there is something to write."""
        self._actuator = actuator
        self._applied = applied
        self._trigger = trigger
        self._clock = clock
        self._pause = pause
        self._metrics = metrics
        self._recorder = recorder
        self._prepare = prepare
        """This is awaited with the old and the new count just before a write."""
        self._wanted: int | None = None
        self._task: asyncio.Task[None] | None = None
        self._backoff = Backoff()
        self._conflicts = 0
        self._retry_at = self._repeat_at = -math.inf
        self._last_change = (0, 0)
        self._count: int | None = None
        self._manual: tuple[float, int] | None = None
        """This holds the time at which someone else last changed the count, and the count before that."""

    @property
    def writing(self) -> bool:
        return self._task is not None

    def write(self, at: float, seen: Observation, decision: Decision, before_sleep: int) -> None:
        """Starts the write that the decision needs, unless one is running or has just failed."""
        current, namespace = seen.replicas.wanted, self._applied.resource.metadata.namespace
        busy = self._task is not None or not self._actuator.client.may_write_in(namespace)
        if self._count is not None and current not in (self._count, self._wanted):
            woken_by_router = self._applied.policy.sleeps and not self._count
            expected = busy or woken_by_router or self._actuator.changes_by_itself or seen.held_by
            self._manual = None if expected else (at, self._count)
        self._count, self._wanted = current, decision.replicas
        stored = current or self._actuator.has_stored(seen, before_sleep) or self._pause.holds(at)
        if decision.replicas == current and stored and not seen.pending:
            self.problem = None
        elif not busy:
            repeats = (current, decision.replicas) == self._last_change
            if at < (due := max(self._retry_at, self._repeat_at if repeats else at)):
                self._trigger.schedule(due - at)
                return
            work = self._attempt(seen, decision, before_sleep)
            self._task = asyncio.create_task(work, name=f"scale {self._applied.resource.key}")
            self._actuator.write_started(self._task)

    def cancel(self) -> None:
        """Drops a write that has not been sent yet."""
        self._wanted = self._count = self.problem = None

    async def _attempt(self, seen: Observation, decision: Decision, before_sleep: int) -> None:
        try:
            if seen.pending and decision.replicas == seen.replicas.wanted:
                await self._actuator.apply(seen, decision.replicas)
            elif decision.replicas or await self._prepare_sleep(seen, decision, before_sleep):
                await self._scale(seen, decision)
            self.problem, self._conflicts = None, 0
            self._backoff.reset()
        except Outdated:  # The next pass decides again. A decision about an old count is never forced.
            self._conflicts += 1
            if self._conflicts > _CONFLICTS_WITHOUT_DELAY:
                self._retry_at = self._clock.monotonic() + min(self._backoff.delay(), 1)
        except NotLeader:
            pass
        except ProblemError as error:
            self._failed(error.problem)
        except Exception as error:
            log.exception("internal error", extra={"policy": str(self._applied.resource.key)})
            self._failed(
                Waiting("InternalError", f"Rheostat failed with {type(error).__name__}; see its log")
            )
        finally:
            self._task = None
            self._trigger()

    async def _prepare_sleep(self, seen: Observation, decision: Decision, before_sleep: int) -> bool:
        """Stores the count first, so that no crash strands a target at zero. Returns whether to go on."""
        active_until = await self._actuator.store_count(seen, before_sleep)
        at = self._clock.monotonic()
        unneeded = active_until <= at or decision.target.pinned_count == 0 or decision.limited
        return seen.replicas.wanted > 0 and unneeded and not self._pause.holds(at)

    async def _scale(self, seen: Observation, decision: Decision) -> None:
        change = decision.replicas - seen.replicas.wanted
        await self._prepare(seen.replicas.wanted, decision.replicas)
        if self._wanted is None or (self._wanted - decision.replicas) * change < 0:
            return  # A later pass has cancelled this write, or wants less of a change.
        await self._actuator.apply(seen, decision.replicas)
        current, at = seen.replicas.wanted, self._clock.monotonic()
        self._last_change, self._repeat_at = (current, decision.replicas), at + _REPEAT_GAP
        message = f"scaled {self._actuator.name} from {current} to {decision.replicas}: {decision.reason}"
        inputs = decision.rounded_inputs
        message += f" [{format_inputs(inputs)}]"
        if self._manual is not None and decision.rule != "idle":
            changed_at, before = self._manual
            if at - changed_at <= _OVERRIDE_WITHIN and (current > before) != (decision.replicas > current):
                message += f"; this overrides a manual change from {before} to {current}; {_HOW_TO_PIN}"
        policy = str(self._applied.resource.key)
        log.info(message, extra={"kind": "ScalingWindow", "policy": policy, "inputs": inputs})
        self._recorder.scaled(decision, self._actuator.usage(decision.replicas))
        self._applied.event("Scaled", message)
        self._count, self._manual = decision.replicas, None

    def _failed(self, problem: Problem) -> None:
        policy = str(self._applied.resource.key)
        log.warning("cannot scale %s: %s", self._actuator.name, problem.message, extra={"policy": policy})
        self._metrics.write_errors.inc()
        self.problem, self._retry_at = problem, self._clock.monotonic() + self._backoff.delay()
