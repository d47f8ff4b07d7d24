"""Runs one MetricSource: starts its provider, expires its samples and reports its status."""

import asyncio
import importlib
import math
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from rheostat.api.explanation import Explanation
from rheostat.api.status import Outcome, Problem, ProblemError, Stalled
from rheostat.kube.client import Client
from rheostat.kube.pods import Pods
from rheostat.kube.routers import RouterLeases
from rheostat.kube.waiting import Trigger
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.targets import NOT_MEASURED, TargetSet
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.cloud_identity import CloudIdentity
from rheostat.providers.health import StatusDebounce, health
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.poller import ScrapeScheduler
from rheostat.providers.secret_loader import SecretLoader
from rheostat.providers.spec import MetricSource, MetricSourceStatus, TargetCounts
from rheostat.runtime.budget import THROTTLED, CpuBudget
from rheostat.runtime.clock import Clock
from rheostat.runtime.runner import Applied, Runner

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
