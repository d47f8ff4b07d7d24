"""Keeps the running MetricSources of one process, and shares them among the policies that name them."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from rheostat.api.base import Key, Kind
from rheostat.api.status import Problem, Waiting
from rheostat.metrics.merged import MergedSources
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.targets import TargetSet
from rheostat.providers.poller import ScrapeScheduler
from rheostat.providers.source import SourceDependencies, SourceRunner
from rheostat.providers.spec import METRIC_SOURCE, MetricSource
from rheostat.runtime.policies import Policies

_FAMILIES: tuple[tuple[type[GaugeMetricFamily | CounterMetricFamily], str, str], ...] = (
    (GaugeMetricFamily, "sample_age_seconds", "The longest time that a target has gone without a sample."),
    (GaugeMetricFamily, "targets", "The number of targets that are measured."),
    (GaugeMetricFamily, "fresh_targets", "The number of targets that have a fresh sample."),
    (CounterMetricFamily, "scrapes", "The number of fetches, including failed ones."),
    (CounterMetricFamily, "scrape_errors", "The number of fetches that failed."),
)


class SourceRegistry(Collector):
    """Starts a runner for each MetricSource, hands out subscriptions, and publishes the sources' own metrics.

    Create it before `policies.start()`. With `on_demand`, a source measures only while it has subscribers.
    """

    def __init__(
        self,
        policies: Policies,
        dependencies: SourceDependencies,
        *,
        on_demand: bool = False,
        kind: Kind[MetricSource, CompiledSource] = METRIC_SOURCE,
    ) -> None:
        scheduler = ScrapeScheduler(dependencies.clock)
        self.controller = policies.add(
            kind, lambda applied: SourceRunner(applied, dependencies, scheduler, on_demand=on_demand)
        )
        self._clock = dependencies.clock
        dependencies.registry.register(self)

    def subscribe(
        self, namespace: str, names: Sequence[str], listener: Callable[[], object]
    ) -> "Subscription":
        """Subscribes a policy to the named sources, which need not exist yet.

        `listener` is called after each sample, and after one of the sources is created, edited or deleted.
        """
        return Subscription(self, [Key(namespace, name) for name in dict.fromkeys(names)], listener)

    def find(self, keys: Sequence[Key]) -> tuple[dict[str, SourceRunner], Waiting | None]:
        """Returns those of the sources that are running, by name, and why the first other one is not."""
        running = self.controller.runners
        missing = next((self._why_missing(key) for key in keys if key not in running), None)
        return {key.name: running[key] for key in keys if key in running}, missing

    def collect(self) -> Iterator[Metric]:
        """Yields the sources' own metrics. They are computed on request, so a fetch does no work for them.

        One family is built at a time, so that thousands of sources do not block the event loop for long.
        """
        now = self._clock.monotonic()
        values = {key: _own_metrics(runner.targets, now) for key, runner in self.controller.runners.items()}
        for index, (kind, name, description) in enumerate(_FAMILIES):
            family = kind(f"rheostat_source_{name}", description, labels=("namespace", "source"))
            for key, row in values.items():
                family.add_metric(key, row[index])
            yield family

    def _why_missing(self, key: Key) -> Waiting:
        outcome = self.controller.outcome(key)
        if key in self.controller.elsewhere:
            why = "a policy for pods can read it only if its namespace is on shard 0"
            return Waiting("SourceNotFound", f"another shard measures the MetricSource {key.name}; {why}")
        if outcome is None:
            return Waiting("SourceNotFound", f"this namespace has no MetricSource {key.name}")
        if isinstance(outcome, Problem):
            return Waiting("SourceInvalid", f"the MetricSource {key.name} is invalid; see its status")
        return Waiting("SourceSuspended", f"the MetricSource {key.name} is suspended")


class Subscription(MergedSources):
    """Gives one policy the metrics of the sources that it names, and follows them as they come and go."""

    def __init__(self, registry: SourceRegistry, keys: Sequence[Key], listener: Callable[[], object]) -> None:
        super().__init__(listener)
        self._registry, self._keys = registry, keys
        self._runners: Sequence[SourceRunner] = ()
        registry.controller.changes.subscribe(self._source_changed, *keys)
        self._attach()

    @property
    def tried(self) -> bool:
        """Returns whether every source that exists has tried each of its targets once."""
        return all(runner.tried for runner in self._runners)

    @property
    def throttled_for(self) -> float:
        """Returns the seconds for which a source still counts as throttled, which slows the policy too."""
        return max((runner.account.throttled_for for runner in self._runners), default=0.0)

    def close(self) -> None:
        """Stops the notifications. A source that runs on demand stops if this was its last subscriber."""
        self._registry.controller.changes.unsubscribe(self._source_changed)
        self._keys = ()  # A notification that is under way must not attach the sources again.
        self.unbind()
        for runner in self._runners:
            runner.requeue()

    def _attach(self) -> None:
        runners, missing = self._registry.find(self._keys)
        self._runners = tuple(runners.values())
        self.bind({name: runner.targets for name, runner in runners.items()}, missing)
        for runner in self._runners:
            runner.requeue()

    def _source_changed(self) -> None:
        self._attach()
        self._listener()


def _own_metrics(targets: TargetSet, now: float) -> tuple[float, ...]:
    """Returns one source's value for each of `_FAMILIES`."""
    oldest = min((target.answered_at or target.added_at for target in targets.active.values()), default=now)
    return now - oldest, len(targets.active), len(targets.fresh), targets.fetches, targets.failed_fetches
