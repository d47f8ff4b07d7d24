"""Keeps a policy's balancer supplied with its Ready pods and their latest samples."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.api.requests import Requests
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.requests import RequestRules
from rheostat.kube.pods import Pod, host_port
from rheostat.metrics.samples import Sample
from rheostat.router import metrics as telemetry
from rheostat.router.activator import Activity
from rheostat.router.balancer import Balancer
from rheostat.router.load import Load
from rheostat.router.runners import Context


@dataclass(slots=True)
class _Member:
    uid: str
    target: Backend
    sample: Sample | None = None


class Backends:
    def __init__(
        self, context: Context, key: Key, spec: Requests, sources: Sequence[str], rules: RequestRules
    ) -> None:
        self.spec = spec
        account = context.budget.account(key.namespace)
        self.balancer = Balancer(key, rules, spec.queue, self._refresh, account, Load(context.announce))
        self.feed = context.sources.subscribe(key.namespace, sources, self._sampled)
        self._context = context
        self._namespace = key.namespace
        self._members: dict[str, _Member] = {}
        self._outdated = True
        self._selection = context.pods.select(key.namespace, spec.selector, self._pod_changed)
        self.configure(spec, sources, rules)
        telemetry.UNMEASURED.labels(*key).set_function(self._count_unknown)

    def configure(self, spec: Requests, sources: Sequence[str], rules: RequestRules) -> None:
        """Loads, and the requests that wait, are kept."""
        context, namespace = self._context, self._namespace
        self.spec = spec
        self.balancer.configure(rules, spec.queue)
        self.balancer.activity = context.activity(Key(namespace, spec.wake)) if spec.wake else Activity()
        old_feed, self.feed = self.feed, context.sources.subscribe(namespace, sources, self._sampled)
        old_feed.close()
        self._selection.close()
        self._selection = context.pods.select(namespace, spec.selector, self._pod_changed)
        for name in self._members.keys() | self._selection.pods.keys():
            self._set(name, self._selection.pods.get(name))

    async def finish(self) -> None:
        """Requests that wait when the policy goes may still get a pod."""
        while len(self.balancer.queue):  # noqa: ASYNC110 (it ends with the queue's timeout)
            await asyncio.sleep(0.1)
        self.feed.close()
        self._selection.close()

    def explain(self) -> Explanation:
        self._refresh()
        balancer = self.balancer
        summary = [f"It has {balancer.load.in_flight} requests in flight and {len(balancer.queue)} waiting."]
        if balancer.last_failure:
            summary.append(f"On a request, {balancer.last_failure}")
        told = balancer.rules.describe(balancer.last_request, balancer.pool.live.values(), datetime.now(UTC))
        return Explanation([*summary, *told.summary], told.tables)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            self._set(pod.name, new)

    def _set(self, name: str, pod: Pod | None) -> None:
        port = pod.port(self.spec.port) if pod and pod.ready and not pod.terminating else None
        if pod and pod.ip and port:
            self._members[name] = _Member(
                pod.uid, self.balancer.join(name, pod.labels, host_port(pod.ip, port))
            )
            self._outdated = True
        elif self._members.pop(name, None):
            self.balancer.leave(name)

    def _sampled(self) -> None:
        self._outdated = True
        self.balancer.reconsider()

    def _refresh(self) -> None:
        """Samples are taken over when a choice needs them, so a policy with no traffic costs nothing here."""
        if self._outdated:
            self._outdated, latest = False, self.feed.pod
            for member in self._members.values():
                if (sample := latest(member.uid)) is not member.sample:
                    member.sample = sample
                    member.target.measure(sample.metrics, sample.sets)

    def _count_unknown(self) -> int:
        return sum(
            self.balancer.rules.has_unknown_metrics(self.feed.pod(each.uid))
            for each in self._members.values()
        )
