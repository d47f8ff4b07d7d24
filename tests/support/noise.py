"""Valid policies that would take all of an operator's CPU if they could."""

import json

from tests.support.json_server import serving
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


def serving_json():
    """Returns a context manager that serves 3 MB of JSON and yields its URL."""
    return serving(lambda: _BODY)
