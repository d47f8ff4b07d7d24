"""What all autoscalers of one operator share."""

import asyncio

from rheostat.operator.context import Context
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.scaling.following import Following
from rheostat.operator.scaling.owners import Owners
from rheostat.operator.scaling.sleepers import Sleepers
from rheostat.operator.scaling.targets import Targets
from rheostat.operator.scaling.uninstall import Pause
from rheostat.providers.hub import Sources


class Shared:
    def __init__(self, context: Context, sources: Sources, fronts: Fronts) -> None:
        self.context = context
        self.sources = sources
        self.fronts = fronts
        self.targets = Targets(context)
        self.owners = Owners(context)
        self.sleepers = Sleepers(context, self.owners)
        self.following = Following()
        self.pause = Pause(context.client, context.namespace)
        self.started = asyncio.Event()
        """Set once the HPAs and Leases have been listed, or have failed to be."""

    async def start(self) -> None:
        watched = (self.owners.hpas, self.sleepers.informer, self.pause.informer, self.context.routers)
        informers = [informer.start() for informer in watched]
        while not all(each.synced.is_set() or each.error for each in informers):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self.started.set()
        for informer in informers:
            if not informer.synced.is_set():
                await informer.synced.wait()
                self.owners.topics.notify_all()
