"""Evicts one pod, through the Eviction API, so that PodDisruptionBudgets hold."""

import logging
from collections.abc import Sequence

from rheostat.agent.metrics import AgentMetrics
from rheostat.api.base import Key
from rheostat.api.status import Problem, Waiting
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import PODS
from rheostat.node.state import Pod
from rheostat.runtime.events import Events, Subject

log = logging.getLogger(__name__)


class Evictor:
    def __init__(self, client: Client, events: Events, metrics: AgentMetrics) -> None:
        self._client = client
        self._events = events
        self._attempts = metrics.evictions

    async def evict_one(self, policy: str, pods: Sequence[Pod]) -> Problem | None:
        trouble = None
        for pod in pods:
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": pod.namespace, "name": pod.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            }
            path = PODS.path(pod.namespace, pod.name, "eviction")
            try:
                await self._client.request("POST", path, body=eviction, retry_throttled=False)
            except ApiError as error:
                if error.not_found or error.conflict:
                    return None  # The pod is already gone, which may have freed enough.
                self._attempts.labels("refused").inc()
                trouble = trouble or Waiting("EvictionRefused", f"cannot evict pod {pod}: {error}")
                if not error.status or error.status > 500:
                    break  # After a timeout or a gateway error, the pod may have been evicted anyway.
            else:
                self._attempts.labels("evicted").inc()
                message = f"Evicted because spec.qos.evictWhen of ResourcePlugin {policy} holds"
                log.info("evicted", extra={"pod": str(pod), "policy": policy})
                subject = Subject("v1", "Pod", Key(pod.namespace, pod.name), pod.uid)
                self._events.post(subject, "Evicted", message, warning=True)
                return None
        return trouble
