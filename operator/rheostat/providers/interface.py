"""Defines what a provider is, and what it is given while it runs.

A provider is one way of measuring, such as scraping pods or querying Prometheus. Its class is the model of
its settings in a MetricSource's spec, and it also holds its behaviour. The CRD, `rheostat validate`,
`rheostat test` and the running source all learn about the provider from that class.

Every command that reads a policy imports every provider's file. A provider must therefore import a slow
library, such as a client or `rheostat.kube.client`, only inside the function that uses it.
"""

import contextlib
import inspect
import random
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from rheostat.api.base import Model
from rheostat.api.rules import PolicyCompiler
from rheostat.api.selectors import LabelSelector
from rheostat.api.units import format_duration
from rheostat.kube.waiting import Trigger
from rheostat.metrics.policy import CompiledSource, Metric, MetricSpec
from rheostat.metrics.presets import Preset
from rheostat.metrics.targets import SINGLE_TARGET, ScrapeTarget, TargetSet
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.secret_loader import SecretLoader
from rheostat.runtime.budget import Account
from rheostat.runtime.clock import Clock

if TYPE_CHECKING:
    from rheostat.kube.client import Client
    from rheostat.kube.informer import Informer
    from rheostat.kube.pods import Pod, Pods, Selection
    from rheostat.kube.routers import RouterLeases
    from rheostat.providers.cloud_identity import CloudIdentity
    from rheostat.providers.poller import ScrapeScheduler
    from rheostat.providers.signing import Signer

_POLLS_PER_PHASE = 8
"""This many pods of a source are scraped at one moment and share a decision. More would cause a burst."""


class Provider(Model):
    """Serves as the base of every provider.

    A subclass's fields are its settings, and its docstring becomes its description in the CRD. Each
    `SecretKey` among the settings is loaded and kept current. A field named `auth` must be an `Auth`, and
    editing it keeps the source's history.
    """

    default_interval: ClassVar[float] = 15.0
    metric_model: ClassVar[type[MetricSpec]] = MetricSpec
    """A subclass adds the provider's optional fields to an entry of `spec.metrics`. Providers that use the
    same name for a field must give it the same type."""
    subjects: ClassVar[tuple[str, ...]] = ()
    """Each of these fields says what to measure, so a metric has exactly one. The default is the first field
    that `metric_model` adds. The other fields are allowed only together with a subject."""
    library: ClassVar[str] = ""
    """This module of the extra `queues` is imported on a thread before `run` is called."""
    built_in: ClassVar[Preset] = Preset()
    """The provider gives these metrics even if the source lists none."""
    target_kind: ClassVar[str] = ""
    """This is "pod" or "router" if the provider measures several targets, and empty if it has only one."""
    answer_form: ClassVar[Literal["numbers", "page", "json"]] = "numbers"
    """A policy test writes an answer in this form: a map from metrics to numbers, the text of a metrics page,
    or a JSON body. Only a page can hold sets."""

    @classmethod
    def field(cls) -> Any:
        """Returns the field of the spec that registers this provider."""
        interval = format_duration(cls.default_interval)
        return Field(None, description=f"{inspect.getdoc(cls)} The default interval is {interval}.")

    def kind_of_targets(self) -> str:
        """Returns `target_kind`. A provider overrides this if its settings decide what it measures."""
        return self.target_kind

    def check(self, compiler: PolicyCompiler, path: str) -> None:
        """Refuses settings that are wrong in a way that the CRD's schema cannot express."""

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        """Checks the provider's fields of one metric, and returns the metric with what they compile to."""
        return metric

    def libraries(self) -> list[str]:
        """Returns the slow modules that this source needs, which are imported on a thread before it runs."""
        return [self.library] if self.library else []

    def signer(self, context: "ProviderContext") -> "Signer | None":
        """Returns what becomes `context.signer`. It may raise a `ProblemError`."""
        return None

    @abstractmethod
    async def run(self, context: "ProviderContext") -> None:
        """Measures until it is cancelled, usually by running a `Poll`. It may raise a `ProblemError`."""


@dataclass(slots=True)
class ProviderContext:
    """Holds all that a provider uses while it runs. An edit of the source replaces the context."""

    policy: CompiledSource
    namespace: str
    targets: TargetSet
    secrets: SecretLoader
    account: Account
    client: "Client"
    pods: "Pods"
    routers: "RouterLeases"
    address_filter: AddressFilter
    """Every host that a source's author names must be resolved through this filter."""
    clock: Clock
    scheduler: "ScrapeScheduler"
    cloud_identity: "CloudIdentity"
    signer: "Signer | None" = None
    """This signs the source's requests if it has `auth.oauth2` or `auth.aws`."""
    _polls: int = 0
    _phase: float = 0.0

    def next_phase(self) -> float:
        """Returns the offset within the interval at which a new poll should fetch."""
        if self._polls % _POLLS_PER_PHASE == 0:
            self._phase = random.uniform(0, self.policy.interval)
        self._polls += 1
        return self._phase

    def single_target(self) -> list[ScrapeTarget]:
        """Adds the only target of a source that measures neither pods nor routers, and returns it."""
        target = self.targets.add(SINGLE_TARGET, SINGLE_TARGET, self.clock.monotonic())
        self.targets.set_discovery_error("")
        return [target]

    async def discover_with(self, informer: "Informer[Any]", description: str) -> None:
        """Starts the informer that finds the targets, and waits for its first list.

        While that list fails, the source reports why. If the watch fails later, the values are partial.
        """
        self.targets.watch = informer
        informer.start()
        await informer.synced_or_failed.wait()
        informer.changes.subscribe(changed := Trigger(), None)
        try:
            while not informer.synced.is_set():
                if informer.error is not None:
                    self.targets.set_discovery_error(f"cannot list {description}: {informer.error}")
                await changed.wait()
        finally:
            informer.changes.unsubscribe(changed)

    @contextlib.asynccontextmanager
    async def pod_targets(
        self, selector: LabelSelector, listener: "Callable[[ScrapeTarget, Pod | None], None]"
    ) -> "AsyncIterator[Selection]":
        """Keeps the targets equal to the selected pods that have been Ready.

        `listener` is called for each target at the start and whenever its pod changes, and with None when the
        pod is gone. A pod that stops being Ready stays a target, because overload must not take it out of a
        sum. A terminating pod is still measured, as a draining target.
        """
        targets = self.targets

        def changed(old: "Pod | None", pod: "Pod | None", *, new: bool = True) -> None:
            uid = pod.uid if pod else old.uid if old else ""
            target = targets.active.get(uid) or targets.draining.get(uid)
            if pod and pod.ip and (pod.was_ready or target):
                target = target or targets.add(uid, pod.name, self.clock.monotonic(), new=new)
                if pod.terminating:
                    targets.drain(uid, self.clock.monotonic() + pod.grace_period)
                listener(target, pod)
            elif target:
                listener(target, None)
                targets.remove(uid)

        await self.discover_with(self.pods.informer, "pods")
        with contextlib.closing(self.pods.select(self.namespace, selector, changed)) as selection:
            for pod in selection.pods.values():
                changed(None, pod, new=False)
            targets.keep_only({pod.uid for pod in selection.pods.values()})
            targets.set_discovery_error("")
            yield selection
