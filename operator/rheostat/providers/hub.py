"""The MetricSources of one process, shared among the policies that name them."""

from collections.abc import Callable, Sequence

from rheostat.api.base import Key
from rheostat.api.metric_source import MetricSource
from rheostat.api.status import Problem, Waiting
from rheostat.kinds import METRIC_SOURCE
from rheostat.metrics.policy import CompiledSource
from rheostat.providers import telemetry
from rheostat.providers.feed import Feed
from rheostat.providers.job import Surroundings
from rheostat.providers.source import Source
from rheostat.runtime.policies import Policies
from rheostat.runtime.runner import Applied


class Sources:
    """Make it before `policies.start()`. With `on_demand`, a source runs only while it has subscribers."""

    def __init__(self, policies: Policies, surroundings: Surroundings, *, on_demand: bool = False) -> None:
        self._surroundings = surroundings
        self._on_demand = on_demand
        self._feeds: dict[Key, tuple[Feed, ...]] = {}
        self._controller = policies.add(METRIC_SOURCE, self._start)
        self._controller.listen(self._source_changed)
        telemetry.SOURCES.running = self._controller.runners

    def subscribe(self, namespace: str, names: Sequence[str], listener: Callable[[], object]) -> Feed:
        """`listener` is called after each sample, and after a source has come, been edited or gone."""
        keys = [Key(namespace, name) for name in dict.fromkeys(names)]
        feed = Feed(keys, listener, self._unsubscribe)
        for key in feed.keys:
            self._set_feeds(key, (*self._feeds.get(key, ()), feed))
        self._attach(feed)
        return feed

    def _unsubscribe(self, feed: Feed) -> None:
        for key in feed.keys:
            self._set_feeds(key, tuple(each for each in self._feeds.get(key, ()) if each is not feed))

    def _set_feeds(self, key: Key, feeds: tuple[Feed, ...]) -> None:
        self._feeds[key] = feeds
        if not feeds:
            del self._feeds[key]
        if (source := self._controller.runners.get(key)) is not None:
            source.reconsider()

    def _start(self, applied: Applied[MetricSource, CompiledSource]) -> Source:
        key = applied.resource.key
        return Source(
            applied, self._surroundings, lambda: self._feeds.get(key, ()), on_demand=self._on_demand
        )

    def _source_changed(self, key: Key) -> None:
        for feed in self._feeds.get(key, ()):
            self._attach(feed)
            feed.notify()

    def _attach(self, feed: Feed) -> None:
        running = self._controller.runners
        missing = next((self._why_missing(key) for key in feed.keys if key not in running), None)
        feed.attach({key.name: running[key] for key in feed.keys if key in running}, missing)

    def _why_missing(self, key: Key) -> Waiting:
        outcome = self._controller.outcome(key)
        if outcome is None:
            return Waiting("SourceNotFound", f"this namespace has no MetricSource {key.name}")
        if isinstance(outcome, Problem):
            return Waiting("SourceInvalid", f"the MetricSource {key.name} is invalid; see its status")
        return Waiting("SourceSuspended", f"the MetricSource {key.name} is suspended")
