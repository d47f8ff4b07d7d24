"""What a source's status says of its fleet."""

from collections import deque

from rheostat.api.status import Outcome, Problem, Ready, Waiting
from rheostat.metrics.sampler import FIRST_SAMPLE
from rheostat.metrics.targets import TargetSet

_FLAPS = 8


def health(fleet: TargetSet) -> Outcome | None:
    """None while no target has been tried. A new pod and a counter's first sample are no faults."""
    if not fleet.targets:
        return Ready("NoPods", "no selected pod has been Ready, so there is nothing to measure")
    failing = (each for each in fleet.targets.values() if each.tried and not each.fresh)
    failed = min(failing, key=lambda each: each.name, default=None)
    if not fleet.fresh:
        return None if failed is None else Waiting("FetchFailed", failed.why())
    nowhere, somewhere = _unknown_metrics(fleet)
    if needed := [name for name in nowhere if _is_needed(fleet, name, nowhere)]:
        return Waiting("MetricUnknown", nowhere[needed[0]])
    if fleet.incomplete:
        return Ready("Partial", fleet.incomplete)
    if failed is not None:
        return Ready("Partial", failed.why())
    if notes := [*somewhere.values(), *nowhere.values()]:
        return Ready("Partial", notes[0])
    return Ready("Measuring", "samples are arriving")


def _unknown_metrics(fleet: TargetSet) -> tuple[dict[str, str], dict[str, str]]:
    """Why, for each metric that no fresh target gives, and for each that only some give."""
    nowhere: dict[str, str] = {}
    somewhere: dict[str, str] = {}
    for name, lacking in fleet.lacking.items():
        faulty = [each for each in lacking if each.sample.unknown.get(name, FIRST_SAMPLE) != FIRST_SAMPLE]
        if faulty:
            why = min(faulty, key=lambda each: each.name).why(name)
            (nowhere if len(faulty) == len(fleet.fresh) else somewhere)[name] = f"{name} is unknown: {why}"
    return nowhere, somewhere


def _is_needed(fleet: TargetSet, name: str, unknown: dict[str, str]) -> bool:
    """A preset's metric may go unused, so it is a fault only if the preset finds nothing at all."""
    metrics = fleet.policy.metrics
    return not metrics[name].from_preset or all(
        other in unknown
        for other, each in metrics.items()
        if each.from_preset and each.spec.if_absent is None
    )


class Damper:
    """Keeps health that changes with every few samples, as a ratio of 0/0 does, from being written for ever.

    The worse state stands until another has lasted. Only status is held back: policies see every sample.
    """

    __slots__ = ("_changes", "_latest", "_shown")

    def __init__(self) -> None:
        self._changes: deque[float] = deque(maxlen=_FLAPS)
        self._latest: tuple[Outcome, int] | None = None
        self._shown = (0, 0)
        """How grave the last report was, and how many targets it counted."""

    def delay(self, now: float, outcome: Outcome, fleet: TargetSet) -> float:
        """The seconds for which the last report should stand. With 0, this one is taken to be made."""
        total = len(fleet.targets)
        latest = outcome, sum(each.tried and not each.fresh for each in fleet.targets.values())
        if latest != self._latest:
            self._latest = latest
            self._changes.append(now)
        calm = max(15.0, 4 * fleet.policy.interval)
        flapping = len(self._changes) == _FLAPS and self._changes[-1] - self._changes[0] < 4 * calm
        gravity = 2 if isinstance(outcome, Problem) else int(outcome.reason == "Partial")
        left = self._changes[-1] + calm - now
        if flapping and left > 0 and gravity <= self._shown[0] and total == self._shown[1]:
            return left
        self._shown = gravity, total
        return 0.0
