"""One ScalingWindow in the router: its wake ports, the pods behind its Service, and its waker."""

import asyncio
from functools import partial

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.api.scaling_window import ScalingWindow
from rheostat.api.wake import Wake
from rheostat.kube import routers
from rheostat.kube.services import ServicePods
from rheostat.kube.waiting import Trigger
from rheostat.router import telemetry
from rheostat.router.context import Context, FrontRunner
from rheostat.router.holder import Address, Holder
from rheostat.router.listeners import Close, PolicyPorts, Purpose
from rheostat.router.load import Load
from rheostat.router.waker import Waker
from rheostat.runtime.runner import Applied
from rheostat.scaling.policy import Policy


class Waking(FrontRunner):
    """It runs without `wake` too, since a DispatchPolicy may name any ScalingWindow."""

    def __init__(self, context: Context, applied: Applied[ScalingWindow, Policy]) -> None:
        self.tag = routers.tag(applied.resource.metadata.uid)
        self._context = context
        self._applied = applied
        self._key = applied.resource.key
        self._trigger = Trigger()
        self._activity = context.activity(self._key)
        self._waker = Waker(context.client, applied, self._activity)
        self._holder: Holder | None = None
        self._behind = ServicePods(context.services, context.pods, self._pods_changed)
        self._ports = PolicyPorts(context.listeners, applied.resource.metadata.uid, self._listen)
        self.edited()

    @property
    def prepared(self) -> bool:
        return self._wake is None or self._behind.synced

    @property
    def load(self) -> Load | None:
        return self._holder.load if self._holder and self._wake else None

    def edited(self) -> None:
        if (wake := self._wake) is not None:
            self._holder = self._holder or Holder(
                self._key, wake, self._activity, Load(self._context.announce), self._backends
            )
            self._holder.wake = wake
            self._behind.follow(Key(self._key.namespace, wake.service))
        self.observed()

    def observed(self) -> None:
        self._trigger()
        self._activity.changed()

    def stop_listening(self) -> None:
        self._ports.close()
        self._context.listeners.finish(self._finish())

    def close(self) -> None:
        self.stop_listening()
        telemetry.forget(telemetry.OF_WAKING, self._key)

    def explain(self) -> Explanation:
        activity = self._activity
        summary = [
            self._ports.describe(),
            f"It has {activity.open} connections and requests, of which {activity.waiting} wait for a pod.",
        ]
        return Explanation(
            summary + ([f"It cannot wake: {self._waker.problem}"] if self._waker.problem else [])
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._waker.run())
            while True:
                stored = self._applied.resource.status.router_ports if self._wake and self.prepared else None
                retry = await self._ports.keep({each.port: Purpose(each.name) for each in stored or ()})
                await self._trigger.wait(retry if self.prepared else 0.05)

    @property
    def _wake(self) -> Wake | None:
        spec = self._applied.resource.spec
        return None if spec.dry_run else spec.wake

    async def _listen(self, port: int, purpose: Purpose) -> Close:
        assert self._holder is not None
        return await self._context.listeners.tcp(port, partial(self._holder.protocol, purpose.name))

    def _backends(self, port: str) -> list[Address]:
        service = self._behind.service
        return [
            (pod.ip, number)
            for each in (service.ports if service else ())
            if str(each.port) == port and each.protocol == "TCP"
            for pod in self._behind.ready()
            if pod.ip and (number := pod.port(each.target))
        ]

    def _pods_changed(self) -> None:
        if self._holder is not None:
            self._holder.pods_changed()

    async def _finish(self) -> None:
        """Connections that are held when the policy goes are still served, once the operator has woken it."""
        while self._holder is not None and self._holder.callers:
            await asyncio.wait([each.closed for each in self._holder.callers])
        self._behind.follow(None)
