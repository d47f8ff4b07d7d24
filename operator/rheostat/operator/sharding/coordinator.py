"""Works out the layout that the leader of shard 0 writes with each renewal of its Lease."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from rheostat.api.base import Json, Key
from rheostat.kube.client import Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.layout import LABEL, MOST_PLACED, NOBODY, Division, Layout, hashed, lease_name
from rheostat.kube.leases import LAYOUT_ANNOTATION, Heartbeat, Lease, Liveness
from rheostat.kube.resources import LEASES, NAMESPACES
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.runtime.clock import Clock
from rheostat.runtime.events import Events, Subject

log = logging.getLogger(__name__)


class Settings(NamedTuple):
    """Holds the number of shards, and those of them that take only labelled namespaces."""

    shards: int = 1
    reserved: Collection[int] = ()

    @property
    def division(self) -> Division:
        shared = tuple(shard for shard in range(self.shards) if shard not in self.reserved)
        return Division(shards=self.shards, shared=shared)


def place(
    division: Division, labels: Mapping[str, str], first: Collection[str]
) -> tuple[Division, list[str]]:
    """Returns the division with the labelled namespaces placed, and the namespaces whose label is ignored.

    The namespaces in `first` go to shard 0 unless they have a label. Those that were placed before come
    first when the limit is reached, so that a new label never displaces one.
    """
    by_text = {str(shard): shard for shard in range(division.shards)}
    wanted = dict.fromkeys(first, 0) | {
        name: by_text[text] for name, text in labels.items() if text in by_text
    }
    moved = [name for name, shard in wanted.items() if shard != hashed(name, division.shared)]
    moved.sort(key=lambda name: (name not in division.placed, name))
    ignored = [name for name, text in labels.items() if text not in by_text] + moved[MOST_PLACED:]
    placed = {name: wanted[name] for name in sorted(moved[:MOST_PLACED])}
    return division.model_copy(update={"placed": placed}), ignored


class Coordinator:
    """Moves the stored layout towards the one that the settings and the namespaces' labels ask for."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        home: str,
        ports: PortAllocator,
        events: Events,
        needed_here: Callable[[], Collection[str]],
        clock: Clock,
    ) -> None:
        self.labels = Informer(
            ListWatch(client, NAMESPACES, labels=LABEL),
            lambda body: (body["metadata"]["labels"][LABEL], body["metadata"]["uid"]),
        )
        self.leases = Informer(ListWatch(client, LEASES, namespaces=[home], labels=LABEL), Lease.read)
        self.leases.listen(self._lease_changed)
        self._settings = settings
        self._ports = ports
        self._events = events
        self._needed_here = needed_here
        self._clock = clock
        self._heartbeats: dict[str, Heartbeat] = {}
        self._layout: Layout | None = None
        self._moving_since = 0.0
        self._longest_duration = 0
        self._ignored: set[tuple[str, str]] = set()
        self._absent: list[int] = []

    async def start(self) -> None:
        """Fills the caches. A single shard needs none."""
        if self._settings.shards > 1:
            for informer in (self.labels.start(), self.leases.start()):
                await informer.synced_or_failed.wait()

    def observe(self, lease: Json | None, _: float) -> None:
        """Takes each reading of the Lease. A move is timed from when it is known to be stored."""
        if lease is None:
            return
        try:
            layout = Layout.read(lease)
        except ValueError:
            layout = Layout(division=NOBODY)
        before, self._layout = self._layout, layout
        if before is None or (before.division, before.previous) != (layout.division, layout.previous):
            self._moving_since = self._clock.uptime()
        # Shards time their reading by the duration in it, which an earlier leader may have set higher.
        self._longest_duration = max(self._longest_duration, Lease.read(lease).duration)

    def annotations(self, spec: Json) -> dict[str, str | None]:
        """Returns the annotations for a write of the Lease with this spec."""
        layout = self._next()
        shards = range(1, max(layout.division.shards, layout.previous.shards if layout.previous else 0))
        ports = self._ports.offer(layout.ports, shards, self._clock.monotonic())
        layout = layout.model_copy(update={"ports": ports})
        return {LAYOUT_ANNOTATION: layout.annotation(spec["leaseTransitions"])}

    def _next(self) -> Layout:
        layout = self._layout
        if layout is None:  # No shard can have written yet, so nothing has to wait.
            return Layout(division=self._with_labels(self._settings.division))
        if layout.previous is not None:
            is_over = self._clock.uptime() - self._moving_since >= self._longest_duration
            return layout.model_copy(update={"previous": None}) if is_over else layout
        current = layout.division
        wanted = self._settings.division.model_copy(update={"placed": current.placed})
        wanted = self._with_labels(wanted if self._are_all_running(current) else current)
        if wanted == current:
            return layout
        log.info("moving namespaces: %d shards, and %d namespaces placed", wanted.shards, len(wanted.placed))
        return Layout(division=wanted, previous=current, ports=layout.ports)

    def _are_all_running(self, current: Division) -> bool:
        """Returns whether every shard that is to be added has a leader, so that no namespace is stranded."""
        now = self._clock.monotonic()
        added = range(current.shards or self._settings.shards, self._settings.shards)
        unknown = Heartbeat(None, now)
        absent = [
            shard
            for shard in added
            if self._heartbeats.get(lease_name(shard), unknown).state(now) is not Liveness.LIVE
        ]
        if absent and absent != self._absent:
            log.info("keeping %d shards until these have a leader: %s", current.shards, absent)
        self._absent = absent
        return not absent

    def _with_labels(self, division: Division) -> Division:
        if self._settings.shards == 1:
            return Division()
        if not self.labels.synced.is_set():  # A label that cannot be read has not been removed.
            kept = {name: shard for name, shard in division.placed.items() if shard < division.shards}
            return division.model_copy(update={"placed": kept})
        labels = {key.name: text for key, (text, _) in self.labels.items.items()}
        division, ignored = place(division, labels, self._needed_here())
        if division.shards == self._settings.shards:
            self._report({(name, labels[name]) for name in ignored if name in labels})
        return division

    def _report(self, ignored: set[tuple[str, str]]) -> None:
        rule = f"it must be a number below {self._settings.shards}, on at most {MOST_PLACED} namespaces"
        for name, text in ignored - self._ignored:
            message = f"the label {LABEL}={text} of namespace {name} is ignored: {rule}"
            log.warning("%s", message)
            subject = Subject("v1", "Namespace", Key(name, name), self.labels.items[Key("", name)][1])
            self._events.post(subject, "ShardIgnored", message, warning=True)
        self._ignored = ignored

    def _lease_changed(self, key: Key, _: Lease | None, new: Lease | None) -> None:
        now = self._clock.monotonic()
        before = self._heartbeats.pop(key.name, Heartbeat(None, now))
        if new is not None:
            self._heartbeats[key.name] = before.after(new, now)
