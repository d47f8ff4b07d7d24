"""Carries one policy's decisions out, one write at a time, while its decisions go on."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, NotLeader
from rheostat.kube.scale import Scale, read_scale, write_scale
from rheostat.kube.waiting import Backoff
from rheostat.operator.scaling import telemetry
from rheostat.operator.scaling.owners import TargetName
from rheostat.operator.scaling.shared import Shared
from rheostat.operator.scaling.targets import Target, refusal
from rheostat.scaling.decision import Decision

log = logging.getLogger(__name__)

_CONFLICTS_WITHOUT_DELAY = 3
"""A target's status changes in bursts, and each change fails a write that was already on its way."""
_REPEAT_GAP = 1.0
"""Seconds before the same change is made again, in case a webhook or a controller keeps undoing it."""
_OVERRIDE_WITHIN = 900.0
"""A write against someone else's change is said to override it, if it follows within this many seconds."""
_HOW_TO_PIN = "to pin a count, set minReplicas and maxReplicas to it, or set suspend and then scale"


class Writer:
    def __init__(
        self,
        shared: Shared,
        name: TargetName,
        target: Target,
        trigger: Callable[[], object],
        scaled: Callable[[str], object],
    ) -> None:
        self.problem: Problem | None = None
        """Why the last write failed, for as long as there is something to write."""
        self._shared = shared
        self._name = name
        self._target = target
        self._trigger = trigger
        self._scaled = scaled
        self._wanted: int | None = None
        self._task: asyncio.Task[None] | None = None
        self._backoff = Backoff()
        self._conflicts = 0
        self._retry_at = -math.inf
        self._last_change = (0, 0)
        self._repeat_at = -math.inf
        self._count: int | None = None
        self._manual: tuple[float, int] | None = None
        """When someone else last changed the count, and what it was before."""

    def carry_out(
        self, at: float, scale: Scale, decision: Decision, before_sleep: int, *, sleeps: bool
    ) -> None:
        """Starts the write that the decision needs, unless one is under way or has just failed."""
        if self._count is not None and scale.replicas not in (self._count, self._wanted):
            ours = self._task is not None or not self._shared.context.client.may_write
            woken = sleeps and not self._count  # Routers do that.
            self._manual = None if ours or woken else (at, self._count)
        self._count, self._wanted = scale.replicas, decision.replicas
        sleepers = self._shared.sleepers
        if decision.replicas == scale.replicas:
            lease = sleepers.lease(self._name, scale)
            if scale.replicas or (lease and lease.replicas == before_sleep) or self._shared.pause.holds(at):
                self.problem = None
                return
        if self._task is not None or not self._shared.context.client.may_write:
            return
        repeats = (scale.replicas, decision.replicas) == self._last_change
        if at < (due := max(self._retry_at, self._repeat_at if repeats else at)):
            decision.recheck(due - at)
            return
        work = (
            self._scale(scale, decision) if decision.replicas else self._sleep(scale, decision, before_sleep)
        )
        self._task = asyncio.create_task(self._attempt(work, scale), name=f"scale {scale.key}")
        sleepers.await_write(self._name, self._task)

    def stand_down(self) -> None:
        """What has not been sent yet is not sent."""
        self._wanted = self._count = self.problem = None

    async def _sleep(self, scale: Scale, decision: Decision, before_sleep: int) -> None:
        """The count is on record before the target is at zero, so that no crash can leave it stranded."""
        sleepers = self._shared.sleepers
        lease = await sleep.record(self._shared.context.client, scale, before_sleep)
        sleepers.learn(lease)
        at = time.monotonic()
        if scale.replicas and sleepers.active_for(lease, at) <= 0 and not self._shared.pause.holds(at):
            await self._scale(scale, decision)

    async def _scale(self, scale: Scale, decision: Decision) -> None:
        if self._wanted is None or (self._wanted and not decision.replicas):
            return
        self._target.learn(await write_scale(self._shared.context.client, scale, decision.replicas))
        self._last_change = scale.replicas, decision.replicas
        self._repeat_at = time.monotonic() + _REPEAT_GAP
        target = f"{scale.scalable.kind} {scale.key.name}"
        change = f"scaled {target} from {scale.replicas} to {decision.replicas}: {decision.reason}"
        self._scaled(change + self._overridden(scale.replicas, decision))
        self._count, self._manual = decision.replicas, None

    def _overridden(self, current: int, decision: Decision) -> str:
        if (
            self._manual is None
            or decision.rule == "idle"
            or time.monotonic() - self._manual[0] > _OVERRIDE_WITHIN
        ):
            return ""
        before = self._manual[1]
        if (current > before) == (decision.replicas > current):
            return ""
        return f"; this overrides a manual change from {before} to {current}; {_HOW_TO_PIN}"

    async def _attempt(self, work: Coroutine[Any, Any, None], scale: Scale) -> None:
        try:
            await self._look_again_on_conflict(work, scale)
        except NotLeader:
            pass
        except ApiError as error:
            self._failed(refusal(error, scale.scalable.kind))
        except ProblemError as error:
            self._failed(error.problem)
        except Exception as error:
            log.exception("internal error", extra={"target": str(scale.key)})
            self._failed(
                Waiting("InternalError", f"Rheostat failed with {type(error).__name__}; see its log")
            )
        finally:
            self._task = None
            self._trigger()

    async def _look_again_on_conflict(self, work: Coroutine[Any, Any, None], scale: Scale) -> None:
        """A decision about a count that has since changed is not forced through, but made again."""
        try:
            await work
        except ApiError as error:
            if not error.conflict:
                raise
            self._conflicts += 1
            if self._conflicts > _CONFLICTS_WITHOUT_DELAY:
                await asyncio.sleep(min(self._backoff.delay(), 1))
            self._target.learn(await read_scale(self._shared.context.client, scale.scalable, scale.key))
        else:
            self.problem, self._conflicts = None, 0
            self._backoff.reset()

    def _failed(self, problem: Problem) -> None:
        log.warning("cannot scale %s %s: %s", self._name.kind, self._name.key, problem.message)
        telemetry.WRITE_ERRORS.inc()
        self.problem = problem
        self._retry_at = time.monotonic() + self._backoff.delay()
