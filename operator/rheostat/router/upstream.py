"""Makes the HTTP proxy's connections to pods, and keeps them in a pool between requests."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Protocol

from rheostat.router.capacity import Share
from rheostat.router.connection import CONNECT_TIMEOUT, INCLUDED, Batch
from rheostat.router.http_connection import HttpConnection
from rheostat.router.http_messages import AnswerHead, Malformed
from rheostat.runtime.clock import Clock

_KEEPALIVE = 1.0
"""A request sent into a closing connection is lost, so this is below any server's timeout (gunicorn: 2 s)."""
_IDLE_MEMORY = 6 * 1024
_MOST_INTERIM = 16
"""A pod may send this many 1xx answers before the real one. They are dropped."""


class Unreachable(Exception):
    """Reports that no connection to the pod could be made, so nothing was sent."""


class AnswerListener(Protocol):
    """Describes what waits for a pod's answer."""

    def answer_began(self, answer: AnswerHead) -> None:
        """Takes the head of the final answer. What has arrived after it is in the connection's inbox."""

    def pod_closed(self) -> None:
        """Handles the end of the connection, which an answer that is not valid HTTP also causes."""


class PodConnection(HttpConnection):
    """Reads a pod's answers from one connection, one at a time."""

    __slots__ = ("_heads_left", "idle_since", "listener", "was_evicted")

    is_urgent = reads_answers = True

    def __init__(self, share: Share, batch: Batch) -> None:
        super().__init__(share, batch)
        self.listener: AnswerListener | None = None
        self.idle_since: float | None = None
        self.was_evicted = False
        self._heads_left = 0

    def expect_answer(self, listener: AnswerListener) -> None:
        self.listener, self._heads_left = listener, _MOST_INTERIM + 1

    def catch_up(self) -> None:
        """Reports all that has arrived, including the connection's end."""
        self.inbox_grew()
        if self.listener is not None and (self.at_eof or self.closing):
            self.listener.pod_closed()

    def buffer_updated(self, nbytes: int) -> None:
        if self._heads_left and nbytes <= INCLUDED and not self.inbox:
            self.read_in_batch(nbytes)
        elif self.idle_since is None:
            super().buffer_updated(nbytes)
        else:
            self.reset()

    def inbox_grew(self) -> None:
        while self._heads_left and self.inbox and self.listener is not None:
            try:
                if (raw := self.take_head()) is None:
                    return
                answer = AnswerHead(raw)
            except Malformed:
                self._heads_left = 0
            else:
                if answer.status >= 200 or answer.status == 101:
                    self._heads_left = 0
                    self.listener.answer_began(answer)
                    return
                self._heads_left -= 1
            if not self._heads_left:
                self.reset()

    def evict(self) -> None:
        self.was_evicted = True
        super().evict()

    def eof_received(self) -> bool:
        super().eof_received()
        self.catch_up()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.catch_up()


class ConnectionPool:
    """Keeps idle connections by address. The newest is reused first, so that surplus ones expire.

    A connection that is in use is paid for by its caller. The pool pays for as many as have lately been idle.
    """

    def __init__(self, share: Share, batch: Batch, clock: Clock) -> None:
        self._batch = batch
        self._share = share
        self._clock = clock
        self._idle: defaultdict[str, list[PodConnection]] = defaultdict(list)
        self._vacant = 0
        """This many more idle connections are paid for."""
        self._sweep: asyncio.TimerHandle | None = None

    def take_idle(self, address: str, now: float) -> PodConnection | None:
        """Returns a connection that can be used again, if there is one."""
        idle = self._idle.get(address)
        while idle:
            connection = idle.pop()
            self._vacant += 1
            since, connection.idle_since = connection.idle_since, None
            if (
                since is not None
                and now - since < _KEEPALIVE
                and not (connection.closing or connection.at_eof)
            ):
                return connection
            connection.close()
        return None

    async def connect(self, address: str) -> PodConnection:
        """Returns a new connection, or raises `Unreachable`."""
        host, _, port = address.rpartition(":")
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                _, connection = await asyncio.get_running_loop().create_connection(
                    partial(PodConnection, self._share, self._batch), host.strip("[]"), int(port)
                )
        except OSError:
            raise Unreachable from None
        return connection

    def release(self, address: str, connection: PodConnection, is_reusable: bool) -> None:
        """Keeps a connection for later, or closes it, which tells the pod that its caller has gone."""
        connection.listener = connection.partner = None
        if connection.blocked:
            connection.reset()
        elif is_reusable and not (connection.inbox or connection.overran) and (self._vacant or self._grow()):
            self._vacant -= 1
            connection.idle_since = self._clock.monotonic()
            self._idle[address].append(connection)
            if connection.paused:
                connection.update_flow()
        else:
            connection.stop_reading_body()
            connection.close()

    def expire(self, age: float = _KEEPALIVE) -> None:
        """Closes the connections that have been idle for `age` seconds, and stops paying for them."""
        oldest, idle, self._idle = self._clock.monotonic() - age, self._idle, defaultdict(list)
        for address, connections in idle.items():
            for connection in connections:
                if connection.idle_since is not None and connection.idle_since > oldest:
                    self._idle[address].append(connection)
                else:
                    self._vacant += 1
                    connection.close()
        self._share.give_back(self._vacant * _IDLE_MEMORY, self._vacant)
        self._vacant = 0
        if self._sweep is not None:
            self._sweep.cancel()
        self._sweep = asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire) if self._idle else None

    def _grow(self) -> bool:
        """Pays for one more idle connection, if the share has room."""
        if not self._share.take(_IDLE_MEMORY, 1, optional=True):
            return False
        self._vacant += 1
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_KEEPALIVE, self.expire)
        return True
