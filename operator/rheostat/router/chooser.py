"""Evaluates one DispatchPolicy's rules for a request, on the pods that the request may go to."""

import logging
from collections.abc import Callable, Collection, Hashable
from random import Random
from typing import Any

from rheostat.api.base import Json
from rheostat.api.dispatch_policy import Route
from rheostat.dispatch.backends import Backend, BackendPool
from rheostat.dispatch.choice import RuleFailed, choose, could_pass
from rheostat.dispatch.ejection import Ejections
from rheostat.dispatch.requests import RequestRules
from rheostat.dispatch.routes import pick_route
from rheostat.dispatch.signals import Signal
from rheostat.router.assignment import PendingRequest
from rheostat.router.load import RequestStats
from rheostat.runtime.clock import Clock

log = logging.getLogger(__name__)


class _QuickRandom(Random):
    """Breaks a tie in a single call. Its bias, of one in 2**53 for each pod, does not matter."""

    def choice(self, seq: Any) -> Any:
        return seq[int(self.random() * len(seq))]


class Chooser:
    """Evaluates a policy's rules for a request. A rule that fails is recorded, and the request goes on."""

    def __init__(
        self, rules: RequestRules, pool: BackendPool, ejections: Ejections, stats: RequestStats, clock: Clock
    ) -> None:
        self.rules = rules
        self.last_failure: str | None = None
        self.refresh: Callable[[], None] = lambda: None
        """This brings the backends' metrics up to date. It runs before each choice."""
        self.signals: tuple[Signal[Any], ...] = ()
        """There are none unless the rules read one."""
        self._pool = pool
        self._ejections = ejections
        self._stats = stats
        self._clock = clock
        self._random = _QuickRandom()

    def route(self, request: PendingRequest, bindings: Json) -> Route | None:
        """Returns the route that a request takes, or None if none matches it."""
        routes = self.rules.matching_routes(bindings, self.tolerate)
        if request.route is not None and request.route.spec in routes:
            return request.route.spec  # Its pod has refused the connection.
        return pick_route(routes, request.affinity_key, self._random) if routes else None

    def candidates(self, request: PendingRequest) -> Collection[Backend]:
        """Returns the route's backends that have not failed the request, and that its gateway can use."""
        backends = request.route.backends if request.route else self._pool.live.values()
        if request.subset is not None:
            backends = [backend for backend in backends if _is_in(request.subset, backend)]
        if request.withheld:
            backends = [backend for backend in backends if backend.name not in request.withheld]
        if request.failed_at:
            backends = [backend for backend in backends if backend.name not in request.failed_at]
        return backends

    def choose(self, rules: RequestRules, request: PendingRequest, bindings: Json) -> Backend | None:
        """Returns the best backend for the request, or None if none passes the filters.

        An ejected backend is used if no other could ever take the request, as when it alone serves a model.
        It is not used because the others are busy.
        """
        self.refresh()
        candidates = self.candidates(request)
        if self.signals and rules.reads_signals:
            self.show_signals(request, candidates)
        if not self._ejections.any:
            return self._best(rules, candidates, request, bindings)
        usable, ejected = self._ejections.divide(candidates, request.kind, self._clock.monotonic())
        chosen = self._best(rules, usable, request, bindings)
        if chosen is None and ejected and not request.failed_at:
            others = set(candidates).difference(ejected)
            if not could_pass(rules.rules, others, bindings):
                return self._best(rules, ejected, request, bindings)
        return chosen

    def prepare(self, request: PendingRequest) -> list[Any]:
        """Returns what each signal has made of the request's prompt."""
        if not request.prepared:
            request.prepared = [signal.prepare(request.prompt) for signal in self.signals]
        return request.prepared

    def show_signals(self, request: PendingRequest, backends: Collection[Backend]) -> None:
        """Puts the signals' values for this request into the backends' views."""
        for signal, prepared in zip(self.signals, self.prepare(request), strict=True):
            signal.show(prepared, backends)

    def learn(self, request: PendingRequest, backend: Backend) -> list[Callable[[], None]]:
        """Tells the signals what `choose` has just returned. Returns what to call when the answer begins."""
        pairs = zip(self.signals, self.prepare(request), strict=True)
        return [callback for signal, prepared in pairs if (callback := signal.learn(prepared, backend))]

    def needs(self, request: PendingRequest) -> Hashable:
        """Returns a key that two requests share if the same backends would pass the filters for both."""
        if self.rules.filters_by_prefix and request.body:
            return id(request)
        return self.rules.needs(request.view), request.subset, request.withheld is None

    def tolerate(self, failure: RuleFailed) -> None:
        """Counts a rule's failure. Only the first one since the policy was last edited is logged."""
        self._stats.rule_failures.inc()
        if self.last_failure is None:
            log.warning("on a request, %s", failure, extra={"policy": str(self._stats.key)})
        self.last_failure = str(failure)

    def _best(
        self, rules: RequestRules, backends: Collection[Backend], request: PendingRequest, bindings: Json
    ) -> Backend | None:
        key = request.affinity_key
        return choose(
            rules.rules, backends, bindings, self._random, key=key, bounded=True, tolerate=self.tolerate
        )


def _is_in(subset: frozenset[str], backend: Backend) -> bool:
    return backend.address in subset or backend.address.rpartition(":")[0].strip("[]") in subset
