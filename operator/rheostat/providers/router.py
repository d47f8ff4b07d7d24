"""The `router` provider: asks each live router about the requests or connections of one policy."""

import asyncio
import contextlib
import math
from functools import partial
from urllib.parse import urlencode

from rheostat.api.metric_source import RouterProvider
from rheostat.kube.routers import Announcement, load_path
from rheostat.metrics.presets import ROUTER
from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.endpoint import Endpoint
from rheostat.providers.job import Job, Moment
from rheostat.providers.membership import until_listed


async def measure(job: Job, settings: RouterProvider) -> None:
    informer, fleet = job.surroundings.routers, job.fleet
    kind = "DispatchPolicy" if settings.dispatch_policy else "ScalingWindow"
    policy = {
        "kind": kind,
        "namespace": job.namespace,
        "name": settings.dispatch_policy or settings.scaling_window,
    }
    query = urlencode(policy | {"lateAfter": settings.late_after})
    polls: dict[str, contextlib.ExitStack] = {}

    def start(lease: str, router: Announcement, *, new: bool) -> None:
        address = str(router.addresses[0])
        target = fleet.add(lease, router.host or address, job.surroundings.clock.monotonic(), new=new)
        if router.health_port is None:
            fleet.fail(target, "it runs an older release, which does not report its load")
            return
        path = f"{load_path(lease)}?{query}"
        endpoint = Endpoint(address, router.health_port, path, "application/json", secure=False, guard=None)
        poll = job.start_polling((target,), partial(fetch, lease, endpoint), partial(_read, job))
        polls[lease] = contextlib.ExitStack()
        polls[lease].callback(endpoint.close)
        polls[lease].callback(poll.close)

    def stop(lease: str) -> None:
        polls.pop(lease, contextlib.ExitStack()).close()
        fleet.remove(lease)

    async def fetch(lease: str, endpoint: Endpoint) -> bytes:
        """A router gives up its Lease and then finishes its requests. It counts until it stops answering."""
        answered = False
        try:
            body = await endpoint.read(job.keyring.access, job.account)
            answered = True
            return body
        finally:
            if not answered and lease in fleet.draining and lease in polls:
                stop(lease)

    def follow(*_: object, new: bool = True) -> None:
        alive = {key.name: router for key, (_, router) in informer.items.items()}
        for lease in fleet.targets.keys() - alive.keys():
            fleet.drain(lease, math.inf)
        for lease in fleet.draining.keys() - (polls.keys() - alive.keys()):
            stop(lease)
        for lease in alive.keys() - polls.keys():
            start(lease, alive[lease], new=new)
        fleet.set_discovery_error("" if alive else "no router is running")

    await until_listed(job, informer, "the routers' Leases")
    stop_listening = informer.listen(follow)
    try:
        follow(new=False)
        await asyncio.Future()
    finally:
        stop_listening()
        while polls:
            polls.popitem()[1].close()


def _read(job: Job, target: ScrapeTarget, body: bytes, moment: Moment) -> Sample:
    load = parse_json(body)
    try:
        if "problem" in load:
            raise FetchError(str(load["problem"]))
        found: dict[str, Series] = {metric.name: {(): float(load[metric.name])} for metric in ROUTER.metrics}
    except (LookupError, TypeError, ValueError):
        raise FetchError("its answer is not a router's") from None
    return target.sampler.read(job.policy, found, *moment)
