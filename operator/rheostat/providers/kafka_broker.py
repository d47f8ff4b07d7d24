"""Signs in to one Kafka broker and exchanges messages with it, for the `kafka` provider."""

import asyncio
import io
import struct
from typing import Any

from rheostat.metrics.samples import FetchError, too_large
from rheostat.providers.connected import (
    LimitedReader,
    check_scram_challenge,
)

ANSWER_LIMIT = 2**20
UNKNOWN_TOPIC, TOPIC_FORBIDDEN, _UNKNOWN_MECHANISM, UNKNOWN_GROUP = 3, 29, 33, 69
NO_LEADER = "a partition has no leader, or its leader is changing"
NO_COORDINATOR = "the group has no coordinator, or its coordinator is changing"
MOST_MARKERS = 8
"""A lag of up to this many offsets is checked for being only transaction markers."""
_BATCH_HEADER = struct.Struct("!qiibIhi")
_CONTROL_BATCH = 0x20
_ERRORS = {
    **dict.fromkeys((UNKNOWN_TOPIC, 5, 6, 78), NO_LEADER),
    **dict.fromkeys((14, 15, 16), NO_COORDINATOR),
    TOPIC_FORBIDDEN: "the user may not describe the topic",
    30: "the user may not describe the group",
}
_CLOSED = "the broker closed the connection; check the port, and whether it needs TLS or SASL"
NOT_KAFKA = "the answer is not one of Kafka 1.0 or later; check the port and the TLS settings"


class MetricUnknown(Exception):
    """Holds the reason why one metric is unknown while the cluster itself answers."""


class TooLarge(FetchError):
    """Says that an answer was left unread, so its connection cannot be used again."""


class SignInRefused(FetchError):
    """Says that the credentials are wrong, so another broker need not be tried."""


def check_code(code: int) -> None:
    from aiokafka.errors import for_code

    if code:
        raise MetricUnknown(_ERRORS.get(code) or f"Kafka reports {for_code(code).__name__}")


class Broker:
    """Exchanges messages with one broker, one request at a time."""

    def __init__(self, reader: LimitedReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._number = reader, writer, 0

    def close(self) -> None:
        self._writer.transport.abort()

    async def call(self, request: Any) -> Any:
        if self._writer.is_closing():
            raise FetchError(_CLOSED)
        self._number = (self._number + 1) % 2**31
        message = request.build_request_header(self._number, "rheostat").encode() + request.encode()
        self._reader.expect_answer()
        self._writer.write(len(message).to_bytes(4) + message)
        try:
            size, number = struct.unpack("!Ii", await self._reader.readexactly(8))
            if number != self._number:
                raise FetchError(NOT_KAFKA)
            if size > ANSWER_LIMIT:
                raise TooLarge(too_large(ANSWER_LIMIT))
            return request.RESPONSE_TYPE.decode(io.BytesIO(await self._reader.readexactly(size - 4)))
        except (OSError, EOFError):
            raise FetchError(_CLOSED) from None

    async def sign_in(self, mechanism: str, username: str, password: str) -> None:
        from aiokafka.conn import SaslPlainAuthenticator, ScramAuthenticator
        from aiokafka.protocol.admin import SaslAuthenticateRequest_v0, SaslHandShakeRequest_v1

        if code := (await self.call(SaslHandShakeRequest_v1(mechanism))).error_code:
            offered = mechanism if code == _UNKNOWN_MECHANISM else "SASL"
            raise SignInRefused(f"the broker does not offer {offered} on this port; check mechanism")
        user = {"sasl_plain_username": username, "sasl_plain_password": password}
        loop, is_scram = asyncio.get_running_loop(), mechanism != "PLAIN"
        if is_scram:
            authenticator = ScramAuthenticator(loop=loop, sasl_mechanism=mechanism, **user)
        else:
            authenticator = SaslPlainAuthenticator(loop=loop, **user)
        challenge = None
        while step := await authenticator.step(challenge):  # The library hashes on a thread.
            answer = await self.call(SaslAuthenticateRequest_v0(step[0]))
            if answer.error_code:
                raise SignInRefused("Kafka refuses the user's name or password; check auth")
            if is_scram and challenge is None:
                check_scram_challenge(answer.sasl_auth_bytes or b"")
            challenge = answer.sasl_auth_bytes or b""

    async def offsets(self, topic: str, partitions: list[int], which: int) -> dict[int, int]:
        """Returns the first offset of each of these partitions, or the one after its last."""
        from aiokafka.protocol.offset import OffsetRequest_v2

        wanted = [(partition, which) for partition in partitions]
        answer = await self.call(OffsetRequest_v2(-1, 0, [(topic, wanted)]))
        found = {}
        for partition, code, _, offset in answer.topics[0][1]:
            check_code(code)
            if offset < 0:
                raise MetricUnknown(NO_LEADER)
            found[partition] = offset
        return found

    async def has_only_markers(self, topic: str, partition: int, start: int, end: int) -> bool:
        """Returns whether these offsets hold only the ends of transactions, which no consumer is given.

        Only the batches' headers are read. The answer is no if the user may not read the topic.
        """
        from aiokafka.protocol.fetch import FetchRequest_v4

        most = 128 * MOST_MARKERS
        answer = await self.call(FetchRequest_v4(-1, 0, 0, most, 0, [(topic, [(partition, start, most)])]))
        _, code, *_, batches = answer.topics[0][1][0]
        if _ERRORS.get(code) == NO_LEADER:  # This passes, so it must not be remembered as a no.
            raise MetricUnknown(NO_LEADER)
        position = 0
        while not code and position + _BATCH_HEADER.size <= min(len(batches or b""), most):
            first, size, _, version, _, flags, last = _BATCH_HEADER.unpack_from(batches, position)
            if version != 2 or not flags & _CONTROL_BATCH or size <= 0:
                break
            if first + last + 1 >= end:
                return True
            position += 12 + size
        return False
