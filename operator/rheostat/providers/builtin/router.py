"""Implements the `router` provider, which asks each live router about the load of one policy."""

import asyncio
import math
from typing import Annotated
from urllib.parse import urlencode

from rheostat.api.base import ValidationRule, exactly_one
from rheostat.api.fields import Between, Duration, EntryName, ObjectName
from rheostat.metrics.presets import Preset
from rheostat.metrics.sampler import SampleTime, parse_json
from rheostat.metrics.samples import FetchError, Sample
from rheostat.metrics.series import Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.http_client import JSON, HttpClient
from rheostat.providers.interface import Provider, ProviderContext
from rheostat.providers.poller import HttpPoll

_ROUTE_NEEDS_POLICY = "only a dispatchPolicy has routes"


class RouterProvider(Provider):
    """Gives waiting, inFlight, arrivals and late from Rheostat's routers, even while there are no pods."""

    cel_rules = (
        exactly_one("dispatchPolicy", "scalingWindow"),
        ValidationRule("!has(self.route) || has(self.dispatchPolicy)", _ROUTE_NEEDS_POLICY, field="route"),
    )
    default_interval = 1.0
    built_in = Preset.of("waiting", "inFlight", counters=("arrivals", "late"))
    target_kind = "router"

    dispatch_policy: ObjectName | None = None
    """The name of a DispatchPolicy for requests, in this namespace. Its requests are measured."""
    route: EntryName | None = None
    """The name of one of that DispatchPolicy's routes. By default, all its requests are measured."""
    scaling_window: ObjectName | None = None
    """The name of a ScalingWindow with `wake`, in this namespace. Its connections are measured."""
    late_after: Annotated[Duration, Between("1ms", "1h")] = 1.0
    """A request that waits for longer than this counts as late."""

    async def run(self, context: ProviderContext) -> None:
        from rheostat.kube.routers import Announcement, load_path  # This imports the slow Kubernetes client.

        kind = "DispatchPolicy" if self.dispatch_policy else "ScalingWindow"
        name = self.dispatch_policy or self.scaling_window
        query = urlencode(
            {"kind": kind, "namespace": context.namespace, "name": name, "lateAfter": self.late_after}
            | ({"route": self.route} if self.route else {})
        )
        targets = context.targets
        polls: dict[str, _RouterPoll] = {}

        def start(lease: str, router: Announcement, *, new: bool) -> None:
            ip = str(router.addresses[0])
            target = targets.add(lease, router.host or ip, context.clock.monotonic(), new=new)
            if router.health_port is None:
                targets.fail(target, "it runs an older release, which does not report its load")
                return
            path = f"{load_path(lease)}?{query}"
            http = HttpClient((ip, router.health_port), path, JSON, secure=False, address_filter=None)
            polls[lease] = _RouterPoll(context, target, http, polls)

        def follow(*_: object, new: bool = True) -> None:
            alive = {key.name: router for key, (_, router) in context.routers.items.items()}
            for lease in targets.active.keys() - alive.keys():
                targets.drain(lease, math.inf)
            # A draining router is dropped if it cannot be polled, and starts afresh if its Lease is back.
            for lease in targets.draining.keys() - (polls.keys() - alive.keys()):
                if lease in polls:
                    polls[lease].close()
                targets.remove(lease)
            for lease in alive.keys() - polls.keys():
                start(lease, alive[lease], new=new)
            targets.set_discovery_error("" if alive else "no router is running")

        await context.discover_with(context.routers, "the routers' Leases")
        stop_listening = context.routers.listen(follow)
        try:
            follow(new=False)
            await asyncio.Future()
        finally:
            stop_listening()
            for poll in tuple(polls.values()):
                poll.close()


class _RouterPoll(HttpPoll[bytes]):
    """Polls one router. When it is closed, it takes itself out of `polls`, where its Lease is the key."""

    def __init__(
        self,
        context: ProviderContext,
        target: ScrapeTarget,
        http: HttpClient,
        polls: dict[str, "_RouterPoll"],
    ) -> None:
        super().__init__(context, (target,), http)
        self._lease, self._polls = target.uid, polls

    async def fetch(self) -> bytes:
        """Returns the router's load.

        A router gives up its Lease before it finishes its requests, so it counts until a fetch fails.
        """
        try:
            return await self.http.read(self.context.secrets.credentials, self.context.account)
        except BaseException:  # A timeout arrives here as a cancellation.
            if self._lease in self.context.targets.draining and self._polls.get(self._lease) is self:
                self.close()
                self.context.targets.remove(self._lease)
            raise

    def read(self, target: ScrapeTarget, answer: bytes, time: SampleTime) -> Sample:
        load, metrics = parse_json(answer), RouterProvider.built_in.metrics
        try:
            if "problem" in load:
                raise FetchError(str(load["problem"]))
            found: dict[str, Series] = {metric.name: {(): float(load[metric.name])} for metric in metrics}
        except (LookupError, TypeError, ValueError):
            raise FetchError("its answer is not a router's") from None
        return target.sampler.read(self.context.policy, found, *time)

    def close(self) -> None:
        super().close()
        del self._polls[self._lease]
