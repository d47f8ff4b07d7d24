"""Keeps which policy has which router port.

Shard 0 owns the range. It offers each other shard a few free ports at a time, in the layout, and those shards
give out no others. An offer ends when the port shows up in a policy's status.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from rheostat.kube.routers import PORTS

REUSE_AFTER = 600.0
"""A freed port stays unused for this many seconds, because some kube-proxy may still send traffic to it."""
OFFERED = 64

Offers = Mapping[int, Sequence[int]]
"""This maps each shard but the first to the ports that it may give out."""


class PortAllocator:
    """Assigns router ports to policies. A port that a policy's status has stored always comes first."""

    def __init__(self, ports: range = PORTS, shard: int = 0, offers: Callable[[], Offers] = dict) -> None:
        self._range = ports
        self._shard = shard
        self._offers = offers
        self._offering: Offers = {}
        """These are shard 0's latest offers, which may be stored without its knowing."""
        self._held: dict[str, dict[str, int]] = {}
        self._holder: dict[int, str] = {}
        self._freed_at: dict[int, float] = {}

    @property
    def awaits_offer(self) -> bool:
        """This is true if a lack of ports ends with shard 0's next offer."""
        return bool(self._shard and self._offers().get(self._shard, True))

    def assign(
        self, uid: str, names: Iterable[str], stored: Mapping[str, int], now: float, *, leading: bool
    ) -> dict[str, int]:
        """Returns the policy's ports from now on. Only the leader assigns new ones, while any are left."""
        before = self._held.pop(uid, {})
        for port in before.values():
            del self._holder[port]
        held: dict[str, int] = {}
        names = list(names)
        for source in (stored, before if leading else {}):
            for name in names:
                if (
                    name not in held
                    and source.get(name, 0) in self._range
                    and source[name] not in self._holder
                ):
                    held[name], self._holder[source[name]] = source[name], uid
        self._freed_at.update((port, now) for port in before.values() if port not in self._holder)
        for name in names:
            if leading and name not in held and (free := next(self._free(f"{uid}/{name}", now), None)):
                held[name], self._holder[free] = free, uid
        if held:
            self._held[uid] = held
        return {name: held[name] for name in names if name in held}

    def offer(self, stored: Offers, shards: Iterable[int], now: float) -> dict[int, tuple[int, ...]]:
        """Returns the next offers: the stored ones less the ports that have been used, and new ones."""
        offers = {}
        self._offering = {}
        free = self._free(str(now), now)
        for shard in shards:
            kept = [port for port in stored.get(shard, ()) if self._is_free(port, now)]
            offers[shard] = (*kept, *islice(free, OFFERED - len(kept)))
        self._offering = offers
        return offers

    def _free(self, seed: str, now: float) -> Iterator[int]:
        """Yields free ports. A restart forgets the freed ports, so the search starts at a hashed place."""
        offers = self._offers()
        if self._shard:
            yield from (port for port in offers.get(self._shard, ()) if self._is_free(port, now))
            return
        offered = {port for ports in (*offers.values(), *self._offering.values()) for port in ports}
        start, size = zlib.crc32(seed.encode()), len(self._range)
        for step in range(size):
            port = self._range[(start + step) % size]
            if port not in offered and self._is_free(port, now):
                yield port

    def _is_free(self, port: int, now: float) -> bool:
        return port not in self._holder and now - self._freed_at.get(port, -math.inf) >= REUSE_AFTER
