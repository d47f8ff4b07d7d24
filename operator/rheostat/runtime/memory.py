"""Keeps the memory of a process that runs for months close to what it needs."""

import asyncio
import ctypes
import gc
import math

from rheostat.runtime.clock import Clock

_YOUNG_EVERY = 2.0
_GROWTH = 5000
"""Young objects are collected only once their number has grown by this much."""
_ALL_EVERY = 30.0


def tune() -> None:
    gc.freeze()  # Imported objects are never freed, so the collector can skip them.
    gc.set_threshold(50_000)  # Samples that only replace each other then cause no collection.


async def keep_collecting(clock: Clock) -> None:
    """Collects garbage on a timer, and returns freed memory to the system.

    Python collects only after enough new objects, so a stopped policy's cycles could stay for days. Each of
    kopf's events leaves a cycle too. Those are collected early, because the heap never shrinks below its
    peak. glibc keeps freed pages, such as those of TLS buffers, until it is told to trim them. Full
    collections are spaced so that they take at most a thousandth of the time.
    """
    trim, took = getattr(ctypes.CDLL(None), "malloc_trim", None), 0.0
    while True:
        for _ in range(math.ceil(max(_ALL_EVERY, 1000 * took) / _YOUNG_EVERY)):
            await asyncio.sleep(_YOUNG_EVERY)
            if gc.get_count()[0] > _GROWTH:
                gc.collect(0)
        began = clock.cpu()
        gc.collect()
        if trim is not None:
            trim(ctypes.c_size_t(0))
        took = clock.cpu() - began
