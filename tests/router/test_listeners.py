import asyncio
import socket

import pytest

from rheostat.kube.routers import PORTS
from rheostat.router.listeners import Listeners, ListenerSpec, PolicyPorts
from rheostat.sandbox.loopback import Reservations


@pytest.fixture
def host():
    reservations = Reservations()
    yield str(reservations.network()[1])
    reservations.close()


async def test_a_port_is_announced_only_while_it_is_open_and_only_for_the_policy_that_has_it(host):
    listeners = Listeners(host, lambda: None)
    first, second = (
        PolicyPorts(listeners, uid, lambda port, _: listeners.tcp(port, asyncio.Protocol)) for uid in "ab"
    )
    wanted = {PORTS[0]: ListenerSpec("80"), PORTS[-1] + 1: ListenerSpec("81")}
    assert await first.reconcile(wanted) is None
    assert await second.reconcile(wanted) > 0
    assert listeners.bound == {PORTS[0]: "a"}
    first.close()
    assert await second.reconcile(wanted) is None
    assert listeners.bound == {PORTS[0]: "b"}
    await second.reconcile({})
    assert listeners.bound == {}
    with socket.socket() as caller:
        assert caller.connect_ex((host, PORTS[0])) != 0
