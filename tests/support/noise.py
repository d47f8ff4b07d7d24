"""Valid policies that would take all of an operator's CPU if they could."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.sources import source
from tests.support.windows import window

_ITEMS = str(list(range(55)))
_BODY = json.dumps(
    {"load": 1, "rows": [{"id": number, "state": "ready"} for number in range(95_000)]}
).encode()


def costly_rule(reading):
    return f"size({_ITEMS}.map(a, {_ITEMS}.map(b, {_ITEMS}.map(c, {reading})))) / 55"


def costly_window(name="app", sources=("dial",), metric="load"):
    rules = [{"name": f"r{number}", "replicas": costly_rule(f"metrics.{metric}")} for number in range(32)]
    return window(name, sources=list(sources), rules=rules)


def costly_sources(url, count=30):
    metrics = [{"name": "load", "value": "body.load"}]
    return [
        source(f"big-{number}", http={"url": url}, interval="50ms", metrics=metrics)
        for number in range(count)
    ]


@contextlib.contextmanager
def serving_json(body=_BODY):
    """Gives the URL of a server that always answers with this body, which by default has 3 MB."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
