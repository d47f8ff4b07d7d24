"""Assigns each request of one DispatchPolicy to a pod. The HTTP proxy and the endpoint picker both use it.

`Balancer.acquire` takes a request through these steps:

1. If the policy's namespace has used up its share of the router's CPU, the request waits for its turn.
2. Its body is parsed, if the rules read it. That counts against the namespace's CPU and memory.
3. If an entry of `respond` matches, the router answers the request itself.
4. If the policy has routes, the request takes one of those that match it, or gets 404.
5. The `Chooser` evaluates the policy's rules, and picks the best backend that passes the filters.
6. If none passes, the request waits in the `WaitQueue`, which tries again whenever a backend changes.

Choosing a backend and adding to its load happen with no `await` between them. Each request of a burst
therefore sees the load of those before it, and the burst spreads over the pods before any metric has moved.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from rheostat.api.base import Json
from rheostat.api.dispatch_policy import EjectionSettings, Requests, RetrySettings
from rheostat.api.explanation import Cell, Explanation
from rheostat.dispatch.backends import Backend, BackendPool, digest
from rheostat.dispatch.choice import ChoiceRules, RuleFailed
from rheostat.dispatch.ejection import Ejections
from rheostat.dispatch.prefix_index import PrefixIndex
from rheostat.dispatch.prompts import NO_PROMPT
from rheostat.dispatch.ranking import NO_ROUTE, describe
from rheostat.dispatch.requests import RequestRules, parsing_cost, read_body
from rheostat.dispatch.signals import PendingTokens, Tell
from rheostat.router.assignment import Assignment, PendingRequest
from rheostat.router.capacity import SMALL, Claim, Share
from rheostat.router.chooser import Chooser
from rheostat.router.limits import DEFAULT_LIMITS, NO_MEMORY, LocalReply, Refused, RouterLimits
from rheostat.router.load import RequestStats
from rheostat.router.new_pods import NewPods
from rheostat.router.routes import LiveRoute
from rheostat.router.wait_queue import WaitQueue
from rheostat.runtime.budget import BURST, Account
from rheostat.runtime.clock import Clock

_SLOW_CHOICE = 0.01
"""A choice that takes more CPU seconds than this shows that the rules are costly, and not the traffic."""
_CPU_WAITERS = 1024
"""This many requests may wait for CPU, or as many as the queue's limit if that is higher."""
_NO_CPU = "the namespace has used up its share of the router's CPU"
_LEAST_LOADED = RequestRules(ChoiceRules(), None, None)
_CHARGED_AT_ONCE = 0.001
_STALL_TIMEOUT = 60.0
_ENDPOINT_DELAY = 2.0
_TEXT_COPIES = 2
"""A body's text is held again in the parsed document, and once more in `request.prompt`."""


class Balancer:
    """Assigns one policy's requests to its backends, at once or after a wait."""

    retry: RetrySettings | None
    stall_timeout: float

    def __init__(
        self,
        rules: RequestRules,
        spec: Requests,
        stats: RequestStats,
        account: Account,
        share: Share,
        clock: Clock,
        limits: RouterLimits = DEFAULT_LIMITS,
    ) -> None:
        self.stats = stats
        self.account = account
        self.share = share
        self.clock = clock
        self.limits = limits
        self.pool = BackendPool()
        self.ejections = Ejections(self.pool.live, stats.ejections.inc, limits.rest_seconds)
        self.chooser = Chooser(rules, self.pool, self.ejections, stats, clock)
        self.queue = WaitQueue(spec.queue, self._try_again, self.chooser.needs, stats, account, clock)
        self.new_pods = NewPods(clock, self.queue.notify)
        self.routes: dict[str, LiveRoute] = {}
        self.tell: Tell = lambda *_: None
        self._index = PrefixIndex(self.pool.live, self._tell, share.keep_index)
        self._signals = (self._index, PendingTokens(self.pool.live, self._tell))
        self._last_prepared: list[Any] | None = None
        self._last_request: Json | None = None
        """`rheostat explain` shows where this request would go now. Only a small request is kept."""
        self._awaiting_cpu = 0
        self._has_cpu, self._uncharged = True, 0.0
        self.configure(rules, spec)

    def configure(self, rules: RequestRules, spec: Requests) -> None:
        """Applies an edit of the policy. The loads and the waiting requests are kept."""
        self.chooser.rules, self.chooser.last_failure, self._rules_are_slow = rules, None, False
        self.retry, self.stall_timeout = spec.retry, spec.stall_timeout or _STALL_TIMEOUT
        self.ejections.configure(spec.ejection or EjectionSettings())
        delay = spec.picker.endpoint_delay
        self.new_pods.configure(_ENDPOINT_DELAY if delay is None else delay)
        self._index.cache_tokens = spec.prefix_cache.tokens if spec.prefix_cache else None
        if rules.reads_signals:
            self.chooser.signals = self._signals
        else:
            self.drop_signals()
        self._configure_routes(spec)
        self.queue.configure(spec.queue, [route.name for route in spec.routes if route.weight])

    def drop_signals(self) -> None:
        """Stops following the prompts, and gives back the memory of the index."""
        for pod in self.pool.live:
            self.forget_prompts(pod)
        self.chooser.signals = ()

    def forget_prompts(self, pod: str) -> None:
        """Notes that a pod has gone or restarted, and so has neither a cache nor a backlog."""
        for signal in self.chooser.signals:
            signal.forget_pod(pod)

    def claim_body(self, claim: Claim, size: int) -> None:
        """Makes room for a body that the rules will read, or raises `Refused`."""
        if size > self.limits.body_bytes:
            message = f"the body is larger than {self.limits.body_bytes >> 20} MiB"
            raise self.stats.refuse(413, "too_large", message)
        if not claim.resize(size):
            raise self.stats.refuse_for_memory()

    def try_acquire(self, request: PendingRequest) -> Assignment | None:
        """Works as `acquire` does for a request with no body, but returns None if it might have to wait.

        Most requests need nothing else, and then cost no task. Their CPU time is charged in batches.
        """
        if not self._has_cpu or self.queue.is_serving:
            return None
        self._last_request, self._last_prepared, cpu = request.view, None, self.clock.cpu
        began = cpu()
        try:
            return self._assign(self.chooser.rules, request)
        finally:
            seconds = cpu() - began
            self._uncharged += seconds
            if self._uncharged > _CHARGED_AT_ONCE:
                self.account.charge(self._uncharged)
                self._rules_are_slow = seconds > _SLOW_CHOICE
                self._has_cpu, self._uncharged = not self.account.must_wait, 0.0

    async def acquire(self, request: PendingRequest) -> Assignment:
        """Returns an assignment, which must be entered before the next `await`, or raises `LocalReply`."""
        self._has_cpu = not self.account.must_wait
        rules = self.chooser.rules if self._has_cpu else await self._wait_for_cpu(request)
        if self.queue.is_due and not self._rules_are_slow:
            self.queue.serve()  # Requests that already wait get any new room first.
        if rules is _LEAST_LOADED and (assignment := self._assign(rules, request)):
            return assignment  # The body has not been parsed, since these rules do not read it.
        with self._parsed(request):
            while True:
                try:
                    with self.account:
                        assignment = self._assign(rules, request)
                finally:
                    if rules is not _LEAST_LOADED:
                        self._rules_are_slow = self.account.last_charge > _SLOW_CHOICE
                if assignment := assignment or await self.queue.wait(request):
                    return assignment
                await self.account.turn()  # An edit has taken its route away, so it takes another.
                rules = self.chooser.rules

    def acquire_other(self, request: PendingRequest, failed: str) -> Assignment | None:
        """Returns an assignment for a retry, if another pod can take the request at once.

        A retry never waits and never overtakes, so retries add no load to a fleet that is full.
        """
        request.failed_at, earlier = (*request.failed_at, failed), request.failed_at
        assignment = None
        if not self.account.must_wait:
            if self.queue.is_due:
                self.queue.serve()
            with contextlib.suppress(Refused), self._parsed(request, is_counted=False), self.account:
                assignment = self._try_again(request)
        if assignment is None:
            request.failed_at = earlier
            return None
        self.stats.retries.inc()
        return assignment

    def explain(self) -> Explanation:
        chooser, ejected = self.chooser, self.ejections.names(self.clock.monotonic())
        chooser.refresh()
        summary = [
            f"It has {self.stats.load.in_flight} requests in flight and {len(self.queue)} waiting.",
            self.share.describe(),
        ]
        if chooser.last_failure:
            summary.append(f"On a request, {chooser.last_failure}")
        backends = self.pool.live.values()
        if chooser.signals:
            summary.append(f"Its prefix index holds {self._index.size} blocks.")
            chooser.show_signals(PendingRequest({}, prepared=self._last_prepared), backends)
        choice = describe(chooser.rules, self._last_request, backends, self.clock.now(), ejected)
        routes = {"Routes": [_route_row(route) for route in self.routes.values()]} if self.routes else {}
        return Explanation([*summary, *choice.summary], {**routes, **choice.tables})

    def _configure_routes(self, spec: Requests) -> None:
        before, self.routes = self.routes, {}
        answers = self.stats.keep_routes([route.name for route in spec.routes])
        for route in spec.routes:
            live = before.get(route.name)
            live = live or LiveRoute(route, self.pool, self.stats.load.part(), answers[route.name])
            live.configure(route)
            self.routes[route.name] = live

    def _tell(self, field: str, pod: str, news: Any) -> None:
        self.tell(field, pod, news)

    @contextlib.contextmanager
    def _parsed(self, request: PendingRequest, *, is_counted: bool = True) -> Iterator[None]:
        """Lets the rules see the body for a while. Once parsed, it can take many times as much memory."""
        body, view = request.body, request.view
        if not body:
            self._last_request, self._last_prepared = view, None
            yield
            return
        with Claim(self.share) as claim:
            with self.account:
                cost = parsing_cost(body)
                if len(body) + cost > self.limits.parsed_bytes:
                    raise self.stats.refuse(413, "too_large", "the body holds too many JSON values")
                if not claim.resize(cost + _TEXT_COPIES * len(body)):
                    raise self.stats.refuse_for_memory() if is_counted else Refused(429, NO_MEMORY)
                fields, request.prompt = read_body(body, counts_tokens=self.chooser.rules.reads_tokens)
                request.view, request.prepared = view | fields, None
                del fields
                self.chooser.prepare(request)
            if claim.size <= SMALL:
                self._last_request, self._last_prepared = request.view, request.prepared
            try:
                yield
            finally:
                # Freeing a large document takes a good part of the time of parsing it.
                with self.account if claim.size > SMALL else contextlib.nullcontext():
                    request.view, request.prompt, request.prepared = view, NO_PROMPT, None

    def _assign(self, rules: RequestRules, request: PendingRequest) -> Assignment | None:
        """Evaluates the rules for a new request. It returns None if the request must wait."""
        chooser = self.chooser
        bindings = {"request": request.view, "now": self.clock.now() if rules.reads_time else None}
        if rules.responders and (response := rules.response(bindings, chooser.tolerate)):
            self.stats.outcomes["responded"] += 1
            raise LocalReply(response.status, response.content_type, response.body.encode(errors="replace"))
        self._count_arrival(request)
        if rules.affinity or rules.priority:
            request.affinity_key = rules.affinity_key(bindings, chooser.tolerate)
            request.priority = rules.priority_of(bindings, chooser.tolerate)
        if rules.fairness:
            request.fairness_key = digest(rules.fairness_key(bindings, chooser.tolerate))
        if rules.routes or request.route:
            self._route(request, bindings)
        is_behind = self.queue.is_serving and self.queue.has_ahead(request)
        if not is_behind and (backend := chooser.choose(rules, request, bindings)):
            return self._send_to(backend, rules, request)
        if request.subset is not None and not chooser.candidates(request):
            raise self.stats.refuse(503, "unavailable", "no pod of the gateway's subset is Ready")
        return None

    def _route(self, request: PendingRequest, bindings: Json) -> None:
        """Gives the request one of the policy's routes, if there are any, or raises `Refused`."""
        if not self.routes:
            request.route = None
        elif (chosen := self.chooser.route(request, bindings)) is None:
            raise self.stats.refuse(404, "unrouted", f"{NO_ROUTE}; check its path and its model")
        elif (route := self.routes[chosen.name]) is not request.route:
            request.route = route
            route.load.arrivals += 1

    def _send_to(self, backend: Backend, rules: RequestRules, request: PendingRequest) -> Assignment:
        assignment = Assignment(backend, request, self)
        if self.chooser.signals and rules.reads_signals:
            self.stats.count_prompt(request.view["tokens"], backend.view["uncachedTokens"])
            assignment.awaiting_answer = self.chooser.learn(request, backend)
        return assignment

    def _count_arrival(self, request: PendingRequest) -> None:
        self.stats.load.arrivals += not request.counted
        request.counted = True

    async def _wait_for_cpu(self, request: PendingRequest) -> RequestRules:
        """Returns the rules to use in a namespace that has used up its CPU, or raises `Refused`.

        Slow rules are replaced at once by a choice by load. Otherwise the request waits for its namespace's
        turn, because quick rules, `respond` and required filters are never skipped.
        """
        may_skip = self._rules_are_slow and self.chooser.rules.may_be_skipped
        if may_skip and self.account.refuses(BURST):
            self.chooser.tolerate(RuleFailed("a rule", f"{_NO_CPU}; simplify the rules"))
            return _LEAST_LOADED
        if self.account.throttled_for:
            self.stats.load.mark_queueing()
        if self._awaiting_cpu >= max(self.queue.spec.limit, _CPU_WAITERS):
            self._count_arrival(request)
            raise self.stats.refuse_for_overload(429, "full", _NO_CPU)
        self._awaiting_cpu += 1
        try:
            async with asyncio.timeout(self.queue.time_left(request)):
                await self.account.turn()
        except TimeoutError:
            self._count_arrival(request)
            raise self.stats.refuse_for_overload(503, "timeout", _NO_CPU) from None
        finally:
            self._awaiting_cpu -= 1
        return self.chooser.rules

    def _try_again(self, request: PendingRequest) -> Assignment | None:
        bindings = {"request": request.view, "now": self.clock.now()}
        backend = self.chooser.choose(self.chooser.rules, request, bindings)
        return self._send_to(backend, self.chooser.rules, request) if backend else None


def _route_row(route: LiveRoute) -> dict[str, Cell]:
    return {
        "route": route.name,
        "weight": route.spec.weight,
        "pods": len(route.backends),
        "inFlight": route.load.in_flight,
        "waiting": route.load.waiting,
    }
