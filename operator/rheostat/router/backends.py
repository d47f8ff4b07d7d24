"""Follows the pods that one DispatchPolicy can send requests to, with their addresses and latest metrics."""

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.dispatch.requests import RequestRules
from rheostat.kube.pods import Pod, Pods, host_port
from rheostat.kube.waiting import Listener
from rheostat.metrics.samples import Sample
from rheostat.providers.registry import SourceRegistry
from rheostat.router.balancer import Balancer


class BackendDiscovery:
    """Fills a balancer with the Ready pods that one version of a policy selects, and with their samples.

    It calls `changed` after each change that may give a waiting request a backend.
    """

    def __init__(
        self,
        balancer: Balancer,
        policy: DispatchPolicy,
        pods: Pods,
        sources: SourceRegistry,
        changed: Listener,
    ) -> None:
        namespace, spec = policy.key.namespace, policy.spec.requests
        assert spec is not None
        self._pool = balancer.pool
        self._ejections = balancer.ejections
        self._forget_prompts = balancer.forget_prompts
        self._new_pods = balancer.new_pods
        self._clock = balancer.clock
        self._port = spec.port
        self._changed = changed
        self._outdated = True
        self._copied: dict[str, Sample] = {}
        """This holds the sample that was last copied into each backend."""
        self.subscription = sources.subscribe(namespace, policy.spec.sources, self._mark_outdated)
        self._selection = pods.select(namespace, spec.selector, self._on_pod)
        for name in self._pool.live.keys() | self._selection.pods.keys():
            self._update(name, self._selection.pods.get(name))

    def close(self) -> None:
        self.subscription.close()
        self._selection.close()

    def refresh(self) -> None:
        """Copies new samples into the backends. Only a choice calls it, so an idle policy costs nothing."""
        if self._outdated:
            self._outdated, latest, pods = False, self.subscription.pod, self._selection.pods
            for name, backend in self._pool.live.items():
                if (sample := latest(pods[name].uid)) is not self._copied.get(name):
                    self._copied[name] = sample
                    backend.measure(sample.metrics, sample.sets)
                    backend.cache_tokens = sample.cache_tokens or backend.cache_tokens

    def count_unknown(self, rules: RequestRules) -> int:
        """Returns the number of backends for which a metric that the rules read is unknown."""
        latest, pods = self.subscription.pod, self._selection.pods
        return sum(rules.has_unknown_metrics(latest(pods[name].uid)) for name in self._pool.live)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old.restarts != new.restarts:
            self._forget_prompts(new.name)  # A container may restart without being seen as not Ready.
        if pod := new or old:
            self._update(pod.name, new, seen_before=old is not None)

    def _update(self, name: str, pod: Pod | None, *, seen_before: bool = False) -> None:
        self._copied.pop(name, None)
        port = pod.port(self._port) if pod and pod.serving else None
        if pod and pod.ip and port:
            if name not in self._pool.live:
                self._new_pods.add(name, 0.0 if seen_before else self._ready_for(pod))
            self._pool.join(name, pod.labels, host_port(pod.ip, port))
            self._mark_outdated()
        else:
            self._forget_prompts(name)
            self._pool.leave(name)
            self._ejections.forget(name)
            self._new_pods.discard(name)

    def _ready_for(self, pod: Pod) -> float:
        """Returns the least time for which a pod has been Ready. Its status gives only whole seconds."""
        return max(self._clock.now().timestamp() - pod.ready_since - 1, 0.0)

    def _mark_outdated(self) -> None:
        self._outdated = True
        self._changed()
