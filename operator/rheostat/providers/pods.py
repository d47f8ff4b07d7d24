"""The `pods` provider: a poll for each pod, so that one that hangs delays no other."""

import asyncio
import re

from rheostat.api.metric_source import PodsProvider
from rheostat.kube.pods import Pod
from rheostat.metrics.exposition import Page, Scanner
from rheostat.metrics.policy import CompiledSource
from rheostat.metrics.samples import Sample
from rheostat.metrics.series import NAME
from rheostat.metrics.targets import ScrapeTarget
from rheostat.providers.endpoint import Endpoint
from rheostat.providers.job import Job, Moment
from rheostat.providers.membership import members

_PLAIN = "text/plain;version=0.0.4,*/*;q=0.1"
_UTF8 = (
    "text/plain;version=1.0.0;escaping=allow-utf-8,"
    "text/plain;version=0.0.4;escaping=allow-utf-8;q=0.9,*/*;q=0.1"
)


class _Scraper:
    """Scrapes one pod at one address, until closed."""

    __slots__ = ("_endpoint", "_job", "_poll", "address")

    def __init__(self, job: Job, target: ScrapeTarget, address: tuple[str, int], endpoint: Endpoint) -> None:
        self.address = address
        self._job, self._endpoint = job, endpoint
        self._poll = job.start_polling((target,), self._fetch, self._read)

    def close(self) -> None:
        self._poll.close()
        self._endpoint.close()

    async def _fetch(self) -> Page:
        scanner = Scanner(self._job.policy.wanted)
        await self._endpoint.stream(self._job.keyring.access, scanner.feed, self._job.account)
        return scanner.finish()

    def _read(self, target: ScrapeTarget, page: Page, moment: Moment) -> Sample:
        return target.sampler.read_page(self._job.policy, page, *moment)


async def measure(job: Job, settings: PodsProvider) -> None:
    accept = _accept(job.policy)
    scrapers: dict[ScrapeTarget, _Scraper] = {}

    def changed(target: ScrapeTarget, pod: Pod | None) -> None:
        address = (pod.ip or "", pod.port(settings.port) or 0) if pod else None
        if target in scrapers and scrapers[target].address != address:
            scrapers.pop(target).close()
        if address is None or target in scrapers:
            return
        if not address[1]:
            job.fleet.fail(target, f"it has no port named {settings.port}")
            return
        endpoint = Endpoint(*address, settings.path, accept, secure=settings.scheme == "https", guard=None)
        scrapers[target] = _Scraper(job, target, address, endpoint)

    try:
        async with members(job, settings.selector, changed):
            await asyncio.Future()
    finally:
        for scraper in scrapers.values():
            scraper.close()


def _accept(policy: CompiledSource) -> str:
    """Exporters turn dots into underscores unless asked not to. Ask only if the source spells one out."""
    selectors = [
        *(each for metric in policy.metrics.values() for each in metric.selectors),
        *(each for name_set in policy.sets.values() for each in name_set.selectors),
    ]
    names = [
        *policy.wanted.uses,
        *(matcher.label for each in selectors for matcher in each.matchers),
        *(each.label for each in policy.sets.values()),
    ]
    return _PLAIN if all(re.fullmatch(NAME, name) for name in names) else _UTF8
