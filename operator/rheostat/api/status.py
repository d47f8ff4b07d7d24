"""How a policy is doing, typed by consequence, and the one place where that becomes a status."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat.api.base import Json, Status

MESSAGE_LIMIT = 2048


@dataclass(frozen=True)
class Ready:
    reason: str
    message: str


class Problem(Exception):
    """Raised, or reported as a value. Keep live figures out of the message: each change is a write."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.reason, self.message))


class Waiting(Problem):
    """Heals by itself, when another object appears or a retry works."""


class Stalled(Problem):
    """Stays until someone changes something."""


Outcome = Ready | Problem


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    status: Status | None = None
    """The kind's own status fields. None keeps those that are stored."""


def settle(stored: Json, report: Report, generation: int, now: datetime) -> Json:
    """The status to store. It equals `stored` unless something changed."""
    outcome = report.outcome
    states = {"Ready": "True" if isinstance(outcome, Ready) else "False"}
    if isinstance(outcome, Problem):
        states["Stalled" if isinstance(outcome, Stalled) else "Reconciling"] = "True"
    since = {
        (each["type"], each["status"]): each["lastTransitionTime"] for each in stored.get("conditions", ())
    }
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
