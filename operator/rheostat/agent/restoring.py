"""Asks every agent to put its node back as it found it, and waits until all have."""

import asyncio

from rheostat.api.agent_report import LEASE_LABEL, RESTORE, read_report
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import LEASES


async def restore_all(client: Client, namespace: str, timeout: float) -> tuple[list[str], list[str]]:
    """Returns the nodes that are restored, and those that are not. Raises `ApiError` if it cannot tell."""
    now = asyncio.get_running_loop().time
    deadline = now() + timeout
    while True:
        try:
            done, waiting = await _ask(client, namespace)
            if not waiting or now() > deadline:
                return done, waiting
        except ApiError as error:
            if error.status in (401, 403) or now() > deadline:
                raise
        await asyncio.sleep(0.5)


async def _ask(client: Client, namespace: str) -> tuple[list[str], list[str]]:
    """The request names the Lease's holder, so it lapses with that pod and a reinstall starts afresh."""
    done, waiting, requests = [], [], []
    async for page in client.pages(LEASES.path(namespace), {"labelSelector": LEASE_LABEL}):
        for lease in page["items"]:
            metadata, report = lease["metadata"], read_report(lease)
            holder = lease.get("spec", {}).get("holderIdentity", "")
            asked = metadata.get("annotations", {}).get(RESTORE) == holder
            if not asked:
                requests.append((LEASES.path(namespace, metadata["name"]), holder))
            if report is not None and asked and report.restored:
                done.append(report.node)
            else:
                waiting.append(report.node if report else metadata["name"])
    await asyncio.gather(*(_request(client, path, holder) for path, holder in requests))
    return done, waiting


async def _request(client: Client, path: str, holder: str) -> None:
    try:
        await client.patch(path, {"metadata": {"annotations": {RESTORE: holder}}})
    except ApiError as error:
        if not error.not_found:
            raise
