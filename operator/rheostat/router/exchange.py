"""Takes one request of the HTTP proxy to a pod, and brings the answer back.

An exchange is driven by its two connections, and goes through these steps:

1. `start` asks the balancer for a pod, and the pool for a connection to it. If both are there at once, no
   task is needed. Otherwise `_prepare` waits for the body, a pod and a connection, whichever are lacking.
2. `_send` writes the request. A body that is still arriving follows through `_upload`.
3. `answer_began` gets the answer's head. It may decide on a retry, which goes back to step 1.
4. `_download` writes each piece of the answer as it arrives, and `_finish` ends the exchange.

The caller's connection may `abort` the exchange at any point, even from inside one of these steps.

A request's body is read before the choice only if a rule needs it. Otherwise it is not read until there is a
pod, so a queued upload waits in the kernel. It is kept after it was sent only while a retry is possible.
"""

import asyncio
import logging
from typing import TYPE_CHECKING

from rheostat.dispatch.requests import read_request
from rheostat.kube.waiting import Trigger
from rheostat.router.assignment import Assignment, PendingRequest
from rheostat.router.http_messages import (
    CHUNKS,
    CONTINUE,
    UNSTATED,
    UPGRADE,
    AnswerHead,
    RequestHead,
    UntilClose,
    chunk,
)
from rheostat.router.limits import LocalReply, Refused
from rheostat.router.upstream import PodConnection, Unreachable

if TYPE_CHECKING:
    from rheostat.router.caller import CallerConnection

log = logging.getLogger(__name__)

_REFUSALS = 3
"""The caller gets 502 when one pod has refused the connection for its request this many times."""
_UNREAD = read_request("GET", "/", ())
"""This stands for any request while no rule reads `request`."""


class Exchange:
    """Holds the state of one request and its answer, over all the attempts to send it."""

    __slots__ = (
        "_answer",
        "_arrived_at",
        "_assignment",
        "_balancer",
        "_body",
        "_caller",
        "_chunks_answer",
        "_has_asked",
        "_is_over",
        "_pod",
        "_request",
        "_retries_left",
        "_task",
        "head",
    )

    _answer: AnswerHead
    _chunks_answer: bool

    def __init__(self, caller: "CallerConnection", head: RequestHead, body: bytes) -> None:
        self.head = head
        self._caller = caller
        self._balancer = balancer = caller.proxy.balancer
        self._arrived_at = balancer.clock.monotonic()
        self._request = PendingRequest(_UNREAD, None, b"", (head.method, head.target, head.length))
        self._body: bytes | bytearray = body
        """This holds what has arrived of the request's body, for as long as a pod may still need it."""
        self._retries_left = balancer.retry.attempts if balancer.retry else 0
        self._assignment: Assignment | None = None
        self._pod: PodConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_over = self._has_asked = False

    def start(self) -> None:
        rules = self._balancer.chooser.rules
        if rules.reads_request:
            self._show_request()
        if not (rules.reads_body and self.head.has_body):
            try:
                self._assignment = self._balancer.try_acquire(self._request)
            except LocalReply as reply:
                self._reply(reply)
                return
        self._attempt()

    def abort(self) -> None:
        """Ends the exchange with no answer, and cancels the request at its pod."""
        self._is_over = True
        if self._task is not None:
            self._task.cancel()
        self._end_attempt(False)

    def answer_began(self, answer: AnswerHead) -> None:
        pod, assignment, head, status = self._pod, self._assignment, self.head, answer.status
        assert pod is not None
        assert assignment is not None
        if status == 101 and not (head.is_websocket and answer.upgrade.lower() == b"websocket"):
            self._pod_failed()
            return
        assignment.answered(status)
        if self._retries_left and self._retry(status):
            return
        self._answer = answer
        if status == 101:
            self._open_tunnel(pod)
        elif head.method == b"HEAD" or status in (204, 304):
            self._write_head(answer.length if answer.length >= 0 and status != 204 else UNSTATED, b"", True)
            self._finish()
        elif len(pod.inbox) == answer.length:
            self._write_head(answer.length, pod.inbox, True)
            pod.inbox.clear()
            self._finish()
        else:
            pod.decoder = answer.decoder()
            pod.read_body(self._download)

    def pod_closed(self) -> None:
        pod = self._pod
        assert pod is not None
        if isinstance(pod.decoder, UntilClose) and (not pod.was_cut or self._answer.status == 101):
            self._download(b"", True)
        else:
            self._pod_failed()

    def _show_request(self) -> None:
        """Gives the rules the request's head, unless they have it already."""
        if self._request.view is _UNREAD:
            head = self.head
            self._request.view = read_request(head.method.decode(), head.target.decode(), head.headers())

    def _attempt(self) -> None:
        assignment = self._assignment
        if assignment and (pod := self._caller.proxy.pool.take_idle(assignment.address, assignment.sent_at)):
            self._send(pod, assignment.address)
        else:
            self._task = asyncio.create_task(self._prepare())

    async def _prepare(self) -> None:
        try:
            self._show_request()  # The policy may be edited while the request waits.
            if self._assignment is None and self._balancer.chooser.rules.reads_body:
                await self._buffer_body()
            pod, address = await self._connect()
            self._task = None
            self._send(pod, address)
            pod.catch_up()
        except LocalReply as reply:
            self._reply(reply)
        except Exception:
            log.exception("a request failed")
            self._caller.fail(Refused(500, "the router failed; see its log"))

    async def _buffer_body(self) -> None:
        """Reads the whole body, for the rules. A length that is known is claimed, or refused, beforehand."""
        balancer, caller, arrived = self._balancer, self._caller, Trigger()
        if self.head.length > 0:
            balancer.claim_body(caller.body_memory, self.head.length)

        def collect(piece: bytes, is_last: bool) -> None:
            try:
                if self.head.length == CHUNKS:
                    balancer.claim_body(caller.body_memory, len(self._body) + len(piece))
            except Refused as refusal:
                caller.fail(refusal)
                return
            self._upload(piece, is_last)
            if is_last:
                arrived()

        if caller.decoder is not None:
            self._ask_for_body()
            caller.read_body(collect)
        # If the exchange is over, the wait raises its cancellation.
        if caller.decoder is not None or self._is_over:
            await arrived.wait(balancer.limits.body_seconds)
        if caller.decoder is not None:
            raise Refused(408, f"the body did not arrive within {balancer.limits.body_seconds:g} s")
        self._request.body = self._body

    async def _connect(self) -> tuple[PodConnection, str]:
        """Gets a pod and a connection to it, and tries again while pods refuse the connection."""
        pool, refusals = self._caller.proxy.pool, []
        while True:
            assignment = self._assignment = self._assignment or await self._balancer.acquire(self._request)
            address = assignment.address
            try:
                return pool.take_idle(address, assignment.sent_at) or await pool.connect(address), address
            except Unreachable:
                assignment.refused()
                self._end_attempt(False)
            refusals.append(assignment.pod)
            if self._request.failed_at:  # A retry never waits.
                self._assignment = self._balancer.acquire_other(self._request, assignment.pod)
                gives_up = self._assignment is None
            else:
                gives_up = refusals.count(assignment.pod) == _REFUSALS
            if gives_up:
                raise Refused(502, "the pod refuses connections")

    def _ask_for_body(self) -> None:
        if self.head.expects_continue and not self._has_asked:
            self._has_asked = True
            self._caller.write(CONTINUE)
        self._caller.quiet_since = None

    def _send(self, pod: PodConnection, address: str) -> None:
        """Sends the head and what has arrived of the body in one write."""
        caller, length = self._caller, self.head.length
        if caller.decoder is not None:
            self._ask_for_body()
            caller.read_body(self._upload)
            if self._is_over:
                caller.proxy.pool.release(address, pod, False)
                return
        body = self._body
        if length == CHUNKS:
            if caller.decoder is None:
                length = len(body)
            else:
                body = chunk(bytes(body), False)
        message = self.head.forwarded(caller.address, address, length) + body
        if self._retries_left:
            self._keep_for_retry(b"")
        elif type(self._body) is bytearray:
            self._forget_body()
        self._pod, caller.partner, pod.partner = pod, pod, caller
        pod.expect_answer(self)
        pod.write_soon(message, pod.batch)

    def _upload(self, piece: bytes, is_last: bool) -> None:
        self._caller.quiet_since = None
        if self._pod is None:
            self._add_to_body(piece)
        else:
            if self._retries_left:
                self._keep_for_retry(piece)
            self._pod.write(chunk(piece, is_last) if self.head.length == CHUNKS else piece)

    def _add_to_body(self, piece: bytes) -> None:
        if type(self._body) is not bytearray:
            self._body = bytearray(self._body)
        self._body += piece

    def _keep_for_retry(self, piece: bytes) -> None:
        """Adds to the body that is kept. A body that is too large, or has no room, is not retried."""
        size = len(self._body) + len(piece)
        if size <= self._balancer.limits.body_bytes and self._caller.body_memory.resize(size):
            self._add_to_body(piece)
        else:
            self._forget_body()

    def _forget_body(self) -> None:
        self._retries_left = 0
        self._body = self._request.body = b""
        self._caller.body_memory.resize(0)

    def _retry(self, status: int) -> bool:
        """Sends the request to another pod, if the policy asks for that and one can take it at once."""
        balancer, failed = self._balancer, self._assignment
        if failed is None or balancer.retry is None or status not in balancer.retry.statuses:
            return False
        if balancer.chooser.rules.reads_body and self.head.has_body and not self._request.body:
            return False  # The policy has been edited, and its rules would see no body.
        self._show_request()
        if (other := balancer.acquire_other(self._request, failed.pod)) is None:
            return False
        self._end_attempt(False)
        self._assignment = other
        self._retries_left -= 1
        self._caller.update_flow()
        if not self._is_over:
            self._attempt()
        return True

    def _pod_failed(self) -> None:
        assert self._pod is not None
        assert self._assignment is not None
        if self._pod.was_evicted:
            refusal = self._balancer.stats.refuse_for_memory()
        else:
            self._assignment.broke()
            if self._retries_left and self._retry(502):
                return
            refusal = Refused(502, "the pod gave no valid answer")
        if self._caller.is_answering:
            self._caller.fail(refusal)
        else:
            self._reply(refusal)

    def _open_tunnel(self, pod: PodConnection) -> None:
        """Copies the bytes of a WebSocket in both directions, until either side closes."""
        caller = self._caller
        caller.decoder, pod.decoder, caller.keep_alive = UntilClose(), UntilClose(), False
        self._chunks_answer = False
        self._write_head(UNSTATED, b"", False)
        pod.read_body(self._download)
        caller.read_body(self._upload)

    def _download(self, piece: bytes, is_last: bool) -> None:
        caller = self._caller
        if piece and self._assignment is not None and self._assignment.awaiting_answer:
            self._assignment.body_began()
        if not caller.is_answering:
            length = self._answer.length
            if length < 0:  # In HTTP/1.0, only closing the connection can end such a body.
                length = CHUNKS if self.head.is_1_1 else UNSTATED
                caller.keep_alive &= self.head.is_1_1
            self._chunks_answer = length == CHUNKS
            self._write_head(length, chunk(piece, is_last) if self._chunks_answer else piece, is_last)
        else:
            caller.write_soon(chunk(piece, is_last) if self._chunks_answer else piece, caller.batch)
            if not caller.blocked:
                caller.quiet_since = None
        if is_last:
            self._finish()

    def _write_head(self, length: int, start: bytes | bytearray, is_whole: bool) -> None:
        """Writes the answer's head and the start of its body. The request cannot be retried after this."""
        caller, answer, balancer = self._caller, self._answer, self._balancer
        if self._retries_left or self._request.body:
            self._forget_body()
        caller.is_answering = True
        balancer.stats.count_answer(answer.status, balancer.clock.monotonic() - self._arrived_at)
        connection = UPGRADE if answer.status == 101 else caller.connection_header(self.head, is_whole)
        caller.write_soon(answer.forwarded(length, connection) + start, caller.batch)

    def _finish(self) -> None:
        caller = self._caller
        self._end_attempt(self._answer.keep_alive and caller.decoder is None and not self.head.is_websocket)
        caller.end_request()

    def _reply(self, reply: LocalReply) -> None:
        self._task = None
        self._end_attempt(False)
        self._caller.reply(reply, self.head)

    def _end_attempt(self, is_reusable: bool) -> None:
        """Gives back the pod and the connection to it."""
        caller, assignment, pod = self._caller, self._assignment, self._pod
        self._assignment = self._pod = caller.partner = None
        if caller.sink is not None:
            caller.stop_reading_body()
        if assignment is not None:
            if pod is not None:
                caller.proxy.pool.release(assignment.address, pod, is_reusable and pod.decoder is None)
            assignment.release()
