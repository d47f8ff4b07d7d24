"""Answers the API server for each new pod. It never refuses one."""

import logging
import secrets

from prometheus_client import CollectorRegistry, Histogram

from rheostat.api.base import Json
from rheostat.api.status import shorten
from rheostat.dispatch import tokens
from rheostat.dispatch.pods import Candidate
from rheostat.operator.admission import ALLOWED, patched
from rheostat.operator.dispatch.dispatcher import Dispatcher
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)

_WARNING_LIMIT = 256
"""The API server may cut a longer one."""


class PodWebhook:
    def __init__(self, dispatcher: Dispatcher, clock: Clock, registry: CollectorRegistry) -> None:
        self._dispatcher = dispatcher
        self._clock = clock
        self._seconds = Histogram(
            "rheostat_dispatch_decision_seconds",
            "The time that the pod webhook takes to decide.",
            buckets=(25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.01, 0.1, 1),
            registry=registry,
        )

    async def answer(self, request: Json) -> Json:
        started = self._clock.monotonic()
        try:
            if request["operation"] != "CREATE" or request["kind"]["kind"] != "Pod":
                return ALLOWED
            pod = Candidate(request["object"], request["namespace"], self._clock.now())
            return _dispatch(self._dispatcher, pod, started, persisted=not request.get("dryRun"))
        except Exception:
            log.exception("cannot dispatch a pod")
            return ALLOWED
        finally:
            self._seconds.observe(self._clock.monotonic() - started)


def _dispatch(dispatcher: Dispatcher, pod: Candidate, now: float, *, persisted: bool) -> Json:
    backlog = dispatcher.backlog
    backlog.expire(now)
    reinvoked = backlog.reserved_name(pod) == pod.name
    if pod.exemption or reinvoked or not dispatcher.pods.synced.is_set():
        return ALLOWED
    response, warnings = ALLOWED, []
    for claim in reversed(dispatcher.claims(pod)):  # The dry runs first, before the winner adds to a load.
        placer = dispatcher.placers[claim.policy.key]
        placement = placer.place(claim, pod)
        name = f"DispatchPolicy {claim.policy.key}"
        if claim.policy.dry_run:
            warnings.append(
                f"{name} (dry run) would choose {placement.scheduler or 'nothing'}: {placement.reason}"
            )
            continue
        if persisted:
            placer.admitted(pod, placement)
        if placement.scheduler is None:
            warnings.append(f"{name} left the pod as it is: {placement.reason}")
            continue
        token = tokens.issue(pod.pod, secrets.token_hex(8), placement.scheduler)
        if persisted:
            dispatcher.reserve(pod, claim, token, now)
        response = patched(tokens.patch(pod.pod, token))
    return response | {"warnings": [_printable(each) for each in warnings]} if warnings else response


def _printable(warning: str) -> str:
    """A warning travels in an HTTP header, and is dropped if it has a control character."""
    return "".join(each if each.isprintable() else " " for each in shorten(warning, _WARNING_LIMIT))
