"""Describes a request before and after it has a pod, for the proxy, the picker and the balancer."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rheostat.api.base import Json
from rheostat.dispatch.backends import Backend
from rheostat.dispatch.prompts import NO_PROMPT, Prompt
from rheostat.router.routes import LiveRoute

if TYPE_CHECKING:
    from rheostat.router.balancer import Balancer


@dataclass(eq=False, slots=True)
class PendingRequest:
    """Holds what the balancer knows about one request, over all the attempts to send it."""

    view: Json
    """This is the value of `request` in CEL. It holds the parsed `body` only while a pod is being sought."""
    subset: frozenset[str] | None = None
    """A gateway may limit the choice to these addresses, which may lack their ports."""
    body: bytes | bytearray = b""
    """This is the body, if the rules are to see it."""
    kind: Hashable = ()
    """Requests with the same method, target and length are of one kind."""
    affinity_key: str = ""
    priority: float = 0.0
    deadline: float | None = None
    counted: bool = False
    failed_at: tuple[str, ...] = ()
    """These pods have given an answer that was retried, and do not get the request again."""
    withheld: Collection[str] | None = None
    """The request's gateway may not know these pods yet. The collection changes while the request waits."""
    route: LiveRoute | None = None
    fairness_key: int | None = None
    """This is a hash of the key, whose own length is up to the caller."""
    prompt: Prompt = NO_PROMPT
    prepared: list[Any] | None = None
    """This holds what each signal has made of the prompt. Both are kept only while a pod is being sought."""


class Assignment:
    """Counts a request as load on its pod, and as activity, until it is released or its `with` block ends.

    Its user reports what the pod has done. If it reports nothing, as when the caller gives up first, the
    request says nothing about the pod's health.
    """

    __slots__ = (
        "_activity",
        "_backend",
        "_balancer",
        "_is_good",
        "_is_test",
        "_kind",
        "_route",
        "address",
        "awaiting_answer",
        "pod",
        "sent_at",
    )

    def __init__(self, backend: Backend, request: PendingRequest, balancer: "Balancer") -> None:
        self.pod, self.address = backend.name, backend.address
        self.sent_at = balancer.clock.monotonic()
        self._backend = backend
        self._kind = request.kind
        self._route = route = request.route
        self.awaiting_answer: list[Callable[[], None]] | None = None
        """These are the signals' callbacks for `body_began`."""
        self._balancer = balancer
        self._is_test = balancer.ejections.any and balancer.ejections.begin_test(backend.name, self.sent_at)
        self._is_good: bool | None = None
        balancer.pool.add_load(backend, 1)
        stats = balancer.stats
        if route is None:
            self._activity = stats.activity
        else:
            self._activity = route.activity
            route.load.in_flight += 1
        self._activity.begin()
        stats.load.in_flight += 1
        stats.outcomes["dispatched"] += 1

    def __enter__(self) -> "Assignment":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        balancer = self._balancer
        if self._is_good and balancer.ejections.any:
            balancer.ejections.succeeded(self.pod, self._kind)
        balancer.pool.add_load(self._backend, -1)
        self._activity.end()
        balancer.stats.load.in_flight -= 1
        if self._route is not None:
            self._route.load.in_flight -= 1
        if self.awaiting_answer:
            self.body_began()
        balancer.queue.notify()

    def body_began(self) -> None:
        """Reports that the pod has read the prompt. A server may send its headers long before that."""
        callbacks, self.awaiting_answer = self.awaiting_answer, None
        for callback in callbacks or ():
            callback()
        self._balancer.queue.notify()

    def answered(self, status: int) -> None:
        """Reports the status with which the pod's answer has begun."""
        if self._route is not None:
            self._route.answers[status // 100] += 1
        if status >= 500:
            self._fail()
        else:
            self._is_good = True
            if self._balancer.ejections.any:
                self._balancer.ejections.answering(self.pod, self._kind, self.sent_at)

    def broke(self) -> None:
        """Reports that the pod has given no answer, or has cut it short."""
        self._balancer.stats.pod_failures.inc()
        self._fail()

    def refused(self) -> None:
        """Reports that no connection to the pod could be made."""
        self._balancer.ejections.refused(self.pod, self._balancer.clock.monotonic())
        self.broke()

    def _fail(self) -> None:
        if self._is_good is not False:
            was_cut, self._is_good, now = bool(self._is_good), False, self._balancer.clock.monotonic()
            self._balancer.ejections.failed(self.pod, self._kind, now, is_test=self._is_test, was_cut=was_cut)
