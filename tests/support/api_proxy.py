"""A loopback proxy that injects faults between a process and the real API server."""

import asyncio
import collections
import contextlib
import json
import threading

import aiohttp
from aiohttp import web
from yarl import URL

from rheostat.kube.credentials import Credentials
from tests.support.kubeconfig import kubeconfig

_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


class ApiProxy:
    """Forwards requests with the credentials of `upstream`. Give a process `self.kubeconfig` to use it."""

    def __init__(self, upstream, kubeconfig):
        self.kubeconfig = kubeconfig
        self.writes = []
        """The method and the path of each write that was forwarded."""
        self._upstream = upstream
        self._refusals = collections.deque()
        self._watches = {}
        self._blocked = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._cleanup = contextlib.AsyncExitStack()

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._cleanup.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def refuse_next(self, status, path="", times=1):
        """Answers with `status` the next requests whose path and query contain `path`."""
        self._refusals.extend([(status, path)] * times)

    @property
    def refusals_left(self):
        return len(self._refusals)

    def silence_watches(self, path=""):
        """Makes the watches that are open now deliver nothing more, without closing them."""
        self._mark(path, "silent")

    def end_watches(self, path=""):
        """Closes the watches that are open now."""
        self._mark(path, "ended")

    @contextlib.contextmanager
    def losing_events(self, path):
        """Drops all watch events during the block, and then ends the watches with 410 Gone."""
        self._blocked = path
        self._mark(path, "silent")
        yield
        self._blocked = None
        self._mark(path, "expired")

    def _mark(self, path, fate):
        async def mark():
            for watch, url in self._watches.items():
                if path in url:
                    watch.put_nowait(fate)

        self._call(mark())

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _start(self):
        self._credentials = await Credentials.load(str(self._upstream))
        self._session = await self._cleanup.enter_async_context(self._credentials.session())
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        self._cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.kubeconfig.write_bytes(kubeconfig({"server": server}, {"token": "unused"}))

    async def _handle(self, request):
        for refusal in self._refusals:
            if refusal[1] in request.raw_path:
                self._refusals.remove(refusal)
                body = {"kind": "Status", "code": refusal[0], "message": "refused by the test's proxy"}
                return web.json_response(body, status=refusal[0], headers={"Retry-After": "1"})
        if request.method != "GET":
            self.writes.append((request.method, request.path))
        try:
            async with self._session.request(
                request.method,
                URL(self._credentials.server + request.raw_path, encoded=True),
                data=await request.read() or None,
                headers={
                    name: request.headers[name]
                    for name in ("Accept", "Content-Type")
                    if name in request.headers
                },
                timeout=aiohttp.ClientTimeout(),
            ) as answer:
                if "watch" in request.query and answer.ok:
                    return await self._stream(request, answer)
                return web.Response(
                    status=answer.status, body=await answer.read(), content_type="application/json"
                )
        except aiohttp.ClientError:
            return web.Response(status=502)

    async def _stream(self, request, answer):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        inbox = asyncio.Queue()
        self._watches[inbox] = request.raw_path
        silent = self._blocked is not None and self._blocked in request.raw_path
        reading = asyncio.create_task(_read_lines(answer, inbox))
        try:
            while (item := await inbox.get()) not in ("ended", "expired"):
                silent = silent or item == "silent"
                if not silent:
                    if item is None:
                        break
                    await response.write(item)
            if item == "expired":
                await response.write(json.dumps(_EXPIRED).encode() + b"\n")
        finally:
            reading.cancel()
            del self._watches[inbox]
        return response


async def _read_lines(answer, inbox):
    rest = b""
    with contextlib.suppress(aiohttp.ClientError):
        async for chunk in answer.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                inbox.put_nowait(line + b"\n")
    inbox.put_nowait(None)
