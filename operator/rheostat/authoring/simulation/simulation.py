"""Loads the policies and the trace of one `rheostat simulate`, and runs each policy."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rheostat.api.base import Json
from rheostat.api.scaling_window import MAX_REPLICAS
from rheostat.authoring.files import read_bytes
from rheostat.authoring.simulation import sweep
from rheostat.authoring.simulation.csv_reader import SIZE_LIMIT, CsvOptions, read_trace
from rheostat.authoring.simulation.hpa import Hpa
from rheostat.authoring.simulation.model import ModelRun, QueueModel
from rheostat.authoring.simulation.prometheus import PrometheusClient, fetch, steps
from rheostat.authoring.simulation.replay import replay
from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.simulation.trace import ARRIVALS, REQUESTS, BadTrace, Trace
from rheostat.authoring.validation import NoSuchPolicy, PolicySet
from rheostat.authoring.workload import SimulatedWorkload
from rheostat.metrics.policy import CompiledSource
from rheostat.scaling.policy import CompiledScaling


@dataclass(frozen=True)
class ReplayedPolicy:
    """Holds a ScalingWindow to replay, with its sources and its name in the report."""

    name: str
    file: Path
    body: Json
    policy: CompiledScaling
    sources: Sequence[CompiledSource]
    hpa_utilisation: float | None = None
    """If this is set, an HPA decides in place of the policy, within the policy's bounds."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """These are the fields that a sweep has set."""


class Outcome(NamedTuple):
    """Holds all that a report shows."""

    trace: Trace
    results: Sequence[ReplayResult]
    """These are the policy's, and those of the one that it is compared with."""
    swept: Sequence[tuple[Mapping[str, str], ReplayResult]]
    notes: Sequence[str]


class Simulation:
    """Runs one ScalingWindow, perhaps beside another, an HPA, or variants of itself."""

    def __init__(
        self,
        file: Path,
        name: str | None,
        other: str | None = None,
        other_name: str | None = None,
        sweeps: Mapping[str, str] | None = None,
    ) -> None:
        first = _load(file, name, "--name")
        windows = [first]
        if other is not None and is_hpa(other):
            windows.append(_as_hpa(first, other))
        elif other is not None or other_name is not None:
            windows.append(_load(Path(other) if other else file, other_name or name, "--compare-name"))
            if windows[0].name == windows[1].name:  # Two versions of a policy are named by their files.
                windows = [replace(window, name=f"{window.name} ({window.file})") for window in windows]
        self._compared = len(windows)
        self._windows = windows + [
            replace(first, name=sweep.label(settings), policy=policy, settings=settings)
            for settings, policy in sweep.variants(first.body, sweeps or {})
        ]
        self._metrics = sorted({metric for window in windows for metric in window.policy.metric_names})

    @property
    def runs(self) -> int:
        return len(self._windows)

    @property
    def late_after(self) -> float | None:
        """Returns the `lateAfter` of the policy's `router` source, if it has one."""
        routers = (getattr(source.spec, "router", None) for source in self._windows[0].sources)
        return next((router.late_after for router in routers if router), None)

    def read_csv(self, file: Path, options: CsvOptions) -> Trace:
        """Reads the metrics that the policies need."""
        reads_all = any(("metrics",) in window.policy.reads for window in self._windows)
        if not reads_all and (unread := sorted(options.columns.keys() - set(self._metrics))):
            raise BadTrace(f"--column: the policy does not read metrics.{unread[0]}")
        with reading(file) as data:
            return read_trace(data, sorted({*self._metrics, *options.columns}), options, others=reads_all)

    def read_prometheus(
        self, url: str, headers: dict[str, str], queries: dict[str, str], span: tuple[float, float, float]
    ) -> Trace:
        """Reads the metrics that the policies need from Prometheus. `span` is (start, end, step)."""
        sources = [source for window in self._windows for source in window.sources]
        client = PrometheusClient(url, headers)
        return fetch(client, self._metrics, queries, sources, steps(*span), span[2])

    def require_rates(self, option: str) -> None:
        """Refuses a policy that needs more than a request rate, which is all there is without the model."""
        if others := [name for name in self._metrics if name not in (REQUESTS, ARRIVALS)]:
            raise BadTrace(
                f"{option} gives only metrics.{REQUESTS} and metrics.{ARRIVALS}, "
                f"and the policy reads metrics.{others[0]}; --service-time adds a model of the queue"
            )

    def run(
        self,
        given: Trace | QueueModel,
        replicas: int | None,
        startup: float,
        advanced: Callable[[], object] = lambda: None,
    ) -> Outcome:
        """Runs each policy from the same count. `advanced` is called after each row or step."""
        count = max(self._windows[0].policy.spec.min_replicas, 1) if replicas is None else replicas
        if isinstance(given, Trace):
            trace = given
            results = [
                replay(
                    window.name,
                    SimulatedWorkload(window.policy, window.sources, count, startup),
                    trace,
                    advanced,
                )
                for window in self._windows
            ]
        else:
            runs = [_model_run(window, given, count, startup) for window in self._windows]
            done = [run.run(advanced) for run in runs]
            trace, results = done[0][0], [result for _, result in done]
        swept = [(window.settings, result) for window, result in zip(self._windows, results, strict=True)]
        notes = [*trace.notes, *self._notes()]
        return Outcome(trace, results[: self._compared], swept[self._compared :], notes)

    def _notes(self) -> Iterator[str]:
        """Warns of each policy that a trace can wake from zero, although no pod could in a cluster."""
        for window in self._windows[: self._compared]:
            if window.hpa_utilisation:
                continue
            when, wake = window.policy.idle_when, window.policy.spec.wake
            from_pods = {name for source in window.sources if source.per_pod for name in source.metrics}
            if budget := window.policy.spec.budget:
                yield (
                    f"{window.name} is replayed without its budget, since a replay does not divide a quota "
                    f"between policies. These are the counts that it would ask of {budget.quota}."
                )
            if when and when.metrics and from_pods.issuperset(when.metrics) and not wake:
                yield (
                    f"{window.name} has no `wake`, and at zero no pod to measure: in a cluster, only a "
                    "DispatchPolicy's requests, a schedule or a person wakes it."
                )


def is_hpa(compare: str) -> bool:
    return compare.lower().startswith("hpa:")


@contextlib.contextmanager
def reading(file: Path) -> Iterator[bytes]:
    """Yields a CSV file's bytes, and puts its name and the line into the errors of the block."""
    try:
        yield read_bytes(file, SIZE_LIMIT)
    except OSError as error:
        raise BadTrace(f"{file}: cannot be read: {error.strerror}") from None
    except BadTrace as error:
        raise BadTrace(f"{file}:{error.line}: {error}" if error.line else f"{file}: {error}") from None


def _model_run(window: ReplayedPolicy, model: QueueModel, count: int, startup: float) -> ModelRun:
    spec, hpa = window.policy.spec, None
    if window.hpa_utilisation:
        least, most = max(spec.min_replicas, 1), spec.max_replicas or MAX_REPLICAS
        hpa, count = Hpa(window.hpa_utilisation, model.slots, least, most), max(count, 1)
    workload = SimulatedWorkload(window.policy, window.sources, count, startup, hpa)
    return ModelRun(window.name, workload, window.sources, model)


def _as_hpa(window: ReplayedPolicy, text: str) -> ReplayedPolicy:
    found = re.fullmatch(r"hpa: *([0-9]{1,3}(\.[0-9]+)?) *%", text.lower())
    if found is None or not 1 <= float(found[1]) <= 100:
        raise NoSuchPolicy("--compare: write an HPA as hpa:70%, with a utilisation from 1% to 100%")
    return replace(window, name=f"hpa:{found[1]}%", hpa_utilisation=float(found[1]) / 100)


def _load(file: Path, name: str | None, option: str) -> ReplayedPolicy:
    """Loads one ScalingWindow from a file. An error tells the user to choose a name with `option`."""
    policies = PolicySet([file])
    try:
        found = policies.pick("ScalingWindow", name)
    except NoSuchPolicy as error:
        hint = f"; choose one with {option}" if name is None and policies.of_kind("ScalingWindow") else ""
        raise NoSuchPolicy(f"{file}: {error}{hint}") from None
    policy: CompiledScaling = found.policy
    if policy.spec.makes_jobs:
        raise NoSuchPolicy(f"{file}: this policy creates Jobs, and a trace does not say when they end")
    if leader := policy.spec.idle and policy.spec.idle.follows:
        raise NoSuchPolicy(f"{file}: this policy sleeps and wakes with {leader}; replay that one")
    sources = list(policies.sources_of(found).values())
    return ReplayedPolicy(found.resource.key.name, file, found.manifest.body, policy, sources)
