import asyncio
import hashlib

import aiohttp
import pytest
import uvloop
from aiohttp import web

from rheostat.router.http_proxy import HttpProxy
from tests.support import routing
from tests.support.waiting import eventually_async


def pytest_asyncio_loop_factories(item):
    """Runs the tests on uvloop, as the router runs, except that virtual time needs asyncio's own loop."""
    if item.get_closest_marker("looptime"):
        return {"asyncio": asyncio.new_event_loop}
    return {"uvloop": uvloop.new_event_loop}


class Pod:
    """Serves HTTP as a pod would. It describes each request, unless the path selects another behaviour."""

    def __init__(self, name):
        self.name = name
        self.address = ""
        self.requests = 0
        self.cancelled = 0
        self.close_code = None
        self.proceed = asyncio.Semaphore(0)

    async def handle(self, request):
        self.requests += 1
        try:
            return await getattr(self, request.path[1:], self.describe)(request)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise

    async def describe(self, request):
        body = await request.content.read()
        return web.json_response(
            {
                "pod": self.name,
                "method": request.method,
                "target": request.raw_path,
                "headers": {name.lower(): value for name, value in request.headers.items()},
                "size": len(body),
                "digest": hashlib.sha256(body).hexdigest(),
                "peer": request.transport.get_extra_info("peername")[1],
            }
        )

    async def poison(self, request):
        return web.Response(status=500)

    async def wait(self, request):
        await self.proceed.acquire()
        return await self.describe(request)

    async def events(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number in range(3):
            await self.proceed.acquire()
            await response.write(b"data: %d\n" % number)
        return response

    async def echo(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in request.content.iter_any():
            await response.write(chunk)
        return response

    async def socket(self, request):
        if "moved" in request.query:
            return web.Response(status=302, headers={"Location": "/"}, text="elsewhere")
        if "Authorization" not in request.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"}, text="no")
        socket = web.WebSocketResponse(protocols=["second"])
        await socket.prepare(request)
        await socket.send_str("hello")
        async for message in socket:
            if message.data == "bye":
                await socket.close(code=4001, message=b"as asked")
            else:
                await socket.send_bytes(message.data)
        self.close_code = socket.close_code
        return socket


@pytest.fixture
async def new_pod():
    runners = []

    async def start(name, host="127.0.0.1", cancellable=True):
        pod = Pod(name)
        server = web.Server(pod.handle, handler_cancellation=cancellable, auto_decompress=False)
        runners.append(web.ServerRunner(server, shutdown_timeout=0.01))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], host, 0).start()
        port = runners[-1].addresses[0][1]
        pod.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return pod

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(auto_decompress=False) as session:
        yield session


@pytest.fixture
async def listen():
    """Serves a protocol factory, or with `streams` a handler of a reader and a writer. Returns the port."""
    servers = []

    async def start(serve, *, streams=False, port=0):
        create = asyncio.start_server if streams else asyncio.get_running_loop().create_server
        servers.append(await create(serve, "127.0.0.1", port))
        return servers[-1].sockets[0].getsockname()[1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
async def serve(listen):
    """Starts a proxy for a balancer, and returns its URL. In the end, the proxy must hold nothing."""
    proxies = []

    async def start(balancer):
        proxies.append(HttpProxy(balancer))
        return f"http://127.0.0.1:{await listen(proxies[-1].server)}"

    yield start
    for proxy in proxies:
        for caller in tuple(proxy.callers):
            caller.reset()
        await proxy.close()
    for balancer in (proxy.balancer for proxy in proxies):
        balancer.drop_signals()

        def holds_nothing(balancer=balancer):
            assert (balancer.share.memory, balancer.share.files, balancer.stats.activity.open) == (0, 0, 0)
            return True

        await eventually_async(holds_nothing, timeout=10)


@pytest.fixture
async def routed(serve, new_pod):
    pod = await new_pod("a")
    balancer = routing.balancer(pods={"a": pod.address})
    return await serve(balancer), pod, balancer


@pytest.fixture
def scripted_pod(listen):
    """Starts pods that answer every request with the given bytes and then disconnect. Returns the address."""

    async def start(answer, heard=None):
        async def reply(reader, writer):
            (heard if heard is not None else []).append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(answer)
            writer.close()

        return f"127.0.0.1:{await listen(reply, streams=True)}"

    return start


@pytest.fixture
def scripted(serve, scripted_pod):
    """Starts proxies to a scripted pod."""

    async def start(answer, heard=None):
        address = await scripted_pod(answer, heard)
        return await serve(routing.balancer(pods={"a": address, "b": address}))

    return start
