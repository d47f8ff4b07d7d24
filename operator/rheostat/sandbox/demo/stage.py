"""What a step works with: a namespace, traffic, and a way to wait that keeps the display current."""

import time
from collections.abc import Callable
from pathlib import Path

import urllib3

from rheostat.api import documents
from rheostat.sandbox import SandboxError
from rheostat.sandbox.client import Client, Object
from rheostat.sandbox.demo.display import Display
from rheostat.sandbox.demo.snapshot import Snapshot, is_true
from rheostat.sandbox.demo.traffic import Traffic

POLICIES = Path(__file__).with_name("policies")


def example(file: str) -> list[Object]:
    return [document.value for document in documents.read((POLICIES / file).read_bytes())]


class Stage:
    def __init__(self, client: Client, display: Display, router_metrics: str, timeout: float = 90.0) -> None:
        self.client = client
        self.traffic = Traffic()
        self._display = display
        self._router_metrics = router_metrics
        self._timeout = timeout
        self._pool = urllib3.PoolManager(num_pools=32, retries=False, timeout=5)

    def apply(self, file: str) -> None:
        """Apply an example, and wait until its policies are Ready."""
        self._display.say(f"   applying policies/demo/{file}", "dim")
        applied = [self.client.apply(body) for body in example(file)]
        for each in applied:
            if each["apiVersion"].startswith("rheostat.dev/"):
                self._until_ready(each["kind"], each["metadata"]["name"])

    def until(self, what: str, has_happened: Callable[[Snapshot], object]) -> Snapshot:
        deadline = time.monotonic() + self._timeout
        while True:
            now = Snapshot.take(self.client, self._pool, self._router_metrics)
            self._display.figures(self.traffic.users, now)
            if has_happened(now):
                return now
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {self._timeout:.0f}s for {what}. Last seen: {now}")
            time.sleep(0.3)

    def _until_ready(self, kind: str, name: str) -> None:
        self.until(f"{kind}/{name} to be Ready", lambda _: is_true(self.client.get(kind, name), "Ready"))
