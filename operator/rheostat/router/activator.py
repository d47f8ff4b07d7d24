"""Wakes a ScalingWindow's target from zero, and tells the operator that the target has work.

The proxies and the picker count their connections and requests in an `Activity`. The `Activator` acts on
those counts in two ways:

- While the target has any work, it renews the target's sleep Lease. The operator does not scale a target to
  zero while that Lease is fresh.
- While work waits for a pod, it reads the target's replica count, and raises the count if it is zero. The
  router writes `/scale` itself, so a wake needs no running operator.
"""

import asyncio
import logging
import math

from prometheus_client import Counter

from rheostat.api.base import Key
from rheostat.api.pin import pin_in_force
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.status import ProblemError
from rheostat.kube import sleep
from rheostat.kube.client import ApiError, Client
from rheostat.kube.pods import Pods
from rheostat.kube.scale import Discovery, Scale, read_scale, write_scale
from rheostat.kube.sleep import Sleeper
from rheostat.kube.waiting import Backoff, Trigger, gather_all
from rheostat.router.environment import EnvironmentWaker
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied
from rheostat.scaling.policy import CompiledScaling
from rheostat.scaling.sleep import wake_count

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.5
"""The count is read again this often while work waits, because the operator may have decided on zero just
before that work arrived."""
_RENEWALS_PER_LEASE = 3
_OPERATOR_SECONDS = 5.0
"""A policy with a budget is woken by the router only if no operator has reacted within this time."""


class Activity:
    """Counts the connections and requests that this router has for one ScalingWindow's target."""

    def __init__(self) -> None:
        self.open = 0
        """This counts the connections and requests that have begun and not ended, including waiting ones."""
        self.waiting = 0
        """This counts those that have no pod yet."""
        self.needs_renewal = False
        """This is true if work has begun since the Lease was last renewed, even if it has ended again."""
        self.needs_wake = False
        """This is true if work has waited since the count was last seen above zero, even if it gave up."""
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
    """Turns one ScalingWindow's activity into renewals of its sleep Lease and, at zero, into a wake."""

    def __init__(
        self,
        client: Client,
        pods: Pods,
        clock: Clock,
        applied: Applied[ScalingWindow, CompiledScaling],
        activity: Activity,
        wakes: Counter,
    ) -> None:
        self.problem = ""
        """This is the error of the latest pass, which `rheostat explain` shows."""
        self._client = client
        self._clock = clock
        self._applied = applied
        self._activity = activity
        self._wakes = wakes
        self._discovery = Discovery(client)
        self._pods = pods
        self._environment: EnvironmentWaker | None = None
        """This keeps the progress of an environment's wake, for as long as that lasts."""
        self._check_at = self._renew_at = self._waiting_since = -math.inf

    async def run(self) -> None:
        backoff = Backoff(first=0.05, longest=2)
        while True:
            try:
                wait = await self._reconcile()
            except (ApiError, ProblemError) as error:
                if str(error) != self.problem and not (isinstance(error, ApiError) and error.conflict):
                    self.problem = str(error)
                    log.warning("cannot wake: %s", error, extra={"policy": str(self._applied.resource.key)})
                await asyncio.sleep(backoff.delay())
                continue
            self.problem = ""
            backoff.reset()
            await self._activity.changed.wait(wait)

    async def _reconcile(self) -> float | None:
        """Wakes and renews as far as that is due. Returns the seconds until more is due, or None."""
        if not self._may_act():
            self._activity.needs_renewal = self._activity.needs_wake = False
            self._environment = None
            return None
        now = self._clock.monotonic()
        must_check, must_renew = (deadline <= now for deadline in self._deadlines())
        if must_check or must_renew:
            scale = await self._read_scale()
            sleeper = Sleeper.of(scale) if scale else Sleeper.environment(self._applied.resource.key)
            steps = [self._wake(scale) if scale else self._wake_environment()] if must_check else []
            steps += [self._renew(sleeper)] if must_renew else []
            await gather_all(steps)
        due = min(self._deadlines())
        return None if due == math.inf else due - self._clock.monotonic()

    def _deadlines(self) -> tuple[float, float]:
        """Returns when to check the count and when to renew the Lease. Either may be infinite."""
        activity = self._activity
        return (
            self._check_at if activity.waiting or activity.needs_wake else math.inf,
            self._renew_at if activity.open or activity.needs_renewal else math.inf,
        )

    def _may_act(self) -> bool:
        """Returns whether the operator has seen the policy, and found no other owner of its target."""
        resource = self._applied.resource
        conditions = {condition.type for condition in resource.status.conditions}
        return not resource.spec.dry_run and bool(conditions) and "Stalled" not in conditions

    def _pinned_count(self) -> int | None:
        pin = pin_in_force(self._applied.resource.metadata.pin_text, self._clock.now())
        return None if pin is None else pin.replicas

    async def _read_scale(self) -> Scale | None:
        """Returns the target's /scale, or None for an environment."""
        resource, target = self._applied.resource, self._applied.resource.spec.target
        if target is None:
            return None
        scalable = await self._discovery.find(target.api_version, target.kind)
        return await read_scale(self._client, scalable, Key(resource.metadata.namespace, target.name))

    async def _wake(self, scale: Scale) -> None:
        """Raises a count of zero. A policy with rules wakes to its minimum, and its rules add the rest."""
        if (
            not self._is_left_to_operator(scale)
            and not scale.replicas
            and (pinned := self._pinned_count()) != 0
        ):
            spec = self._applied.resource.spec
            lease = None if spec.rules else await sleep.find_lease(self._client, Sleeper.of(scale))
            count = pinned or wake_count(spec, lease.replicas if lease else None)
            await write_scale(self._client, scale, count)
            self._wakes.inc()
            log.info("woke %s to %d", scale.key, count, extra={"policy": str(self._applied.resource.key)})
        self._activity.needs_wake = False
        self._check_at = self._clock.monotonic() + _CHECK_SECONDS

    def _is_left_to_operator(self, scale: Scale) -> bool:
        """Returns whether to leave a wake to the operator, which first makes room for it in the budget.

        The operator has seen the work once status says that the policy asks for a replica.
        """
        resource = self._applied.resource
        if resource.spec.budget is None:
            return False
        now = self._clock.monotonic()
        if scale.replicas or now > self._check_at + _OPERATOR_SECONDS:  # This work is new.
            self._waiting_since = now
        asked = resource.status.budget is not None and resource.status.budget.asked > 0
        return asked or now < self._waiting_since + _OPERATOR_SECONDS

    async def _wake_environment(self) -> None:
        """Takes the next step of a wake. The wake goes on to its end even if the caller gives up."""
        began, ended, key = False, True, self._applied.resource.key
        if self._pinned_count() != 0:
            self._environment = self._environment or EnvironmentWaker(
                self._client, self._discovery, self._pods, key, self._clock
            )
            began, ended = await self._environment.step(self._applied.policy.group_timeout)
        if began:
            self._wakes.inc()
            log.info("woke the environment", extra={"policy": str(key)})
        self._activity.needs_wake = not ended
        if ended:
            self._environment = None
        self._check_at = self._clock.monotonic() + _CHECK_SECONDS

    async def _renew(self, sleeper: Sleeper) -> None:
        """Renews the sleep Lease. Renewals come four times in `idle.for`, but 0.3 to 10 seconds apart."""
        idle = self._applied.resource.spec.idle
        period = min(max(idle.for_ / 4, 0.3), 10.0) if idle else 2.0
        began, self._activity.needs_renewal = self._clock.monotonic(), False
        try:
            await sleep.renew(
                self._client, sleeper, math.ceil(period * _RENEWALS_PER_LEASE), self._clock.now()
            )
        except ApiError:
            self._activity.needs_renewal = True
            raise
        self._renew_at = began + period
