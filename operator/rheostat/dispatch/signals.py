"""Signals are fields of `target` that follow from the requests that the routers have sent to each pod.

A pod's metrics are a second old and know nothing about the request at hand. A signal is up to date at each
choice, and may differ from request to request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from rheostat.dispatch.backends import Backend
from rheostat.dispatch.prompts import Prompt

P = TypeVar("P")

Tell = Callable[[str, str, Any], object]
"""This passes a signal's news to the other routers. It takes the field, a pod's name and a JSON value."""


class Signal(ABC, Generic[P]):
    """Gives one field of `target` its value. `P` is what the signal has prepared for one request."""

    field: ClassVar[str]
    may_miss_news: ClassVar[bool] = False
    """If this is true, other routers' news is dropped while the policy's namespace is short of CPU."""

    def __init__(self, live: Mapping[str, Backend], tell: Tell) -> None:
        self._live = live
        self._tell = tell

    @abstractmethod
    def prepare(self, prompt: Prompt) -> P:
        """Does the work that is needed once for a request, however often a pod is sought for it."""

    @abstractmethod
    def show(self, prepared: P, backends: Iterable[Backend]) -> None:
        """Puts the request's value into the view of each backend."""

    @abstractmethod
    def learn(self, prepared: P, backend: Backend) -> Callable[[], None] | None:
        """Notes the backend that was chosen. The result is to be called once, when the answer begins."""

    @abstractmethod
    def hear(self, router: str, pod: str, news: Any) -> None:
        """Applies what the same signal of another router has told."""

    @abstractmethod
    def forget_pod(self, pod: str) -> None:
        """Drops what no longer holds for a pod that has gone or restarted."""

    @abstractmethod
    def forget_router(self, router: str) -> None:
        """Drops what no longer holds once another router cannot be heard."""


class PendingTokens(Signal[None]):
    """Adds up, for each pod, the uncached tokens of the requests whose answer has not begun.

    It reads `target.uncachedTokens` of the chosen pod, so the prefix index must have shown its values.
    """

    field = "pendingTokens"

    def __init__(self, live: Mapping[str, Backend], tell: Tell) -> None:
        super().__init__(live, tell)
        self._by_router: dict[str, dict[str, float]] = {}
        """This holds the tokens by pod and then by router. This router has the empty name."""

    def prepare(self, prompt: Prompt) -> None:
        pass

    def show(self, prepared: None, backends: Iterable[Backend]) -> None:
        """Does nothing, because the value is the same for all requests and is kept in the views."""

    def learn(self, prepared: None, backend: Backend) -> Callable[[], None] | None:
        if not (tokens := backend.view["uncachedTokens"]):
            return None
        routers = self._by_router.setdefault(backend.name, {})

        def add(amount: float) -> None:
            if self._by_router.get(backend.name) is routers:  # Otherwise, the pod has been forgotten.
                # Tokens are quarters, so these sums are exact and return to zero.
                routers[""] = routers.get("", 0.0) + amount
                self._update(backend.name)
                self._tell(self.field, backend.name, routers[""])

        add(tokens)
        return lambda: add(-tokens)

    def hear(self, router: str, pod: str, news: Any) -> None:
        if pod in self._live:
            self._by_router.setdefault(pod, {})[router] = float(news)
            self._update(pod)

    def forget_pod(self, pod: str) -> None:
        if self._by_router.pop(pod, {}).get(""):
            self._tell(self.field, pod, 0.0)
        self._update(pod)

    def forget_router(self, router: str) -> None:
        for pod, routers in self._by_router.items():
            if routers.pop(router, None):
                self._update(pod)

    def _update(self, pod: str) -> None:
        if backend := self._live.get(pod):
            backend.view[self.field] = sum(self._by_router.get(pod, {}).values(), 0.0)
