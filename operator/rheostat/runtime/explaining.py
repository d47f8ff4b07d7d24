"""Answers the questions that `rheostat explain` puts to this role."""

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
from rheostat.kube.waiting import Trigger
from rheostat.runtime.clock import Clock
from rheostat.runtime.policies import Policies

log = logging.getLogger(__name__)

_GAP = 0.2
"""Seconds between two answers, so that asking cannot take the time that the policies need."""
_LIFETIME = 120.0


class Explainer:
    """`asked` is this role's value of the label. The operator also deletes forgotten questions."""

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
        self._clock = clock
        self._client = client.in_background()
        self._policies = policies
        self._asked = asked
        self._home = home
        self._trigger = Trigger()
        self._seen_at: dict[Key, float] = {}
        labels = questions.LABEL if asked == "operator" else f"{questions.LABEL}={asked}"
        self._questions = Informer(
            ListWatch(client, LEASES, namespaces=namespaces, labels=labels), questions.read_question
        )
        self._questions.listen(self._changed)

    async def run(self) -> None:
        await self._policies.listed.wait()
        self._questions.start()
        while True:
            # One for each namespace in turn, so that none can crowd out the others.
            due = {
                key.namespace: key for key in self._seen_at if self._client.may_write and self._is_due(key)
            }
            for key in due.values():
                try:
                    await self._attend(key)
                except ApiError as error:
                    if not error.conflict and not error.not_found:
                        log.warning("cannot answer the question in Lease %s: %s", key, error)
                        await asyncio.sleep(2)
                await asyncio.sleep(_GAP)
            if not due:
                await self._trigger.wait(1 if self._seen_at else None)

    def _changed(self, key: Key, _: Question | None, new: Question | None) -> None:
        if new is None:
            del self._seen_at[key]
        else:
            self._seen_at.setdefault(key, self._clock.monotonic())
            self._trigger()

    def _is_due(self, key: Key) -> bool:
        question = self._questions.items[key]
        if self._is_abandoned(key):
            return self._asked == "operator"
        return (
            question.asked == self._asked
            and not question.answered
            and self._policy(key, question) is not None
        )

    def _is_abandoned(self, key: Key) -> bool:
        return self._clock.monotonic() - self._seen_at[key] > _LIFETIME

    def _policy(self, key: Key, question: Question) -> Key | None:
        """A question reaches only its own namespace, and a cluster-scoped policy only from Rheostat's."""
        controller = self._policies.controllers.get(question.kind)
        if controller is None:
            return None
        namespaced = controller.kind.model.names.namespaced
        policy = Key(key.namespace if namespaced else "", question.name)
        allowed = (namespaced or key.namespace == self._home) and controller.uid(policy) == question.uid
        return policy if allowed else None

    async def _attend(self, key: Key) -> None:
        question = self._questions.items.get(key)
        if question is None:
            return
        if self._is_abandoned(key):
            # A finalizer can keep it there, and it would then be deleted five times a second for ever.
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
            told: Explanation = runner.explain()
        except Exception:
            log.exception("internal error", extra={"kind": kind, "policy": str(policy)})
            return Explanation(["Rheostat failed to explain this policy; its log has the details."])
        return told
