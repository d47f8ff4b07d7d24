"""Reads Kubernetes' metrics APIs. The API server passes these requests on to an adapter."""

from typing import Any

from rheostat.api.selectors import LabelSelector
from rheostat.kube.resources import Collection
from rheostat.metrics.samples import FetchError
from rheostat.providers.interface import ProviderContext

_ADVICE = {
    403: "Rheostat's ServiceAccount may not read it",
    404: "either nothing serves that API, or it has no such metric",
    503: "its APIService is unavailable",
}


class AdapterError(FetchError):
    """Reports a failed request. The adapter's own message is left out, because it may quote fetched data."""

    def __init__(self, group: str, status: int) -> None:
        advice = _ADVICE.get(status, "see its adapter's log")
        super().__init__(f"{group} answered HTTP {status}; {advice}" if status else f"{group} did not answer")
        self.status = status


async def list_metrics(
    context: ProviderContext, collection: Collection, selector: LabelSelector | None
) -> list[Any]:
    """Returns the items of a collection in the source's namespace.

    The request bypasses the client's queue, where a hung adapter would hold up writes to /scale.
    """
    from rheostat.kube.client import ApiError  # The Kubernetes client is slow to import.

    path, labels = collection.path(context.namespace), str(selector or "")
    try:
        answer = await context.client.unqueued().get(
            path, {"labelSelector": labels} if labels else {}, timeout=context.policy.timeout + 1
        )
    except ApiError as error:
        raise AdapterError(path.split("/")[2], error.status) from None
    if not isinstance(answer, dict) or not isinstance(answer.get("items", 0), list | None):
        raise FetchError("the adapter's answer is not a list of metrics")
    return answer["items"] or []
