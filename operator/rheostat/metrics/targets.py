"""Keeps the targets of one source, their latest samples, and each metric's value across them.

A source may have thousands of pods, and each is scraped every few seconds. So every total and index is
updated in place when one sample arrives, and recording a sample never takes a pass over all targets.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from rheostat.api.explanation import Cell
from rheostat.metrics.aggregates import Aggregate, MergedQuantile
from rheostat.metrics.coverage import COMPLETE, Coverage, estimate, estimate_quantile
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.sampler import FIRST_SAMPLE, STARTING, Sampler
from rheostat.metrics.samples import NO_SAMPLE, Estimate, Reading, Sample

if TYPE_CHECKING:
    from rheostat.metrics.merged import MergedSources

Row = dict[str, Cell]

NOT_MEASURED = "not measured yet"
_UNFILLED = "its histogram has not been watched for the whole of `over` yet"

_WARM_UP = 3
"""For this many intervals, a new pod may look idle only because no traffic has reached it yet."""

SINGLE_TARGET = ""
"""This is the UID and the name of the only target of a source that measures neither pods nor routers."""


@dataclass(slots=True, eq=False)
class ScrapeTarget:
    """Holds the state of one thing that a source measures: a pod, a router or a single server."""

    uid: str
    name: str
    added_at: float
    new: bool = False
    """A new target appeared while the source was running, so its first samples may take a moment."""
    kind: str = "pod"
    seen_from_start: frozenset[str] = frozenset()
    """An edit ends `new`. These metrics have still been measured since the target appeared."""
    sampler: Sampler = field(default_factory=Sampler)
    sample: Sample = NO_SAMPLE
    answered_at: float | None = None
    error: str = ""
    """This says why the last fetch failed. It is empty after a successful one."""
    drained_at: float = math.inf
    """This is when the last sample of a draining target stops counting."""

    @property
    def fresh(self) -> bool:
        return self.sample is not NO_SAMPLE

    @property
    def tried(self) -> bool:
        return self.answered_at is not None or bool(self.error)

    def why(self, metric: str = "") -> str:
        """Returns why the target has no fresh sample, or why its sample lacks this metric."""
        if self.fresh:
            cause = self.sample.unknown.get(metric, NOT_MEASURED)
        else:
            cause = self.error or ("its last answer is stale" if self.tried else NOT_MEASURED)
        return f"{self.kind} {self.name}: {cause}" if self.name else cause

    def is_awaited(self, metric: str) -> bool:
        """Returns whether the target lacks this metric only because it has just started."""
        cause = self.sample.unknown.get(metric)
        return cause == STARTING or (self.new and (cause == FIRST_SAMPLE or not self.tried))


class Watch(Protocol):
    """Stands for the informer through which a source finds its targets."""

    @property
    def error(self) -> Exception | None: ...


class TargetSet:
    """Holds the targets of one source, and aggregates their samples.

    Every change is passed to the subscribers. `revised` is called as well if more than a value has changed.
    """

    def __init__(self, policy: CompiledSource, revised: Callable[[str], object] = lambda uid: None) -> None:
        self.policy = policy
        self.active: dict[str, ScrapeTarget] = {}
        self.draining: dict[str, ScrapeTarget] = {}
        """These former targets are shutting down. They count only in the high estimate."""
        self.discovery_error = ""
        """This says why the targets are not known, if they are not. Set it with `set_discovery_error`."""
        self.revision = 0
        """This rises when the targets, their freshness, their errors or their unknown metrics change."""
        self.fresh: OrderedDict[ScrapeTarget, None] = OrderedDict()
        """These targets have a fresh sample. The one with the oldest sample comes first."""
        self.untried: set[ScrapeTarget] = set()
        self.lacking: dict[str, OrderedDict[ScrapeTarget, None]] = {}
        """For each metric, this holds the targets that should give a value and do not."""
        self.awaited: dict[str, dict[ScrapeTarget, None]] = {}
        """For each metric, this holds the targets that are too new to give a value."""
        self.aggregates: dict[str, Aggregate | MergedQuantile] = {}
        self._unfilled: dict[str, set[ScrapeTarget]] = {}
        """For each metric of a histogram, this holds the targets whose earlier observations were missed."""
        self.subscribers: tuple[MergedSources, ...] = ()
        self.watch: Watch | None = None
        self.fetches = self.failed_fetches = 0
        """Polls count their fetches here, for Rheostat's own metrics."""
        self._none_stale_before = -math.inf
        self._on_revision = revised
        self._recount()

    @property
    def stale_at(self) -> float:
        """Returns the time at which the oldest fresh sample goes stale."""
        return next(iter(self.fresh)).sample.taken_at + self.policy.stale_after if self.fresh else math.inf

    @property
    def incomplete(self) -> str:
        """Returns why all of the source's values may be incomplete, or an empty string."""
        single = self.active.get(SINGLE_TARGET)
        return self.discovery_error or (single.sample.incomplete if single else "")

    @property
    def all_tried(self) -> bool:
        """Returns whether discovery has ended, and every target has answered or failed since."""
        return self.discovery_error != NOT_MEASURED and not self.untried

    def overall(self) -> Sample:
        """Returns the values of a source without pods, which a DispatchPolicy sees for every pod."""
        if (single := self.active.get(SINGLE_TARGET)) is not None or not self.fresh:
            return single.sample if single else NO_SAMPLE
        values = {name: total.value for name, total in self.aggregates.items() if total.value is not None}
        return Sample(values, taken_at=next(iter(self.fresh)).sample.taken_at)

    def is_partial(self, name: str) -> bool:
        """Returns whether more targets lack this metric than `tolerateMissing` allows."""
        lacking = self.lacking[name]
        return bool(lacking) and len(lacking) > self.policy.tolerated(len(self.active))

    def add(self, uid: str, name: str, now: float = 0.0, *, new: bool = False) -> ScrapeTarget:
        if uid not in self.active:
            self.draining.pop(uid, None)
            target = self.active[uid] = ScrapeTarget(uid, name, now, new, self.policy.target_kind)
            self.untried.add(target)
            self._classify(target)
            self._revised(uid)
        return self.active[uid]

    def drain(self, uid: str, until: float) -> None:
        """Takes a target out of the values, and keeps its latest sample for the high estimate.

        A server usually stops answering scrapes before it has finished its work, so that sample does not go
        stale. It counts until the target is removed or the time `until` is reached.
        """
        if (target := self.active.get(uid)) is not None:
            sample = target.sample
            self._take_out(target)
            target.sample, target.drained_at = sample, until
            self.draining[uid] = target
            self._revised(uid)

    def remove(self, uid: str) -> None:
        if (target := self.active.get(uid)) is not None:
            self._take_out(target)
        elif self.draining.pop(uid, None) is None:
            return
        self._revised(uid)

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in {*self.active, *self.draining}.difference(uids):
            self.remove(uid)

    def clear(self) -> None:
        """Removes all targets, and goes back to the state before discovery."""
        self.watch = None
        self.set_discovery_error(NOT_MEASURED)
        self.keep_only(())

    def set_discovery_error(self, why: str) -> None:
        if why != self.discovery_error:
            self.discovery_error = why
            self._revised(SINGLE_TARGET)

    def record(self, target: ScrapeTarget, sample: Sample) -> None:
        """Stores a sample, unless its target has been removed. Samples must arrive in order of time."""
        if self.active.get(target.uid) is not target:
            if self.draining.get(target.uid) is target:
                target.sample = replace(
                    sample,
                    metrics={**target.sample.metrics, **sample.metrics},
                    periods={**(target.sample.periods or {}), **(sample.periods or {})},
                )
                target.answered_at = sample.taken_at
                self._notify(target.uid)
            return
        was_healthy = target.fresh and not target.error and target not in self.untried
        last = target.sample
        self.untried.discard(target)
        target.error, target.answered_at = "", sample.taken_at
        self._set(target, sample)
        if (
            not was_healthy
            or sample.unknown != last.unknown
            or sample.incomplete != last.incomplete
            or sample.metrics.keys() != last.metrics.keys()
        ):
            self._classify(target)
            self._revised(target.uid)
        else:
            self._notify(target.uid)

    def fail(self, target: ScrapeTarget, error: str) -> None:
        """Records a failed fetch. The target keeps its last sample until that is stale."""
        if self.active.get(target.uid) is target and (error != target.error or target in self.untried):
            self.untried.discard(target)
            target.error = error
            self._classify(target)
            self._revised(target.uid)

    def expire(self, now: float) -> None:
        """Drops the samples that are stale at `now`."""
        if now < self._none_stale_before:
            return
        while self.stale_at <= now:
            target = next(iter(self.fresh))
            self._set(target, NO_SAMPLE)
            self._classify(target)
            self._revised(target.uid)
        self._none_stale_before = self.stale_at if self.fresh else -math.inf

    def redefine(self, policy: CompiledSource) -> None:
        """Applies an edit of the source. A metric with the same definition keeps its values and counters."""
        origins = {metric.origin for metric in policy.metrics.values()}
        kept = frozenset(name for name, metric in self.policy.metrics.items() if metric.origin in origins)
        same_sets = {name for name, spec in policy.sets.items() if self.policy.sets.get(name) == spec}
        self.policy, self._none_stale_before = policy, -math.inf
        for target in (*self.active.values(), *self.draining.values()):
            if target.new or target.seen_from_start:
                target.seen_from_start = kept if target.new else kept & target.seen_from_start
            target.new = False
            target.sampler.retain(origins)
            if not kept:
                target.sample, target.answered_at, target.error = NO_SAMPLE, None, ""
            elif target.fresh:
                target.sample = replace(
                    target.sample,
                    metrics={name: value for name, value in target.sample.metrics.items() if name in kept},
                    sets={name: names for name, names in target.sample.sets.items() if name in same_sets},
                    unknown={name: why for name, why in target.sample.unknown.items() if name in kept},
                    periods={name: period for name in kept if (period := target.sample.period(name))},
                )
        self.fresh = OrderedDict.fromkeys(target for target in self.fresh if target.fresh)
        self.untried = set(self.active.values())
        self._recount()
        self.revision += 1

    def reading(self, name: str, now: float = 0.0, coverage: Coverage = COMPLETE) -> Reading:
        """Returns a metric's value across the targets, with what is known about its quality."""
        aggregate, lacking, awaited = self.aggregates[name], self.lacking[name], self.awaited[name]
        value = aggregate.value
        reading = Reading(value, origin=self.policy.metrics[name].origin, lowest=value, highest=value)
        silent = next(iter(lacking or awaited), None) if value is None or self.is_partial(name) else None
        if silent or self.incomplete:
            reading.partial = value is not None
            reading.why = silent.why(name) if silent and not self.discovery_error else self.incomplete
        elif value is None:
            reading.no_pods = not self.active
            reading.why = aggregate.why if self.active else "no selected pod has been Ready"
        elif self._unfilled.get(name):
            reading.partial, reading.why = True, _UNFILLED
        elif coverage.unready and self._are_all_new(now):
            reading.partial, reading.why = True, "only pods that have just become Ready are measured"
        if self.fresh:
            reading.taken_at = next(iter(self.fresh)).sample.taken_at
            reading.stale_at = reading.taken_at + self.policy.stale_after
        # A partial value already blocks a scale-down, so it gets no estimate. Every source is partial when it
        # starts, and estimates take memory in each of a policy's windows.
        undercounted = (lacking and not reading.partial) or awaited or coverage.unready
        if value is not None and (undercounted or self.draining or coverage.surplus):
            reading.taken_at = min([reading.taken_at, *(target.added_at for target in awaited)])
            reading.estimate = self._estimate(name, value, now, coverage)
        reading.interrupted = bool(reading.why)
        return reading

    def value_rows(self) -> list[Row]:
        """Returns a row for each metric, for `rheostat explain`."""
        readings = {name: self.reading(name) for name in self.policy.metrics}
        return [
            {"metric": name, "value": reading.value, "partial": reading.partial, "why": reading.why}
            for name, reading in readings.items()
        ]

    def sample_rows(self, now: float) -> list[Row]:
        """Returns a row for each target. Columns are named as in CEL, so a metric cannot hide a column."""
        return [
            {
                **({target.kind: target.name} if target.name else {}),
                "ageSeconds": None if target.answered_at is None else round(now - target.answered_at, 3),
                **{f"metrics.{name}": target.sample.metrics.get(name) for name in self.policy.metrics},
                **{
                    f"sets.{name}": ",".join(target.sample.sets[name]) if name in target.sample.sets else None
                    for name in self.policy.sets
                },
                "error": target.error if target.uid in self.active else "it is shutting down",
            }
            for target in sorted((*self.active.values(), *self.draining.values()), key=lambda pod: pod.name)
        ]

    def _estimate(self, name: str, value: float, now: float, coverage: Coverage) -> Estimate | None:
        metric = self.policy.metrics[name]
        draining = [pod.sample for pod in self.draining.values() if now < pod.drained_at]
        silent = [target.uid for target in (*self.lacking[name], *self.awaited[name])]
        if metric.quantile is not None:
            periods = [period for pod in self.fresh if (period := pod.sample.period(name))]
            leaving = [sample.period(name) for sample in draining]
            return estimate_quantile(metric.quantile, value, periods, leaving, silent, coverage)
        return estimate(
            metric.spec.across_pods,
            value,
            {pod.uid: pod.sample.metrics[name] for pod in self.fresh if name in pod.sample.metrics},
            [sample.metrics.get(name) for sample in draining],
            silent,
            coverage,
        )

    def _are_all_new(self, now: float) -> bool:
        """Returns whether every measured pod is so new that traffic may not have reached it yet."""
        return all(pod.new and now - pod.added_at < _WARM_UP * self.policy.interval for pod in self.fresh)

    def _take_out(self, target: ScrapeTarget) -> None:
        del self.active[target.uid]
        self._set(target, NO_SAMPLE)
        self.untried.discard(target)
        for silent in (*self.lacking.values(), *self.awaited.values()):
            silent.pop(target, None)

    def _classify(self, target: ScrapeTarget) -> None:
        """Lists the target as lacking or as awaited under each metric for which it gives no data."""
        for name, lacking in self.lacking.items():
            awaited = self.awaited[name]
            # A pod without observations has no quantile of its own, but nothing of it is missing.
            gives_data = name in target.sample.metrics or target.sample.period(name) is not None
            place = None if gives_data else awaited if target.is_awaited(name) else lacking
            for silent in (lacking, awaited):
                if silent is place:
                    silent[target] = None
                else:
                    silent.pop(target, None)

    def _set(self, target: ScrapeTarget, sample: Sample) -> None:
        before, target.sample = target.sample, sample
        self.fresh.pop(target, None)
        if sample is not NO_SAMPLE:
            self.fresh[target] = None
        if before.metrics != sample.metrics or self._unfilled:
            self._aggregate(target, before)

    def _aggregate(self, target: ScrapeTarget, before: Sample) -> None:
        """Replaces the target's earlier sample with its current one in every total."""
        after = target.sample
        for name, aggregate in self.aggregates.items():
            if isinstance(aggregate, MergedQuantile):
                aggregate.replace(before.period(name), after.period(name))
            elif (old := before.metrics.get(name)) != (new := after.metrics.get(name)):
                aggregate.replace(old, new)
        for name, unfilled in self._unfilled.items():
            # A new pod has been watched since it became Ready, however short that time is.
            from_start = target.new or name in target.seen_from_start
            if (period := after.period(name)) and not period.whole and not from_start:
                unfilled.add(target)
            else:
                unfilled.discard(target)

    def _recount(self) -> None:
        self.aggregates = {
            name: Aggregate(metric.spec.across_pods)
            if metric.quantile is None
            else MergedQuantile(metric.quantile, metric.spec.if_absent)
            for name, metric in self.policy.metrics.items()
        }
        self._unfilled = {name: set() for name, metric in self.policy.metrics.items() if metric.histogram}
        self.lacking = {name: OrderedDict() for name in self.aggregates}
        self.awaited = {name: {} for name in self.aggregates}
        for target in self.active.values():
            self._classify(target)
            self._aggregate(target, NO_SAMPLE)

    def _revised(self, uid: str) -> None:
        self.revision += 1
        self._on_revision(uid)
        self._notify(uid)

    def _notify(self, uid: str) -> None:
        for subscriber in self.subscribers:
            subscriber.changed(self, uid)
