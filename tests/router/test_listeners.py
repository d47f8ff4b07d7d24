import asyncio
import socket

import pytest

from rheostat.kube.routers import PORTS
from rheostat.router.listeners import Listeners, ListenerSpec, RouterRunner
from rheostat.sandbox.components import Reservations
from tests.support.waiting import eventually_async


@pytest.fixture
def host():
    reservations = Reservations()
    yield str(reservations.network()[1])
    reservations.close()


class Runner(RouterRunner):
    prepared, edited, explain = True, None, None

    def __init__(self, listeners, uid):
        super().__init__(listeners, uid)
        self.wanted = {PORTS[0]: ListenerSpec("80"), PORTS[-1] + 1: ListenerSpec("81")}
        self.attempts = 0
        self.task = asyncio.create_task(self.run())

    def wanted_ports(self):
        return self.wanted

    async def listen(self, port, listener):
        try:
            return await self._listeners.tcp(port, asyncio.Protocol)
        finally:
            self.attempts += 1


async def test_a_port_is_announced_only_while_it_is_open_and_only_for_the_policy_that_has_it(host):
    listeners = Listeners(host, lambda: None)
    first = Runner(listeners, "a")
    await eventually_async(lambda: first.attempts)
    second = Runner(listeners, "b")
    await eventually_async(lambda: second.attempts)
    assert listeners.bound == {PORTS[0]: "a"}
    first.stop_listening()
    await eventually_async(lambda: listeners.bound == {PORTS[0]: "b"})
    second.wanted = {}
    second.observed()
    await eventually_async(lambda: listeners.bound == {})
    with socket.socket() as caller:
        assert caller.connect_ex((host, PORTS[0])) != 0
    assert [runner.task.cancel() for runner in (first, second)] == [True, True]
