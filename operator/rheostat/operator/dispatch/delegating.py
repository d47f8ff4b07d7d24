"""Chooses the operator's runner for a DispatchPolicy, which dispatches either pods or requests."""

import asyncio
from collections.abc import Callable
from typing import Any

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.explanation import Explanation
from rheostat.dispatch.policy import CompiledDispatch, CompiledPodDispatch
from rheostat.runtime.runner import Applied, Runner

_Applied = Applied[DispatchPolicy, CompiledDispatch]
_Start = Callable[[Applied[DispatchPolicy, Any]], Runner]


class DelegatingRunner(Runner):
    """Delegates to the runner for pods or to the one for requests.

    An edit can turn a policy for pods into one for requests, or the reverse. The controller keeps one runner
    across edits, so this class replaces the runner inside it.
    """

    def __init__(self, for_pods: _Start, for_requests: _Start, applied: _Applied) -> None:
        self._for_pods, self._for_requests = for_pods, for_requests
        self._applied = applied
        self._policy_type, self._runner = type(applied.policy), self._start()
        self._running: asyncio.Task[None] | None = None

    def _start(self) -> Runner:
        for_pods = isinstance(self._applied.policy, CompiledPodDispatch)
        return (self._for_pods if for_pods else self._for_requests)(self._applied)

    async def run(self) -> None:
        """Runs the current runner, and continues with its replacement if an edit replaces it."""
        while True:
            runner = self._runner
            self._running = running = asyncio.create_task(runner.run())
            try:
                await asyncio.wait([running])
            finally:
                running.cancel()
            if runner is self._runner:
                return running.result()

    def edited(self) -> None:
        if isinstance(self._applied.policy, self._policy_type):
            self._runner.edited()
            return
        self.close()
        self._policy_type, self._runner = type(self._applied.policy), self._start()

    def observed(self) -> None:
        self._runner.observed()

    def close(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._runner.close()

    def explain(self) -> Explanation:
        return self._runner.explain()
