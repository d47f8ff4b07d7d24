"""Reads and writes the Lease that holds a ScalingWindow's history.

The Lease is named for the policy's UID and owned by the policy, so it is deleted with it. This is format 1:

    metadata.labels        rheostat.dev/history: "true"
    metadata.annotations   rheostat.dev/format: "1"
      rheostat.dev/changes   one JSON object on each line, oldest first, compressed with zlib, in base64
      rheostat.dev/notes     the same
      rheostat.dev/totals    JSON with `until`, `level` and `days`, as `ChangeLog` describes them

A later format must keep the name and the label. This release neither reads nor overwrites it.
"""

import base64
import zlib
from dataclasses import dataclass
from datetime import date

from pydantic import AwareDatetime, BaseModel, ConfigDict

from rheostat.api.base import API_VERSION, GROUP, Json, Key
from rheostat.scaling.changelog import ChangeLog, Day, Usage

LABEL = f"{GROUP}/history"
_FORMAT, _CHANGES, _NOTES, _TOTALS = (f"{GROUP}/{name}" for name in ("format", "changes", "notes", "totals"))
_THIS_FORMAT = "1"
_LARGEST = {_CHANGES: 200_000, _NOTES: 35_000}
"""An object's annotations may have 256 KiB in all. Past these sizes, the oldest entries are dropped."""
_LARGEST_UNPACKED = 4 * 2**20


class Unreadable(Exception):
    """Says that a Lease's history is damaged."""


class NewerFormat(Unreadable):
    """Says that a later release wrote the history."""


class _Totals(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    until: AwareDatetime | None
    level: Usage | None
    days: dict[date, Day]


@dataclass(frozen=True, slots=True)
class Owner:
    """Names the ScalingWindow that a history belongs to."""

    key: Key
    uid: str

    @property
    def lease(self) -> Key:
        return Key(self.key.namespace, f"rheostat-history-{self.uid}")


def read_history(lease: Json, *, entries: bool = True) -> ChangeLog:
    """Returns the history in a Lease, or raises `Unreadable`. Without `entries`, it has only the totals."""
    name, annotations = lease["metadata"]["name"], lease["metadata"].get("annotations", {})
    if annotations.get(_FORMAT, _THIS_FORMAT) != _THIS_FORMAT:
        raise NewerFormat(f"Lease {name} was written by a later Rheostat; upgrade, or delete it")
    try:
        totals = _Totals.model_validate_json(annotations[_TOTALS])
        changes, notes = (_unpack(annotations[part]) if entries else [] for part in (_CHANGES, _NOTES))
    except (KeyError, ValueError, zlib.error) as error:
        raise Unreadable(f"Lease {name} is damaged; the next change starts a new history") from error
    return ChangeLog(changes, notes, totals.days, totals.until, totals.level)


def to_metadata(owner: Owner, log: ChangeLog) -> Json:
    totals = _Totals.model_construct(until=log.until, level=log.level, days=log.days)
    return {
        "name": owner.lease.name,
        "labels": {LABEL: "true"},
        "annotations": {
            _FORMAT: _THIS_FORMAT,
            _CHANGES: _pack(log.changes, _LARGEST[_CHANGES]),
            _NOTES: _pack(log.notes, _LARGEST[_NOTES]),
            _TOTALS: totals.model_dump_json(),
        },
        "ownerReferences": [
            {"apiVersion": API_VERSION, "kind": "ScalingWindow", "name": owner.key.name, "uid": owner.uid}
        ],
    }


def _pack(lines: list[str], largest: int) -> str:
    while len(packed := base64.b64encode(zlib.compress("\n".join(lines).encode(), 3))) > largest:
        lines = lines[len(lines) // 10 + 1 :]
    return packed.decode()


def _unpack(text: str) -> list[str]:
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(base64.b64decode(text), _LARGEST_UNPACKED)
    if not unpacker.eof:
        raise ValueError("the entries are cut short or too large")
    return data.decode().splitlines()
