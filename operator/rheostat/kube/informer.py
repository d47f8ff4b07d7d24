"""Mirrors a collection of the API server in memory, keeping only the fields that are needed.

A `ListWatch` lists a collection and then follows its changes, for as long as the process needs it. An
`Informer` projects each object onto a small value, keeps those values, and tells its listeners when one
changes. Several informers can share one `ListWatch`, so each collection is watched once however many parts
read it.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

from rheostat.api.base import Json, Key
from rheostat.kube.client import ApiError, Client, Params
from rheostat.kube.resources import Collection, key_of
from rheostat.kube.waiting import Backoff, KeyedNotifier, Trigger

log = logging.getLogger(__name__)

T = TypeVar("T")
Keeps = Callable[[str], bool]

_EXPIRED = 410
_REFUSED = (403, 404)


class ListWatch:
    """Follows a collection in some namespaces, or in all if none is given, and retries every failure."""

    def __init__(
        self,
        client: Client,
        collection: Collection,
        *,
        namespaces: Sequence[str] = (),
        labels: str = "",
        fields: str = "",
    ) -> None:
        self.client = client.unqueued()
        self.collection = collection
        self.namespaces = tuple(namespaces) or ("",)
        self.params: Params = {
            name: value for name, value in (("labelSelector", labels), ("fieldSelector", fields)) if value
        }
        self.errors: dict[str, ApiError] = {}
        self._informers: tuple[Informer[Any], ...] = ()
        self._tasks: list[asyncio.Task[None]] = []
        self._listing: set[str] = set()
        self._progress = Trigger()

    def feeds(self, informer: "Informer[Any]") -> bool:
        return informer in self._informers

    def attach(self, informer: "Informer[Any]") -> None:
        """Starts to feed an informer. No whole objects are kept, so the collection is listed again for it."""
        if not self.feeds(informer):
            self._informers += (informer,)
            if self.errors:
                informer.state_changed()
            self._restart()

    async def list_again(self) -> None:
        """Lists the collection again, for an informer that now keeps other objects than before.

        It returns when that is done, or when the collection is forbidden, gone or no longer watched.
        """
        if self._informers:
            self._restart()
            self._listing = set(self.namespaces)
            while self._listing and self._informers:
                await self._progress.wait()

    def detach(self, informer: "Informer[Any]") -> None:
        self._informers = tuple(other for other in self._informers if other is not informer)
        if not self._informers:
            self._cancel()
            self._progress()

    def _restart(self) -> None:
        self._cancel()
        name = f"watch {self.collection.plural}"
        self._tasks = [asyncio.create_task(self._follow(scope), name=name) for scope in self.namespaces]

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _follow(self, namespace: str) -> None:
        path = self.collection.path(namespace)
        backoff = Backoff(longest=5)
        version = ""
        while True:
            try:
                version = version or await self._list(namespace, path)
                self._set_error(namespace, None)
                async for event in self.client.watch(path, {**self.params, "resourceVersion": version}):
                    body = event["object"]
                    version = body["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        for informer in self._informers:
                            informer.observe(key_of(body), None if event["type"] == "DELETED" else body)
                    backoff.reset()
                await asyncio.sleep(0.05)  # A proxy that ends every watch at once must not make this spin.
            except ApiError as error:
                if error.status != _EXPIRED:
                    log.warning("cannot watch %s: %s", path, error)
                    self._set_error(namespace, error)
                if error.status and error.retry_after is None:
                    version = ""
                await asyncio.sleep(max(backoff.delay(), error.retry_after or 0))
            except Exception:  # If this task ended, the informers would be frozen and still look current.
                log.exception("cannot watch %s", path)
                self._set_error(namespace, ApiError(0, "the API server's answer could not be read"))
                version = ""
                await asyncio.sleep(backoff.delay())

    async def _list(self, namespace: str, path: str) -> str:
        informers = self._informers
        gone = {key for informer in informers for key in informer.items if namespace in ("", key.namespace)}
        async for page in self.client.pages(path, self.params):
            for body in page["items"]:
                gone.discard(key := key_of(body))
                for informer in informers:
                    informer.observe(key, body)
        self.errors.pop(namespace, None)
        for informer in informers:
            for key in gone:
                informer.observe(key, None)
            informer.state_changed(listed=namespace)
        return str(page["metadata"]["resourceVersion"])

    def _set_error(self, namespace: str, error: ApiError | None) -> None:
        if error is None or error.status in _REFUSED:
            self._listing.discard(namespace)
            self._progress()
        before = self.errors.pop(namespace, None)
        if error is not None:
            self.errors[namespace] = error
        if (before and before.status) != (error and error.status):
            for informer in self._informers:
                informer.state_changed()


class Informer(Generic[T]):
    """Keeps one value in `items` for each object of a `ListWatch`.

    `project` takes what is needed from an object, or returns None to leave the object out. Listeners are
    called only when that value changes. If `keeps` is given, only the namespaces that it accepts are kept.
    """

    def __init__(
        self, watch: ListWatch, project: Callable[[Json], T | None], keeps: Keeps | None = None
    ) -> None:
        self.watch = watch
        self.items: dict[Key, T] = {}
        self.synced = asyncio.Event()
        """This is set once the whole collection has been listed."""
        self.synced_or_failed = asyncio.Event()
        """This is also set when the first attempt fails, so that a missing right does not block a start."""
        self.changes: KeyedNotifier[Key | None] = KeyedNotifier()
        """This notifies an object's key when it changes. It notifies every key, including None, when the
        collection has been listed and when `error` changes. Once `in_namespace` has been used, a key
        without a name is notified of every change in its namespace."""
        self._names: dict[str, set[str]] | None = None
        self._project = project
        self._keeps = keeps
        self._unlisted = set(watch.namespaces)
        self._listeners: dict[object, Callable[[Key, T | None, T | None], object]] = {}

    @property
    def error(self) -> ApiError | None:
        """The current failure of the watch, if there is one. `items` may be out of date meanwhile."""
        return next(iter(self.watch.errors.values()), None)

    def in_namespace(self, namespace: str) -> dict[str, T]:
        """Returns one namespace's values by name. The first call starts an index, which others do without."""
        if self._names is None:
            self._names = {}
            for key in self.items:
                self._names.setdefault(key.namespace, set()).add(key.name)
        return {name: self.items[Key(namespace, name)] for name in sorted(self._names.get(namespace, ()))}

    def start(self) -> Self:
        """Starts the informer unless it is running, so that its first user can start it."""
        self.watch.attach(self)
        return self

    def stop(self) -> None:
        self.watch.detach(self)

    def listen(self, listener: Callable[[Key, T | None, T | None], object]) -> Callable[[], object]:
        """Calls `listener(key, old, new)` for every change, until the function that is returned is called.

        After a relist, `old` and `new` may be different objects with the same name.
        """
        self._listeners[handle := object()] = listener
        return lambda: self._listeners.pop(handle, None)

    def observe(self, key: Key, body: Json | None) -> None:
        """Takes an object as the API server has it now, or None if it was deleted."""
        if self._keeps is not None and not self._keeps(key.namespace):
            body = None
        try:
            new = None if body is None else self._project(body)
        except Exception:
            log.exception("cannot read %s %s", self.watch.collection.plural, key)
            new = None
        self.store(key, new)

    def store(self, key: Key, new: T | None) -> None:
        """Keeps an object's value, or drops it if that is None, and tells the listeners of a change."""
        old = self.items.get(key)
        if new == old:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        if self._names is not None:
            names = self._names.setdefault(key.namespace, set())
            (names.discard if new is None else names.add)(key.name)
            if not names:
                del self._names[key.namespace]
            self.changes.notify(Key(key.namespace, ""))
        for listener in tuple(self._listeners.values()):
            try:
                listener(key, old, new)
            except Exception:
                log.exception("a listener failed on %s %s", self.watch.collection.plural, key)
        self.changes.notify(key)

    def state_changed(self, listed: str | None = None) -> None:
        """Takes the news that a namespace has been listed, or that the watch has failed or recovered."""
        self._unlisted -= {listed}
        if not self._unlisted:
            self.synced.set()
        if not self._unlisted or self.error:
            self.synced_or_failed.set()
        self.changes.notify_all()
