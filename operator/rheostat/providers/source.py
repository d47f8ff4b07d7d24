"""Runs one MetricSource: starts its provider, expires its samples and reports its status."""

import asyncio
import importlib
import math
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from rheostat.api.base import Resource
from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Problem, ProblemError, Ready, Stalled, Waiting
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.routers import RouterLeases
from rheostat.kube.waiting import Trigger
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.sampler import FIRST_SAMPLE
from rheostat.metrics.targets import NOT_MEASURED, ScrapeTarget, TargetSet
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.cloud_identity import CloudIdentity
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.poller import ScrapeScheduler
from rheostat.providers.secret_loader import SecretLoader
from rheostat.providers.spec import MetricSource, MetricSourceStatus, TargetCounts
from rheostat.runtime.budget import THROTTLED, CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.debounce import Debounce
from rheostat.runtime.runner import Applied, Runner

_FIRST_REPORT = 2.0
"""A new or edited source waits this many seconds for its slowest target before it reports on the others."""
_REPORT_GAP = 0.2
"""Judging health takes a pass over all targets, so it is done at most this often."""


@dataclass(frozen=True, slots=True)
class SourceDependencies:
    """Holds what all sources of a process share."""

    client: Client
    pods: Pods
    routers: RouterLeases
    address_filter: AddressFilter
    budget: CpuBudget
    clock: Clock
    registry: CollectorRegistry
    cloud_identity: CloudIdentity


class SourceRunner(Runner):
    """Keeps one MetricSource running. Samples do not pass through this object.

    Polls record them in `targets`, which notifies the subscribers. With `on_demand`, the provider runs only
    while there are subscribers, and no status is reported.
    """

    def __init__(
        self,
        applied: Applied[MetricSource, CompiledSource],
        dependencies: SourceDependencies,
        scheduler: ScrapeScheduler,
        *,
        on_demand: bool,
    ) -> None:
        self.tried = False
        """This becomes true when every target has been tried once. New pods and edits do not reset it."""
        self.targets = TargetSet(applied.policy, self._targets_revised)
        self.targets.discovery_error = NOT_MEASURED
        self.requeue = Trigger()
        """This makes `run` look at the source again, for example after its subscribers have changed."""
        self.account = dependencies.budget.account(applied.resource.metadata.namespace, self.requeue)
        self._applied, self._dependencies, self._scheduler = applied, dependencies, scheduler
        self._clock, self._on_demand = dependencies.clock, on_demand
        self._secrets: SecretLoader | None = None
        self._problem: Problem | None = None
        self._task: asyncio.Task[None] | None = None
        self._expiry_timer: asyncio.TimerHandle | None = None
        self._judged_at = -math.inf
        self._debounce = StatusDebounce()

    async def run(self) -> None:
        try:
            while True:
                self._start_or_stop()
                await self.requeue.wait(self._report() or self.account.throttled_for or None)
        finally:
            self._stop()

    def edited(self) -> None:
        self._stop()
        if self._applied.policy.provider != self.targets.policy.provider:
            self.targets.clear()
        self.targets.redefine(self._applied.policy)
        self._set_expiry_timer()
        self.requeue()

    def close(self) -> None:
        self._stop()
        if self._expiry_timer is not None:
            self._expiry_timer.cancel()

    def explain(self) -> Explanation:
        now, targets = self._clock.monotonic(), self.targets
        targets.expire(now)
        outcome = self._outcome()
        summary = [
            f"{len(targets.fresh)} of {len(targets.active)} targets have a fresh sample.",
            *([f"{outcome.reason}: {outcome.message}."] if outcome else []),
        ]
        return Explanation(summary, {"Metrics": targets.value_rows(), "Samples": targets.sample_rows(now)})

    def _start_or_stop(self) -> None:
        if self._task is not None and self._task.done():
            self._task.result()  # A provider ends only by failing. The controller reports that and retries.
        wanted = not self._on_demand or bool(self.targets.subscribers)
        if wanted and self._task is None:
            self._start()
        elif not wanted and self._task is not None:
            self._stop()
            self.targets.clear()
            self.tried = False

    def _start(self) -> None:
        shared, resource = self._dependencies, self._applied.resource
        namespace, (_, provider) = resource.metadata.namespace, resource.spec.provider()
        self._secrets = SecretLoader(shared.client.in_background(), namespace, provider, self.requeue)
        context = ProviderContext(
            policy=self._applied.policy,
            namespace=namespace,
            targets=self.targets,
            secrets=self._secrets,
            account=self.account,
            client=shared.client,
            pods=shared.pods,
            routers=shared.routers,
            address_filter=shared.address_filter,
            clock=shared.clock,
            scheduler=self._scheduler,
            cloud_identity=shared.cloud_identity,
        )
        self._task = asyncio.create_task(self._run_provider(provider, context))
        self._task.add_done_callback(self.requeue)
        self._judged_at, self._debounce = -math.inf, StatusDebounce()

    async def _run_provider(self, provider: Provider, context: ProviderContext) -> None:
        await context.secrets.load()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(context.secrets.keep_current())
            try:
                for library in provider.libraries():
                    await _import(library)
                context.signer = provider.signer(context)
                await provider.run(context)
            except ProblemError as error:
                self._problem = error.problem
                self.targets.clear()
                self.targets.set_discovery_error(error.problem.message)
                await asyncio.Future()
            finally:
                if context.signer is not None:
                    context.signer.close()

    def _stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = self._secrets = self._problem = None

    def _targets_revised(self, uid: str) -> None:
        if self._expiry_timer is None:
            self._set_expiry_timer()
        self.tried = self.tried or self.targets.all_tried
        self.requeue()

    def _set_expiry_timer(self) -> None:
        """Sets one timer for the oldest sample. A new sample does not move it, so it may fire early."""
        if self._expiry_timer is not None:
            self._expiry_timer.cancel()
        delay = max(self.targets.stale_at - self._clock.monotonic(), 0.001)
        loop = asyncio.get_running_loop()
        self._expiry_timer = loop.call_later(delay, self._expire) if self.targets.fresh else None

    def _expire(self) -> None:
        self.targets.expire(self._clock.monotonic())
        self._set_expiry_timer()

    def _outcome(self) -> Outcome | None:
        if self._problem is not None:
            return self._problem
        if self._secrets is not None and self._secrets.problem is not None:
            return self._secrets.problem
        return THROTTLED if self.account.throttled_for else health(self.targets)

    def _report(self) -> float | None:
        """Reports the status. If the report has to wait, returns the seconds until the next try."""
        now, targets = self._clock.monotonic(), self.targets
        if self._task is None or self._on_demand:
            return None
        if now < self._judged_at + _REPORT_GAP:
            return self._judged_at + _REPORT_GAP - now
        self._judged_at, outcome = now, self._outcome()
        if wait := self._debounce.delay(now, outcome, targets, self._applied.resource):
            return wait
        if outcome is not None:
            counts = TargetCounts(total=len(targets.active), fresh=len(targets.fresh))
            self._applied.report(outcome, MetricSourceStatus(targets=counts))
        return None


async def _import(library: str) -> None:
    try:
        await asyncio.to_thread(importlib.import_module, library)
    except ImportError as error:
        message = f"the library {error.name} is missing; install Rheostat with its `queues` extra"
        raise ProblemError(Stalled("NotInstalled", message)) from None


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
