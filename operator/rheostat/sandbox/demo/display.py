"""Measures the state of the demo's workloads, and shows it to the user."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import urllib3
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rheostat.sandbox import node
from rheostat.sandbox.client import BlockingClient, Object

_LINE_INTERVAL = 1.0


@dataclass(frozen=True)
class Snapshot:
    """Holds the figures that the demo shows and checks at one moment.

    They come from Kubernetes and from the pods. Only the router's queue is read from Rheostat itself.
    """

    replicas: int = 0
    pods: int = 0
    servers: tuple[str, ...] = ()
    """The URLs of the pods that are Ready."""
    queue: int = 0
    """The number of requests that wait at the pods and in the router."""
    revisions: frozenset[str] = frozenset()
    """The hashes of the templates that the pods were made from."""
    running: int = 0
    bound: Counter[str] = field(default_factory=Counter)
    """The number of batch pods that each scheduler bound, according to its Events."""

    @classmethod
    def take(cls, client: BlockingClient, pool: urllib3.PoolManager, router: str) -> Self:
        deployment = client.find("Deployment", "llama")
        pods = client.list("Pod", "app=llama")
        servers = tuple(f"http://{pod['status']['podIP']}:{node.PORT}" for pod in pods if _is_ready(pod))
        totals = _totals([*(f"{server}/metrics" for server in servers), router], pool)
        return cls(
            replicas=deployment["spec"]["replicas"] if deployment else 0,
            pods=len(pods),
            servers=servers,
            queue=totals["vllm:num_requests_waiting"] + totals["rheostat_router_requests_queued"],
            revisions=frozenset(pod["metadata"]["labels"]["pod-template-hash"] for pod in pods),
            running=totals["vllm:num_requests_running"],
            bound=Counter(
                event["reportingComponent"]
                for event in client.list("Event", fields="reason=Scheduled")
                if event["involvedObject"]["name"].startswith("embed-")
            ),
        )

    @property
    def ready(self) -> int:
        """Returns the number of Ready pods, without those that a scale-down is about to delete."""
        return min(len(self.servers), self.replicas)

    @property
    def spread(self) -> str:
        """Returns a text that says how many batch pods each scheduler bound."""
        return ", ".join(f"{count} by {scheduler}" for scheduler, count in sorted(self.bound.items()))


def is_true(resource: Object, condition: str) -> bool:
    """Returns whether the resource has this condition with the status "True"."""
    conditions = resource.get("status", {}).get("conditions", ())
    return any(entry["type"] == condition and entry["status"] == "True" for entry in conditions)


def _is_ready(pod: Object) -> bool:
    return is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]


def _totals(pages: list[str], pool: urllib3.PoolManager) -> Counter[str]:
    """Fetches metrics pages, and returns the sum of each metric over all of them."""
    totals: Counter[str] = Counter()
    for url in pages:
        try:
            page = pool.request("GET", url).data.decode()
        except urllib3.exceptions.HTTPError:
            continue  # The pod has just been deleted.
        for family in text_string_to_metric_families(page):
            totals.update({sample.name: int(sample.value) for sample in family.samples})
    return totals


class Display:
    """Prints the demo's steps, and shows its figures as a live panel on a terminal or as lines elsewhere."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._began = time.monotonic()
        self._last_line = ""
        self._last_time = 0.0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def update(self, users: int, now: Snapshot) -> None:
        if self._console.is_interactive:
            self._live.update(_panel(users, now), refresh=True)
            return
        line = f"users {users:2}  queue {now.queue:2}  replicas {now.replicas} ({now.ready} ready)"
        line += f"  batch pods bound: {now.spread}" if now.bound else ""
        moment = time.monotonic()
        if line != self._last_line and moment >= self._last_time + _LINE_INTERVAL:
            self.say(f"   {moment - self._began:3.0f}s  {line}")
            self._last_line, self._last_time = line, moment


def _panel(users: int, now: Snapshot) -> Padding:
    table = Table.grid(padding=(0, 2))
    table.add_column(min_width=16)
    table.add_column(justify="right", min_width=2)
    table.add_row("users", str(users), Text("#" * users, "blue"))
    table.add_row("being answered", str(now.running), Text("#" * now.running, "cyan"))
    table.add_row("in the queue", str(now.queue), Text("#" * now.queue, "red"))
    starting = ("... " * (now.replicas - now.ready), "yellow")
    table.add_row("replicas", str(now.replicas), Text.assemble(("### " * now.ready, "green"), starting))
    for scheduler, count in sorted(now.bound.items()):
        table.add_row(Text(f"bound by {scheduler}"), str(count), Text("#" * count, "magenta"))
    return Padding(table, (1, 3, 0, 3))
