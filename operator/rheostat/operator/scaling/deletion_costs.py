"""Implements `scaleDownCost`: it annotates a target's pods just before a scale-down."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from rheostat import cel
from rheostat.api.explanation import Cell
from rheostat.kube.client import Client
from rheostat.kube.pods import DELETION_COST, Pod
from rheostat.kube.resources import PODS
from rheostat.metrics.merged import MergedSources
from rheostat.operator.scaling.actuator import writing
from rheostat.scaling.deletion_cost import PodCost, pod_cost, ranks

_LONGEST_WAIT = 1.0
_MARGIN = 0.1


def costs_of(program: cel.Program, pods: Collection[Pod], sources: MergedSources) -> dict[str, PodCost]:
    return {
        pod.name: pod_cost(program, pod.name, pod.labels, sources.pod(pod.uid).metrics)
        for pod in pods
        if not pod.terminating
    }


def cost_rows(costs: dict[str, PodCost]) -> list[dict[str, Cell]]:
    """Returns the rows for `rheostat explain`, with the pods that would go first at the top."""
    ordered = sorted(costs.items(), key=lambda item: item[1])
    return [{"pod": name, "cost": None if error else cost, "note": error} for name, (cost, error) in ordered]


async def annotate(
    client: Client, namespace: str, costs: dict[str, PodCost], pods: Callable[[], Collection[Pod]]
) -> None:
    """Gives each pod its rank, unless it has that already, and waits until the ReplicaSet controller knows.

    That controller has a watch of its own. It is taken to be at most a moment behind Rheostat's.
    """
    wanted = {name: str(rank) for name, rank in ranks(costs).items()}

    def wrong() -> list[Pod]:
        return [pod for pod in pods() if pod.name in wanted and pod.deletion_cost != wanted[pod.name]]

    async def write(pod: Pod) -> None:
        patch = {"metadata": {"annotations": {DELETION_COST: wanted[pod.name]}}}
        await client.patch_if_found(PODS.path(namespace, pod.name), patch)

    if not wrong():
        return
    async with writing("Pod"):
        await asyncio.gather(*map(write, wrong()))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_WAIT):
            while wrong():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    await asyncio.sleep(_MARGIN)
