"""Defines the runner of one policy, and the view that it has of that policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol

from rheostat.api.base import P, R, Status
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Report


class _PostEvent(Protocol):
    """Posts an Event about the policy."""

    def __call__(self, reason: str, message: str, *, warning: bool = False) -> None: ...


@dataclass(slots=True)
class Applied(Generic[R, P]):
    """Holds a valid policy that is not suspended. The controller keeps `resource` and `policy` current."""

    resource: R
    """Its status is the one that was last stored, so a restarted or standby replica can read it here."""
    policy: P
    _report: Callable[[Report], None]
    event: _PostEvent

    def report(self, outcome: Outcome, status: Status | None = None) -> None:
        """Reports how the current generation is doing. Only changes are written, so every pass may call it.

        A runner should not report until it knows something, or a restart would make a healthy status flap.
        """
        self._report(Report(outcome, status))


class Runner(ABC):
    """Does the work of one policy, from when it is applied until it is deleted, suspended or made invalid.

    An edit does not replace the runner, so it can keep whatever history still applies.
    """

    @abstractmethod
    async def run(self) -> None:
        """Works until cancelled. It starts once every policy of every kind has its runner.

        If it raises an error, the controller reports that and calls it again after a delay.
        """

    @abstractmethod
    def edited(self) -> None:
        """Takes a changed spec. The runner must then report again, even if nothing else changes."""

    def observed(self) -> None:  # noqa: B027 (optional)
        """Takes a change of the stored status, or of the pin."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Releases what the runner holds when the policy stops. A process exit does not call it."""

    @abstractmethod
    def explain(self) -> Explanation: ...
