"""Merges the sources that one policy names into a single set of metrics.

A ScalingWindow calls `take` for values across pods, and a DispatchPolicy calls `pod` for those of one pod.
"""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rheostat.api.status import Waiting
from rheostat.cel.errors import suggestion
from rheostat.metrics.coverage import COMPLETE, Coverage, Replicas
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.samples import NO_SAMPLE, Reading, Sample
from rheostat.metrics.targets import SINGLE_TARGET, Row, TargetSet

T = TypeVar("T")
_SLOW = 2.0

Path = Sequence[str]
"""This is the path of one name that a CEL program reads, as in `cel.Program.reads`."""


@dataclass(slots=True)
class _Extremes:
    """Tracks the range of one metric since the last `take`, and whether it was ever unknown or partial."""

    origin: str
    lowest: float | None
    highest: float | None
    interrupted: bool

    def note(self, value: float | None, partial: bool) -> None:
        if value is None or partial:
            self.interrupted = True
        if value is not None:
            if self.lowest is None or value < self.lowest:
                self.lowest = value
            if self.highest is None or value > self.highest:
                self.highest = value


class MergedSources:
    """Gives one policy the metrics of several sources, and calls `listener` whenever one of them changes.

    A name that two of the sources define is unknown.
    """

    def __init__(self, listener: Callable[[], object]) -> None:
        self._listener = listener
        self._sources: Mapping[str, TargetSet] = {}
        self._missing: Waiting | None = None
        self._clashes: frozenset[tuple[str, str]] = frozenset()
        self._only_source: TargetSet | None = None
        self._has_pods = False
        self._merged: dict[str, Sample] = {}
        self._extremes: dict[str, _Extremes] = {}
        self._coverage: dict[TargetSet, tuple[int, Replicas, Coverage]] = {}
        self._checked: tuple[Collection[Path], Waiting | None] | None = None

    def bind(self, sources: Mapping[str, TargetSet], missing: Waiting | None = None) -> None:
        """Subscribes to these sources in place of the earlier ones. `missing` says why another is absent."""
        self.unbind()
        self._sources, self._missing, self._checked = sources, missing, None
        for source in sources.values():
            source.subscribers += (self,)
        defined = Counter(
            (root, name)
            for source in sources.values()
            for root, names in (("metrics", source.policy.metrics), ("sets", source.policy.sets))
            for name in names
        )
        self._clashes = frozenset(name for name, count in defined.items() if count > 1)
        first = next(iter(sources.values()), None)
        self._only_source = first if first and len(sources) == 1 and first.policy.per_pod else None
        self._has_pods = any(source.policy.per_pod for source in sources.values())
        self._merged.clear()
        self._coverage.clear()
        for name, extremes in self._extremes.items():
            extremes.interrupted |= defined["metrics", name] != 1

    def unbind(self) -> None:
        """Stops the notifications from the current sources."""
        for source in self._sources.values():
            source.subscribers = tuple(other for other in source.subscribers if other is not self)

    @property
    def longest_interval(self) -> float:
        """Returns the longest interval of the sources. A new pod's counters are unknown for that long."""
        return max((source.policy.interval for source in self._sources.values()), default=0.0)

    @property
    def comes_in_batches(self) -> bool:
        """Returns whether more samples follow one within moments, and then none for a long time."""
        return all(
            len(source.active) > 1 and source.policy.interval >= _SLOW for source in self._sources.values()
        )

    @property
    def measures_routers(self) -> bool:
        return any(source.policy.provider == "router" for source in self._sources.values())

    def changed(self, source: TargetSet, uid: str) -> None:
        """Takes the news from a source that one of its targets has changed, usually by a new sample."""
        if uid == SINGLE_TARGET or not source.policy.per_pod:
            self._merged.clear()
        else:
            self._merged.pop(uid, None)
        if self._extremes:
            incomplete = source.incomplete
            for name, aggregate in source.aggregates.items():
                if (extremes := self._extremes.get(name)) is not None:
                    is_partial = incomplete or (source.lacking[name] and source.is_partial(name))
                    extremes.note(aggregate.value, bool(is_partial))
        self._listener()

    def problem(self, reads: Collection[Path] = ()) -> Waiting | None:
        """Returns what is wrong with the sources, or with the names that the policy reads from them."""
        if self._missing is not None:
            return self._missing
        if self._checked is None or self._checked[0] != reads:
            policies = {name: source.policy for name, source in self._sources.items()}
            self._checked = reads, check_names(policies, reads)
        return self._checked[1]

    def take(
        self, now: float, replicas: Replicas | None = None, names: Container[str] | None = None
    ) -> dict[str, Reading]:
        """Returns a reading of every metric, or of `names`. That resets their extremes and `interrupted`.

        `replicas` describes the scaled workload, so that the metrics of its pods can be estimated.
        """
        readings = {}
        for source in self._sources.values():
            source.expire(now)
            coverage = self._cover(source, replicas) if replicas and source.policy.per_pod else COMPLETE
            for name in source.aggregates:
                if names is None or name in names:
                    readings[name] = source.reading(name, now, coverage)
        for root, name in self._clashes:
            if root == "metrics":
                readings[name] = Reading(why="two sources define it", interrupted=True)
        missed, self._extremes = self._extremes, {}
        for name, reading in readings.items():
            self._extremes[name] = _Extremes(
                reading.origin, reading.value, reading.value, reading.interrupted
            )
            if (past := missed.get(name)) is not None and past.origin == reading.origin != "":
                reading.lowest, reading.highest = past.lowest, past.highest
                reading.interrupted |= past.interrupted
        for source in self._sources.values():
            if source.watch is not None and source.watch.error:
                _mark_unwatched(source, readings)
        return readings

    def pod(self, uid: str) -> Sample:
        """Returns one pod's sample. It is the same object until the next sample arrives.

        A source without pods gives its values to every pod.
        """
        if self._only_source is not None:
            target = self._only_source.active.get(uid)
            return NO_SAMPLE if target is None else target.sample
        return self._merged.get(uid if self._has_pods else SINGLE_TARGET) or self._merge(uid)

    def explain(self, now: float) -> Sequence[Row]:
        """Returns a row for each target of each source. All rows have the same columns."""
        rows: list[Row] = [
            {"source": name} | row
            for name, source in self._sources.items()
            for row in source.sample_rows(now)
        ]
        blank: Row = {column: "" for row in rows for column in row}
        return [blank | row for row in rows]

    def _cover(self, source: TargetSet, replicas: Replicas) -> Coverage:
        """Returns the coverage. That takes a pass over the pods, so it is cached until they change."""
        known = self._coverage.get(source)
        if known is None or known[0] != source.revision or known[1] is not replicas:
            known = self._coverage[source] = source.revision, replicas, Coverage.of(replicas, source.active)
        return known[2]

    def _merge(self, uid: str) -> Sample:
        sources = self._sources.values()
        if uid != SINGLE_TARGET and not any(uid in source.active for source in sources):
            # This is not cached under the pod's UID, because no source would say when that pod is gone.
            return self.pod(SINGLE_TARGET)
        found = (
            source.active[uid].sample if source.policy.per_pod else source.overall()
            for source in sources
            if uid in source.active or not source.policy.per_pod
        )
        samples = [sample for sample in found if sample is not NO_SAMPLE]
        self._merged[uid] = NO_SAMPLE
        if samples:
            self._merged[uid] = Sample(
                self._unclashed("metrics", (sample.metrics for sample in samples)),
                self._unclashed("sets", (sample.sets for sample in samples)),
                {name: why for sample in samples for name, why in sample.unknown.items()},
                min(sample.taken_at for sample in samples),
                cache_tokens=max(sample.cache_tokens for sample in samples),
            )
        return self._merged[uid]

    def _unclashed(self, root: str, parts: Iterable[Mapping[str, T]]) -> dict[str, T]:
        """Joins several samples' metrics or sets, without the names that two sources define."""
        return {
            name: value for part in parts for name, value in part.items() if (root, name) not in self._clashes
        }


def _mark_unwatched(source: TargetSet, readings: Mapping[str, Reading]) -> None:
    """Makes a source's readings partial, because the load may have moved to targets that it cannot see."""
    for name in source.aggregates:
        if (reading := readings.get(name)) and not reading.why:
            reading.partial = reading.interrupted = True
            reading.why = f"the {source.policy.target_kind}s cannot be watched, so there may be more of them"


def check_names(sources: Mapping[str, CompiledSource], reads: Iterable[Path]) -> Waiting | None:
    """Returns a problem if two sources define one name, or if no source defines a name that is read."""
    owners: dict[str, dict[str, str]] = {"metrics": {}, "sets": {}}
    for source, policy in sources.items():
        for root, names in (("metrics", policy.metrics), ("sets", policy.sets)):
            for name in names:
                if (first := owners[root].setdefault(name, source)) != source:
                    return Waiting(
                        "MetricClash",
                        f"the MetricSources {first} and {source} both define {root}.{name}; rename one",
                    )
    for path in sorted(map(tuple, reads)):
        root, name = (*(path[1:] if path[0] == "target" else path), "", "")[:2]
        if root in owners and name and name not in owners[root]:
            hint = suggestion(name, owners[root]) if sources else "name a MetricSource in spec.sources"
            return Waiting("UnknownMetric", f"no source defines {root}.{name}; {hint}")
    return None
