"""The `http` provider: CEL over a JSON body."""

import contextlib

from yarl import URL

from rheostat.api.metric_source import HttpProvider
from rheostat.providers.endpoint import Endpoint
from rheostat.providers.job import Job


async def measure(job: Job, settings: HttpProvider) -> None:
    with contextlib.closing(Endpoint.of_json(URL(settings.url), job.surroundings.guard)) as endpoint:
        await job.poll(
            job.sole_target(),
            lambda: endpoint.read(job.keyring.access, job.account),
            lambda target, body, moment: target.sampler.read_json(job.policy, body, *moment),
        )
