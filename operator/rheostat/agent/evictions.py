"""Evicts one pod, through the Eviction API, so that PodDisruptionBudgets hold."""

import logging
from collections.abc import Sequence

from prometheus_client import Counter

from rheostat.api.base import Key
from rheostat.api.status import Problem, Waiting
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import PODS
from rheostat.node.state import Pod
from rheostat.runtime.events import Events, Subject

log = logging.getLogger(__name__)

PAUSE = 5.0
"""Seconds between evictions, for pressure and usage to show what the last one did."""

_EVICTIONS = Counter("rheostat_agent_evictions", "Attempts to evict a reclaimed pod.", ["result"])


async def evict_one(client: Client, events: Events, policy: str, pods: Sequence[Pod]) -> Problem | None:
    """Tries the pods in order until one goes. Returns why none did."""
    trouble = None
    for pod in pods:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await client.request(
                "POST", PODS.path(pod.namespace, pod.name, "eviction"), body=eviction, retry_throttled=False
            )
        except ApiError as error:
            if error.not_found or error.conflict:
                return None  # It has gone by itself, which may be enough.
            _EVICTIONS.labels("refused").inc()
            trouble = trouble or Waiting("EvictionRefused", f"cannot evict pod {pod}: {error}")
            if not error.status or error.status > 500:
                break  # With no answer, or a gateway's, it may have been evicted all the same.
        else:
            _EVICTIONS.labels("evicted").inc()
            message = f"Evicted because spec.qos.evictWhen of ResourcePlugin {policy} holds"
            log.info("evicted", extra={"pod": str(pod), "policy": policy})
            subject = Subject("v1", "Pod", Key(pod.namespace, pod.name), pod.uid)
            events.post(subject, "Evicted", message, warning=True)
            return None
    return trouble
