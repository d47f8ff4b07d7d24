"""The loop of the providers that make one request for each metric."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace

from rheostat.metrics.exposition import SERIES_LIMIT
from rheostat.metrics.sampler import SeriesByMetric
from rheostat.metrics.samples import Sample
from rheostat.metrics.series import Labels, Series
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.job import Job, Moment

Query = Callable[[], Awaitable[Series | str]]
"""Returns the series, or why this metric alone is unknown. Raises FetchError if the server is at fault."""

TOO_MANY = f"the answer has more than the limit of {SERIES_LIMIT:,} series; ask for fewer, or for their sum"
_INCOMPLETE = "the server warns that its answer may be incomplete; run the query there to see why"
_AT_ONCE = 8


class Incomplete(Series):
    """The series of an answer that admits to leaving some out."""


async def poll_each(job: Job, queries: Mapping[str, Query]) -> None:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(query: Query) -> Series | str:
        async with turns:
            return await query()

    async def fetch() -> SeriesByMetric:
        found = {}
        answers = await asyncio.gather(*map(ask, queries.values()), return_exceptions=True)
        for name, answer in zip(queries, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            found[name] = answer
        return found

    def read(target: ScrapeTarget, found: SeriesByMetric, moment: Moment) -> Sample:
        sample = target.sampler.read(job.policy, found, *moment)
        whole = not any(isinstance(each, Incomplete) for each in found.values())
        return sample if whole else replace(sample, incomplete=_INCOMPLETE)

    await job.poll(job.sole_target(), fetch, read)


def numbered(items: Iterable[tuple[Mapping[str, str], float]]) -> Series:
    """Some servers give several values with the same labels, or with none. Each of them counts."""
    seen: Counter[Labels] = Counter()
    series: Series = {}
    for by_name, value in items:
        labels = tuple(sorted(by_name.items()))
        seen[labels] += 1
        series[(*labels, ("#", str(seen[labels])))] = value
    return series
