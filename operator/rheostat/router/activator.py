"""Tells the operator that a target has work, and raises a target from zero without waiting for it."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime

from rheostat.api.base import Key
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import ProblemError
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, Client
from rheostat.kube.scale import Scalable, Scale, discover, read_scale, write_scale
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.router import metrics as telemetry
from rheostat.runtime.runner import Applied
from rheostat.scaling.policy import Policy

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5
"""While work waits, and no more often. The operator may have decided on zero just before that work came."""
_RENEWALS_PER_LEASE = 3


class Activity:
    """Fronts count their connections and requests here, and the waker acts on the counts."""

    def __init__(self) -> None:
        self.open = 0
        """Connections and requests that have begun and not ended, the waiting ones included."""
        self.waiting = 0
        """Those that have no pod yet."""
        self.needs_renewal = False
        """Work has begun since the Lease was last renewed, however briefly."""
        self.needs_wake = False
        """Work has waited since the count was last seen above zero. If it gives up, the wake goes on."""
        self.changed = Trigger()

    def begin(self) -> None:
        self.open += 1
        if not self.needs_renewal:
            self.needs_renewal = True
            self.changed()

    def end(self) -> None:
        self.open -= 1

    def begin_waiting(self) -> None:
        self.waiting += 1
        self.needs_wake = True
        if self.waiting == 1:
            self.changed()

    def end_waiting(self) -> None:
        self.waiting -= 1


class Activator:
    def __init__(self, client: Client, applied: Applied[ScalingWindow, Policy], activity: Activity) -> None:
        self.problem = ""
        self._client = client
        self._applied = applied
        self._activity = activity
        self._scalables: dict[tuple[str, str], Scalable] = {}
        self._look_at = self._renew_at = -math.inf
        self._wakes = telemetry.WAKES.labels(*applied.resource.key)

    async def run(self) -> None:
        backoff = Backoff(first=0.05, longest=2)
        while True:
            try:
                wait = await self._pass()
            except (ApiError, ProblemError) as error:
                if str(error) != self.problem and not (isinstance(error, ApiError) and error.conflict):
                    self.problem = str(error)
                    log.warning("cannot wake: %s", error, extra={"policy": str(self._applied.resource.key)})
                await asyncio.sleep(backoff.delay())
                continue
            self.problem = ""
            backoff.reset()
            await self._activity.changed.wait(wait)

    async def _pass(self) -> float | None:
        """Returns the seconds until the next one is due, if one is."""
        activity = self._activity
        if not self._may_act():
            activity.needs_renewal = activity.needs_wake = False
            return None
        must_look = (activity.waiting or activity.needs_wake) and time.monotonic() >= self._look_at
        must_renew = (activity.open or activity.needs_renewal) and time.monotonic() >= self._renew_at
        if must_look or must_renew:
            scale = await self._read()
            steps = [self._raise(scale)] if must_look else []
            steps += [self._renew(scale)] if must_renew else []
            for outcome in await asyncio.gather(*steps, return_exceptions=True):
                if outcome is not None:
                    raise outcome
        due = [self._look_at] if activity.waiting or activity.needs_wake else []
        due += [self._renew_at] if activity.open or activity.needs_renewal else []
        return min(due) - time.monotonic() if due else None

    def _may_act(self) -> bool:
        """The operator has seen the policy, and has not found that something else owns its target."""
        resource = self._applied.resource
        conditions = {each.type for each in resource.status.conditions}
        return not resource.spec.dry_run and bool(conditions) and "Stalled" not in conditions

    async def _read(self) -> Scale:
        resource = self._applied.resource
        target = resource.spec.target
        kind = (target.api_version, target.kind)
        if kind not in self._scalables:
            self._scalables = {kind: await discover(self._client, *kind)}
        key = Key(resource.metadata.namespace, target.name)
        return await read_scale(self._client, self._scalables[kind], key)

    async def _raise(self, scale: Scale) -> None:
        """With rules, to the least that they can ask. The operator takes it from there."""
        if not scale.replicas:
            spec = self._applied.resource.spec
            lease = None if spec.rules else await sleep.find_lease(self._client, scale)
            count = (lease and lease.replicas) or max(spec.min_replicas, 1)
            await write_scale(self._client, scale, count)
            self._wakes.inc()
            log.info("woke %s to %d", scale.key, count, extra={"policy": str(self._applied.resource.key)})
        self._activity.needs_wake = False
        self._look_at = time.monotonic() + _LOOK_EVERY

    async def _renew(self, scale: Scale) -> None:
        idle = self._applied.resource.spec.idle
        period = min(max(idle.for_ / 4, 0.3), 10.0) if idle else 2.0
        began, self._activity.needs_renewal = time.monotonic(), False
        try:
            await sleep.renew(self._client, scale, math.ceil(period * _RENEWALS_PER_LEASE), datetime.now(UTC))
        except ApiError:
            self._activity.needs_renewal = True
            raise
        self._renew_at = began + period
