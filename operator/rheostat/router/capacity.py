"""Keeps one account of the memory and the file descriptors that the router's traffic holds.

Everything that a caller or a pod can make the router keep is taken from a policy's `Share` first: its
connections, headers and bodies, and the bytes that wait in the kernel, which count against a container's
memory limit too.

No share has a fixed size, because a router does not know how many of its policies will be busy. A policy may
hold as much as is still free, and a namespace twice as much. One policy alone therefore gets a half and one
namespace two thirds, and some always remains for the next. Network switches divide their buffers in the same
way, with what they call a dynamic threshold.

Large things, such as a big body, see a quarter of the memory as already taken. That quarter is left for
connections, for small requests, and for the namespaces that hold little. If something small still does not
fit, the policy's connections that have been idle or unread the longest are closed for it.

A prefix index stays full for good, so all indexes together get at most a quarter of the memory. They divide
it by the same rule.
"""

from collections import OrderedDict
from typing import Protocol
from weakref import WeakValueDictionary

from rheostat.runtime.clock import Clock

MIB = 2**20
SMALL = 128 * 1024
"""A claim of up to this many bytes may use the memory that is kept from large ones."""

_OWN_MEMORY = 128 * MIB
"""The router needs this much with no traffic. Traffic gets half of the rest, and the other half is left for
the cache of pods and for what the allocator wastes."""
_LEAST_MEMORY = 16 * MIB
_LITTLE = 8
"""A namespace holds little while this many times as much is free."""
_SPARE_AFTER = 1.0
"""A connection must have been idle or unread for this many seconds before it is closed for another."""


class Evictable(Protocol):
    """Describes a connection that can be closed to make room."""

    def evict(self) -> None:
        """Closes the connection, and gives back what it holds before it returns."""


class _Usage:
    """Counts what one namespace holds."""

    __slots__ = ("__weakref__", "files", "indexes", "large", "memory")

    def __init__(self) -> None:
        self.memory = self.files = self.indexes = 0
        self.large = 0
        """This much of the memory is in large claims."""


class Capacity:
    """Holds what the traffic of all policies may use, which follows from the process's own limits."""

    def __init__(self, memory_limit: int, file_limit: int, clock: Clock) -> None:
        self.memory = self.free_memory = max((memory_limit - _OWN_MEMORY) // 2, _LEAST_MEMORY)
        self.free_for_indexes = self.memory // 4
        self.other_files = file_limit // 8
        """These are left for scrapes, the API server, the listening ports and gRPC."""
        self.files = self.free_files = file_limit - self.other_files
        self.clock = clock
        self._namespaces: WeakValueDictionary[str, _Usage] = WeakValueDictionary()

    def share(self, namespace: str) -> "Share":
        """Opens the share of one policy."""
        return Share(self, self._namespaces.setdefault(namespace, _Usage()))


class Share:
    """Counts what one policy holds, and decides whether it may have more."""

    __slots__ = ("_namespace", "_spare", "capacity", "files", "index", "memory")

    def __init__(self, capacity: Capacity, namespace: _Usage) -> None:
        self.capacity = capacity
        self.memory = self.files = self.index = 0
        self._namespace = namespace
        self._spare: OrderedDict[Evictable, float] = OrderedDict()

    def take(self, memory: int, files: int = 0, *, optional: bool = False, urgent: bool = False) -> bool:
        """Takes bytes and file descriptors, and returns whether there was room.

        Something `optional` counts as large, and no connection is closed for it. Something `urgent` belongs
        to a transfer that has begun, and can no longer be refused. It may use all of the namespace's room.
        """
        capacity, namespace = self.capacity, self._namespace
        while True:
            free = capacity.free_memory - memory
            if optional and namespace.memory + memory > free // _LITTLE:
                free -= capacity.memory // 4
            fits = (urgent or self.memory + memory <= free) and namespace.memory + memory <= 2 * free
            # A namespace's large claims do not keep its own small requests out.
            if fits or (
                not (optional or urgent) and namespace.memory - namespace.large + memory <= free // _LITTLE
            ):
                free = capacity.free_files - files
                if not files or (self.files + files <= free and namespace.files + files <= 2 * free):
                    self.give_back(-memory, -files)
                    return True
            if optional or not self._evict():
                return False

    def give_back(self, memory: int, files: int = 0) -> None:
        capacity, namespace = self.capacity, self._namespace
        self.memory -= memory
        namespace.memory -= memory
        capacity.free_memory += memory
        if files:
            self.files -= files
            namespace.files -= files
            capacity.free_files += files

    def keep_index(self, wanted: int) -> int:
        """Sets the memory of the policy's prefix index to as much of `wanted` as it may have. Returns it."""
        capacity, namespace, held = self.capacity, self._namespace, self.index
        free, others = capacity.free_for_indexes + held, namespace.indexes - held
        unused = max(capacity.free_memory - capacity.memory // 4, 0)
        self.index = max(min(wanted, free // 2, (2 * free - others) // 3, held + unused // 2), 0)
        more = self.index - held
        capacity.free_for_indexes -= more
        namespace.indexes += more
        self.give_back(-more)
        self.count_large(more)
        return self.index

    def count_large(self, more: int) -> None:
        self._namespace.large += more

    def mark_spare(self, connection: Evictable) -> None:
        """Notes that a connection is idle, or that its peer does not read, from now on."""
        self._spare.setdefault(connection, self.capacity.clock.monotonic())

    def mark_busy(self, connection: Evictable) -> None:
        self._spare.pop(connection, None)

    def describe(self) -> str:
        capacity = self.capacity
        return (
            f"Its traffic holds {self.memory / MIB:.1f} MiB and {self.files} file descriptors. "
            f"The router has {capacity.free_memory / MIB:.0f} of {capacity.memory / MIB:.0f} MiB left, "
            f"and {capacity.free_files} of {capacity.files} file descriptors."
        )

    def _evict(self) -> bool:
        for connection, since in self._spare.items():
            if self.capacity.clock.monotonic() - since < _SPARE_AFTER:
                break
            del self._spare[connection]
            connection.evict()
            return True
        return False


class Claim:
    """Holds memory of a share for one thing whose size changes. As a context manager, it ends at zero."""

    __slots__ = ("_share", "size")

    def __init__(self, share: Share) -> None:
        self.size = 0
        self._share = share

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int, *, urgent: bool = False) -> bool:
        """Returns whether the claim has this size now. A large claim is optional unless it is `urgent`."""
        more = size - self.size
        if more < 0:
            self._share.give_back(-more)
        elif more and not self._share.take(more, optional=size > SMALL and not urgent, urgent=urgent):
            return False
        before, self.size = self.size, self.size + more
        if before > SMALL or self.size > SMALL:
            self._share.count_large(self.size * (self.size > SMALL) - before * (before > SMALL))
        return True
