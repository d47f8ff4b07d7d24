"""Runs a real Prometheus server on loopback."""

import contextlib
import json
import tempfile
from pathlib import Path

from rheostat.sandbox import binaries
from rheostat.sandbox.client import answers
from rheostat.sandbox.components import HOST, Component, Reservations


@contextlib.contextmanager
def prometheus(*scrape_configs):
    """Yields the running component. Its address is `.urls["api"]`."""
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Reservations()) as reservations:
        folder, address = Path(name), f"{HOST}:{reservations.port()}"
        (folder / "config.json").write_text(json.dumps({"scrape_configs": scrape_configs}))
        command = [
            str(binaries.find("prometheus")),
            f"--config.file={folder / 'config.json'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        url = f"http://{address}"
        server = Component("prometheus", command, folder / "log", lambda: answers(f"{url}/-/ready"))
        server.urls["api"] = url
        try:
            server.start()
            yield server
        finally:
            server.kill()
