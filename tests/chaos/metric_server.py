"""A metrics server that remembers each honest answer, and can be told to give bad ones."""

import contextlib
import json
import socketserver
import threading
import time

from tests.support.exporter import response

LEVEL = 2
HANG = b""
_ZEROS = '{"level": 0, "wave": 0}'
GARBLED = (
    response(_ZEROS, 500),
    response(_ZEROS, content_length=99),
    response(_ZEROS[:-1]),
    response(_ZEROS, content_encoding="gzip"),
    response('{"level": NaN, "wave": null}'),
    response("{}"),
    response(""),
    bytes(range(256)),
)
"""A careless reader takes each of these for zero."""


class MetricServer(socketserver.ThreadingTCPServer):
    """`level` never changes, and `wave` does."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.wave = 0
        self.bad_answer = None
        self.served = []
        """(time, wave) of each honest answer."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        server = self.server
        with contextlib.suppress(OSError):
            self.request.recv(2**16)
            if (answer := server.bad_answer) is None:
                wave = server.wave
                server.served.append((time.time(), wave))
                answer = response(json.dumps({"level": LEVEL, "wave": wave}), connection="close")
            self.request.sendall(answer)
            if answer == HANG:
                self.request.recv(1)
