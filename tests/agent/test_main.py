import asyncio
import socket

import pytest
from prometheus_client import CollectorRegistry

from rheostat.agent import main
from rheostat.runtime.clock import Clock
from rheostat.runtime.process import CannotStart, Process


def test_a_port_that_is_taken_stops_the_agent_only_if_it_was_asked_for(caplog):
    async def serve(port, default_port):
        await main.serve_health(Process(Clock(), CollectorRegistry()), "127.0.0.1", port, default_port)

    with socket.create_server(("127.0.0.1", 0)) as reclaimed_in_use:
        port = reclaimed_in_use.getsockname()[1]
        asyncio.run(serve(None, port))
        assert "give --health-port" in caplog.text
        with pytest.raises(CannotStart, match=f"port {port}"):
            asyncio.run(serve(port, port))
