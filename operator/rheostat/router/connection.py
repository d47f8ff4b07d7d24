"""Gives all the router's TCP connections bounded reading, back-pressure and closing.

What a connection receives goes to its `sink`, which usually writes it to the `partner` connection. If the
partner's peer reads more slowly than that, the partner is *blocked*, and reading pauses until it has caught
up. With no sink, the bytes wait in the `inbox`. Reading pauses when that is full, and the rest of the bytes
wait in the kernel.

The kernel's buffers count against a container's memory limit, and Linux lets each grow to several megabytes.
They are therefore given a fixed size, which is claimed from the policy's share whenever they may be full.
"""

import asyncio
import contextlib
import errno
import fcntl
import logging
import os
import socket
import struct
import sys
import termios
from collections.abc import Callable
from typing import cast

from rheostat.router.capacity import Claim, Share

log = logging.getLogger(__name__)

READ_AHEAD = 32 * 1024
"""Reading pauses when this many bytes wait in the inbox."""
INCLUDED = 2048
"""The fixed cost of a connection includes this many bytes of data, so most requests claim nothing more."""
CONNECT_TIMEOUT = 2.0
CHECK_EVERY = 1.0
"""A proxy looks at all its connections this often."""

_CALLER_MEMORY = 12 * 1024
_CALLER_FILES = 2
"""A caller also pays for its connection to a pod, so a request that has been let in can always be sent."""

_RECEIVE_BUFFER = 128 * 1024
_UNSENT = 16 * 1024
_SEND_BUFFER = _UNSENT + 64 * 1024
"""The kernel goes past the limit of unsent bytes by up to one segment."""

SCRATCH = memoryview(bytearray(64 * 1024))
"""All connections read into this buffer. That is safe because each read is copied out before the next."""
_SHORT_SCRATCH = SCRATCH[: READ_AHEAD // 2]

_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER // 2),  # Linux doubles the value.
    (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT),
    # Without keepalive, a peer that has vanished would keep its target awake for ever.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 20),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
]
_ESTABLISHED = b"\x01"


class Connection(asyncio.BufferedProtocol):
    """Moves the bytes of one TCP connection within its policy's share of the router's memory."""

    __slots__ = (
        "_deferred",
        "_has_written",
        "_in_kernel",
        "_slot",
        "_socket",
        "_unread",
        "_unsent",
        "_writable",
        "at_eof",
        "backlog",
        "blocked",
        "closing",
        "inbox",
        "partner",
        "paused",
        "reads_all",
        "share",
        "sink",
        "transport",
        "was_cut",
    )

    transport: asyncio.Transport
    is_urgent = False
    """This is true if a full inbox is no reason to refuse, because it is about to be emptied."""

    def __init__(self, share: Share) -> None:
        self.share = share
        self.inbox = bytearray()
        self.sink: Callable[[bytes], None] | None = None
        self.partner: Connection | None = None
        self.paused = self.blocked = False
        self.at_eof = False
        """This is true once the peer has closed its sending side. It may still be reading."""
        self.was_cut = False
        """This is true if the connection has ended in a way that may have lost some of the peer's bytes."""
        self.closing = False
        self.reads_all = False
        """While this is true, the inbox grows for as long as the share has room."""
        self._writable = True
        self._deferred = b""
        self._slot = (0, 0)
        self._unread = Claim(share)
        self._unsent = Claim(share)
        self.backlog = 0
        """The peer had yet to take this many bytes when they were last measured."""
        self._has_written = False
        self._in_kernel = Claim(share)

    def admit(self) -> bool:
        """Takes the fixed cost of a caller's connection, and returns whether the share had room."""
        admitted = self.share.take(_CALLER_MEMORY, _CALLER_FILES)
        if admitted:
            self._slot = (_CALLER_MEMORY, _CALLER_FILES)
        return admitted

    def received(self, data: bytes) -> None:
        """Handles one read."""
        if self.sink is not None:
            self.sink(data)
        else:
            self.inbox += data
            self.inbox_grew()
            self.update_flow()

    def inbox_grew(self) -> None:
        """Lets a subclass take what it can use from the inbox."""

    def flow_changed(self) -> None:
        """Tells a subclass that `paused` or `blocked` has changed."""

    def overflowed(self) -> None:
        """Handles an inbox for which the share has no room."""
        self.evict()

    def update_flow(self) -> None:
        """Pauses or resumes reading, and claims what is unread. Call it after changing the sink or inbox."""
        if self.closing:
            return
        if self.sink is not None:
            pause, unread = self.partner is not None and self.partner.blocked, 0
        else:
            pause = len(self.inbox) >= READ_AHEAD and not self.reads_all
            unread = len(self.inbox) + _RECEIVE_BUFFER * pause if len(self.inbox) > INCLUDED else 0
        if pause != self.paused and not self.at_eof:
            self.paused = pause
            (self.transport.pause_reading if pause else self.transport.resume_reading)()
            self.flow_changed()
        if unread != self._unread.size and not self._unread.resize(unread, urgent=self.is_urgent):
            self.overflowed()

    def write(self, data: bytes) -> None:
        """Sends bytes. If they must wait, it claims them and the kernel's buffers on both sides of them."""
        if self._deferred:
            data, self._deferred = self._deferred + data, b""
        if data and self._writable and not self.transport.is_closing():
            self.transport.write(data)
            self._has_written = True
            if self.blocked:
                waiting = self._unsent.size or _SEND_BUFFER + _RECEIVE_BUFFER
                if not self._unsent.resize(waiting + len(data), urgent=True):
                    self.evict()

    def write_soon(self, data: bytes, batch: "Batch") -> None:
        """Works as `write` does, but leaves a few bytes for the end of the batch."""
        if self._deferred or len(data) > INCLUDED:
            self.write(data)
        else:
            self._deferred = data
            batch.writers.append(self)
            if not batch.is_due:
                batch.schedule()

    def write_eof(self) -> None:
        self.write(b"")
        if self._writable and not self.transport.is_closing():
            self._writable = False
            self.transport.write_eof()

    def close(self) -> None:
        """Closes the connection once all that was written has been sent."""
        self.closing = True
        self.write(b"")
        self.transport.close()

    def reset(self) -> None:
        """Closes the connection at once, in a way that the peer cannot take for the end of the data."""
        self.closing = self.was_cut = True
        if self._deferred:
            self.write(b"")
        with contextlib.suppress(OSError, ValueError):  # The socket may be closed already.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()
        self._release()

    def evict(self) -> None:
        self.reset()

    def measure_backlog(self) -> bool:
        """Claims what the kernel holds for a peer that reads slowly, and returns whether that peer has read.

        A write that the kernel accepts does not block, so this has to be called now and then.
        """
        if not (self._has_written or self.backlog):
            return False
        queued = self._queued_in_kernel()
        before, self._has_written = self.backlog, False
        self.backlog = queued + self.transport.get_write_buffer_size()
        if (has_read := self.backlog < before) and self.blocked:
            self.share.mark_busy(self)
            self.share.mark_spare(self)
        if not self._in_kernel.resize(0 if self.blocked else queued, urgent=True):
            self.evict()
        return has_read

    def has_hung_up(self) -> bool:
        """Returns whether the peer has closed, which a connection that is paused does not learn otherwise."""
        return self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != _ESTABLISHED

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(0)
        self._socket: socket.socket = transport.get_extra_info("socket")
        for option in _OPTIONS:
            self._socket.setsockopt(*option)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _SHORT_SCRATCH if self.sink is None else SCRATCH

    def buffer_updated(self, nbytes: int) -> None:
        self.received(SCRATCH[:nbytes].tobytes())

    def eof_received(self) -> bool:
        # libuv reports a reset as an ordinary end if it arrives together with the last bytes.
        if self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET:
            self.reset()
        else:
            self.at_eof = True
        return True

    def pause_writing(self) -> None:
        self.blocked = True
        self.share.mark_spare(self)
        self._blocking_changed()

    def resume_writing(self) -> None:
        self.blocked = False
        self.share.mark_busy(self)
        self._unsent.resize(0)
        self._blocking_changed()

    def connection_lost(self, exc: Exception | None) -> None:
        was_open, self.closing = not self.closing, True
        if exc is not None and not self.at_eof:
            self.was_cut = True
            # A peer that answers early and closes makes a write fail, while its answer is still unread.
            with contextlib.suppress(OSError):
                while was_open and (nbytes := os.readv(self._socket.fileno(), [SCRATCH])):
                    self.buffer_updated(nbytes)
        self._release()

    def _queued_in_kernel(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._socket.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    def _blocking_changed(self) -> None:
        if self.partner is not None:
            self.partner.update_flow()
        self.flow_changed()

    def _release(self) -> None:
        self.share.mark_busy(self)
        self.share.give_back(*self._slot)
        self._slot = (0, 0)
        self._has_written, self.backlog = False, 0
        for claim in (self._unread, self._unsent, self._in_kernel):
            claim.resize(0)


class Batch:
    """Gathers the small reads and writes of one turn of the event loop, and handles each kind together.

    Going back and forth between Python and the kernel empties the processor's caches. That would cost a small
    request a third of its time.
    """

    def __init__(self) -> None:
        self.readers: list[Connection] = []
        """These connections have not looked at what is new in their inbox."""
        self.writers: list[Connection] = []
        self.is_due = False

    def schedule(self) -> None:
        self.is_due = True
        asyncio.get_running_loop().call_soon(self._run)

    def _run(self) -> None:
        for connection in self.readers:
            try:
                connection.inbox_grew()
            except Exception:
                log.exception("a connection failed")
                connection.reset()
        writers, self.readers, self.writers, self.is_due = self.writers, [], [], False
        for connection in writers:
            connection.write(b"")
