import asyncio
import socket
from types import SimpleNamespace

import pytest

from rheostat.agent import main
from rheostat.runtime.clock import Clock
from rheostat.runtime.process import CannotStart, Process


def test_a_port_that_is_taken_stops_the_agent_only_if_it_was_asked_for(monkeypatch, caplog):
    async def serve(port):
        await main._serve_health(Process(Clock()), SimpleNamespace(host="127.0.0.1", health_port=port))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(main, "_USUAL_PORT", port)
        asyncio.run(serve(None))
        assert "give --health-port" in caplog.text
        with pytest.raises(CannotStart, match=f"port {port}"):
            asyncio.run(serve(port))
