"""Chooses one backend for a request or a pod.

The filters apply in order. Among the backends that remain, an affinity key decides if there is one, and
otherwise the highest score wins. A backend for which a rule needs an unknown metric is not dropped. It
becomes a last resort, which is chosen only if no other backend remains. Only a required filter drops it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise, repeat
from operator import eq
from random import Random
from typing import Any

from rheostat import cel
from rheostat.cel.limits import LimitExceeded
from rheostat.cel.selection import Filter, Selection, compile_selection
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
    required: bool = False


@dataclass(frozen=True)
class ChoiceRules:
    """Holds a DispatchPolicy's compiled filters and score."""

    filters: tuple[CompiledFilter, ...] = ()
    score: cel.Program | None = None
    """If this is None, the score is `-target.load`."""
    select: Selection = field(init=False, compare=False, repr=False)
    """This runs all the rules over a list of backends, in one call."""
    fallback: "ChoiceRules | None" = field(init=False, compare=False, repr=False)
    """If there are other rules, this holds the required filters alone, for when the whole costs too much."""

    def __post_init__(self) -> None:
        filters = [Filter(rule.program, rule.soft, rule.required) for rule in self.filters]
        object.__setattr__(self, "select", compile_selection("target", filters, self.score))
        required = tuple(rule for rule in self.filters if rule.required)
        is_all = required == self.filters and self.score is None
        object.__setattr__(self, "fallback", None if is_all else ChoiceRules(required))

    @property
    def programs(self) -> list[cel.Program]:
        return [rule.program for rule in self.filters] + ([self.score] if self.score else [])

    @cached_property
    def reads(self) -> frozenset[tuple[str, ...]]:
        return frozenset(path for program in self.programs for path in program.reads)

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
    results: Mapping[str, BackendResult] | None = None,
) -> Backend | None:
    """Returns the best backend, or None if none passes the filters.

    A non-empty `key` chooses by affinity. With `bounded`, a hot key spills over to its next backend.

    A rule that fails raises `RuleFailed`. If `tolerate` is given, it is called with the failure instead, and
    that backend becomes a last resort. If the tolerated failure is that the rules exceed their shared step
    limit, the least loaded backend that passes the required filters is chosen.

    If `results` is given, it is filled in for each backend.
    """
    candidates = list(backends)
    try:
        stages, scores, errors = rules.select(bindings, candidates)
    except LimitExceeded as exceeded:
        if tolerate is None:
            raise RuleFailed("a rule", exceeded) from None
        tolerate(RuleFailed("a rule", exceeded))
        if (rest := rules.fallback) is None:
            return None
        return choose(
            rest, candidates, bindings, random, key=key, bounded=bounded, tolerate=tolerate, results=results
        )
    candidates = stages[-1]
    if scores is None:
        scores = [-backend.load for backend in candidates]
    if errors or results is not None or (total := sum(scores)) != total:
        last_resort = _last_resorts(rules, errors, tolerate)
        scores = [_without_nan(*pair, last_resort) for pair in zip(candidates, scores, strict=True)]
        if results is not None:
            _record(results, rules, stages, scores, last_resort)
        candidates, scores = _first_tier(candidates, scores, last_resort)
    if not candidates:
        return None
    if key:
        return preferred_backend(key, within_load_bound(candidates) if bounded else candidates)
    best = max(scores)
    if scores.count(best) == 1:
        return candidates[scores.index(best)]
    return random.choice(list(compress(candidates, map(eq, scores, repeat(best)))))


def could_pass(rules: ChoiceRules, backends: Iterable[Backend], bindings: Mapping[str, Any]) -> bool:
    """Returns whether a backend could pass the filters once it has no load and its metrics have changed."""
    idle = []
    for backend in backends:
        idle.append(Backend(backend.name, backend.view["labels"]))
        idle[-1].view["sets"] = backend.view["sets"]
    try:
        stages, _, errors = rules.select(bindings, idle)
    except LimitExceeded:
        return True
    # A required filter has dropped these backends only because they have no metrics here.
    undecided = [
        backend
        for position, backend, error in errors
        if position < len(rules.filters)
        and rules.filters[position].required
        and rules.is_unknown(error, backend)
    ]
    return bool(stages[-1] or undecided)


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
    chosen = choose(
        rules, candidates, bindings, random, key=key, bounded=bounded, tolerate=tolerate, results=results
    )
    if chosen is None:
        reason = "no target passes the filters" if candidates else "no target is live"
    elif key:
        reason = "affinity"
    else:
        reason = "the least load" if results[chosen.name].score is None else "the highest score"
    return Choice(chosen, reason, results)


def _last_resorts(
    rules: ChoiceRules, errors: list[tuple[int, Backend, cel.EvalError]], tolerate: Tolerate | None
) -> dict[Backend, str]:
    """Reports the errors that are failures, and returns why each backend with an error comes last."""
    last_resort: dict[Backend, str] = {}
    for position, backend, error in errors:
        rule = rules.filters[position] if position < len(rules.filters) else None
        is_kept = rule is None or not rule.required
        if rules.is_unknown(error, backend):
            why = f"{error.missing_key} is unknown"
        else:
            failure = RuleFailed(f"the filter {rule.name}" if rule else "the score", error)
            if tolerate is not None:
                tolerate(failure)
            elif is_kept:
                raise failure
            why = str(failure)
        if is_kept:
            last_resort.setdefault(backend, why)
    return last_resort


def _without_nan(backend: Backend, score: float | None, last_resort: dict[Backend, str]) -> float | None:
    if score == score:
        return score
    last_resort.setdefault(backend, "the score is not a number")
    return None


def _first_tier(
    candidates: list[Backend], scores: list[Any], last_resort: Mapping[Backend, str]
) -> tuple[list[Backend], list[Any]]:
    """Returns the best non-empty group of candidates, with their scores.

    Those with nothing unknown come first, then those with a score, and then all of them, scored by load.
    """
    scored = {backend: score for backend, score in zip(candidates, scores, strict=True) if score is not None}
    known = {backend: score for backend, score in scored.items() if backend not in last_resort}
    tier = known or scored or {backend: -backend.load for backend in candidates}
    return list(tier), list(tier.values())


def _record(
    results: Mapping[str, BackendResult],
    rules: ChoiceRules,
    stages: list[list[Backend]],
    scores: list[Any],
    last_resort: Mapping[Backend, str],
) -> None:
    for rule, (before, after) in zip(rules.filters, pairwise(stages), strict=True):
        for backend in set(before).difference(after):
            results[backend.name].dropped_by = rule.name
    for backend, score in zip(stages[-1], scores, strict=True):
        results[backend.name].score = None if score is None else float(score)
    for backend, why in last_resort.items():
        results[backend.name].unknown = why
