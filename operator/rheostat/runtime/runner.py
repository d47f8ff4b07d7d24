"""The runtime object of one resource, and its view of that resource."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol

from rheostat.api.base import Status
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Report
from rheostat.kinds import P, R


class _PostEvent(Protocol):
    def __call__(self, reason: str, message: str, *, warning: bool = False) -> None: ...


@dataclass(slots=True)
class Applied(Generic[R, P]):
    """A valid resource that is not suspended. The controller keeps `resource` and `policy` current."""

    resource: R
    """With its status as last stored, which is how a restarted or standby replica learns of it."""
    policy: P
    _report: Callable[[Report], None]
    event: _PostEvent

    def report(self, outcome: Outcome, status: Status | None = None) -> None:
        """Says how the current generation is doing. Call it on every pass: only changes are written.

        Say nothing until something is known, so that a restart does not make a healthy status flap.
        """
        self._report(Report(outcome, status))


class Runner(ABC):
    """Lives from when a resource is applied until it is deleted, suspended or made invalid.

    An edit does not replace it, so it can keep whatever history still applies.
    """

    @abstractmethod
    async def run(self) -> None:
        """Works until cancelled. It starts once every policy of every kind has its runner.

        If it raises, that is reported (an `Problem` as itself) and it is called again after a delay.
        """

    @abstractmethod
    def edited(self) -> None:
        """The spec has changed. A report is due, even if nothing else changes."""

    def observed(self) -> None:  # noqa: B027 (optional)
        """The stored status has changed."""

    def close(self) -> None:  # noqa: B027 (optional)
        """The policy has stopped, and `run` is being cancelled. Not called when the process exits."""

    @abstractmethod
    def explain(self) -> Explanation: ...
