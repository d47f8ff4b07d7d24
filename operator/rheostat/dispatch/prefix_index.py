"""Remembers which prompts each pod has been sent, and so estimates what its prefix cache holds.

A prompt is cut into blocks, and each block's hash is seeded with the hash of the block before it. One hash
therefore stands for a whole prefix, and the index never holds any text. Each pod has a least-recently-used
set of hashes, of the size of its real cache. A prompt is added from its last block to its first, so the end
of a prompt is evicted before its beginning, as in the engines. A pod that has a block thus has all the blocks
before it, and a binary search finds the longest prefix.

Routers exchange these hashes, also during an upgrade. A change to how they are made loses cache hits then.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from rheostat.dispatch.backends import Backend
from rheostat.dispatch.prompts import CHARACTERS_PER_TOKEN, Prompt
from rheostat.dispatch.signals import Signal, Tell

DEFAULT_CACHE_TOKENS = 4_000_000
"""A pod's cache is taken to be this large if nothing says more. Too large a guess costs little, and too
small a one loses hits."""
MOST_BLOCKS = 8192
"""The rest of a prompt is not indexed, and counts as uncached."""
BLOCK_BYTES = 256
"""One block takes at most this much memory in the index."""

_SHORTEST, _LONGEST = 64, 2048
"""A block has a quarter of the characters before it, within these bounds. It also ends with its message."""


class Blocks(NamedTuple):
    """Holds a prompt's blocks, from the last to the first."""

    hashes: list[int]
    sizes: list[int]
    uncached: list[int]
    """Entry `n` is the number of characters that a pod must read if it lacks the last `n` blocks."""


def cut(prompt: Prompt) -> Blocks:
    """Cuts a prompt into blocks. Where a block ends depends only on what comes before that point."""
    hashes: list[int] = []
    sizes: list[int] = []
    chain = xxh3_64_intdigest(prompt.cache_key.encode(errors="surrogatepass"))
    size, read = _SHORTEST, 0
    for role, text in prompt.parts:
        if len(hashes) == MOST_BLOCKS:
            break
        chain, start = xxh3_64_intdigest(role.encode(errors="surrogatepass"), chain), 0
        while (block := text[start : start + size]) and len(hashes) < MOST_BLOCKS:
            chain = xxh3_64_intdigest(block.encode("utf-8", "surrogatepass"), chain)
            start += size
            read += (length := len(block))
            hashes.append(chain)
            sizes.append(length)
            if size < _LONGEST:
                size = min(max(read // 4, _SHORTEST), _LONGEST)
    sizes.reverse()
    unindexed = int(prompt.tokens * CHARACTERS_PER_TOKEN) - read
    return Blocks(hashes[::-1], sizes, list(accumulate(sizes, initial=unindexed)))


class _Cache:
    """Holds the size of each block that one pod probably has, by hash and with the least recent first."""

    __slots__ = ("blocks", "characters")

    def __init__(self) -> None:
        self.blocks: OrderedDict[int, int] = OrderedDict()
        self.characters = 0

    def evict(self) -> None:
        self.characters -= self.blocks.popitem(last=False)[1]


class PrefixIndex(Signal[Blocks]):
    """Gives `target.uncachedTokens` for the pods of one policy.

    It calls `keep` with the bytes that it would like to hold, and holds no more than the answer.
    """

    field = "uncachedTokens"
    may_miss_news = True

    def __init__(self, live: Mapping[str, Backend], tell: Tell, keep: Callable[[int], int]) -> None:
        super().__init__(live, tell)
        self.cache_tokens: int | None = None
        """This is the size of each pod's cache, if the policy states it."""
        self.size = 0
        """This counts the blocks of all pods."""
        self._keep = keep
        self._caches: dict[str, _Cache] = {}

    def prepare(self, prompt: Prompt) -> Blocks:
        return cut(prompt)

    def show(self, prepared: Blocks, backends: Iterable[Backend]) -> None:
        hashes, _, uncached = prepared
        caches, count = self._caches, len(hashes)
        lacking = count
        for backend in backends:
            if (cache := caches.get(backend.name)) is None:
                backend.view["uncachedTokens"] = uncached[count] / CHARACTERS_PER_TOKEN
                continue
            # Most pods have the same part of a prompt, so the answer of the pod before is tried first.
            blocks = cache.blocks
            if (lacking < count and hashes[lacking] not in blocks) or (
                lacking and hashes[lacking - 1] in blocks
            ):
                lacking = bisect_left(hashes, True, key=blocks.__contains__)
            backend.view["uncachedTokens"] = uncached[lacking] / CHARACTERS_PER_TOKEN

    def learn(self, prepared: Blocks, backend: Backend) -> None:
        if prepared.hashes:
            self._add(backend, prepared.hashes, prepared.sizes)
            self._tell(self.field, backend.name, prepared[:2])

    def hear(self, router: str, pod: str, news: Any) -> None:
        if backend := self._live.get(pod):
            self._add(backend, *news)

    def forget_pod(self, pod: str) -> None:
        if cache := self._caches.pop(pod, None):
            self.size -= len(cache.blocks)
            self._fit_memory()

    def forget_router(self, router: str) -> None:
        """Does nothing, because the pods still have what that router has sent them."""

    def _add(self, backend: Backend, hashes: list[int], sizes: list[int]) -> None:
        cache = self._caches.get(backend.name) or self._caches.setdefault(backend.name, _Cache())
        blocks, before = cache.blocks, len(cache.blocks)
        for block, size in zip(hashes, sizes, strict=True):
            if block in blocks:
                blocks.move_to_end(block)
            else:
                blocks[block] = size
                cache.characters += size
        limit = (self.cache_tokens or backend.cache_tokens or DEFAULT_CACHE_TOKENS) * CHARACTERS_PER_TOKEN
        while cache.characters > limit:
            cache.evict()
        self.size += len(blocks) - before
        self._fit_memory()

    def _fit_memory(self) -> None:
        """Evicts from the pods with the most blocks, until the index fits into the memory that it gets."""
        allowed = self._keep(self.size * BLOCK_BYTES) // BLOCK_BYTES
        while self.size > allowed:
            fullest = max(self._caches.values(), key=lambda cache: len(cache.blocks))
            count = min(self.size - allowed, len(fullest.blocks) - allowed // len(self._caches))
            for _ in range(count):
                fullest.evict()
            self.size -= count
