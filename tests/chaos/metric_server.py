"""A metrics server that records each correct answer, and that can be made to give bad ones."""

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
"""A careless client would read each of these answers as zero."""


class MetricServer(socketserver.ThreadingTCPServer):
    """Serves two metrics as JSON: `level`, which is constant, and `wave`, which the load changes."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.wave = 0
        self.bad_answer = None
        self.served = []
        """The time and the value of `wave` of each correct answer."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    """Answers one request, with the server's bad answer if one is set."""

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
