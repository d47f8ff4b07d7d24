"""Adds DispatchPolicy to the operator."""

from functools import partial
from typing import cast

from prometheus_client import REGISTRY

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.dispatch.policy import AnyPolicy, Policy
from rheostat.kinds import DISPATCH_POLICY
from rheostat.operator import admission
from rheostat.operator.context import Context
from rheostat.operator.dispatch import webhook
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.operator.dispatch.metrics import DispatchMetrics
from rheostat.operator.dispatch.runner import PodRunner
from rheostat.operator.dispatch.work import ByKindOfWork
from rheostat.operator.endpoints.front import Fronts
from rheostat.operator.endpoints.requests import RequestFront
from rheostat.providers.hub import Sources
from rheostat.runtime.runner import Applied, Runner


def install_dispatcher(context: Context, sources: Sources, fronts: Fronts) -> None:
    dispatcher = Dispatcher(context)

    def start(applied: Applied[DispatchPolicy, AnyPolicy]) -> Runner:
        if isinstance(applied.policy, Policy):
            return PodRunner(cast("Applied[DispatchPolicy, Policy]", applied), dispatcher, sources)
        return RequestFront(fronts, sources, applied)

    context.policies.add(DISPATCH_POLICY, partial(ByKindOfWork, start))
    context.webhooks.router.add_post("/dispatch", admission.webhook(partial(webhook.answer, dispatcher)))
    context.process.spawn("pod reviews", dispatcher.pods.keep_reviewing())
    context.process.ready_when("the schedulers' backlog", dispatcher.ready)
    REGISTRY.register(DispatchMetrics(dispatcher))
