"""Answers the requests that `rheostat explain` sends to this role. `kube/questions.py` has their format."""

import asyncio
import logging
import socket
from collections.abc import Sequence

from rheostat.api.base import Key
from rheostat.api.explanation import Explanation
from rheostat.kube import questions
from rheostat.kube.client import ApiError, Client
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.questions import Question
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
        labels = questions.LABEL if asked == "operator" else f"{questions.LABEL}={asked}"
        watch = ListWatch(client, LEASES, namespaces=namespaces, labels=labels)
        self._questions = Informer(watch, questions.read_question)
        self._questions.listen(self._changed)

    async def run(self) -> None:
        await self._policies.listed.wait()
        self._questions.start()
        await self._queue.run()

    def _changed(self, key: Key, _: Question | None, new: Question | None) -> None:
        if new is None:
            del self._seen_at[key]
        else:
            self._seen_at.setdefault(key, self._clock.monotonic())
            self._queue.add(key.namespace)

    async def _serve_namespace(self, namespace: str) -> bool:
        """Handles one request and then lets other namespaces go first, so that none is crowded out."""
        pending = [key for key in self._seen_at if key.namespace == namespace]
        if self._client.may_write and (key := next(filter(self._is_due, reversed(pending)), None)):
            try:
                await self._attend(key)
            except ApiError as error:
                if not error.conflict and not error.not_found:
                    log.warning("cannot answer the question in Lease %s: %s", key, error)
                    await asyncio.sleep(2)
            await asyncio.sleep(_GAP)
            self._queue.add(namespace)
        return not pending

    def _is_due(self, key: Key) -> bool:
        question = self._questions.items[key]
        if self._is_abandoned(key):
            return self._asked == "operator"
        return question.asked == self._asked and not question.answered and bool(self._policy(key, question))

    def _is_abandoned(self, key: Key) -> bool:
        return self._clock.monotonic() - self._seen_at[key] > _LIFETIME

    def _policy(self, key: Key, question: Question) -> Key | None:
        """Returns the policy that a request may see. A cluster-scoped one is seen only from our namespace."""
        controller = self._policies.controllers.get(question.kind)
        if controller is None:
            return None
        namespaced = controller.kind.model.names.namespaced
        policy = Key(key.namespace if namespaced else "", question.name)
        allowed = (namespaced or key.namespace == self._home) and controller.uid(policy) == question.uid
        return policy if allowed else None

    async def _attend(self, key: Key) -> None:
        question = self._questions.items[key]
        if self._is_abandoned(key):
            # If a finalizer keeps the Lease, it must not be deleted again five times a second.
            self._seen_at[key] = self._clock.monotonic()
            await self._client.delete(LEASES.path(*key), {"resourceVersion": question.resource_version})
        elif (policy := self._policy(key, question)) is not None:
            by = f"{self._asked.partition('-')[0]} {socket.gethostname()}"
            patch = questions.answer_patch(question, self._explain(question.kind, policy), by)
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
