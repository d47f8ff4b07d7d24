"""Adds the DispatchPolicy kind to the operator, and starts the right runner for each policy."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import cast

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.explanation import Explanation
from rheostat.dispatch.policy import CompiledDispatch, CompiledPodDispatch
from rheostat.kinds import DISPATCH_POLICY
from rheostat.operator import admission
from rheostat.operator.context import Context
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.runner import DispatchMetrics, PodRunner, PodRunnerDependencies
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.requests import RequestFront
from rheostat.providers.hub import Sources
from rheostat.runtime.runner import Applied, Runner

_Applied = Applied[DispatchPolicy, CompiledDispatch]


def install_dispatcher(context: Context, sources: Sources, fronts: Fronts) -> None:
    """Registers the controller, the pod webhook, the readiness step and the metrics."""
    process, pods = context.process, context.pods.informer
    dispatcher = Dispatcher(context.client, pods.watch, context.namespaces, process.clock, process.registry)
    dependencies = PodRunnerDependencies(
        dispatcher, context.client, sources, pods.items, process.budget, process.clock, context.namespace
    )

    def start(applied: _Applied) -> Runner:
        if isinstance(applied.policy, CompiledPodDispatch):
            return PodRunner(dependencies, cast("Applied[DispatchPolicy, CompiledPodDispatch]", applied))
        return RequestFront(fronts, sources, applied)

    context.policies.add(DISPATCH_POLICY, partial(DelegatingRunner, start))
    context.webhooks.router.add_post("/dispatch", admission.webhook(dispatcher.admit))
    process.spawn("pod reviews", dispatcher.pods.keep_reviewing())
    process.ready_after("the schedulers' backlog", dispatcher.until_settled(context.policies.listed))
    process.registry.register(DispatchMetrics(dispatcher, process.clock))


class DelegatingRunner(Runner):
    """Delegates to the runner for pods or to the one for requests.

    An edit can turn a policy for pods into one for requests, or the reverse. The controller keeps one runner
    across edits, so this class replaces the runner inside it.
    """

    def __init__(self, start: Callable[[_Applied], Runner], applied: _Applied) -> None:
        self._start = start
        self._applied = applied
        self._policy_type, self._runner = type(applied.policy), start(applied)
        self._running: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Runs the current runner, and continues with its replacement if an edit replaces it."""
        while True:
            runner = self._runner
            self._running = running = asyncio.create_task(runner.run())
            try:
                await asyncio.wait([running])
            finally:
                running.cancel()
            if runner is self._runner:
                return running.result()

    def edited(self) -> None:
        if isinstance(self._applied.policy, self._policy_type):
            self._runner.edited()
            return
        self.close()
        self._policy_type, self._runner = type(self._applied.policy), self._start(self._applied)

    def observed(self) -> None:
        self._runner.observed()

    def close(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._runner.close()

    def explain(self) -> Explanation:
        return self._runner.explain()
