"""Defines what the harnesses of all kinds share: the base classes, field types and comparisons."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from rheostat import cel
from rheostat.api.base import Model
from rheostat.api.documents import FieldPath
from rheostat.api.fields import Duration
from rheostat.api.units import parse_quantity, parse_time
from rheostat.authoring.validation import LoadedPolicy, PolicySet
from rheostat.cel.errors import suggestion

START = datetime(2026, 1, 5, 12, tzinfo=UTC)
"""Every test starts at this time, which is on a Monday."""
TICK_LIMIT = 1_000_000
"""One test may make at most this many decisions."""
_PARTIAL_MATCHES = ("metrics", "sets", "allocations", "levels", "reason")


def _amount(given: object) -> float | None:
    if given is None or given == "unknown":
        return None
    try:
        return parse_quantity(str(given))
    except ValueError:
        raise ValueError("must be a number, a quantity such as 500m or 2Gi, or unknown") from None


def _moment(given: object) -> datetime:
    moment = parse_time(given)
    if moment is None or not 1970 <= moment.year < 2200:
        raise ValueError("must be a time with its zone, such as 2026-01-31T09:00:00Z, from 1970 to 2199")
    return moment.astimezone(UTC)


def _span(seconds: float) -> float:
    if not 0 <= seconds <= 366 * 86_400:
        raise ValueError("must be from 0s to a year")
    return seconds


Amount = Annotated[float | None, Field(allow_inf_nan=False), BeforeValidator(_amount)]
"""An amount is a number or a quantity. None means unknown."""
Count = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]
StepDuration = Annotated[Duration, AfterValidator(_span)]


class BaseStep(Model):
    """Holds the fields that a test step has for every kind."""

    at: Annotated[datetime, BeforeValidator(_moment)] | None = None
    expect: Model

    @property
    def expects_something(self) -> bool:
        """Returns whether the step can fail. An empty partial match, such as `metrics: {}`, always passes."""
        given = self.expect.model_fields_set
        return any(getattr(self.expect, name) or name not in _PARTIAL_MATCHES for name in given)


class BadStep(Exception):
    """Is raised when the test itself is wrong, and not the policy. `path` is relative to the step."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


@dataclass(frozen=True)
class Mismatch:
    """Records one difference between what a step expected and what happened."""

    path: FieldPath
    """The path is relative to the step's `expect`."""
    expected: Any
    actual: Any


@dataclass(frozen=True)
class ExpressionTrace:
    """Holds the value of each sub-expression of one CEL field."""

    title: str
    steps: Sequence[cel.Step]


@dataclass
class Diagnosis:
    """Collects the reasons and the CEL traces that explain a failed step."""

    reasons: list[str] = field(default_factory=list)
    traces: list[ExpressionTrace] = field(default_factory=list)

    def trace(self, title: str, program: cel.Program | None, bindings: Mapping[str, Any]) -> None:
        if program is not None:
            self.traces.append(ExpressionTrace(title, program.trace(bindings)))


S = TypeVar("S", bound=BaseStep)


class Harness(ABC, Generic[S]):
    """Holds the state and the simulated time of one test. Each kind of policy has a subclass."""

    step: ClassVar[type[BaseStep]]

    def __init__(self, subject: LoadedPolicy, policies: PolicySet) -> None:
        self._subject, self._policies = subject, policies
        self.clock = 0.0
        """This counts monotonic seconds since the test began."""
        self._epoch = START
        self._ticks = 0
        self._inputs: dict[str, Any] = {}

    @property
    def now(self) -> datetime:
        return self._epoch + timedelta(seconds=self.clock)

    def set_time(self, now: datetime) -> None:
        """Sets the wall clock. The monotonic clock does not move, so windows and timers see no gap."""
        self._epoch = now - timedelta(seconds=self.clock)

    def with_earlier_inputs(self, step: S) -> S:
        """Returns the step, with each input that it leaves out taken from the last step that gave it."""
        self._inputs |= {name: value for name, value in step if value is not None}
        return step.model_copy(update=self._inputs)

    def ticks(self, length: float, every: float) -> Iterator[None]:
        """Advances the clock by `length`, and yields at the start, after each `every`, and at the end."""
        count, began = math.ceil(round(length / every, 6)), self.clock
        self._ticks += count + 1
        if self._ticks > TICK_LIMIT:
            raise BadStep(
                ("for",), f"the test needs more than {TICK_LIMIT:,} decisions; move the clock with `at`"
            )
        for index in range(count + 1):
            self.clock = round(began + min(index * every, length), 6)
            yield

    @abstractmethod
    def play(self, step: S) -> Iterator[Mismatch]:
        """Plays the step, and yields each way in which the result is not as expected."""

    @abstractmethod
    def explain(self) -> Diagnosis:
        """Returns the reasons for the result of the last step."""


def same(expected: Any, actual: Any) -> bool:
    """Returns whether two values are equal. Numbers are compared to six digits, so 0.333333 is a third."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(same(expected[key], actual[key]) for key in expected)
    if type(expected) in (int, float) and type(actual) in (int, float):
        return math.isclose(expected, actual, rel_tol=5e-6, abs_tol=1e-9)
    return type(expected) is type(actual) and bool(expected == actual)


def compare(expect: Model, **actual: Any) -> Iterator[Mismatch]:
    """Yields a mismatch for each of the `actual` fields that the test gives with another value."""
    for name, value in actual.items():
        if name in expect.model_fields_set and not same(getattr(expect, name), value):
            yield Mismatch((name,), getattr(expect, name), value)


def compare_entries(name: str, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> Iterator[Mismatch]:
    """Compares the entries that the test gives. Naming an entry that does not exist is a test error."""
    require_known(("expect", name), expected, actual)
    for key, value in expected.items():
        if not same(value, actual[key]):
            yield Mismatch((name, key), value, actual[key])


def compare_error(expected: str | None, errors: Sequence[str]) -> Iterator[Mismatch]:
    """Compares rule errors. An unexpected error fails the test, so it cannot pass on a policy's fallback."""
    if errors if not expected else not any(expected in error for error in errors):
        yield Mismatch(("error",), expected or "no error", errors[0] if errors else "no error")


def require_known(path: FieldPath, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise BadStep((*path, name), f"there is no {name!r}; {suggestion(name, known)}")


def as_bytes(body: Any) -> bytes:
    """Encodes a string as it is, and any other value as JSON."""
    return (body if isinstance(body, str) else json.dumps(body)).encode(errors="replace")
