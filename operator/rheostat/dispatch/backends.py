"""Keeps the backends that work is sent to, their loads, and the affinity of keys to them.

A backend is a pod for a request, or a scheduler for a pod. CEL rules see it as `target`.

Affinity uses rendezvous hashing: processes that know the same backends send a key to the same one, with no
coordination. Processes of two releases run side by side during an upgrade, so the hash must never change.
"""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from rheostat import cel

_PRIME = 2**61 - 1
_LOAD_FACTOR = 1.25
_LOAD_SLACK = 2
"""Without this allowance, a key's second request would already spill over in an otherwise idle fleet."""

_FIELDS = {
    "name": "string",
    "labels": "map(string, string)",
    "load": "double",
    "metrics": "map(string, double)",
    "sets": "map(string, list(string))",
}
TARGET = cel.Struct("Target", _FIELDS)
SIGNALS = ("uncachedTokens", "pendingTokens")
SERVER = cel.Struct("Target", _FIELDS | dict.fromkeys(SIGNALS, "double"))
"""This is the type of `target` in a policy for requests."""


class Backend:
    """Holds the name, load and metrics of one place that work can be sent to.

    `view` is the value of `target` in CEL. It is kept up to date, so that a choice has nothing to build.
    Its values have exactly the types that `SERVER` declares, because the compiled rules do not test them.
    """

    __slots__ = ("address", "cache_tokens", "load", "name", "seed", "view")

    def __init__(self, name: str, labels: Mapping[str, str] | None = None, load: int = 0) -> None:
        self.name = name
        self.address = ""
        self.cache_tokens = 0
        """This is the size of a model server's prefix cache, once its metrics have given that."""
        self.load = load
        self.seed = digest(name)
        self.view: dict[str, Any] = {
            "name": name,
            "labels": labels or {},
            "load": float(load),
            "metrics": {},
            "sets": {},
            "uncachedTokens": 0.0,
            "pendingTokens": 0.0,
        }

    def measure(self, metrics: Mapping[str, float], sets: Mapping[str, Sequence[str]]) -> None:
        """Replaces the backend's metrics and sets. The caller leaves out any that are unknown or stale."""
        self.view["metrics"] = {name: float(value) for name, value in metrics.items()}
        self.view["sets"] = {name: list(members) for name, members in sets.items()}


class BackendPool:
    """Keeps backends by name. One that leaves with work in flight keeps its load, in case it comes back."""

    def __init__(self) -> None:
        self._known: dict[str, Backend] = {}
        self.live: dict[str, Backend] = {}
        self.revision = 0
        """This changes whenever a backend joins, leaves or is relabelled."""

    def join(self, name: str, labels: Mapping[str, str], address: str = "") -> Backend:
        """Makes a backend live, or updates its labels and address."""
        if name not in self._known:
            self._known[name] = Backend(name)
        backend = self.live[name] = self._known[name]
        backend.view["labels"], backend.address = labels, address
        self.revision += 1
        return backend

    def leave(self, name: str) -> None:
        if backend := self.live.pop(name, None):
            self.revision += 1
            backend.measure({}, {})
            self.add_load(backend, 0)

    def load(self, name: str) -> int:
        return self._known[name].load if name in self._known else 0

    def add_load(self, backend: Backend, amount: int) -> None:
        """Changes the load of a backend of this pool.

        There must be no `await` between `choose` and this call, or a whole burst goes to one backend.
        """
        backend.load += amount
        backend.view["load"] = float(backend.load)
        if not backend.load and backend.name not in self.live:
            del self._known[backend.name]


def digest(text: str) -> int:
    """Returns a hash of the text that is the same in every process and is never zero."""
    hashed = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(hashed) % (_PRIME - 1) + 1


def unit_hash(text: str) -> float:
    """Returns `digest` as a number above 0 and at most 1."""
    return digest(text) / _PRIME


def preferred_backend(key: str, backends: Sequence[Backend]) -> Backend:
    """Returns the backend that a key hashes to. Removing a backend moves only the keys that it had."""
    point = digest(key)
    weights = [backend.seed * point % _PRIME for backend in backends]
    return backends[weights.index(max(weights))]


def within_load_bound(backends: Sequence[Backend]) -> list[Backend]:
    """Returns the backends whose load is not far above the mean, so that a hot key spills over to others.

    The result always includes the least loaded backend.
    """
    bound = _LOAD_FACTOR * sum([backend.load for backend in backends]) / len(backends) + _LOAD_SLACK
    return [backend for backend in backends if backend.load <= bound]
