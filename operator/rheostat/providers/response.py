"""Turns the bytes of one HTTP response into the pieces of its body. llhttp does the parsing."""

import zlib
from collections.abc import Iterator

import httptools

from rheostat.metrics.exposition import PAGE_LIMIT
from rheostat.metrics.samples import FetchError

_HEAD_LIMIT = 2**16
_WIRE_LIMIT = 2 * PAGE_LIMIT
_PIECE = 2**18
_CUT_SHORT = "the answer was cut short"
_ADVICE = {
    3: "redirects are not followed, so give the final address",
    401: "check auth",
    403: "check auth",
    404: "check the path",
}


class HttpError(FetchError):
    def __init__(self, status: int) -> None:
        advice = _ADVICE.get(status) or _ADVICE.get(status // 100)
        super().__init__(f"the server answered HTTP {status}" + (f"; {advice}" if advice else ""))
        self.status = status


class Response:
    """Raises FetchError. The `on_` methods are llhttp's callbacks."""

    def __init__(self) -> None:
        self.complete = self.keep_alive = False
        self.received = 0
        self.size = 0
        """Of the body so far, decompressed."""
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._gzip: zlib._Decompress | None = None
        self._tail = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """No piece is much larger than one read, however well the body was compressed."""
        self.received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise FetchError("the answer is not HTTP/1.1; check the port and the scheme") from None
        if self.received > (_WIRE_LIMIT if self._status else _HEAD_LIMIT):
            raise FetchError("the answer, or its header, is larger than the limit")
        if self._status not in (0, 200, 204):
            raise HttpError(self._status)
        body = b"".join(self._chunks)
        self._chunks.clear()
        for piece in self._decoded(body):
            self.size += len(piece)
            self._tail = (self._tail + piece[-16:])[-16:]
            yield piece

    def closed(self, *, cleanly: bool) -> None:
        """That ends a body that has no other framing."""
        if not (cleanly and self._status) or self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            raise FetchError(_CUT_SHORT)
        self.complete = True

    def finish(self) -> None:
        is_open_metrics = self._headers.get(b"content-type", b"").startswith(b"application/openmetrics-text")
        if (self._gzip and not self._gzip.eof) or (is_open_metrics and b"# EOF" not in self._tail):
            raise FetchError(_CUT_SHORT)

    def release(self) -> None:
        """Breaks the cycle with the parser, so that no scrape leaves work for the garbage collector."""
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if not self._status and (status := self._parser.get_status_code()) >= 200:
            self._status = status

    def on_body(self, chunk: bytes) -> None:
        if not self.complete:
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.keep_alive = not self.complete and self._parser.should_keep_alive()
        self.complete = bool(self._status)

    def _decoded(self, data: bytes) -> Iterator[bytes]:
        encoding = self._headers.get(b"content-encoding", b"identity").strip().lower()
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
