"""Reads and writes the Lease that holds what a ScalingWindow has learned.

The Lease is named for the policy's UID and owned by the policy, so it is deleted with it. This is format 1:

    metadata.labels        rheostat.dev/learned: "true"
    metadata.annotations   rheostat.dev/format: "1"
      rheostat.dev/learned   `Learned` of scaling/learning.py as JSON, compressed with zlib, in base64

A later format must keep the name and the label. This release neither reads nor overwrites it.
"""

import zlib

from pydantic import ConfigDict, RootModel

from rheostat.api.base import GROUP, Json, Key
from rheostat.kube.owned import Owner, Unreadable, check_format, owned_metadata, pack, unpack
from rheostat.scaling.learning import Learned

LABEL = _LEARNED = f"{GROUP}/learned"


class _Stored(RootModel[Learned]):
    """Reads and writes what was learned as JSON, and refuses numbers that are not finite."""

    model_config = ConfigDict(allow_inf_nan=False)


def lease_of(owner: Owner) -> Key:
    return Key(owner.key.namespace, f"rheostat-learned-{owner.uid}")


def read_learned(lease: Json) -> Learned:
    """Returns what a Lease holds, or raises `Unreadable`."""
    annotations = check_format(lease)
    try:
        return _Stored.model_validate_json(unpack(annotations[_LEARNED])).root
    except (KeyError, ValueError, zlib.error) as error:
        raise Unreadable(f"Lease {lease['metadata']['name']} is damaged") from error


def to_metadata(owner: Owner, learned: Learned) -> Json:
    text = _Stored.model_construct(learned).model_dump_json()
    return owned_metadata(owner, lease_of(owner).name, LABEL, {_LEARNED: pack(text)})
