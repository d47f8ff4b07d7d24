"""Judges the health of a MetricSource from its targets, and decides when that is worth reporting."""

from rheostat.api.base import Resource
from rheostat.api.status import Outcome, Problem, Ready, Waiting
from rheostat.metrics.sampler import FIRST_SAMPLE
from rheostat.metrics.targets import NOT_MEASURED, ScrapeTarget, TargetSet
from rheostat.runtime.debounce import Debounce

_FIRST_REPORT = 2.0
"""A new or edited source waits this many seconds for its slowest target before it reports on the others."""


def health(targets: TargetSet) -> Outcome | None:
    """Returns the source's outcome, or None while no target has been tried.

    A pod that has not been tried yet and a counter that has had only one sample are not problems.
    """
    if error := targets.discovery_error:
        return None if error == NOT_MEASURED else Waiting("FetchFailed", error)
    if not targets.active:
        return Ready("NoPods", "no selected pod has been Ready, so there is nothing to measure")
    failed = min(_failing(targets), key=lambda target: target.name, default=None)
    if not targets.fresh:
        return None if failed is None else Waiting("FetchFailed", failed.why())
    everywhere, somewhere = _unknown_metrics(targets)
    if needed := [name for name in everywhere if _is_needed(targets, name, everywhere)]:
        return Waiting("MetricUnknown", everywhere[needed[0]])
    if targets.incomplete:
        return Ready("Partial", targets.incomplete)
    if failed is not None:
        return Ready("Partial", failed.why())
    if notes := [*somewhere.values(), *everywhere.values()]:
        return Ready("Partial", notes[0])
    return Ready("Measuring", "samples are arriving")


def _failing(targets: TargetSet) -> list[ScrapeTarget]:
    return [target for target in targets.active.values() if target.tried and not target.fresh]


def _unknown_metrics(targets: TargetSet) -> tuple[dict[str, str], dict[str, str]]:
    """Returns messages for the metrics that all fresh targets lack, and for those that only some lack."""
    everywhere: dict[str, str] = {}
    somewhere: dict[str, str] = {}
    for name, lacking in targets.lacking.items():
        faulty = [pod for pod in lacking if pod.sample.unknown.get(name, FIRST_SAMPLE) != FIRST_SAMPLE]
        if faulty:
            why = min(faulty, key=lambda target: target.name).why(name)
            (everywhere if len(faulty) == len(targets.fresh) else somewhere)[name] = (
                f"{name} is unknown: {why}"
            )
    return everywhere, somewhere


def _is_needed(targets: TargetSet, name: str, unknown: dict[str, str]) -> bool:
    """Returns whether an unknown metric makes the source unready.

    A preset's metric may be unused, so it counts only if the preset finds nothing at all.
    """
    metrics = targets.policy.metrics
    return not metrics[name].from_preset or all(
        other in unknown
        for other, metric in metrics.items()
        if metric.from_preset and metric.spec.if_absent is None
    )


class StatusDebounce:
    """Holds back status reports that would only be noise. Policies still see every sample.

    The first report waits for the targets, so that a restart of the operator changes no status. Later, a
    status that keeps changing, as with a ratio that is often 0/0, stays at its worst until it is steady.
    """

    __slots__ = ("_changes", "_reported", "_startup")

    def __init__(self) -> None:
        self._startup: Debounce | None = Debounce()
        self._changes = Debounce()
        self._reported = (0, 0)
        """These are the severity of the last report, and the number of targets in it."""

    def delay(self, now: float, outcome: Outcome | None, targets: TargetSet, resource: Resource) -> float:
        """Returns the seconds to hold this outcome back. If it returns 0, the caller must report it."""
        if self._startup and (wait := self._startup.remaining(now, True, _grace(outcome, targets, resource))):
            return wait
        if outcome is None:
            return 0.0
        self._startup = None
        steady_after = max(15.0, 4 * targets.policy.interval)
        wait = self._changes.remaining(now, (outcome, len(_failing(targets))), steady_after)
        severity = 2 if isinstance(outcome, Problem) else int(outcome.reason == "Partial")
        no_worse = severity <= self._reported[0] and len(targets.active) == self._reported[1]
        if wait and no_worse and self._changes.is_flapping(4 * steady_after):
            return wait
        self._reported = severity, len(targets.active)
        return 0.0


def _grace(outcome: Outcome | None, targets: TargetSet, resource: Resource) -> float:
    """Returns how long after the provider's start the first report may be held back."""
    policy, status = targets.policy, resource.status
    restarted = status.observed_generation == resource.metadata.generation
    if not targets.all_tried:
        return policy.interval + policy.timeout + 1 if restarted else _FIRST_REPORT
    was_ready = any(
        (condition.type, condition.status) == ("Ready", "True") for condition in status.conditions
    )
    degraded = isinstance(outcome, Problem) or len(targets.fresh) < len(targets.active)
    # Without the restart, the last samples would have stayed fresh for this long.
    return min(policy.stale_after, 60) if restarted and was_ready and degraded else 0
