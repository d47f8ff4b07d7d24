"""Simulates how a model server behaves under load, with settings from its pod's annotations."""

import asyncio
import contextlib
import math
import re
import time
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, Self

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from rheostat.api.units import parse_duration

PREFIX = "sandbox.rheostat.dev/"
BLOCK_TOKENS = 64
_FIRST_TOKEN_BOUNDS = (0.01, 0.04, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 20.0, 80.0)


@dataclass(frozen=True)
class PodSettings:
    """Holds the settings of a simulated pod. docs/sandbox.md describes the annotation for each."""

    start_delay: float = 0.0
    run_for: float | None = None
    ready: bool = True
    model: str = "llama"
    adapters: tuple[str, ...] = ()
    slots: int = 4
    kv_tokens: int = 4096
    token_time: float = 0.02
    prefill_rate: float = math.inf
    cache_tokens: int = 1_000_000
    metrics: str | None = None
    metrics_delay: float = 0.0
    fail: str | None = None

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> Self:
        """Parses a pod's annotations, or raises a ValueError that names the invalid one."""
        values = {}
        for key, text in annotations.items():
            if not key.startswith(PREFIX):
                continue
            name = key.removeprefix(PREFIX)
            if name not in _READERS:
                raise ValueError(f"annotation {key} is unknown; the settings are {', '.join(_READERS)}")
            try:
                values[name.replace("-", "_")] = _READERS[name](text)
            except ValueError as error:
                raise ValueError(f"annotation {key}: {error}") from None
        return cls(**values)


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ValueError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f'{text!r} is neither "true" nor "false"')
    return text.lower() == "true"


def _failure(text: str) -> str:
    if text != "close" and not re.fullmatch("[45][0-9][0-9]", text):
        raise ValueError(f'{text!r} is neither a status from 400 to 599 nor "close"')
    return text


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


_READERS: dict[str, Callable[[str], Any]] = {
    "start-delay": parse_duration,
    "run-for": parse_duration,
    "ready": _boolean,
    "model": str,
    "adapters": _names,
    "slots": _count,
    "kv-tokens": _count,
    "token-time": parse_duration,
    "prefill-rate": _count,
    "cache-tokens": _count,
    "metrics": str,
    "fail": _failure,
    "metrics-delay": parse_duration,
}


class PrefixCache:
    """Keeps the most recently used whole blocks of prompts. Each block's key covers all that precedes it."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def read(self, model: str, prompt: str, capacity: int) -> int:
        """Returns how many tokens of the prompt were cached, and caches the others."""
        blocks, size, key = self._blocks, 4 * BLOCK_TOKENS, hash(model)
        keys = [key := hash((key, prompt[end - size : end])) for end in range(size, len(prompt) + 1, size)]
        hits = sum(1 for _ in takewhile(blocks.__contains__, keys))
        for key in reversed(keys):  # The end of a prompt is evicted first.
            blocks[key] = None
            blocks.move_to_end(key)
        while len(blocks) * BLOCK_TOKENS > capacity:
            blocks.popitem(last=False)
        return hits * BLOCK_TOKENS


class Engine:
    """Queues requests until a slot is free and the KV cache has room for the prompt and the whole answer.

    It then reads their prompts one at a time, except for what its prefix cache holds.
    """

    def __init__(self, settings: PodSettings) -> None:
        self.settings = settings
        self.finished = 0
        self.prompt_tokens = 0
        self.generated_tokens = 0
        self._hit_tokens = 0
        self._prefixes = PrefixCache()
        self._reading_until = 0.0
        self._first_tokens = [0] * (len(_FIRST_TOKEN_BOUNDS) + 1)
        self._first_token_seconds = 0.0
        self._waiting: OrderedDict[asyncio.Event, int] = OrderedDict()
        self._running: dict[asyncio.Event, int] = {}
        self._cached_tokens = 0
        self._configured_at = time.time()

    def configure(self, settings: PodSettings) -> None:
        self.settings = settings
        self._configured_at = time.time()
        self._admit()

    @contextlib.asynccontextmanager
    async def slot(self, tokens: int) -> AsyncIterator[None]:
        """Waits in the queue, and then holds a slot and `tokens` of the cache until the block ends."""
        admitted = asyncio.Event()
        self._waiting[admitted] = tokens
        try:
            self._admit()
            await admitted.wait()
            yield
        finally:
            self._waiting.pop(admitted, None)
            self._cached_tokens -= self._running.pop(admitted, 0)
            self._admit()

    async def prefill(self, model: str, prompt: str, tokens: int, arrived: float) -> int:
        """Takes the time to read a prompt, and returns how many of its tokens were cached."""
        settings, now = self.settings, time.monotonic()
        cached = self._prefixes.read(model, prompt, settings.cache_tokens)
        self.prompt_tokens += tokens
        self._hit_tokens += cached
        done = self._reading_until = max(self._reading_until, now) + (tokens - cached) / settings.prefill_rate
        if done > now:
            await asyncio.sleep(done - time.monotonic())
        first_token = done - arrived + settings.token_time
        self._first_tokens[bisect_left(_FIRST_TOKEN_BOUNDS, first_token)] += 1
        self._first_token_seconds += first_token
        return cached

    def collect(self) -> Iterator[Metric]:
        """Yields metrics with vLLM's names and labels, which makes the engine a Prometheus collector."""
        settings = self.settings
        labels = {"engine": "0", "model_name": settings.model}
        usage = min(1.0, self._cached_tokens / settings.kv_tokens)
        gauge, counter = GaugeMetricFamily, CounterMetricFamily

        def series(kind: Any, name: str, meaning: str, labels: dict[str, str], value: float) -> Any:
            family = kind(f"vllm:{name}", meaning, labels=list(labels))
            family.add_metric(list(labels.values()), value)
            return family

        yield series(gauge, "num_requests_running", "Requests being answered.", labels, len(self._running))
        yield series(gauge, "num_requests_waiting", "Requests in the queue.", labels, len(self._waiting))
        yield series(gauge, "kv_cache_usage_perc", "Share of the KV cache in use, 0 to 1.", labels, usage)
        yield series(counter, "prompt_tokens", "Tokens read.", labels, self.prompt_tokens)
        yield series(counter, "prefix_cache_queries", "Tokens looked up.", labels, self.prompt_tokens)
        yield series(counter, "prefix_cache_hits", "Tokens found in the cache.", labels, self._hit_tokens)
        size = {"engine": "0", "kv_cache_size_tokens": str(settings.cache_tokens)}
        yield series(gauge, "cache_config_info", "The size of the prefix cache.", size, 1)
        yield series(counter, "generation_tokens", "Tokens written.", labels, self.generated_tokens)
        ended = {**labels, "finished_reason": "length"}
        yield series(counter, "request_success", "Requests answered in full.", ended, self.finished)
        latency = HistogramMetricFamily(
            "vllm:time_to_first_token_seconds", "Time until the first token.", labels=list(labels)
        )
        buckets = zip([*map(str, _FIRST_TOKEN_BOUNDS), "+Inf"], accumulate(self._first_tokens), strict=True)
        latency.add_metric(list(labels.values()), list(buckets), self._first_token_seconds)
        yield latency
        if settings.adapters:
            adapters = {
                "max_lora": str(len(settings.adapters)),
                "running_lora_adapters": ",".join(settings.adapters),
                "waiting_lora_adapters": "",
            }
            yield series(gauge, "lora_requests_info", "Loaded adapters.", adapters, self._configured_at)

    def _admit(self) -> None:
        """Starts waiting requests in order of arrival. A request larger than the whole cache runs alone."""
        while self._waiting and len(self._running) < self.settings.slots:
            admitted, tokens = next(iter(self._waiting.items()))
            if self._running and self._cached_tokens + tokens > self.settings.kv_tokens:
                return
            self._running[admitted] = self._waiting.pop(admitted)
            self._cached_tokens += tokens
            admitted.set()
