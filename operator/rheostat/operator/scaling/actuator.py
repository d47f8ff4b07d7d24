"""Defines the actuator, which knows how one kind of target is observed and changed.

`scale_target.py` has the actuator for anything with a /scale subresource, `environment.py` the one for
`spec.targets`, and `jobs.py` the one for a CronJob's Jobs.
"""

import asyncio
import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Problem, ProblemError, Waiting
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.pods import Pod
from rheostat.metrics.coverage import Replicas
from rheostat.scaling.changelog import Usage
from rheostat.scaling.decision import JobResults


class Observation(NamedTuple):
    """Describes a target at one moment."""

    uid: str
    version: str
    """A write that is based on this observation fails if the target no longer has this version."""
    replicas: Replicas
    before_sleep: int | None = None
    """This is the count that is stored for the target from its last sleep."""
    active_until: float = -math.inf
    """A router has work for the target until this time."""
    held_by: str = ""
    """This names the environment that has put the target to sleep, if one has."""
    pending: bool = False
    """The count needs several writes, and the next of them is due."""
    recheck_in: float = math.inf
    stay_awake: str = ""
    jobs: JobResults = JobResults()
    outcome: Outcome | None = None
    """This is what to report about the target, unless something more serious is wrong."""


class Outdated(Exception):
    """Says that nothing was written, because the target has changed since it was observed."""


class Actuator(ABC):
    """Observes one policy's target, and applies a count to it.

    It calls the listener that it was created with whenever the target may have changed. A method that fails
    raises `ProblemError`. A write can also raise `Outdated` or `NotLeader`.
    """

    name: str
    """This names the target in messages, as in "Deployment web"."""
    client: Client
    """This is the client that the actuator writes with. It may not write on a standby replica."""
    changes_by_itself = ""
    """This is the reason for a change that the policy did not make, if such changes are normal."""

    @property
    @abstractmethod
    def pods(self) -> Collection[Pod]:
        """These are the target's pods, as far as they are known."""

    @abstractmethod
    async def observe(self) -> Observation | None:
        """Returns the target as it is now, or None while the caches are still being filled."""

    def why_blocked(self, replicas: Replicas) -> tuple[str, float]:
        """Returns why a pod is missing, or "", and how many seconds that must last before it is reported."""
        return "", 0.0

    def conflict(self) -> Problem | None:
        """Returns why the target must be left to another policy, beyond having the same name."""
        return None

    def explain(self) -> Explanation:
        return Explanation([])

    @abstractmethod
    def usage(self, count: int) -> Usage:
        """Returns what the target requests at this count. Its `replicas` is the count itself."""

    def has_stored(self, seen: Observation, count: int) -> bool:
        """Returns whether a target at zero has what it needs to be woken to this count."""
        return seen.before_sleep == count or bool(seen.held_by)

    @abstractmethod
    async def store_count(self, seen: Observation, count: int) -> float:
        """Stores the count to wake to. Returns `active_until` as the API server has it after that write."""

    @abstractmethod
    async def apply(self, seen: Observation, count: int) -> None:
        """Sets the target's count, unless the target has changed since it was `seen`."""

    def write_started(self, write: asyncio.Task[None]) -> None:  # noqa: B027 (optional)
        """Takes note of a write that may still be running after `close`."""

    @abstractmethod
    def close(self) -> None:
        """Stops watching the target."""


_CHART_VALUES = {"CronJob": "rbac.suspendCronJobs", "Job": "rbac.createJobs", "Pod": "rbac.annotatePods"}


def api_problem(error: ApiError, kind: str) -> Waiting:
    if error.status == 403:
        remedy = (
            f"set the chart's {_CHART_VALUES[kind]}"
            if kind in _CHART_VALUES
            else "add it to the chart's scalable kinds"
        )
        return Waiting("Forbidden", f"{error}; if Rheostat has no rights on {kind}, {remedy}")
    return Waiting("ScaleFailed", f"cannot read or scale the {kind}: {error}")


@contextlib.asynccontextmanager
async def writing(kind: str) -> AsyncIterator[None]:
    """Turns the API server's refusal of a write into `Outdated` or a `ProblemError`."""
    try:
        yield
    except NotLeader:
        raise
    except ApiError as error:
        if error.conflict:
            raise Outdated from error
        raise ProblemError(api_problem(error, kind)) from error
