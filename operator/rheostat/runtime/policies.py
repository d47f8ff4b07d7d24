"""Feeds the controllers from kopf, and makes up for what an embedded kopf does not do.

Only `on.event` handlers are used, which add no finalizers and no annotations.
"""

import asyncio
import contextvars
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import kopf

from rheostat.api.base import API_VERSION, GROUP, VERSION, Json, Key, Kind, P, R
from rheostat.kube.client import METADATA_LIST, TIMEOUT, WATCH_SECONDS, WATCH_TIMEOUT, ApiError, Client
from rheostat.kube.resources import group_path, key_of
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.runtime.controller import Controller, N, Scope, compile_policy, is_large
from rheostat.runtime.process import Process
from rheostat.runtime.runner import Applied

log = logging.getLogger(__name__)

_PRUNE_EVERY = 30.0
_IDENTITY: Any = "rheostat"
"""kopf does not use this without peering, but its default value needs an entry in /etc/passwd."""


class Policies:
    """Holds the controllers of one process. A role calls `add` for each kind, and then `start`."""

    def __init__(
        self,
        process: Process,
        client: Client,
        namespaces: Sequence[str] = (),
        scope: Scope | None = None,
    ) -> None:
        self.controllers: dict[str, Controller[Any, Any, Any]] = {}
        self.listed = asyncio.Event()
        """This is set once every existing policy is known, which kopf's `ready_flag` does not promise."""
        self._process = process
        self._client = client
        self._namespaces = tuple(namespaces)
        self._scope = scope or Scope()
        self._relisted = Trigger()
        self._compiling = asyncio.Lock()

    def add(self, kind: Kind[R, P], start: Callable[[Applied[R, P]], N]) -> Controller[R, P, N]:
        controller = self.controllers[kind.name] = Controller(
            kind, start, self.listed, self._scope, self._process.clock
        )
        return controller

    def start(self) -> None:
        self._process.ready_after("policies", self.listed.wait())
        self._process.spawn("kopf", self._keep_kopf_running())
        self._process.spawn("pruning", self._keep_pruning())

    def release(self) -> None:
        """Stops the policies that the scope no longer has."""
        for controller in self.controllers.values():
            controller.release()

    async def take_over(self) -> None:
        """Starts the policies that the scope has gained. Those of one namespace start together."""
        backoff = Backoff(longest=5)
        while True:
            try:
                gained = await self._list_gained()
                break
            except ApiError as error:
                log.warning("cannot list policies: %s", error)
                await asyncio.sleep(backoff.delay())
        while gained:
            for body in gained.popitem()[1]:
                controller = self.controllers[body["kind"]]
                if controller.uid(key_of(body)) is None:  # Otherwise kopf has delivered it meanwhile.
                    controller.apply(body)
            await asyncio.sleep(0)

    async def _list_gained(self) -> dict[str, list[Json]]:
        gained: dict[str, list[Json]] = {}
        for controller, namespace in self._collections():
            async for page in self._client.unqueued().pages(controller.collection.path(namespace)):
                for body in page["items"]:
                    if self._scope.runs(body) and controller.uid(key := key_of(body)) is None:
                        gained.setdefault(key.namespace, []).append(body)
        return gained

    def _collections(self) -> Iterator[tuple[Controller[Any, Any, Any], str]]:
        """Yields each controller with each namespace in which its policies are listed."""
        for controller in self.controllers.values():
            for namespace in (self._namespaces if controller.kind.model.names.namespaced else ()) or ("",):
                yield controller, namespace

    async def _keep_kopf_running(self) -> None:
        """Restarts kopf, which gives up on errors such as a deleted CRD. The runners go on meanwhile."""
        await self._scope.until_known()
        backoff = Backoff(longest=5)
        while True:
            try:
                if missing := await self._missing_kinds():
                    log.warning("waiting for the CRDs of %s; `rheostat crds` prints them", ", ".join(missing))
                else:
                    await self._run_kopf()
            except Exception as error:
                log.warning("cannot watch policies: %r", error)
            await asyncio.sleep(backoff.delay())

    async def _missing_kinds(self) -> list[str]:
        discovered = await self._client.find(group_path(API_VERSION)) or {"resources": []}
        return sorted(self.controllers.keys() - {entry["kind"] for entry in discovered["resources"]})

    async def _run_kopf(self) -> None:
        """Runs kopf until it fails. Unlike `kopf.operator`, it then cancels only kopf's own tasks."""
        stop = asyncio.Event()
        try:
            tasks = await kopf.spawn_tasks(
                registry=self._handlers(),
                settings=_settings(),
                standalone=True,
                identity=_IDENTITY,
                clusterwide=not self._namespaces,
                namespaces=self._namespaces,
                stop_flag=stop,
            )
        finally:
            self._process.claim_signals()
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            stop.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _handlers(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        logins = itertools.count()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            # kopf never reuses credentials after a 401, but it takes a new session for new credentials.
            await asyncio.sleep(min(next(logins), 1))
            credentials = self._client.credentials
            return kopf.AiohttpSession(server=credentials.server, aiohttp_session=credentials.session())

        for name, controller in self.controllers.items():
            register = kopf.on.event(
                GROUP, VERSION, controller.collection.plural, id=name, param=name, registry=registry
            )
            register(self._on_event)
        return registry

    async def _on_event(self, *, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        controller, body = self.controllers[param], cast(Json, event["object"])
        if event["type"] == "DELETED":
            controller.forget(key_of(body), body["metadata"]["uid"])
        else:
            compiled = await self._compile(controller, body) if controller.needs_compiling(body) else None
            # Tasks and timers that start in kopf's context would keep the whole event alive.
            contextvars.Context().run(controller.apply, body, compiled)
        if event["type"] is None:
            self._relisted()

    async def _compile(self, controller: Controller[R, P, N], body: Json) -> Callable[[], tuple[R, P]]:
        """Returns a function that gives the result or raises the error, for the controller to report.

        No policy runs until all those of the start are known, so these do not wait for the CPU budget.
        """
        if not self.listed.is_set():
            if is_large(body):
                async with self._compiling:
                    await asyncio.sleep(0)  # This lets probes be answered between large policies.
            return partial(controller.kind.load, body)
        compiled: asyncio.Future[tuple[R, P]] = asyncio.get_running_loop().create_future()
        try:
            compiled.set_result(await compile_policy(self._process.budget, controller.kind, body))
        except Exception as error:
            compiled.set_exception(error)
        return compiled.result

    async def _keep_pruning(self) -> None:
        """Finds deleted policies. After a broken watch, kopf lists again but reports no deletions."""
        await self._scope.until_known()
        while True:
            complete = True
            for controller, namespace in self._collections():
                try:
                    complete &= await self._prune(controller, namespace)
                except ApiError as error:  # A namespace that is gone must not hold up the others.
                    complete = False
                    level = logging.DEBUG if error.not_found else logging.WARNING
                    log.log(level, "cannot list policies: %s", error)
            if complete:
                self.listed.set()
            await asyncio.sleep(1 if self.listed.is_set() else 0.25)
            await self._relisted.wait(_PRUNE_EVERY if self.listed.is_set() else 1)

    async def _prune(self, controller: Controller[Any, Any, Any], namespace: str) -> bool:
        """Returns whether the controller knows every object that exists.

        It lists them only if their number differs from the known one, because counting is far cheaper.
        """
        path = controller.collection.path(namespace)
        at_least = await self._client.unqueued().count(path)
        known = controller.uids(namespace)  # A policy that arrives during the list may be missing from it.
        if len(known) < at_least or (len(known) == at_least and self.listed.is_set()):
            return len(known) == at_least
        existing: dict[Key, str] = {}
        async for page in self._client.unqueued().pages(path, accept=METADATA_LIST):
            items: list[Json] = page["items"]
            existing.update((key_of(item), item["metadata"]["uid"]) for item in items)
        for key, uid in known.items() - existing.items():
            controller.forget(key, uid)
        return existing.items() <= controller.uids(namespace).items()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # No role then needs the right to read CRDs.
    settings.process.ultimate_exiting_timeout = None
    settings.networking.error_backoffs = itertools.repeat(2.0)
    settings.networking.connect_timeout = TIMEOUT
    settings.networking.request_timeout = 60
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_TIMEOUT
    settings.watching.reconnect_backoff = 0.5
    settings.watching.chunk_size = 500
    settings.queueing.idle_timeout = 0.5
    return settings
