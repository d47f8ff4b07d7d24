"""The watch that feeds the backlog."""

import asyncio
import logging
from collections.abc import Callable

from rheostat.api.base import Json, Key
from rheostat.dispatch.backlog import Seen
from rheostat.kube.client import ApiError
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import PODS, key_of
from rheostat.kube.waiting import Trigger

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
    ) -> None:
        super().__init__(watch, judge)
        self._arrived = arrived
        self._due: dict[str, None] = {}
        self._reviewing: str | None = None
        self._fresher: set[Key] = set()
        self._trigger = Trigger()

    def review(self, namespace: str) -> None:
        if self.watch.feeds(self):
            self._due[namespace] = None
            self._trigger()

    def under_review(self, namespace: str) -> bool:
        return namespace in self._due or namespace == self._reviewing

    async def keep_reviewing(self) -> None:
        while True:
            await self._trigger.wait()
            await self.synced.wait()
            for namespace in tuple(self._due):
                del self._due[namespace]
                self._reviewing = namespace
                try:
                    await self._review(namespace)
                except ApiError as error:
                    log.warning("cannot list the pods of %s: %s", namespace, error)
                    self.review(namespace)
                finally:
                    self._reviewing = None
                    self._fresher.clear()
            await asyncio.sleep(_REVIEW_GAP)

    async def _review(self, namespace: str) -> None:
        async for page in self.watch.client.pages(PODS.path(namespace), self.watch.params):
            for body in page["items"]:
                key = key_of(body)
                # A pod that the watch has yet to bring is left to it, so that its arrival is noticed.
                if key not in self._fresher and (key in self.items or body["spec"].get("nodeName")):
                    super().observe(key, body)

    def observe(self, key: Key, body: Json | None) -> None:
        known = self.items.get(key)
        if body and self.synced.is_set() and (known is None or known.uid != body["metadata"]["uid"]):
            try:
                self._arrived(body)
            except Exception:
                log.exception("cannot read pod %s", key)
        if key.namespace == self._reviewing:
            self._fresher.add(key)  # What the review has listed of this pod may be older.
        super().observe(key, body)
