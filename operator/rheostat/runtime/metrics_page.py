"""Renders a process's own /metrics without holding up its other work."""

import asyncio
import copy
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

_LARGE = 500
_PAUSE = 0.002
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


@dataclass(frozen=True)
class _Family(Collector):
    """Lets one metric family be rendered by itself."""

    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


async def serve_metrics(registry: Collector, _: web.Request) -> web.Response:
    """Answers a scrape. Other work runs between large families, so a collector must not yield in a loop."""
    parts: list[bytes] = []
    label_texts: dict[tuple[str, ...], str] = {}
    for family in registry.collect():
        if len(family.samples) > _LARGE and family.type in ("gauge", "counter"):
            parts.append(_render_large(family, label_texts))
        else:
            parts.append(generate_latest(_Family(family)))
        if len(family.samples) > _LARGE:
            await asyncio.sleep(_PAUSE)
    return web.Response(
        body=b"".join(parts), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


def _render_large(family: Metric, label_texts: dict[tuple[str, ...], str]) -> bytes:
    """Renders a family that has a series for each policy.

    The library checks and escapes every name of every sample anew, which took a tenth of a busy operator's
    CPU. Here, each policy's labels are rendered once for all families.
    """
    heading, lines = copy.copy(family), []
    heading.samples = []
    for sample in family.samples:
        labels = sample.labels
        if (text := label_texts.get(key := (*labels, *labels.values()))) is None:
            pairs = [f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(labels.items())]
            text = label_texts[key] = ",".join(pairs)
        lines.append(f"{sample.name}{{{text}}} {float(sample.value)}\n")
    return generate_latest(_Family(heading)) + "".join(lines).encode()
