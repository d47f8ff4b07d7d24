"""Defines how `rheostat explain` asks a role: it creates a short-lived Lease, and the role answers in it.

Both ends talk only to the API server, so RBAC alone decides who may ask, and no role opens a port for it.
A request is in its policy's namespace and names the policy's UID, which only a reader of the policy knows.
"""

import hashlib
import json
import math
from dataclasses import dataclass

from rheostat.api.base import API_VERSION, Json
from rheostat.api.explanation import Cell, Explanation
from rheostat.api.status import shorten

LABEL = "rheostat.dev/explain"
"""The value of this label says who is asked: `operator`, `router`, or the result of `agent_of`."""
PREFIX = "rheostat-explain-"
MOST_ROWS = 1000
MOST_BYTES = 200_000
"""An object's annotations may hold 256 KiB."""

_NODE = "rheostat.dev/explain-node"
_ANSWER = "rheostat.dev/answer"
_TEXT_LIMIT = 1000


@dataclass(frozen=True, slots=True)
class ExplainRequest:
    """Holds one request for the explanation of a policy."""

    asked: str
    kind: str
    name: str
    uid: str
    answered: bool = False
    resource_version: str = ""


def agent_of(node: str) -> str:
    """Returns the label value for a node's agent. It is a hash, as a node's name can be too long."""
    return f"agent-{hashlib.sha256(node.encode()).hexdigest()[:32]}"


def to_lease(request: ExplainRequest, node: str | None) -> Json:
    """Returns the Lease for a request. It names the node, so that only that node's agent may answer."""
    owner = {"apiVersion": API_VERSION, "kind": request.kind, "name": request.name, "uid": request.uid}
    metadata = {"generateName": PREFIX, "labels": {LABEL: request.asked}, "ownerReferences": [owner]}
    return {"metadata": metadata | ({"annotations": {_NODE: node}} if node else {})}


def read_request(lease: Json) -> ExplainRequest | None:
    metadata = lease["metadata"]
    if not metadata["name"].startswith(PREFIX) or not metadata.get("ownerReferences"):
        return None
    owner = metadata["ownerReferences"][0]
    return ExplainRequest(
        asked=metadata["labels"][LABEL],
        kind=owner["kind"],
        name=owner["name"],
        uid=owner["uid"],
        answered=_ANSWER in metadata.get("annotations", {}),
        resource_version=metadata["resourceVersion"],
    )


def answer_patch(request: ExplainRequest, explanation: Explanation, by: str) -> Json:
    """Returns the patch that answers a request. If several routers send one, only the first succeeds."""
    rows = MOST_ROWS
    while len(text := json.dumps({"answeredBy": by, **_cut(explanation, rows)})) > MOST_BYTES and rows:
        rows //= 2
    return {"metadata": {"resourceVersion": request.resource_version, "annotations": {_ANSWER: text}}}


def read_answer(lease: Json) -> Json | None:
    """Returns the answer, which has `answeredBy`, `summary` and `tables`, or None if there is none yet."""
    text = lease["metadata"].get("annotations", {}).get(_ANSWER)
    return None if text is None else dict(json.loads(text))


def _cut(explanation: Explanation, most: int) -> Json:
    notes = [
        f"{title}: the first {most} of {len(rows)} rows."
        for title, rows in explanation.tables.items()
        if len(rows) > most
    ]
    return {
        "summary": [shorten(line, _TEXT_LIMIT) for line in (*explanation.summary[:20], *notes)],
        "tables": {
            title: [{column: _plain(cell) for column, cell in row.items()} for row in rows[:most]]
            for title, rows in explanation.tables.items()
        },
    }


def _plain(cell: Cell) -> Cell:
    if isinstance(cell, float) and not math.isfinite(cell):
        return str(cell)
    return shorten(cell, _TEXT_LIMIT) if isinstance(cell, str) else cell
