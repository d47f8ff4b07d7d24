"""Implements the `resources` provider, which gives each pod's usage together with its requests."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from rheostat.api.base import Json
from rheostat.api.selectors import LabelSelector
from rheostat.api.units import parse_duration, parse_quantity
from rheostat.kube.resources import Collection
from rheostat.metrics.presets import Preset
from rheostat.metrics.sampler import STARTING, SampleTime
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.metrics_api import list_metrics
from rheostat.providers.poller import Poll

if TYPE_CHECKING:
    from rheostat.kube.pods import Pod

_POD_METRICS = Collection("metrics.k8s.io/v1beta1", "pods")
_FIRST_USAGE_WITHIN = 120.0
"""A pod may have no usage for this many seconds after it becomes Ready. After that, it is a problem."""

_MeasuredPods = Mapping[ScrapeTarget, "tuple[Pod, float]"]
"""This maps each target to its pod, and to the Unix time at which the pod first became Ready."""


class ResourcesProvider(Provider):
    """Gives cpu and cpuRequest in cores, and memory and memoryRequest in bytes, from metrics.k8s.io."""

    built_in = Preset.of("cpu", "cpuRequest", "memory", "memoryRequest")
    target_kind = "pod"

    selector: LabelSelector
    """Selects the pods to measure, in this namespace. A pod counts from the time that it is first Ready."""

    async def run(self, context: ProviderContext) -> None:
        pods: dict[ScrapeTarget, tuple[Pod, float]] = {}

        def changed(target: ScrapeTarget, pod: "Pod | None") -> None:
            if pod is None:
                pods.pop(target, None)
            else:
                # A pod that loses its readiness under load and regains it is not starting again.
                pods[target] = pod, pods[target][1] if target in pods else pod.ready_since

        async with context.pod_targets(self.selector, changed):
            await _UsagePoll(context, self.selector, pods).until_cancelled()


class _Usage(NamedTuple):
    """Holds what metrics.k8s.io says about one pod."""

    containers: list[Json]
    since: float
    """This is the Unix time at which the window of the CPU sample began."""


class _UsagePoll(Poll[dict[str, _Usage]]):
    """Fetches the usage of all selected pods in one request."""

    def __init__(self, context: ProviderContext, selector: LabelSelector, pods: _MeasuredPods) -> None:
        super().__init__(context, pods)
        self._selector, self._pods = selector, pods

    async def fetch(self) -> dict[str, _Usage]:
        if not self._pods:
            return {}
        items = await list_metrics(self.context, _POD_METRICS, self._selector)
        try:
            return {item["metadata"]["name"]: _usage(item) for item in items}
        except (LookupError, TypeError, ValueError):
            raise FetchError("the answer of metrics.k8s.io is not a list of pods") from None

    def read(self, target: ScrapeTarget, answer: dict[str, _Usage], time: SampleTime) -> Sample:
        pod, ready_at = self._pods[target]
        containers, since = answer.get(target.name) or _Usage([], math.inf)
        awaited = not containers and self.context.clock.now().timestamp() - ready_at < _FIRST_USAGE_WITHIN
        found = {
            "cpu": STARTING if awaited or since < ready_at else _used(containers, "cpu"),
            "cpuRequest": _requested(pod.cpu_request, "cpu"),
            "memory": STARTING if awaited else _used(containers, "memory"),
            "memoryRequest": _requested(pod.memory_request, "memory"),
        }
        return target.sampler.read(self.context.policy, found, *time)


def _usage(item: Json) -> _Usage:
    ended = datetime.fromisoformat(item["timestamp"]).timestamp()
    return _Usage(item.get("containers") or [], ended - parse_duration(item["window"]))


def _used(containers: list[Json], resource: str) -> Series | str:
    if not containers:
        return "metrics.k8s.io has no usage for it"
    try:
        return {(): math.fsum(parse_quantity(container["usage"][resource]) for container in containers)}
    except (LookupError, TypeError, ValueError):
        return f"metrics.k8s.io lacks the {resource} of one of its containers"


def _requested(request: float | None, resource: str) -> Series | str:
    return f"one of its containers has no {resource} request" if request is None else {(): request}
