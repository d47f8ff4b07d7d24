"""Adds DispatchPolicy to the operator."""

from functools import partial
from typing import cast

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.dispatch.policy import AnyPolicy, Policy
from rheostat.kinds import DISPATCH_POLICY
from rheostat.operator import admission
from rheostat.operator.context import Context
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.metrics import DispatchMetrics
from rheostat.operator.dispatch.runner import PodRunner, PodRunnerDependencies
from rheostat.operator.dispatch.webhook import PodWebhook
from rheostat.operator.dispatch.work import ByKindOfWork
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.requests import RequestFront
from rheostat.providers.hub import Sources
from rheostat.runtime.runner import Applied, Runner


def install_dispatcher(context: Context, sources: Sources, fronts: Fronts) -> None:
    process, pods = context.process, context.pods.informer
    dispatcher = Dispatcher(context.client, pods.watch, context.namespaces, process.clock)
    dependencies = PodRunnerDependencies(
        dispatcher=dispatcher,
        client=context.client,
        sources=sources,
        pods=pods.items,
        budget=process.budget,
        clock=process.clock,
        home=context.namespace,
    )

    def start(applied: Applied[DispatchPolicy, AnyPolicy]) -> Runner:
        if isinstance(applied.policy, Policy):
            return PodRunner(dependencies, cast("Applied[DispatchPolicy, Policy]", applied))
        return RequestFront(fronts, sources, applied)

    context.policies.add(DISPATCH_POLICY, partial(ByKindOfWork, start))
    webhook = PodWebhook(dispatcher, process.clock, process.registry)
    context.webhooks.router.add_post("/dispatch", admission.webhook(webhook.answer))
    process.spawn("pod reviews", dispatcher.pods.keep_reviewing())
    process.ready_after("the schedulers' backlog", dispatcher.until_settled(context.policies.listed))
    process.registry.register(DispatchMetrics(dispatcher, process.clock))
