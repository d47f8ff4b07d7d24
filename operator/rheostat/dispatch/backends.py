"""The things that work is sent to, and how much each has been given."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from rheostat import cel

_PRIME = 2**61 - 1
_LOAD_FACTOR = 1.25
_LOAD_SLACK = 2
"""Without it, a key's second request would already move on from an otherwise idle fleet."""

TARGET = cel.Struct(
    "Target",
    {
        "name": "string",
        "labels": "map(string, string)",
        "load": "double",
        "metrics": "map(string, double)",
        "sets": "map(string, list(string))",
    },
)


class Backend:
    """`view` is `target` as CEL sees it. It is kept current, so that a choice has nothing to build."""

    __slots__ = ("address", "load", "name", "seed", "view")

    def __init__(self, name: str, labels: Mapping[str, str] | None = None, load: int = 0) -> None:
        self.name = name
        self.address = ""
        self.load = load
        self.seed = digest(name)
        self.view: dict[str, Any] = {
            "name": name,
            "labels": labels or {},
            "load": float(load),
            "metrics": {},
            "sets": {},
        }

    def measure(self, metrics: Mapping[str, float], sets: Mapping[str, Sequence[str]]) -> None:
        """Replaces what is known. Leave out whatever is unknown or stale."""
        self.view["metrics"] = dict(metrics)
        self.view["sets"] = {name: list(members) for name, members in sets.items()}


class Reservation:
    """One unit of a backend's load, until it is released. Releasing twice is harmless."""

    __slots__ = ("_backend", "_pool")

    def __init__(self, pool: "BackendPool", backend: Backend) -> None:
        self._pool: BackendPool | None = pool
        self._backend = backend

    def release(self) -> None:
        if self._pool is not None:
            self._pool._add(self._backend, -1)
            self._pool = None


class BackendPool:
    """Targets by name. One that leaves with work in flight keeps its load, in case it comes back."""

    def __init__(self) -> None:
        self._known: dict[str, Backend] = {}
        self.live: dict[str, Backend] = {}

    def join(self, name: str, labels: Mapping[str, str], address: str = "") -> Backend:
        """Makes a backend live, or updates its labels."""
        backend = self.live[name] = self._named(name)
        backend.view["labels"], backend.address = labels, address
        return backend

    def leave(self, name: str) -> None:
        if backend := self.live.pop(name, None):
            backend.measure({}, {})
            self._add(backend, 0)

    def reserve(self, name: str) -> Reservation:
        """Call it in the same step as `choose`, with no `await` between, or a burst lands on one backend."""
        backend = self._named(name)
        self._add(backend, 1)
        return Reservation(self, backend)

    def load(self, name: str) -> int:
        return self._known[name].load if name in self._known else 0

    def _named(self, name: str) -> Backend:
        if name not in self._known:
            self._known[name] = Backend(name)
        return self._known[name]

    def _add(self, backend: Backend, amount: int) -> None:
        backend.load += amount
        backend.view["load"] = float(backend.load)
        if not backend.load and backend.name not in self.live:
            del self._known[backend.name]


def digest(text: str) -> int:
    hashed = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(hashed) % (_PRIME - 1) + 1


def preferred_backend(key: str, backends: Sequence[Backend]) -> Backend:
    """Removing a backend moves only the keys that it had."""
    point = digest(key)
    weights = [backend.seed * point % _PRIME for backend in backends]
    return backends[weights.index(max(weights))]


def within_load_bound(backends: Sequence[Backend]) -> list[Backend]:
    """Those not far above the mean load, which the least loaded never is. A hot key spills past the rest."""
    bound = _LOAD_FACTOR * sum([backend.load for backend in backends]) / len(backends) + _LOAD_SLACK
    return [backend for backend in backends if backend.load <= bound]
