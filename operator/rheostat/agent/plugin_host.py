"""Runs a user's custom plugin on its own thread, so that a plugin that blocks delays nothing else.

The plugin is given copies of the node's state and of its allocations. Its changes are used only if the call
returns in time, so a call that fails or hangs has no effect.
"""

import asyncio
import contextlib
import copy
import logging
import math
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from importlib.metadata import entry_points
from typing import Any, TypeVar

from rheostat import plugins
from rheostat.api.base import field_path
from rheostat.api.resource_plugin import Custom
from rheostat.api.status import ProblemError, Stalled, Waiting, shorten
from rheostat.api.units import format_duration
from rheostat.node.allocations import AllocationMap
from rheostat.node.arbiter import NodeDecision
from rheostat.node.plugin import PluginDecision
from rheostat.node.state import CgroupRef
from rheostat.node.view import NodeView
from rheostat.plugins.interface import contents, opened

log = logging.getLogger(__name__)

T = TypeVar("T")

ENTRY_POINTS = "rheostat.plugins"
_MAX_THREADS = 4
"""This limits the threads of one policy. Python cannot stop a thread, so hung calls would accumulate."""
_MAX_FORECASTS = 64


class PluginHost:
    """Owns one instance of a custom plugin and its thread.

    `start` and `decide` raise `ProblemError` when the plugin fails. After that, only `close` may be called.
    """

    def __init__(self, policy: str, settings: Custom, timeout: float) -> None:
        self._policy = policy
        self._settings = settings
        self._timeout = timeout
        self._plugin: plugins.Plugin | None = None
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def start(self) -> None:
        name = f"plugin {self._policy}"
        if sum(thread.name == name for thread in threading.enumerate()) >= _MAX_THREADS:
            message = f"the plugin is stuck in {_MAX_THREADS} calls, and is tried again when one returns"
            raise ProblemError(Waiting("TimedOut", message))
        threading.Thread(target=self._serve, name=name, daemon=True).start()
        await self._call("start", self._construct)

    async def decide(self, decided: NodeDecision, held: AllocationMap) -> PluginDecision:
        node, allocations = _snapshot(decided.view), opened(self._policy, held, decided.grants)

        def call() -> PluginDecision:
            assert self._plugin is not None
            forecasts = _checked(self._plugin.decide(node, allocations) or {})
            return PluginDecision(contents(allocations), forecasts)

        return await self._call("decide", call)

    def close(self) -> None:
        """Tells the thread to close the plugin and exit, once its current call has returned."""
        self._calls.put(None)

    def _construct(self) -> None:
        name = self._settings.name
        installed = entry_points(group=ENTRY_POINTS)
        if name not in installed.names:
            known = ", ".join(sorted(installed.names)) or "none"
            message = f"the agent has no plugin named {name}; it has {known}"
            raise ProblemError(Stalled("NotInstalled", message))
        kind = installed[name].load()
        if not (isinstance(kind, type) and issubclass(kind, plugins.Plugin)):
            message = f"the entry point {name} is no subclass of rheostat.plugins.Plugin"
            raise ProblemError(Stalled("NotInstalled", message))
        _check_config(kind.schema, self._settings.config)
        self._plugin = kind(copy.deepcopy(self._settings.config))

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
        try:
            if self._plugin is not None:
                self._plugin.close()
        except Exception:
            log.exception("the plugin failed to close", extra={"policy": self._policy})

    async def _call(self, action: str, function: Callable[[], T]) -> T:
        """Runs a function on the plugin's thread, and turns an exception or a timeout into a problem."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(function())
            except ProblemError as error:
                future.set_exception(error)
            except BaseException as error:
                # This includes sys.exit(). The text may hold a secret, so only the log shows it.
                log.exception("the plugin failed to %s", action, extra={"policy": self._policy})
                message = f"the plugin failed to {action} with {type(error).__name__}; see the agent's log"
                future.set_exception(ProblemError(Waiting("PluginFailed", message)))

        self._calls.put(call)
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(future), self._timeout)
        message = f"the plugin did not {action} within {format_duration(self._timeout)}"
        raise ProblemError(Waiting("TimedOut", message))


def _check_config(schema: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    import jsonschema  # This library is large, and only nodes that run a custom plugin need it.

    validator = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    if error := jsonschema.exceptions.best_match(validator(dict(schema)).iter_errors(config)):
        path = field_path(("spec", "custom", "config", *error.absolute_path))
        raise ProblemError(Stalled("InvalidConfig", f"{path}: {shorten(error.message, 200)}"))


def _checked(forecasts: Mapping[str, float]) -> dict[str, float]:
    if len(forecasts) > _MAX_FORECASTS or not all(name.isidentifier() for name in forecasts):
        raise ValueError(f"decide may return up to {_MAX_FORECASTS} numbers, named as identifiers")
    return {name: float(value) for name, value in forecasts.items() if math.isfinite(value)}


def _snapshot(view: NodeView) -> plugins.Node:
    """Copies the node's state into the classes of the public interface."""
    state = view.state
    pods = [
        plugins.Pod(
            uid=uid,
            namespace=pod.namespace,
            name=pod.name,
            labels=dict(pod.view["metadata"]["labels"]),
            annotations=dict(pod.view["metadata"]["annotations"]),
            level=view.levels[uid],
            requests=pod.actual.requests,
            usage=view.usage(CgroupRef(uid)),
            containers=[
                plugins.Container(
                    name=name, requests=container.actual.requests, usage=view.usage(CgroupRef(uid, name))
                )
                for name, container in pod.containers.items()
                if not container.finished
            ],
        )
        for uid, pod in state.pods.items()
    ]
    return plugins.Node(
        name=state.name,
        labels=dict(state.labels),
        capacity=state.capacity,
        allocatable=state.allocatable,
        usage=state.usage,
        pods=pods,
        forecast=dict(view.forecasts),
    )
