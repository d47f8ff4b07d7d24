"""Answers the requests that `rheostat explain` sends to this role."""

import asyncio
import logging
import socket
from collections.abc import Sequence

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.kube import explain_requests
from rheostat.kube.client import ApiError, Client
from rheostat.kube.explain_requests import ExplainRequest
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import LEASES
from rheostat.runtime.clock import Clock
from rheostat.runtime.policies import Policies
from rheostat.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_GAP = 0.2
"""Two answers are this many seconds apart, so that requests cannot take the time that policies need."""
_LIFETIME = 120.0


class Explainer:
    """Answers the requests whose label has the value `asked`. The operator also deletes abandoned ones."""

    def __init__(
        self,
        client: Client,
        policies: Policies,
        asked: str,
        clock: Clock,
        *,
        home: str,
        namespaces: Sequence[str],
    ) -> None:
        self._client = client.in_background()
        self._policies = policies
        self._asked = asked
        self._clock = clock
        self._home = home
        self._seen_at: dict[Key, float] = {}
        self._queue = WorkQueue(self._serve_namespace, workers=1, longest_delay=1)
        labels = explain_requests.LABEL if asked == "operator" else f"{explain_requests.LABEL}={asked}"
        watch = ListWatch(client, LEASES, namespaces=namespaces, labels=labels)
        self._requests = Informer(watch, explain_requests.read_request)
        self._requests.listen(self._changed)

    async def run(self) -> None:
        await self._policies.listed.wait()
        self._requests.start()
        await self._queue.run()

    def _changed(self, key: Key, _: ExplainRequest | None, new: ExplainRequest | None) -> None:
        if new is None:
            del self._seen_at[key]
        else:
            self._seen_at.setdefault(key, self._clock.monotonic())
            self._queue.add(key.namespace)

    async def _serve_namespace(self, namespace: str) -> bool:
        """Handles one request and then lets other namespaces go first, so that none is crowded out."""
        pending = [key for key in self._seen_at if key.namespace == namespace]
        if self._client.may_write_in(namespace) and (
            key := next(filter(self._is_due, reversed(pending)), None)
        ):
            try:
                await self._attend(key)
            except ApiError as error:
                if not error.conflict and not error.not_found:
                    log.warning("cannot answer the request in Lease %s: %s", key, error)
                    await asyncio.sleep(2)
            await asyncio.sleep(_GAP)
            self._queue.add(namespace)
        return not pending

    def _is_due(self, key: Key) -> bool:
        request = self._requests.items[key]
        if self._is_abandoned(key):
            return self._asked == "operator"
        return request.asked == self._asked and not request.answered and bool(self._policy(key, request))

    def _is_abandoned(self, key: Key) -> bool:
        return self._clock.monotonic() - self._seen_at[key] > _LIFETIME

    def _policy(self, key: Key, request: ExplainRequest) -> Key | None:
        """Returns the policy that a request may see. A cluster-scoped one is seen only from our namespace."""
        controller = self._policies.controllers.get(request.kind)
        if controller is None:
            return None
        namespaced = controller.kind.model.names.namespaced
        policy = Key(key.namespace if namespaced else "", request.name)
        allowed = (namespaced or key.namespace == self._home) and controller.uid(policy) == request.uid
        return policy if allowed else None

    async def _attend(self, key: Key) -> None:
        request = self._requests.items[key]
        if self._is_abandoned(key):
            # If a finalizer keeps the Lease, it must not be deleted again five times a second.
            self._seen_at[key] = self._clock.monotonic()
            await self._client.delete(LEASES.path(*key), {"resourceVersion": request.resource_version})
        elif (policy := self._policy(key, request)) is not None:
            by = f"{self._asked.partition('-')[0]} {socket.gethostname()}"
            patch = explain_requests.answer_patch(request, self._explain(request.kind, policy), by)
            await self._client.patch(LEASES.path(*key), patch)

    def _explain(self, kind: str, policy: Key) -> Explanation:
        controller = self._policies.controllers[kind]
        if (runner := controller.runners.get(policy)) is None:
            outcome = controller.outcome(policy)
            return Explanation([f"{outcome.reason}: {outcome.message}."] if outcome else [])
        try:
            explanation: Explanation = runner.explain()
        except Exception:
            log.exception("internal error", extra={"kind": kind, "policy": str(policy)})
            return Explanation(["Rheostat failed to explain this policy; its log has the details."])
        return explanation
