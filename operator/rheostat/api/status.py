"""Describes how a policy is doing, and turns that description into the conditions of its status."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat.api.base import Json, Status

MESSAGE_LIMIT = 2048


@dataclass(frozen=True)
class Ready:
    """Says that a policy works as it was written."""

    reason: str
    message: str


@dataclass(frozen=True)
class Problem:
    """Says why a policy is not Ready. The message holds no live figure, because each change is a write."""

    reason: str
    message: str


class Waiting(Problem):
    """A problem that ends by itself, when another object appears or a retry succeeds."""


class Stalled(Problem):
    """A problem that lasts until someone changes something."""


class ProblemError(Exception):
    """Carries a problem up the call stack. Whoever catches it keeps only the problem, not the traceback."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


Outcome = Ready | Problem


@dataclass(frozen=True)
class Report:
    """Holds all that a runner has to say about its policy's status."""

    outcome: Outcome
    status: Status | None = None
    """These are the kind's own status fields. None keeps the fields that are stored."""


def settle(stored: Json, report: Report, generation: int, now: datetime) -> Json:
    """Returns the status to store. It equals `stored` unless something changed."""
    outcome = report.outcome
    states = {"Ready": "True" if isinstance(outcome, Ready) else "False"}
    if isinstance(outcome, Problem):
        states["Stalled" if isinstance(outcome, Stalled) else "Reconciling"] = "True"
    since = {(old["type"], old["status"]): old["lastTransitionTime"] for old in stored.get("conditions", ())}
    conditions = [
        {
            "type": name,
            "status": state,
            "reason": outcome.reason,
            "message": shorten(outcome.message),
            "lastTransitionTime": since.get((name, state)) or timestamp(now),
            "observedGeneration": generation,
        }
        for name, state in states.items()
    ]
    fields = stored if report.status is None else report.status.model_dump(mode="json", exclude_none=True)
    return fields | {"observedGeneration": generation, "conditions": conditions}


def shorten(message: str, limit: int = MESSAGE_LIMIT) -> str:
    return message if len(message) <= limit else message[: limit - 1] + "…"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
