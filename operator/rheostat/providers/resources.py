"""The `resources` provider: each pod's usage from metrics.k8s.io, beside what it requests."""

import math
from datetime import datetime
from typing import NamedTuple

from rheostat.api.base import Json
from rheostat.api.durations import parse_duration
from rheostat.api.metric_source import ResourcesProvider
from rheostat.api.quantities import parse_quantity
from rheostat.kube.pods import Pod
from rheostat.kube.resources import Collection
from rheostat.metrics.sampler import STARTING
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.aggregated import list_items
from rheostat.providers.job import Job, Moment
from rheostat.providers.membership import members

_POD_METRICS = Collection("metrics.k8s.io/v1beta1", "pods")
_FIRST_USAGE_WITHIN = 120.0
"""The seconds for which a pod that has become Ready may be without usage, before that is a fault."""


class _Usage(NamedTuple):
    containers: list[Json]
    since: float
    """When the window of its CPU sample began, as a Unix time."""


async def measure(job: Job, settings: ResourcesProvider) -> None:
    first_ready: dict[ScrapeTarget, float] = {}
    """A pod that loses its readiness under load and regains it is not starting, so only this time counts."""

    def changed(target: ScrapeTarget, pod: Pod | None) -> None:
        if pod is None:
            first_ready.pop(target, None)
        else:
            first_ready.setdefault(target, pod.ready_since)

    async def fetch() -> dict[str, _Usage]:
        if not first_ready:
            return {}
        items = await list_items(job, _POD_METRICS.path(job.namespace), str(settings.selector))
        try:
            return {item["metadata"]["name"]: _usage(item) for item in items}
        except (LookupError, TypeError, ValueError):
            raise FetchError("the answer of metrics.k8s.io is not a list of pods") from None

    def read(target: ScrapeTarget, answer: dict[str, _Usage], moment: Moment) -> Sample:
        pod, ready_at = selection.pods[target.name], first_ready[target]
        containers, since = answer.get(target.name) or _Usage([], math.inf)
        awaited = not containers and job.surroundings.clock.now().timestamp() - ready_at < _FIRST_USAGE_WITHIN
        found = {
            "cpu": STARTING if awaited or since < ready_at else _used(containers, "cpu"),
            "cpuRequest": _requested(pod.cpu_request, "cpu"),
            "memory": STARTING if awaited else _used(containers, "memory"),
            "memoryRequest": _requested(pod.memory_request, "memory"),
        }
        return target.sampler.read(job.policy, found, *moment)

    async with members(job, settings.selector, changed) as selection:
        await job.poll(first_ready, fetch, read)


def _usage(item: Json) -> _Usage:
    ended = datetime.fromisoformat(item["timestamp"]).timestamp()
    return _Usage(item.get("containers") or [], ended - parse_duration(item["window"]))


def _used(containers: list[Json], resource: str) -> Series | str:
    if not containers:
        return "metrics.k8s.io has no usage for it"
    try:
        return {(): math.fsum(parse_quantity(each["usage"][resource]) for each in containers)}
    except (LookupError, TypeError, ValueError):
        return f"metrics.k8s.io lacks the {resource} of one of its containers"


def _requested(request: float | None, resource: str) -> Series | str:
    return f"one of its containers has no {resource} request" if request is None else {(): request}
