"""Reads the requests of one connection to the HTTP proxy in turn, and enforces its time limits.

The connection is always in one of these states:

- It is *idle* until the first byte of a request.
- It *reads a head*. The whole head starts an exchange.
- It *serves* until the exchange ends. The caller is *stalling* while it could send or read, and does not.
- It *lingers* after its last answer, and discards what the caller still sends. Closing a socket with unread
  bytes would reset the connection, and the caller might then lose its answer.

A connection has no timer, because moving one for each request costs too much. The proxy calls
`check` on all of them about once a second, and any progress in between clears `quiet_since`.
"""

import asyncio
from typing import TYPE_CHECKING

from rheostat.router.capacity import Claim
from rheostat.router.connection import INCLUDED
from rheostat.router.exchange import Exchange
from rheostat.router.http_connection import HttpConnection
from rheostat.router.http_messages import (
    CHUNKS,
    CLOSE,
    KEEP_ALIVE,
    Malformed,
    RequestHead,
    UntilClose,
    encode_reply,
)
from rheostat.router.limits import LocalReply, Refused

if TYPE_CHECKING:
    from rheostat.router.http_proxy import HttpProxy

_LINGER_SECONDS = 5.0
_HEAD_COPIES = 4
"""A head is kept as it came, in its parts, as text for the rules, and in the form that goes to the pod."""


class CallerConnection(HttpConnection):
    """Serves the requests of one caller, one after the other."""

    __slots__ = (
        "_exchange",
        "_head_memory",
        "_is_lingering",
        "_is_new",
        "_is_ready",
        "address",
        "body_memory",
        "is_answering",
        "keep_alive",
        "proxy",
        "quiet_since",
    )

    def __init__(self, proxy: "HttpProxy") -> None:
        super().__init__(proxy.balancer.share, proxy.batch)
        self.proxy = proxy
        self.address = b"unknown"
        self.keep_alive = True
        self.is_answering = False
        """This is true once a byte of the current request's answer has been written."""
        self.quiet_since: float | None = None
        """This is the time of the first check since the state changed or the caller made progress."""
        self.body_memory = Claim(self.share)
        self._head_memory = Claim(self.share)
        self._exchange: Exchange | None = None
        self._is_new = True
        self._is_ready = True
        """This is true while the connection is idle, and has nothing left to send."""
        self._is_lingering = False

    def connection_header(self, request: RequestHead, is_whole: bool) -> bytes:
        """Decides whether the connection outlasts the answer that is about to be sent, and says so."""
        is_unread = self.overran or (is_whole and self.decoder is not None)
        if is_unread or not self.keep_alive or self.proxy.is_draining():
            self.keep_alive = False
            return CLOSE
        return b"" if request.is_1_1 else KEEP_ALIVE

    def reply(self, reply: LocalReply, request: RequestHead) -> None:
        """Ends the current request with an answer of the router's own."""
        if self.decoder is not None:
            self.read_body(lambda *_: None)  # If all of the body has arrived, the connection can be kept.
        if not self.is_answering:
            self._write_reply(reply, request.method, self.connection_header(request, True))
            self.end_request()

    def fail(self, refusal: Refused) -> None:
        """Ends the current request and the connection. An answer that has begun is visibly cut short."""
        if self.closing or self._is_lingering:
            return
        request = self._abort_exchange()
        if not self.is_answering:
            self._write_reply(refusal, request.method if request else b"", CLOSE)
        elif request is not None and not request.is_1_1:
            self.reset()  # An ordinary close could be the end of the body.
        self._linger()

    def end_request(self) -> None:
        """Goes on to the next request once an answer is complete, or ends the connection."""
        self._exchange = self.quiet_since = None
        if self._head_memory.size or self.body_memory.size:
            self._release_request()
        if not self.keep_alive or self.decoder is not None or self.overran:
            if self.decoder is None and not self.inbox and not self.overran:
                self.close()
            else:
                self._linger()
            return
        self.is_answering = False
        if self.inbox or self.blocked or self.paused or self.proxy.is_closing:
            asyncio.get_running_loop().call_soon(self._resume)
        else:
            self._is_ready = True

    def close_if_idle(self) -> None:
        if self._is_ready:
            self.close()

    def check(self, now: float) -> None:
        """Ends the connection if it has been in its state for too long."""
        quiet, balancer = self._quiet_for(now), self.proxy.balancer
        is_tunnel = isinstance(self.decoder, UntilClose)
        if self.blocked or self.backlog or (self.sink is not None and not self.paused and not is_tunnel):
            if quiet >= balancer.stall_timeout:
                self._end_stall(
                    balancer.stats.refuse(408, "stalled", f"the body has stalled for {quiet:.0f} s")
                )
        elif self._is_lingering:
            if quiet >= _LINGER_SECONDS:
                self.close()
        elif self._exchange is not None:
            if self.paused and not is_tunnel and not self.closing and self.has_hung_up():
                self.reset()
        elif self._is_ready and not self._is_new:
            if quiet >= balancer.limits.idle_seconds:
                self.close()
        elif quiet >= balancer.limits.head_seconds:
            self.fail(Refused(408, f"the headers did not arrive within {balancer.limits.head_seconds:g} s"))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if not self.admit():
            message = "the router has no room for more connections to this policy"
            self._write_reply(self.proxy.balancer.stats.refuse(503, "full", message), b"", CLOSE)
            self.close()
            return
        self.proxy.opened(self)
        if peer := transport.get_extra_info("peername"):
            self.address = peer[0].encode()

    def buffer_updated(self, nbytes: int) -> None:
        if self._is_ready:
            self._is_ready = False
            if self.quiet_since is not None and not self._is_new:
                self._note_progress()
            if nbytes <= INCLUDED:
                self.read_in_batch(nbytes)
                return
        if not self._is_lingering:
            super().buffer_updated(nbytes)

    def inbox_grew(self) -> None:
        if self._exchange is not None or self.blocked or self.closing or self._is_lingering:
            return
        inbox = self.inbox
        if inbox.startswith((b"\r", b"\n")):  # Some clients send an empty line after a body.
            del inbox[: len(inbox) - len(inbox.lstrip(b"\r\n"))]
        self._is_ready = not inbox
        try:
            if inbox and (raw := self.take_head()) is not None:
                self._start_request(RequestHead(raw))
        except Malformed as error:
            self.fail(error)

    def flow_changed(self) -> None:
        self._note_progress()
        if self.blocked:
            self._is_ready = False
        elif self._exchange is None:
            asyncio.get_running_loop().call_soon(self._resume)

    def overflowed(self) -> None:
        self.fail(self.proxy.balancer.stats.refuse_for_memory())

    def body_is_malformed(self, error: Malformed) -> None:
        self.fail(error)

    def eof_received(self) -> bool:
        super().eof_received()
        if self._abort_exchange() and self.is_answering and not isinstance(self.decoder, UntilClose):
            self.reset()
        else:
            self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abort_exchange()
        self.proxy.closed(self)

    def _start_request(self, head: RequestHead) -> None:
        self._is_new, self.keep_alive = False, head.keep_alive
        if self.quiet_since is not None:
            self._note_progress()
        inbox = self.inbox
        if (
            len(inbox) == max(head.length, 0)
            and head.length != CHUNKS
            and len(head.raw) + len(inbox) <= INCLUDED
        ):
            self._exchange = Exchange(self, head, bytes(inbox))
            inbox.clear()
            self._exchange.start()
            return
        self.decoder = head.decoder()
        if len(head.raw) > INCLUDED // 2 and not self._head_memory.resize(_HEAD_COPIES * len(head.raw)):
            self.overflowed()
            return
        self._exchange = Exchange(self, head, b"")
        self._exchange.start()
        self.update_flow()

    def _quiet_for(self, now: float) -> float:
        if self.measure_backlog():
            self._note_progress()
        if self.quiet_since is None:
            self.quiet_since = now
            if self._exchange is None:
                self.share.mark_spare(self)
        return now - self.quiet_since

    def _note_progress(self) -> None:
        self.quiet_since = None
        if not self.blocked:
            self.share.mark_busy(self)

    def _resume(self) -> None:
        """Reads the next request, which may have arrived while the last answer was being sent."""
        self.inbox_grew()
        self.update_flow()
        if self.proxy.is_closing:
            self.close_if_idle()

    def _write_reply(self, reply: LocalReply, method: bytes, connection: bytes) -> None:
        self.is_answering = True
        self.proxy.balancer.stats.count_answer(reply.status)
        self.write(encode_reply(reply, method, connection))

    def _end_stall(self, refusal: Refused) -> None:
        if self.blocked or self.backlog:
            self.reset()
        else:
            self.fail(refusal)

    def _abort_exchange(self) -> RequestHead | None:
        """Ends the current exchange, if there is one, and returns its request."""
        exchange, self._exchange = self._exchange, None
        self.stop_reading_body()
        if exchange is not None:
            exchange.abort()
        self._release_request()
        return exchange.head if exchange else None

    def _release_request(self) -> None:
        self._head_memory.resize(0)
        self.body_memory.resize(0)

    def _linger(self) -> None:
        self._is_lingering, self._is_ready, self.quiet_since = True, False, None
        self.stop_reading_body()
        self.inbox.clear()
        self.write_eof()
        self.update_flow()
