"""Names, packs and writes the two Leases that a ScalingWindow owns: its history, and what it has learned."""

import base64
import zlib
from dataclasses import dataclass

from rheostat.api.base import API_VERSION, GROUP, Json, Key
from rheostat.kube.client import Client
from rheostat.kube.resources import LEASES

_FORMAT, _THIS_FORMAT = f"{GROUP}/format", "1"
_LARGEST_UNPACKED = 4 * 2**20


class Unreadable(Exception):
    """Says that a Lease's content is damaged."""


class NewerFormat(Unreadable):
    """Says that a later release wrote the Lease."""


@dataclass(frozen=True, slots=True)
class Owner:
    """Names the ScalingWindow that a Lease belongs to."""

    key: Key
    uid: str


def check_format(lease: Json) -> dict[str, str]:
    """Returns a Lease's annotations, or raises `NewerFormat`."""
    annotations: dict[str, str] = lease["metadata"].get("annotations", {})
    if annotations.get(_FORMAT, _THIS_FORMAT) != _THIS_FORMAT:
        name = lease["metadata"]["name"]
        raise NewerFormat(f"Lease {name} was written by a later Rheostat; upgrade, or delete it")
    return annotations


def owned_metadata(owner: Owner, name: str, label: str, annotations: dict[str, str]) -> Json:
    return {
        "name": name,
        "labels": {label: "true"},
        "annotations": {_FORMAT: _THIS_FORMAT, **annotations},
        "ownerReferences": [
            {"apiVersion": API_VERSION, "kind": "ScalingWindow", "name": owner.key.name, "uid": owner.uid}
        ],
    }


async def write_lease(client: Client, owner: Owner, metadata: Json, read: Json | None) -> None:
    """Creates the Lease, or changes the one that was `read` unless someone else has changed it since."""
    if read is None:
        await client.create(LEASES.path(owner.key.namespace), {"metadata": metadata})
    else:
        metadata = metadata | {"resourceVersion": read["metadata"]["resourceVersion"]}
        await client.patch(LEASES.path(owner.key.namespace, metadata["name"]), {"metadata": metadata})


def pack(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), 3)).decode()


def unpack(packed: str) -> str:
    """Undoes `pack`, or raises `ValueError` or `zlib.error`."""
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(base64.b64decode(packed), _LARGEST_UNPACKED)
    if not unpacker.eof:
        raise ValueError("the text is cut short or too large")
    return data.decode()
