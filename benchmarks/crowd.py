"""What the scaling benchmarks share: many objects at once, the moment of each write, and a process's use."""

import asyncio
import contextlib
import os
import re
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import Collection
from tests.support.waiting import eventually_async

DEPLOYMENTS = Collection("apps/v1", "deployments")
PATIENCE = 900


@contextlib.asynccontextmanager
async def connected(cluster):
    async with Client(await Credentials.load(str(cluster.kubeconfig))) as client:
        yield client


async def create_all(client, namespace, bodies):
    """A body's status is written too, since creating drops it."""

    async def create(body):
        path = namespace.path(body["kind"])
        await client.request("POST", path, body=body, timeout=PATIENCE)
        if "status" in body:
            await client.patch(f"{path}/{body['metadata']['name']}/status", {"status": body["status"]})

    await asyncio.gather(*map(create, bodies))


@contextlib.asynccontextmanager
async def watching_counts(client, namespace):
    """Gives, for each Deployment's name and count, when it was last seen to be set to that."""
    seen = {}
    informer = Informer(
        ListWatch(client, DEPLOYMENTS, namespaces=[namespace.name]), lambda body: body["spec"]["replicas"]
    )
    informer.listen(lambda key, _, count: seen.update({(key.name, count): time.monotonic()}))
    await informer.start().synced.wait()
    try:
        yield seen
    finally:
        informer.stop()


def policy_writes(cluster):
    """How many writes the API server has been sent, but for those of Leases."""
    lines = re.findall(
        r"^apiserver_request_total{(.*)} (\S+)$", cluster.request("GET", "/metrics"), re.MULTILINE
    )
    return sum(
        float(count)
        for labels, count in lines
        if re.search(r'verb="(POST|PUT|PATCH|APPLY|DELETE)"', labels) and 'resource="leases"' not in labels
    )


async def until_settled(namespace, count, reason):
    """Waits until that many ScalingWindows are Ready for that reason, and status and Events are written."""
    before = None

    async def settled():
        nonlocal before
        await asyncio.sleep(2)
        if before != (before := policy_writes(namespace)):
            return False
        conditions = [window["status"].get("conditions") for window in namespace.list("ScalingWindow")]
        return sum(bool(stored) and stored[0]["reason"] == reason for stored in conditions) == count

    await eventually_async(settled, f"{count} policies to be {reason}", timeout=PATIENCE)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def buckets(page, histogram):
    """The cumulative count at each upper bound."""
    lines = "".join(line + "\n" for line in page.splitlines() if line.startswith(f"{histogram}_bucket"))
    samples = [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
    return {float(sample.labels["le"]): sample.value for sample in samples}
