"""One HTTP/1.1 connection that hands a body over as it arrives.

A general client costs more than all the rest of a scrape, and more memory than all the rest of a pod. This
one only ever sends a GET and follows nothing.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import cast

from rheostat.kube.waiting import Trigger
from rheostat.metrics.samples import FetchError
from rheostat.providers.response import Response
from rheostat.runtime.budget import Account

Sink = Callable[[bytes], None]
"""Takes the next piece of a body, and raises FetchError once it has had too much."""

_BACKLOG = 4
"""Reads that may wait to be parsed before the server is made to wait."""
_WORK_PER_TURN = 0.005
"""The CPU seconds that one answer may take before it asks the budget for another turn."""


class Unanswered(FetchError):
    """Closed before a byte came. If the connection had been idle, the server may just have timed it out."""

    def __init__(self) -> None:
        super().__init__("the server closed the connection without answering; check the TLS settings")


class Connection(asyncio.Protocol):
    __slots__ = ("_arrived", "_asking", "_broken", "_transport", "_unread")

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._unread: list[bytes] = []
        self._arrived = Trigger()
        self._asking = self._broken = False

    async def get(self, request: bytes, sink: Sink, account: Account) -> int:
        """Returns the size of the body. After any failure, a cancellation too, the connection is closed."""
        if self._transport is None or self._transport.is_closing():
            raise Unanswered
        response, reusable, worked = Response(), False, 0.0
        self._asking = True
        try:
            self._transport.write(request)
            while not response.complete:
                pieces = await self._receive(response)
                while _take_piece(pieces, sink, account):
                    if (worked := worked + account.last_charge) > _WORK_PER_TURN:
                        await account.turn()
                        worked = 0.0
            response.finish()
            reusable = response.keep_alive and not self._unread
            return response.size
        finally:
            self._asking = False
            response.release()
            if not reusable:
                self.close()

    def close(self) -> None:
        self._unread.clear()
        if self._transport is not None:
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._asking:
            self.close()  # Or it would be taken for the answer to the next request.
        elif self._transport is not None:
            self._unread.append(data)
            self._arrived()
            if len(self._unread) == _BACKLOG:
                self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self._broken = None, exc is not None
        self._arrived()

    async def _receive(self, response: Response) -> Iterator[bytes]:
        """Waits for the next read, and returns its pieces, which are decoded as they are taken."""
        while not self._unread and self._transport is not None:
            await self._arrived.wait()
        if not self._unread:
            if not response.received:
                raise Unanswered
            response.closed(cleanly=not self._broken)
            return iter(())
        data = self._unread.pop(0)
        if len(self._unread) == _BACKLOG - 1 and self._transport and not self._transport.is_closing():
            self._transport.resume_reading()
        return response.feed(data)


def _take_piece(pieces: Iterator[bytes], sink: Sink, account: Account) -> bool:
    """Returns whether there was one."""
    with account:
        for piece in pieces:
            sink(piece)
            return True
    return False
