"""The watch that feeds the backlog."""

import logging
import math
from collections.abc import Callable

from rheostat.api.base import Json, Key
from rheostat.dispatch.backlog import Seen
from rheostat.kube.client import ApiError
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import PODS, key_of
from rheostat.runtime.clock import Clock
from rheostat.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_REVIEW_GAP = 1.0


class PodWatch(Informer[Seen]):
    """A pod's policy and group come from rules that may read all of it, and only their answers are kept.
    So when the policies of a namespace change, its pods are listed and judged again."""

    def __init__(
        self,
        watch: ListWatch,
        judge: Callable[[Json], Seen | None],
        arrived: Callable[[Json], None],
        clock: Clock,
    ) -> None:
        super().__init__(watch, judge)
        self._arrived = arrived
        self._clock = clock
        self._reviews = WorkQueue(self._review, workers=1, longest_delay=_REVIEW_GAP)
        self._reviewing: str | None = None
        self._reviewed_at = -math.inf
        self._fresher: set[Key] = set()

    def review(self, namespace: str) -> None:
        if self.watch.feeds(self):
            idle_for = 0.0 if self._reviewing else self._clock.monotonic() - self._reviewed_at
            self._reviews.add(namespace, _REVIEW_GAP - idle_for)

    def under_review(self, namespace: str) -> bool:
        return namespace in self._reviews or namespace == self._reviewing

    async def keep_reviewing(self) -> None:
        await self.synced.wait()
        await self._reviews.run()

    def observe(self, key: Key, body: Json | None) -> None:
        if body and self.synced.is_set() and not self._is_known(key, body):
            try:
                self._arrived(body)
            except Exception:
                log.exception("cannot read pod %s", key)
        if key.namespace == self._reviewing:
            self._fresher.add(key)  # The review's list may hold an older version of this pod.
        super().observe(key, body)

    def _is_known(self, key: Key, body: Json) -> bool:
        known = self.items.get(key)
        return known is not None and known.uid == body["metadata"]["uid"]

    async def _review(self, namespace: str) -> bool:
        self._reviewing = namespace
        try:
            async for page in self.watch.client.pages(PODS.path(namespace), self.watch.params):
                for body in page["items"]:
                    key = key_of(body)
                    # A new unbound pod is left to the watch, which reports its arrival.
                    is_new = not self._is_known(key, body) and not body["spec"].get("nodeName")
                    if not is_new and key not in self._fresher:
                        super().observe(key, body)
        except ApiError as error:
            log.warning("cannot list the pods of %s: %s", namespace, error)
            return False
        finally:
            self._reviewing, self._reviewed_at = None, self._clock.monotonic()
            self._fresher.clear()
            self.changes.notify(None)
        return True
