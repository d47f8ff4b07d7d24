"""Lets an edit turn a policy for pods into one for requests, and back."""

import asyncio
from collections.abc import Callable

from rheostat.api.dispatch_policy import DispatchPolicy
from rheostat.api.explanation import Explanation
from rheostat.dispatch.policy import AnyPolicy
from rheostat.runtime.runner import Applied, Runner

_Applied = Applied[DispatchPolicy, AnyPolicy]


class ByKindOfWork(Runner):
    def __init__(self, start: Callable[[_Applied], Runner], applied: _Applied) -> None:
        self._start = start
        self._applied = applied
        self._kind = type(applied.policy)
        self._runner = start(applied)
        self._running: asyncio.Task[None] | None = None

    async def run(self) -> None:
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
        if isinstance(self._applied.policy, self._kind):
            self._runner.edited()
            return
        self.close()
        self._kind, self._runner = type(self._applied.policy), self._start(self._applied)

    def observed(self) -> None:
        self._runner.observed()

    def close(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._runner.close()

    def explain(self) -> Explanation:
        return self._runner.explain()
