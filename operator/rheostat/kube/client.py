"""Sends requests to the API server. Every failure is an `ApiError`, and each caller does its own retries.

A process has one connection pool. `gated`, `in_background` and `unqueued` return views of the same client
that differ in whether they may write and in how their requests queue.
"""

import asyncio
import contextlib
import copy
import json
import math
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import aiohttp
from yarl import URL

from rheostat.api.base import Json
from rheostat.kube.credentials import Credentials
from rheostat.kube.resources import namespace_in

FIELD_MANAGER = "rheostat"
TIMEOUT = 15.0
WATCH_SECONDS = 30
"""The server ends each watch after this long, so one that stays open and silent is soon noticed."""
WATCH_TIMEOUT = WATCH_SECONDS + 5
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_PAGE = 250
"""The event loop waits while a page is parsed, and this many pods are already megabytes."""
_CONCURRENT_REQUESTS = 32
_LONGEST_DEFERENCE = 5.0
_JSON = "application/json"

Params = Mapping[str, str]


class ApiError(Exception):
    """Reports a failed request. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def not_found(self) -> bool:
        return self.status == 404

    @property
    def conflict(self) -> bool:
        return self.status == 409


class NotLeader(ApiError):
    """Reports a write that was not sent, because this replica is a standby or of another shard."""

    def __init__(self) -> None:
        super().__init__(0, "this replica is not the leader")


class _Traffic:
    """Limits the concurrent requests of a client and its views, and lets background requests go last."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self.calm = asyncio.Event()
        self.calm.set()
        self._urgent = 0

    @contextlib.asynccontextmanager
    async def urgent(self) -> AsyncIterator[None]:
        self._urgent += 1
        self.calm.clear()
        try:
            async with self.slots:
                yield
        finally:
            self._urgent -= 1
            if not self._urgent:
                self.calm.set()

    @contextlib.asynccontextmanager
    async def deferring(self) -> AsyncIterator[None]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_DEFERENCE):
                await self.calm.wait()
        yield


class Client:
    """Sends requests to paths from `Collection.path`. It retries a 429 within the request's timeout."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session = credentials.session()
        self._traffic = _Traffic()
        self._turn: Callable[[], contextlib.AbstractAsyncContextManager[None]] = self._traffic.urgent
        self._may_write_for: Callable[[str], float] = lambda namespace: math.inf

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def gated(self, may_write_for: Callable[[str], float]) -> "Client":
        """Returns a view whose writes fail, with `NotLeader` or a timeout, once these seconds run out.

        The function is given the namespace of the write, which is empty for a cluster-scoped object.
        """
        view = copy.copy(self)
        view._may_write_for = may_write_for
        return view

    def may_write_in(self, namespace: str) -> bool:
        return self._may_write_for(namespace) > 0

    def in_background(self) -> "Client":
        """Returns a view whose requests let all others go first. Its user must limit their number."""
        view = copy.copy(self)
        view._turn = self._traffic.deferring
        return view

    def unqueued(self) -> "Client":
        """Returns a view for requests that must never wait for others, such as a Lease's renewal."""
        view = copy.copy(self)
        view._turn = contextlib.nullcontext
        return view

    async def get(self, path: str, params: Params | None = None, *, timeout: float = TIMEOUT) -> Json:
        return await self.request("GET", path, params=params, timeout=timeout)

    async def find(self, path: str, *, timeout: float = TIMEOUT) -> Json | None:
        try:
            return await self.get(path, timeout=timeout)
        except ApiError as error:
            if error.not_found:
                return None
            raise

    async def pages(
        self, path: str, params: Params | None = None, *, accept: str = _JSON
    ) -> AsyncIterator[Json]:
        query = {**(params or {}), "limit": str(_PAGE)}
        while True:
            page = await self.request("GET", path, params=query, headers={"Accept": accept}, timeout=60)
            page["items"] = page.get("items") or []
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def items(self, path: str, params: Params | None = None) -> list[Json]:
        return [body async for page in self.pages(path, params) for body in page["items"]]

    async def count(self, path: str) -> int:
        """Returns the size of a collection by listing one object. It is too low if the server omits it."""
        page = await self.request("GET", path, params={"limit": "1"}, headers={"Accept": METADATA_LIST})
        return len(page.get("items") or ()) + int(page["metadata"].get("remainingItemCount", 0))

    async def create(self, path: str, body: Json) -> Json:
        return await self.request("POST", path, body=body)

    async def replace(self, path: str, body: Json, *, timeout: float = TIMEOUT) -> Json:
        return await self.request("PUT", path, body=body, timeout=timeout)

    async def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """Sends a list as a JSON patch, and an object as a merge patch."""
        flavour = "json" if isinstance(patch, list) else "merge"
        return await self.request(
            "PATCH", path, body=patch, headers={"Content-Type": f"application/{flavour}-patch+json"}
        )

    async def patch_if_found(self, path: str, patch: Json) -> bool:
        """Patches an object, and returns False if it does not exist."""
        try:
            await self.patch(path, patch)
        except ApiError as error:
            if not error.not_found:
                raise
            return False
        return True

    async def delete(self, path: str, preconditions: Params | None = None) -> None:
        """Deletes an object. It is not an error if the object is gone already."""
        try:
            await self.request("DELETE", path, body={"preconditions": dict(preconditions or {})})
        except ApiError as error:
            if not error.not_found:
                raise

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: Any = None,
        headers: Params | None = None,
        timeout: float = TIMEOUT,
        retry_throttled: bool = True,
    ) -> Json:
        if method in ("POST", "PUT", "PATCH"):
            params = {**(params or {}), "fieldManager": FIELD_MANAGER}
        url = self._url(path, params)
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": _JSON, "Content-Type": _JSON, **(headers or {})}
        clock = asyncio.get_running_loop().time
        async with self._turn():
            deadline = clock() + timeout
            while True:
                try:
                    return await self._send(method, url, data, headers, deadline - clock())
                except ApiError as error:
                    wait = error.retry_after
                    if wait is None or not retry_throttled or clock() + wait >= deadline:
                        raise
                await asyncio.sleep(wait)  # The request keeps its slot, so that the others slow down too.

    async def watch(self, path: str, params: Params) -> AsyncIterator[Json]:
        """Yields the events of one watch request, including bookmarks, until the server ends it."""
        query = dict(params, watch="true", allowWatchBookmarks="true", timeoutSeconds=str(WATCH_SECONDS))
        limit = aiohttp.ClientTimeout(total=None, connect=TIMEOUT, sock_read=WATCH_TIMEOUT)
        try:
            async with self._session.get(self._url(path, query), timeout=limit) as response:
                await _raise_for_status(response)
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        event = json.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                        yield event
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _unanswered(error) from error

    def _url(self, path: str, params: Params | None) -> URL:
        return URL(self.credentials.server + path, encoded=True).with_query(params)

    async def _send(self, method: str, url: URL, data: bytes | None, headers: Params, timeout: float) -> Json:
        if method != "GET":
            if (left := self._may_write_for(namespace_in(url.raw_path))) <= 0:
                raise NotLeader
            timeout = min(timeout, left)
        try:
            async with (
                asyncio.timeout(timeout),
                self._session.request(
                    method, url, data=data, headers=headers, allow_redirects=False
                ) as response,
            ):
                await _raise_for_status(response)
                answer: Json = json.loads(await response.read())
                return answer
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _unanswered(error) from error


def _unanswered(error: Exception) -> ApiError:
    return ApiError(0, f"no answer from the API server ({str(error) or type(error).__name__})")


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status < 300:
        return
    try:
        message = str(json.loads(await response.read())["message"])
    except (ValueError, KeyError, TypeError):
        message = f"{response.status} {response.reason}"
    asked = response.headers.get("Retry-After", "")
    retry_after = (max(float(asked), 0.1) if asked.isdecimal() else 1.0) if response.status == 429 else None
    raise ApiError(response.status, message, retry_after)
