"""One choice among live targets: filters in order, then affinity, then the highest score.

A target for which a rule needs an unknown metric is not dropped, but comes after all the others.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from random import Random
from typing import Any

from rheostat import cel
from rheostat.cel.limits import LimitExceeded, StepLimit
from rheostat.dispatch import affinity
from rheostat.dispatch.targets import Target


class RuleFailed(Exception):
    """A rule had no value, for a cause other than an unknown metric."""

    def __init__(self, rule: str, cause: object) -> None:
        super().__init__(f"{rule} failed: {cause}")
        self.rule = rule


@dataclass(frozen=True)
class Filter:
    name: str
    program: cel.Program
    soft: bool = False


@dataclass(frozen=True)
class Rules:
    filters: tuple[Filter, ...] = ()
    score: cel.Program | None = None
    """None is `-target.load`."""

    @cached_property
    def reads(self) -> frozenset[tuple[str, ...]]:
        programs = [each.program for each in self.filters] + ([self.score] if self.score else [])
        return frozenset(path for program in programs for path in program.reads)

    def names_read(self, part: str) -> frozenset[str]:
        """The names that the rules spell out under `target.metrics` or `target.sets`."""
        return frozenset(path[2] for path in self.reads if path[:2] == ("target", part) and len(path) > 2)

    def is_unknown(self, error: cel.EvalError, target: Target) -> bool:
        """Whether an error only says that one of the target's metrics or sets is not known."""
        key = error.missing_key
        return key is not None and any(
            key not in target.view[part]
            and (("target", part, key) in self.reads or ("target", part) in self.reads)
            for part in ("metrics", "sets")
        )


@dataclass
class Verdict:
    """What became of one target."""

    dropped_by: str | None = None
    """The filter that it did not pass."""
    unknown: str | None = None
    """Why it comes last."""
    score: float | None = None


@dataclass(frozen=True)
class Choice:
    target: Target | None
    reason: str
    verdicts: Mapping[str, Verdict]


def choose(
    rules: Rules,
    targets: Iterable[Target],
    bindings: Mapping[str, Any],
    random: Random,
    *,
    key: str = "",
    bounded: bool = False,
    tolerate: Callable[[RuleFailed], None] | None = None,
) -> Target | None:
    """The best target, or None if none passes the filters.

    A non-empty `key` picks by affinity; `bounded` lets a hot key spill to its next target. A rule that
    fails raises `RuleFailed`, unless `tolerate` takes the failure: that target then comes last. If the rules
    pass the step limit that they share, and that is tolerated, the choice goes by load.
    """
    return _Round(rules, dict(bindings), tolerate).run(list(targets), random, key, bounded)


def explain(
    rules: Rules,
    targets: Iterable[Target],
    bindings: Mapping[str, Any],
    random: Random,
    *,
    key: str = "",
    bounded: bool = False,
    tolerate: Callable[[RuleFailed], None] | None = None,
) -> Choice:
    """The choice that `choose` makes, with each target's verdict."""
    standing = list(targets)
    verdicts = {target.name: Verdict() for target in standing}
    round_ = _Round(rules, dict(bindings), tolerate, verdicts)
    chosen = round_.run(standing, random, key, bounded)
    for target, why in round_.last.items():
        verdicts[target.name].unknown = why
    if chosen is None:
        reason = "no target passes the filters" if standing else "no target is live"
    elif key:
        reason = "affinity"
    else:
        reason = "the least load" if verdicts[chosen.name].score is None else "the highest score"
    return Choice(chosen, reason, verdicts)


@dataclass(slots=True)
class _Round:
    """This runs for each request, so the usual case, where every rule has a value, stays in tight loops."""

    rules: Rules
    bindings: dict[str, Any]
    tolerate: Callable[[RuleFailed], None] | None
    verdicts: dict[str, Verdict] | None = None
    last: dict[Target, str] = field(default_factory=dict)
    steps: StepLimit = field(default_factory=StepLimit)

    def run(self, standing: list[Target], random: Random, key: str, bounded: bool) -> Target | None:
        try:
            with self.steps:
                return self._choose(standing, random, key, bounded)
        except LimitExceeded as exceeded:
            failure = RuleFailed("a rule", exceeded)
        if self.tolerate is None:
            raise failure
        self.tolerate(failure)
        self.rules = Rules()
        self.last.clear()
        if self.verdicts is not None:
            self.verdicts.update((name, Verdict()) for name in list(self.verdicts))
        return self._choose(standing, random, key, bounded)

    def _choose(self, standing: list[Target], random: Random, key: str, bounded: bool) -> Target | None:
        for each in self.rules.filters:
            standing = self._filter(each, standing)
        if not standing:
            return None
        scores = self._scores(standing)
        if self.last:
            standing, scores = self._first_tier(standing, scores)
        if key:
            return affinity.preferred(key, affinity.with_room(standing) if bounded else standing)
        best = max(scores)
        if scores.count(best) == 1:
            return standing[scores.index(best)]
        return random.choice([each for each, score in zip(standing, scores, strict=True) if score == best])

    def _filter(self, rule: Filter, standing: list[Target]) -> list[Target]:
        answers = self._evaluate(f"the filter {rule.name}", rule.program, standing)
        if False not in answers or (rule.soft and True not in answers):
            return standing
        if self.verdicts is None and not self.last:
            return list(compress(standing, answers))
        if self.verdicts is not None:
            for target, answer in zip(standing, answers, strict=True):
                if answer is False:
                    self.verdicts[target.name].dropped_by = rule.name
        return [target for target, answer in zip(standing, answers, strict=True) if answer is not False]

    def _scores(self, standing: list[Target]) -> list[Any]:
        if self.rules.score is None:
            scores: list[Any] = [-target.load for target in standing]
        else:
            scores = self._evaluate("the score", self.rules.score, standing)
            if (total := sum(filter(None, scores))) != total:
                scores = [self._without_nan(*pair) for pair in zip(standing, scores, strict=True)]
        if self.verdicts is not None:
            for target, score in zip(standing, scores, strict=True):
                self.verdicts[target.name].score = None if score is None else float(score)
        return scores

    def _without_nan(self, target: Target, score: float | None) -> float | None:
        if score == score:
            return score
        self.last.setdefault(target, "the score is not a number")
        return None

    def _first_tier(self, standing: list[Target], scores: list[Any]) -> tuple[list[Target], list[Any]]:
        """Those with nothing unknown; else those with a score; else all, by their load."""
        scored = {target: score for target, score in zip(standing, scores, strict=True) if score is not None}
        known = {target: score for target, score in scored.items() if target not in self.last}
        tier = known or scored or {target: -target.load for target in standing}
        return list(tier), list(tier.values())

    def _evaluate(self, rule: str, program: cel.Program, standing: list[Target]) -> list[Any]:
        """A value for each target, or None for one that now comes last."""
        bindings, evaluate = self.bindings, program.evaluate
        self.steps.spend(program.fixed_steps * len(standing))
        values = []
        for target in standing:
            bindings["target"] = target.view
            try:
                values.append(evaluate(bindings))
            except cel.EvalError as error:
                self.steps.spend(0)  # This ends the whole choice if the shared limit was the cause.
                values.append(None)
                self._put_last(rule, target, error)
        return values

    def _put_last(self, rule: str, target: Target, error: cel.EvalError) -> None:
        if self.rules.is_unknown(error, target):
            self.last.setdefault(target, f"{error.missing_key} is unknown")
            return
        failure = RuleFailed(rule, error)
        if self.tolerate is None:
            raise failure
        self.tolerate(failure)
        self.last.setdefault(target, str(failure))
