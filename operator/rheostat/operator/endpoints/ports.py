"""Which policy has which router port. Pure. What is stored in status always comes first."""

import math
import zlib
from collections.abc import Iterable, Mapping

from rheostat.kube.routers import PORTS

REUSE_AFTER = 600.0
"""Seconds for which a freed port stays unused, since some kube-proxy may still send traffic to it."""


class Ports:
    def __init__(self, ports: range = PORTS) -> None:
        self._range = ports
        self._held: dict[str, dict[str, int]] = {}
        self._holder: dict[int, str] = {}
        self._freed_at: dict[int, float] = {}

    def assign(
        self, uid: str, names: Iterable[str], stored: Mapping[str, int], now: float, *, leading: bool
    ) -> dict[str, int]:
        """The policy's ports from now on. Only the leader gives new ones, while any are left."""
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
            if leading and name not in held and (free := self._free(f"{uid}/{name}", now)):
                held[name], self._holder[free] = free, uid
        if held:
            self._held[uid] = held
        return {name: held[name] for name in names if name in held}

    def _free(self, seed: str, now: float) -> int | None:
        """Starts at a hashed place, so that a restart, which forgets what was freed, seldom reuses a port."""
        start, size = zlib.crc32(seed.encode()), len(self._range)
        for step in range(size):
            port = self._range[(start + step) % size]
            if port not in self._holder and now - self._freed_at.get(port, -math.inf) >= REUSE_AFTER:
                return port
        return None
