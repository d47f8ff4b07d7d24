"""Reads and writes the agent's Lease, through which an agent talks to the rest of Rheostat.

The agent writes the state of its policies to one annotation, and the operator's leader sums those reports
into status. `rheostat restore` writes another annotation, which asks the agent to undo all its changes. That
request names the Lease's current holder, so it expires with the agent's pod and does not affect a reinstall.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from rheostat.agent.cache import NodeCache
from rheostat.agent.loop import TickLoop
from rheostat.api.agent_report import LEASE_LABEL, REPORT, RESTORE, AgentReport, identity, read_report
from rheostat.api.base import Json, Key
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.leases import LEADER_LEASE
from rheostat.kube.resources import LEASES, key_of
from rheostat.kube.waiting import Backoff, Trigger

log = logging.getLogger(__name__)

_ANNOTATION_LIMIT = 200_000


@dataclass(frozen=True)
class _LeaseContent:
    """Holds the fields of the Lease that the agent uses."""

    holder: str
    report: str
    restore: str


def _read(lease: Json) -> _LeaseContent:
    annotations = lease["metadata"].get("annotations", {})
    holder = lease.get("spec", {}).get("holderIdentity", "")
    return _LeaseContent(holder, annotations.get(REPORT, ""), annotations.get(RESTORE, ""))


class AgentLease:
    """Publishes the agent's report, and watches for a request to restore.

    The Lease is written only when the report changes. There is no heartbeat.
    """

    def __init__(self, client: Client, cache: NodeCache, loop: TickLoop) -> None:
        self.namespace = ""
        self._client = client
        self._cache = cache
        self._loop = loop
        self._holder = cache.own_uid or secrets.token_hex(16)
        self._name = identity(cache.name)
        self._trigger = Trigger()
        loop.ticks.subscribe(self._trigger, None)

    async def watch(self, namespace: str | None) -> None:
        """Starts to watch the Lease, and returns once it has been read or the first attempt has failed."""
        self.namespace = await self._find_namespace(namespace)
        fields = f"metadata.name={self._name}"
        watch = ListWatch(self._client, LEASES, namespaces=[self.namespace], fields=fields)
        self._leases = Informer(watch, _read)
        self._leases.listen(self._changed)
        await self._leases.start().synced_or_failed.wait()

    async def run(self, report: Callable[[], AgentReport]) -> None:
        """Writes the report after each tick that changed it. `watch` must have returned first."""
        namespace = self.namespace
        backoff = Backoff(first=1)
        while True:
            await self._trigger.wait()
            stored, text = self._leases.items.get(Key(namespace, self._name)), _encode_report(report())
            if stored is not None and (stored.holder, stored.report) == (self._holder, text):
                continue
            try:
                if stored is None:
                    await self._client.create(LEASES.path(namespace), self._lease(text))
                else:
                    await self._client.patch(LEASES.path(namespace, self._name), self._lease(text))
                backoff.reset()
            except ApiError as error:
                log.warning("cannot write the Lease %s/%s: %s", namespace, self._name, error)
            await asyncio.sleep(backoff.delay())

    def _changed(self, key: Key, old: _LeaseContent | None, new: _LeaseContent | None) -> None:
        """Follows the request to restore. It ignores deletion, as an uninstall deletes the Lease early."""
        if new is not None and self._loop.restoring != (restoring := new.restore == self._holder):
            log.info("asked to restore everything" if restoring else "no longer asked to restore")
            self._loop.restoring = restoring
            self._loop.trigger()

    async def _find_namespace(self, given: str | None) -> str:
        """Returns Rheostat's namespace. Outside a pod, the default is that of the operator's Lease."""
        query = {"fieldSelector": f"metadata.name={LEADER_LEASE}"}
        while not (given or self._cache.own_uid):
            try:
                found = await self._client.get(LEASES.path(), query)
                if found["items"]:
                    return str(found["items"][0]["metadata"]["namespace"])
                break
            except ApiError as error:
                if error.status == 403 and self._cache.pods.synced.is_set():
                    break
            await asyncio.sleep(1)
        return given or self._client.credentials.namespace

    def _lease(self, report: str) -> Json:
        """Returns the Lease to write. The agent's pod or else the Node owns it, for garbage collection."""
        pod = next((pod for pod in self._cache.pods.items.values() if pod.uid == self._cache.own_uid), None)
        owners = []
        if pod is not None:
            owners.append({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid})
        elif node := self._cache.node:
            owners.append({"apiVersion": "v1", "kind": "Node", "name": self._cache.name, "uid": node.uid})
        return {
            "metadata": {
                "name": self._name,
                "labels": {LEASE_LABEL: "true"},
                "annotations": {REPORT: report},
                "ownerReferences": owners,
            },
            "spec": {"holderIdentity": self._holder},
        }


def _encode_report(report: AgentReport) -> str:
    """Returns the report as JSON. Messages are left out if it might exceed the 256 KiB for annotations."""
    text = report.model_dump_json(exclude_defaults=True)
    if len(text.encode()) <= _ANNOTATION_LIMIT:
        return text
    return report.model_dump_json(exclude_defaults=True, exclude={"policies": {"__all__": {"message"}}})


async def restore_all(client: Client, namespace: str, timeout: float) -> tuple[list[str], list[str]]:
    """Asks every agent to restore its node, and waits until all have done so or the timeout has passed.

    Returns the nodes that are restored and the nodes that are not. Raises `ApiError` if the Leases cannot be
    read or written. It lists them repeatedly, so the user who runs it needs no right to watch.
    """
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
    """Asks the agents that have not been asked yet. Returns the restored nodes and the remaining ones."""
    done, waiting, patches = [], [], {}
    async for page in client.pages(LEASES.path(namespace), {"labelSelector": LEASE_LABEL}):
        for lease in page["items"]:
            metadata, report = lease["metadata"], read_report(lease)
            holder = _read(lease).holder
            asked = metadata.get("annotations", {}).get(RESTORE) == holder
            if not asked:
                patches[LEASES.path(*key_of(lease))] = {"metadata": {"annotations": {RESTORE: holder}}}
            if report is not None and asked and report.restored:
                done.append(report.node)
            else:
                waiting.append(report.node if report else metadata["name"])
    await asyncio.gather(*map(client.patch_if_found, patches, patches.values()))
    return done, waiting
