"""What one rule may cost. Work is counted, not timed, so a rule gives the same answer on any machine."""

from contextvars import ContextVar

MAX_LENGTH = 16_384  # characters in one expression
MAX_TOTAL_LENGTH = 32_768  # the same, with the variables that it reaches
MAX_TERMS = 2_500  # names, fields, operators and calls, with those of the variables
MAX_VARIABLES = 100
MAX_NESTING = 100
MAX_STEPS = 1_000_000
MAX_DECISION_STEPS = 2_000_000  # for all the evaluations of one decision together
MAX_TEXT = 4_000_000  # characters or bytes in a value that a rule builds
MAX_ITEMS = 250_000
MAX_PATTERN = 4_096

_CHARACTERS_PER_STEP = 16


class LimitExceeded(Exception):
    """Ends the evaluation. It is no EvalError until it leaves the rule, so `||` cannot absorb it."""


class StepLimit:
    """Makes all the evaluations within a `with` block share one limit, as the rules of one decision do."""

    __slots__ = ("_left", "_token")

    def __enter__(self) -> "StepLimit":
        self._left = MAX_DECISION_STEPS
        self._token = _SHARED.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _SHARED.reset(self._token)

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise LimitExceeded(f"the rules together take more than {MAX_DECISION_STEPS:,} steps")


_SHARED: ContextVar[StepLimit | None] = ContextVar("step_limit", default=None)


class CostBudget:
    """The steps left to one evaluation. A step is about the work of one simple operator."""

    left = MAX_STEPS  # a class default, since calling an __init__ takes longer than most rules
    patterns: dict[str, object] | None = None  # the regular expressions paid for so far

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise LimitExceeded(f"the rule takes more than {MAX_STEPS:,} steps")
        if (shared := _SHARED.get()) is not None:
            shared.spend(steps)

    def scan(self, length: int) -> None:
        """Pay for one pass of native code over a text."""
        self.spend(length // _CHARACTERS_PER_STEP)

    def check_text(self, length: int) -> None:
        if length > MAX_TEXT:
            raise LimitExceeded(f"the rule builds a value of more than {MAX_TEXT:,} characters or bytes")

    def build_text(self, length: int) -> None:
        """Pay for a string or bytes, before making it."""
        self.check_text(length)
        self.scan(length)

    def build_list(self, length: int) -> None:
        """Pay for a list, before making it."""
        if length > MAX_ITEMS:
            raise LimitExceeded(f"the rule builds a list of more than {MAX_ITEMS:,} items")
        self.spend(length)
