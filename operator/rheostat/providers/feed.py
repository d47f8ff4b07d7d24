"""A policy's subscription to running sources."""

from collections.abc import Callable, Mapping, Sequence

from rheostat.api.base import Key
from rheostat.api.status import Waiting
from rheostat.metrics.coverage import Replicas
from rheostat.metrics.merged import MergedSources
from rheostat.metrics.samples import Reading
from rheostat.providers.source import Source


class Feed(MergedSources):
    def __init__(
        self, keys: Sequence[Key], listener: Callable[[], object], close: Callable[["Feed"], None]
    ) -> None:
        super().__init__(listener)
        self.keys = keys
        self._close = close
        self._sources: Sequence[Source] = ()

    @property
    def tried(self) -> bool:
        """Whether each source that exists has tried each of its targets once."""
        return all(source.tried for source in self._sources)

    @property
    def throttled_for(self) -> float:
        """The seconds for which a source still counts as throttled, which slows the policy down too."""
        return max((source.account.throttled_for for source in self._sources), default=0.0)

    def take(self, now: float, replicas: Replicas | None = None) -> dict[str, Reading]:
        """While a source's watch is failing, the load may have moved to targets that it has not heard of."""
        readings = super().take(now, replicas)
        for source in self._sources:
            if unwatched := source.unwatched:
                for reading in (readings[name] for name in source.fleet.aggregates):
                    if not reading.why:
                        reading.partial = reading.interrupted = True
                        reading.why = f"the {unwatched} cannot be watched, so there may be more of them"
        return readings

    def attach(self, sources: Mapping[str, Source], missing: Waiting | None) -> None:
        self._sources = tuple(sources.values())
        self.bind({name: source.fleet for name, source in sources.items()}, missing)

    def notify(self) -> None:
        self._listener()

    def close(self) -> None:
        self._close(self)
