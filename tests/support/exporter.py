"""Provides a loopback server that gives whatever answer a test sets, even a malformed one."""

import asyncio
import contextlib
import inspect


def response(body, status=200, **headers):
    """Returns a whole HTTP response. `content_type="x"` is the header Content-Type."""
    body = body.encode() if isinstance(body, str) else body
    headers = {"content_length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body


class Exporter:
    """Serves `answer`: a page (str), a whole response (bytes), or a function of the request that gives one.

    None makes the server hang. With `close`, it closes the connection after each answer, without notice.
    """

    def __init__(self, answer="", *, host="127.0.0.1", tls=None, close=False):
        self.answer, self.host, self.close = answer, host, close
        self.requests = []
        self.connections = 0
        self._tls = tls
        self._handlers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self.host, 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.url = f"{'https' if self._tls else 'http'}://{host}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler in tuple(self._handlers):
            handler.cancel()

    @property
    def open_connections(self):
        return len(self._handlers)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._handlers.add(asyncio.current_task())
        with contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            while True:
                self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode("latin-1"))
                answer = self.answer(self.requests[-1]) if callable(self.answer) else self.answer
                answer = await answer if inspect.isawaitable(answer) else answer
                if answer is not None:
                    writer.write(response(answer) if isinstance(answer, str) else answer)
                    await writer.drain()
                if self.close:
                    break
        writer.close()
        self._handlers.discard(asyncio.current_task())
