"""The watch that feeds the backlog."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from rheostat.api.base import Json, Key
from rheostat.dispatch.backlog import Seen
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer
from rheostat.kube.resources import PODS, key_of
from rheostat.kube.waiting import Trigger

log = logging.getLogger(__name__)

_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"
_REVIEW_GAP = 1.0


class PodWatch(Informer[Seen]):
    """A pod's policy and group come from rules that may read all of it, and only their answers are kept.
    So when the policies of a namespace change, its pods are listed and judged again."""

    def __init__(
        self,
        client: Client,
        namespaces: Sequence[str],
        judge: Callable[[Json], Seen | None],
        arrived: Callable[[Json], None],
    ) -> None:
        super().__init__(client, PODS, self._judge_event, namespaces=namespaces, fields=_NOT_ENDED)
        self._judge = judge
        self._arrived = arrived
        self._due: dict[str, None] = {}
        self._reviewing: str | None = None
        self._fresher: set[Key] = set()
        self._trigger = Trigger()

    def review(self, namespace: str) -> None:
        if self._tasks:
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
        async for page in self._client.pages(PODS.path(namespace), self._params):
            for body in page["items"]:
                key = key_of(body)
                # A pod that the watch has yet to bring is left to it, so that its arrival is noticed.
                if key not in self._fresher and (key in self.items or body["spec"].get("nodeName")):
                    super()._set(key, self._judge_listed(body))

    def _judge_listed(self, body: Json) -> Seen | None:
        """Leaves out a pod that cannot be read, as the watch does. It must not end the operator."""
        try:
            return self._judge(body)
        except Exception:
            log.exception("cannot read pod %s", key_of(body))
            return None

    def _judge_event(self, body: Json) -> Seen | None:
        known = self.items.get(key_of(body))
        if self.synced.is_set() and (known is None or known.uid != body["metadata"]["uid"]):
            self._arrived(body)
        return self._judge(body)

    def _set(self, key: Key, new: Seen | None) -> None:
        if key.namespace == self._reviewing:
            self._fresher.add(key)  # What the review has listed of this pod may be older.
        super()._set(key, new)
