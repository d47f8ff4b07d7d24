"""Keeps a fleet's targets equal to the selected pods that have been Ready."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from rheostat.api.selectors import LabelSelector
from rheostat.kube.informer import Informer
from rheostat.kube.pods import Pod, Selection
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.job import Job

Listener = Callable[[ScrapeTarget, Pod | None], None]
"""Hears of each target at the start, when its pod changes, and (with None) when it goes."""


async def until_listed(job: Job, informer: Informer[Any], what: str) -> None:
    """Starts the informer and waits for its first list. Meanwhile the source reports why that fails."""
    informer.start()
    while not informer.synced.is_set():
        if informer.error is not None:
            job.fleet.set_discovery_error(f"cannot list {what}: {informer.error}")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(informer.synced.wait(), 2)


@contextlib.asynccontextmanager
async def members(job: Job, selector: LabelSelector, listener: Listener) -> AsyncIterator[Selection]:
    """A pod that stops being Ready stays, since overload must not take it out of a sum.

    One that is being deleted is still measured, as a draining target, whose silence makes nothing partial.
    """
    fleet, pods = job.fleet, job.surroundings.pods

    def changed(old: Pod | None, pod: Pod | None, *, new: bool = True) -> None:
        uid = pod.uid if pod else old.uid if old else ""
        target = fleet.targets.get(uid) or fleet.draining.get(uid)
        if pod and pod.ip and (pod.was_ready or target):
            target = target or fleet.add(uid, pod.name, job.surroundings.clock.monotonic(), new=new)
            if pod.terminating:
                fleet.drain(uid, job.surroundings.clock.monotonic() + pod.grace_period)
            listener(target, pod)
        elif target:
            listener(target, None)
            fleet.remove(uid)

    await until_listed(job, pods.informer, "pods")
    with contextlib.closing(pods.select(job.namespace, selector, changed)) as selection:
        for pod in selection.pods.values():
            changed(None, pod, new=False)
        for uid in {*fleet.targets, *fleet.draining} - {pod.uid for pod in selection.pods.values()}:
            fleet.remove(uid)
        fleet.set_discovery_error("")
        yield selection
