"""Chooses one backend for a request or a pod.

The filters apply in order. Among the backends that remain, an affinity key decides if there is one, and
otherwise the highest score wins. A backend for which a rule needs an unknown metric is not dropped. It
becomes a last resort, which is chosen only if no other backend remains.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from random import Random
from typing import Any

from rheostat import cel
from rheostat.cel.limits import LimitExceeded, StepLimit
from rheostat.dispatch.backends import Backend, preferred_backend, within_load_bound


class RuleFailed(Exception):
    """Reports that a rule could not be evaluated, for a reason other than an unknown metric."""

    def __init__(self, rule: str, cause: object) -> None:
        super().__init__(f"{rule} failed: {cause}")
        self.rule = rule


Tolerate = Callable[[RuleFailed], None]


@dataclass(frozen=True)
class CompiledFilter:
    """Holds one filter of a policy. A soft filter is skipped if no backend passes it."""

    name: str
    program: cel.Program
    soft: bool = False


@dataclass(frozen=True)
class ChoiceRules:
    """Holds a DispatchPolicy's compiled filters and score."""

    filters: tuple[CompiledFilter, ...] = ()
    score: cel.Program | None = None
    """If this is None, the score is `-target.load`."""

    @cached_property
    def reads(self) -> frozenset[tuple[str, ...]]:
        programs = [rule.program for rule in self.filters] + ([self.score] if self.score else [])
        return frozenset(path for program in programs for path in program.reads)

    def names_read(self, part: str) -> frozenset[str]:
        """Returns the names that the rules read under `target.metrics` or `target.sets`, as `part` says."""
        return frozenset(path[2] for path in self.reads if path[:2] == ("target", part) and len(path) > 2)

    def is_unknown(self, error: cel.EvalError, backend: Backend) -> bool:
        """Returns whether the error only means that one of the backend's metrics or sets is unknown."""
        key = error.missing_key
        return key is not None and any(
            key not in backend.view[part]
            and (("target", part, key) in self.reads or ("target", part) in self.reads)
            for part in ("metrics", "sets")
        )


@dataclass
class BackendResult:
    """Records how the rules judged one backend."""

    dropped_by: str | None = None
    """This names the filter that the backend did not pass."""
    unknown: str | None = None
    """This says why the backend is a last resort."""
    score: float | None = None


@dataclass(frozen=True)
class Choice:
    """Holds the chosen backend, the reason for the choice, and the result for each backend by name."""

    backend: Backend | None
    reason: str
    results: Mapping[str, BackendResult]


def choose(
    rules: ChoiceRules,
    backends: Iterable[Backend],
    bindings: Mapping[str, Any],
    random: Random,
    *,
    key: str = "",
    bounded: bool = False,
    tolerate: Tolerate | None = None,
) -> Backend | None:
    """Returns the best backend, or None if none passes the filters.

    A non-empty `key` chooses by affinity. With `bounded`, a hot key spills over to its next backend.

    A rule that fails raises `RuleFailed`. If `tolerate` is given, it is called with the failure instead, and
    that backend becomes a last resort. If the tolerated failure is that the rules exceed their shared step
    limit, the least loaded backend is chosen.
    """
    return _Evaluation(rules, dict(bindings), tolerate).run(list(backends), random, key, bounded)


def explain(
    rules: ChoiceRules,
    backends: Iterable[Backend],
    bindings: Mapping[str, Any],
    random: Random,
    *,
    key: str = "",
    bounded: bool = False,
    tolerate: Tolerate | None = None,
) -> Choice:
    """Makes the same choice as `choose`, and returns it with its reason and the result for each backend."""
    candidates = list(backends)
    results = {backend.name: BackendResult() for backend in candidates}
    evaluation = _Evaluation(rules, dict(bindings), tolerate, results)
    chosen = evaluation.run(candidates, random, key, bounded)
    for backend, why in evaluation.last_resort.items():
        results[backend.name].unknown = why
    if chosen is None:
        reason = "no target passes the filters" if candidates else "no target is live"
    elif key:
        reason = "affinity"
    else:
        reason = "the least load" if results[chosen.name].score is None else "the highest score"
    return Choice(chosen, reason, results)


@dataclass(slots=True)
class _Evaluation:
    """Holds the state of one choice.

    It runs for every request, so the usual case, in which every rule has a value, is kept in tight loops.
    """

    rules: ChoiceRules
    bindings: dict[str, Any]
    tolerate: Tolerate | None
    results: dict[str, BackendResult] | None = None
    last_resort: dict[Backend, str] = field(default_factory=dict)
    steps: StepLimit = field(default_factory=StepLimit)

    def run(self, candidates: list[Backend], random: Random, key: str, bounded: bool) -> Backend | None:
        try:
            with self.steps:
                return self._choose(candidates, random, key, bounded)
        except LimitExceeded as exceeded:
            failure = RuleFailed("a rule", exceeded)
        if self.tolerate is None:
            raise failure
        self.tolerate(failure)
        self.rules = ChoiceRules()
        self.last_resort.clear()
        if self.results is not None:
            self.results.update((name, BackendResult()) for name in list(self.results))
        return self._choose(candidates, random, key, bounded)

    def _choose(self, candidates: list[Backend], random: Random, key: str, bounded: bool) -> Backend | None:
        for rule in self.rules.filters:
            candidates = self._filter(rule, candidates)
        if not candidates:
            return None
        scores = self._scores(candidates)
        if self.last_resort:
            candidates, scores = self._first_tier(candidates, scores)
        if key:
            return preferred_backend(key, within_load_bound(candidates) if bounded else candidates)
        best = max(scores)
        if scores.count(best) == 1:
            return candidates[scores.index(best)]
        tied = [backend for backend, score in zip(candidates, scores, strict=True) if score == best]
        return random.choice(tied)

    def _filter(self, rule: CompiledFilter, candidates: list[Backend]) -> list[Backend]:
        answers = self._evaluate(f"the filter {rule.name}", rule.program, candidates)
        if False not in answers or (rule.soft and True not in answers):
            return candidates
        if self.results is None and not self.last_resort:
            return list(compress(candidates, answers))
        if self.results is not None:
            for backend, answer in zip(candidates, answers, strict=True):
                if answer is False:
                    self.results[backend.name].dropped_by = rule.name
        return [backend for backend, answer in zip(candidates, answers, strict=True) if answer is not False]

    def _scores(self, candidates: list[Backend]) -> list[Any]:
        if self.rules.score is None:
            scores: list[Any] = [-backend.load for backend in candidates]
        else:
            scores = self._evaluate("the score", self.rules.score, candidates)
            if (total := sum(filter(None, scores))) != total:
                scores = [self._without_nan(*pair) for pair in zip(candidates, scores, strict=True)]
        if self.results is not None:
            for backend, score in zip(candidates, scores, strict=True):
                self.results[backend.name].score = None if score is None else float(score)
        return scores

    def _without_nan(self, backend: Backend, score: float | None) -> float | None:
        if score == score:
            return score
        self.last_resort.setdefault(backend, "the score is not a number")
        return None

    def _first_tier(self, candidates: list[Backend], scores: list[Any]) -> tuple[list[Backend], list[Any]]:
        """Returns the best non-empty group of candidates, with their scores.

        Those with nothing unknown come first, then those with a score, and then all of them, scored by load.
        """
        scored = {
            backend: score for backend, score in zip(candidates, scores, strict=True) if score is not None
        }
        known = {backend: score for backend, score in scored.items() if backend not in self.last_resort}
        tier = known or scored or {backend: -backend.load for backend in candidates}
        return list(tier), list(tier.values())

    def _evaluate(self, rule: str, program: cel.Program, candidates: list[Backend]) -> list[Any]:
        """Returns the rule's value for each candidate, or None for one that has become a last resort."""
        bindings, evaluate = self.bindings, program.evaluate
        self.steps.spend(program.fixed_steps * len(candidates))
        values = []
        for backend in candidates:
            bindings["target"] = backend.view
            try:
                values.append(evaluate(bindings))
            except cel.EvalError as error:
                self.steps.spend(0)  # This ends the whole choice if the shared limit was the cause.
                values.append(None)
                self._put_last(rule, backend, error)
        return values

    def _put_last(self, rule: str, backend: Backend, error: cel.EvalError) -> None:
        if self.rules.is_unknown(error, backend):
            self.last_resort.setdefault(backend, f"{error.missing_key} is unknown")
            return
        failure = RuleFailed(rule, error)
        if self.tolerate is None:
            raise failure
        self.tolerate(failure)
        self.last_resort.setdefault(backend, str(failure))
