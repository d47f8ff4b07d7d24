"""One DispatchPolicy in the router: its pods and their metrics, its proxy and its picker."""

import asyncio
import importlib

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.explanation import Explanation
from rheostat.api.requests import PICKER, PROXY
from rheostat.dispatch.policy import AnyPolicy
from rheostat.dispatch.requests import RequestRules
from rheostat.kube import routers
from rheostat.kube.waiting import Trigger
from rheostat.router import telemetry
from rheostat.router.backends import Backends
from rheostat.router.context import Context, FrontRunner
from rheostat.router.listeners import Close, PolicyPorts, Purpose
from rheostat.router.load import Load
from rheostat.router.proxy import Proxy
from rheostat.runtime.runner import Applied


class Routing(FrontRunner):
    """It does nothing for a policy that dispatches pods, or for a dry run."""

    def __init__(self, context: Context, applied: Applied[DispatchPolicy, AnyPolicy]) -> None:
        self.tag = routers.tag(applied.resource.metadata.uid)
        self._context = context
        self._applied = applied
        self._trigger = Trigger()
        self._backends: Backends | None = None
        self._ports = PolicyPorts(context.listeners, applied.resource.metadata.uid, self._listen)
        self.edited()

    @property
    def prepared(self) -> bool:
        return self._backends is None or (self._context.pods.synced.is_set() and self._backends.feed.tried)

    @property
    def load(self) -> Load | None:
        return self._backends.balancer.load if self._backends else None

    @property
    def throttled(self) -> bool:
        return self._backends is not None and self._backends.balancer.account.throttled_for > 0

    def edited(self) -> None:
        resource, rules = self._applied.resource, self._applied.policy
        spec = resource.spec
        if spec.requests is None or not isinstance(rules, RequestRules) or spec.dry_run:
            self._retire_backends()
        elif self._backends is None:
            self._backends = Backends(self._context, resource.key, spec.requests, spec.sources, rules)
        else:
            self._backends.configure(spec.requests, spec.sources, rules)
        self._trigger()

    def observed(self) -> None:
        self._trigger()

    def stop_listening(self) -> None:
        self._ports.close()

    def close(self) -> None:
        self._ports.close()
        self._retire_backends()

    def explain(self) -> Explanation:
        if self._backends is None:
            return Explanation(["Routers have no part in this policy."])
        told = self._backends.explain()
        return Explanation([self._ports.describe(), *told.summary], told.tables)

    async def run(self) -> None:
        while True:
            if self._backends is not None:
                await self._context.pods.synced.wait()
            await self._trigger.wait(await self._ports.keep(self._wanted_ports()))

    def _wanted_ports(self) -> dict[int, Purpose]:
        if self._backends is None:
            return {}
        purposes = {PROXY: Purpose(PROXY, self._backends)}
        if self._context.has_picker:
            purposes[PICKER] = Purpose(PICKER, self._backends, self._backends.spec.picker.tls)
        stored = self._applied.resource.status.router_ports or ()
        return {each.port: purposes[each.name] for each in stored if each.name in purposes}

    async def _listen(self, port: int, purpose: Purpose) -> Close:
        if self._backends is None:
            raise OSError("the policy has stopped")
        balancer, listeners = self._backends.balancer, self._context.listeners
        if purpose.name == PICKER:
            # It needs an extra and much memory, and loads too slowly to do that on the event loop.
            await asyncio.to_thread(importlib.import_module, "rheostat.router.picker")
            from rheostat.router.picker import Picker

            picker = Picker(balancer, lambda: not self._context.stopping.is_set())
            await picker.listen(listeners.host, port, tls=purpose.tls)
            return lambda: listeners.finish(picker.close())
        proxy = Proxy(balancer, self._context.stopping.is_set)
        stop_listening = await listeners.tcp(port, proxy.server)

        def close() -> None:
            stop_listening()
            listeners.finish(proxy.close())

        return close

    def _retire_backends(self) -> None:
        if self._backends is not None:
            telemetry.forget(telemetry.OF_REQUESTS, self._applied.resource.key)
            self._context.listeners.finish(self._backends.finish())
            self._backends = None
