"""Requests to the metrics APIs, which the API server passes on to an adapter."""

from typing import Any

from rheostat.kube.client import ApiError
from rheostat.metrics.samples import FetchError
from rheostat.providers.job import Job

_ADVICE = {
    403: "Rheostat's ServiceAccount may not read it",
    404: "either nothing serves that API, or it has no such metric",
    503: "its APIService is unavailable",
}


class AdapterError(FetchError):
    """The adapter's own message is left out: it may quote what the adapter fetched."""

    def __init__(self, group: str, status: int) -> None:
        advice = _ADVICE.get(status, "see its adapter's log")
        super().__init__(f"{group} answered HTTP {status}; {advice}" if status else f"{group} did not answer")
        self.status = status


async def list_items(job: Job, path: str, selector: str) -> list[Any]:
    """Outside the client's queue, where a hung adapter would hold up writes to /scale."""
    try:
        answer = await job.surroundings.client.unqueued().get(
            path, {"labelSelector": selector} if selector else {}, timeout=job.policy.spec.timeout + 1
        )
    except ApiError as error:
        raise AdapterError(path.split("/")[2], error.status) from None
    if not isinstance(answer, dict) or not isinstance(answer.get("items", 0), list | None):
        raise FetchError("the adapter's answer is not a list of metrics")
    return answer["items"] or []
