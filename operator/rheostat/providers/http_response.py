"""Parses one HTTP/1.1 response while it arrives, and unpacks its body in small pieces."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import httptools

from rheostat.metrics.exposition import PAGE_LIMIT
from rheostat.metrics.samples import FetchError

HEAD_LIMIT = 2**16
_WIRE_LIMIT = 2 * PAGE_LIMIT
_PIECE = 2**18
_CUT_SHORT = "the answer was cut short"
_ADVICE = {
    3: "redirects are not followed, so give the final address",
    401: "check auth",
    403: "check auth",
    404: "check the path",
}


@dataclass(frozen=True, slots=True, repr=False)
class Answer:
    """Holds a small answer. The names of its headers are in lower case."""

    headers: Mapping[bytes, bytes] = field(default_factory=dict)
    body: bytes = b""


class HttpError(FetchError):
    """Reports an answer whose status is neither 200 nor 204. Only `exchange` fills in `answer`."""

    def __init__(self, status: int, answer: Answer | None = None) -> None:
        advice = _ADVICE.get(status) or _ADVICE.get(status // 100)
        super().__init__(f"the server answered HTTP {status}" + (f"; {advice}" if advice else ""))
        self.status, self.answer = status, answer or Answer()


class Response:
    """Turns the bytes of one response into the pieces of its body. llhttp calls the `on_` methods."""

    def __init__(self, *, any_status: bool) -> None:
        self.complete = self.finished = self.keep_alive = False
        self._any_status = any_status
        self.received = 0
        self.size = 0
        """This is the decompressed size of the body so far."""
        self._parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._gzip: zlib._Decompress | None = None
        self._tail = b""

    @property
    def is_compressed(self) -> bool:
        """If this is false, each read is a single piece."""
        return self._gzip is not None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Parses one read and yields its part of the body in small pieces, however well it was compressed."""
        self.received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise FetchError("the answer is not HTTP/1.1; check the port and the scheme") from None
        if self.received > (_WIRE_LIMIT if self.status else HEAD_LIMIT):
            raise FetchError("the answer, or its header, is larger than the limit")
        if self.status not in (0, 200, 204) and not self._any_status:
            raise HttpError(self.status)
        body = b"".join(self._chunks)
        self._chunks.clear()
        for piece in self._decoded(body) if b"content-encoding" in self.headers else (body,):
            self.size += len(piece)
            self._tail = (self._tail + piece[-16:])[-16:]
            yield piece

    def closed(self, *, cleanly: bool) -> None:
        """Handles the end of the connection, which completes a body only if it has no other framing."""
        if not (cleanly and self.status) or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
            raise FetchError(_CUT_SHORT)
        self.complete = True

    def finish(self) -> None:
        """Raises FetchError if a gzip stream or an OpenMetrics page lacks its end marker."""
        is_open_metrics = self.headers.get(b"content-type", b"").startswith(b"application/openmetrics-text")
        if (self._gzip and not self._gzip.eof) or (is_open_metrics and b"# EOF" not in self._tail):
            raise FetchError(_CUT_SHORT)
        self.finished = True

    def release(self) -> None:
        """Breaks the cycle with the parser, so that no scrape leaves work for the garbage collector."""
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if not self.status and (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        if not self.complete:
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.keep_alive = not self.complete and self._parser.should_keep_alive()
        self.complete = bool(self.status)

    def _decoded(self, data: bytes) -> Iterator[bytes]:
        encoding = self.headers[b"content-encoding"].strip().lower()
        if encoding == b"identity":
            yield data
            return
        if encoding not in (b"gzip", b"x-gzip"):
            raise FetchError("the answer is compressed with something other than gzip")
        try:
            while data:
                if self._gzip is None or self._gzip.eof:
                    self._gzip = zlib.decompressobj(16 + zlib.MAX_WBITS)
                yield self._gzip.decompress(data, _PIECE)
                data = self._gzip.unused_data or self._gzip.unconsumed_tail
        except zlib.error:
            raise FetchError("the answer is not valid gzip") from None
