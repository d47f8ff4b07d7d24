"""Lets the routers tell each other which prompts they have sent to which pod.

A Service gives each router a part of the requests, so a router alone would know only that part of the pods'
caches and backlogs. Each router that has a policy with signals therefore opens a WebSocket to the health port
of every other one, and hears its news. Nothing waits for this. If a router cannot be heard, the others go on
with what they know.

A message holds lines of four fields with tabs between them: the policy's UID, the signal's field, the pod's
name and a JSON value. Lines about an unknown policy, field or pod are ignored.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp import web

from rheostat.kube.waiting import Backoff, Trigger
from rheostat.router.balancer import Balancer

log = logging.getLogger(__name__)

_MOST_UNSENT = 2**20
"""A router that falls this many bytes behind is disconnected. It then drops what it has heard of backlogs."""
_HEARTBEAT = 4.0
_CLOSE_SECONDS = 0.5


class _Outbox:
    """Holds the lines that one listening router has not been sent yet."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.size = 0
        self.filled = Trigger()
        self.is_closed = False

    def close(self) -> None:
        self.is_closed, self.lines = True, []
        self.filled()


class Peers:
    """Sends the news of this router's signals to the other routers, and applies theirs."""

    def __init__(self) -> None:
        self.heard: set[str] = set()
        """These routers are connected now."""
        self._balancers: dict[str, Balancer] = {}
        self._urls: Mapping[str, str] = {}
        self._listening: dict[str, asyncio.Task[None]] = {}
        self._outboxes: set[_Outbox] = set()

    def join(self, uid: str, balancer: Balancer) -> None:
        """Shares the signals of a policy's balancer."""
        self._balancers[uid] = balancer
        balancer.tell = lambda field, pod, news: self._send(uid, field, pod, news)
        self._reconcile()

    def leave(self, uid: str) -> None:
        self._balancers.pop(uid, None)
        self._reconcile()

    def follow(self, urls: Mapping[str, str]) -> None:
        """Takes the URL of every other router's news, by the router's name."""
        self._urls = urls
        self._reconcile()

    def describe(self) -> str:
        if not self._urls:
            return "It is the only router."
        return f"It hears of the prompts of {len(self.heard)} of the {len(self._urls)} other routers."

    def close(self) -> None:
        self._balancers.clear()
        self._reconcile()
        for outbox in self._outboxes:
            outbox.close()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        """Sends news to another router until either side closes."""
        socket = web.WebSocketResponse(
            heartbeat=_HEARTBEAT, timeout=_CLOSE_SECONDS, compress=False, max_msg_size=1024
        )
        await socket.prepare(request)
        outbox = _Outbox()
        self._outboxes.add(outbox)
        reading = asyncio.create_task(socket.receive())  # This answers pings, and ends with the connection.
        reading.add_done_callback(lambda _: outbox.close())
        try:
            with contextlib.suppress(ConnectionError):
                while not outbox.is_closed:
                    if lines := outbox.lines:
                        outbox.lines, outbox.size = [], 0
                        await socket.send_str("\n".join(lines))
                    await outbox.filled.wait()
        finally:
            self._outboxes.discard(outbox)
            reading.cancel()
        return socket

    def _send(self, uid: str, field: str, pod: str, news: Any) -> None:
        if not self._outboxes:
            return
        line = f"{uid}\t{field}\t{pod}\t{json.dumps(news, separators=(',', ':'))}"
        for outbox in self._outboxes:
            outbox.size += len(line) + 1
            if outbox.size > _MOST_UNSENT:
                outbox.close()
            else:
                outbox.lines.append(line)
                outbox.filled()

    def _reconcile(self) -> None:
        wanted = self._urls if self._balancers else {}
        for router in self._listening.keys() - wanted.keys():
            self._listening.pop(router).cancel()
        for router in wanted.keys() - self._listening.keys():
            self._listening[router] = asyncio.create_task(self._keep_listening(router, wanted[router]))

    async def _keep_listening(self, router: str, url: str) -> None:
        backoff, has_warned = Backoff(first=0.1, longest=5), False
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_HEARTBEAT)) as session:
            while True:
                try:
                    await self._listen(session, router, url)
                    backoff.reset()
                except (aiohttp.ClientError, TimeoutError, TypeError, ValueError) as error:
                    if not has_warned:  # The error's own text has the URL, which is a secret.
                        log.warning("cannot hear another router's prompts: %s", type(error).__name__)
                    has_warned = True
                await asyncio.sleep(backoff.delay())

    async def _listen(self, session: aiohttp.ClientSession, router: str, url: str) -> None:
        timeout = aiohttp.ClientWSTimeout(ws_close=_CLOSE_SECONDS)
        async with session.ws_connect(url, heartbeat=_HEARTBEAT, timeout=timeout) as socket:
            self.heard.add(router)
            try:
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        self._apply(router, message.data)
            finally:
                self.heard.discard(router)
                for balancer in self._balancers.values():
                    for signal in balancer.chooser.signals:
                        signal.forget_router(router)
                    balancer.queue.notify()

    def _apply(self, router: str, message: str) -> None:
        for line in message.split("\n"):
            uid, field, pod, news = line.split("\t")
            if (balancer := self._balancers.get(uid)) is None:
                continue
            for signal in balancer.chooser.signals:
                if signal.field == field and not (signal.may_miss_news and balancer.account.must_wait):
                    with balancer.account:
                        signal.hear(router, pod, json.loads(news))
                    balancer.queue.notify()
