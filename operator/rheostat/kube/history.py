"""Reads and writes the Lease that holds a ScalingWindow's history.

The Lease is named for the policy's UID and owned by the policy, so it is deleted with it. This is format 1:

    metadata.labels        rheostat.dev/history: "true"
    metadata.annotations   rheostat.dev/format: "1"
      rheostat.dev/changes   one JSON object on each line, oldest first, compressed with zlib, in base64
      rheostat.dev/notes     the same
      rheostat.dev/totals    JSON with `until`, `level` and `days`, as `ChangeLog` describes them

A later format must keep the name and the label. This release neither reads nor overwrites it.
"""

import zlib
from datetime import date

from pydantic import AwareDatetime, BaseModel, ConfigDict

from rheostat.api.base import GROUP, Json, Key
from rheostat.kube.owned import Owner, Unreadable, check_format, owned_metadata, pack, unpack
from rheostat.scaling.changelog import ChangeLog, Day, Usage

LABEL = f"{GROUP}/history"
_CHANGES, _NOTES, _TOTALS = (f"{GROUP}/{name}" for name in ("changes", "notes", "totals"))
_LARGEST = {_CHANGES: 200_000, _NOTES: 35_000}
"""An object's annotations may have 256 KiB in all. Past these sizes, the oldest entries are dropped."""


class _Totals(BaseModel):
    """Checks the part of a stored history that holds its totals."""

    model_config = ConfigDict(allow_inf_nan=False)

    until: AwareDatetime | None
    level: Usage | None
    days: dict[date, Day]


def lease_of(owner: Owner) -> Key:
    return Key(owner.key.namespace, f"rheostat-history-{owner.uid}")


def read_history(lease: Json, *, entries: bool = True) -> ChangeLog:
    """Returns the history in a Lease, or raises `Unreadable`. Without `entries`, it has only the totals."""
    name, annotations = lease["metadata"]["name"], check_format(lease)
    try:
        totals = _Totals.model_validate_json(annotations[_TOTALS])
        changes, notes = (
            unpack(annotations[part]).splitlines() if entries else [] for part in (_CHANGES, _NOTES)
        )
    except (KeyError, ValueError, zlib.error) as error:
        raise Unreadable(f"Lease {name} is damaged; the next change starts a new history") from error
    return ChangeLog(changes, notes, totals.days, totals.until, totals.level)


def to_metadata(owner: Owner, log: ChangeLog) -> Json:
    totals = _Totals.model_construct(until=log.until, level=log.level, days=log.days)
    annotations = {
        _CHANGES: _pack(log.changes, _LARGEST[_CHANGES]),
        _NOTES: _pack(log.notes, _LARGEST[_NOTES]),
        _TOTALS: totals.model_dump_json(),
    }
    return owned_metadata(owner, lease_of(owner).name, LABEL, annotations)


def _pack(lines: list[str], largest: int) -> str:
    while len(packed := pack("\n".join(lines))) > largest:
        lines = lines[len(lines) // 10 + 1 :]
    return packed
