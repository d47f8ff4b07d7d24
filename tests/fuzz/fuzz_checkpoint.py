"""Fuzzes the checkpoint reader, guided by coverage.

    pip install atheris
    python -m tests.fuzz.fuzz_checkpoint -max_total_time=60 -timeout=5

The run fails if the reader raises an unexpected exception, if damage changes the result without being
detected, or if a checkpoint changes when it is written and read again.
"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["rheostat.agent", "rheostat.node"]):
    from rheostat.agent import checkpoint
    from rheostat.agent.checkpoint import Checkpoint, CorruptCheckpoint, FileKey, NewerCheckpoint, Original

from rheostat.node.allocations import AllocationKey
from rheostat.node.state import CgroupRef

SAMPLE = Checkpoint(
    {FileKey("uid", "id", "cpuLimit"): Original("max 100000", 1.5, "50000 100000")},
    {
        "a/qos": {
            AllocationKey("uid", "", "cpuWeight"): 1,
            AllocationKey("uid", "main", "gpu"): {"slots": [1]},
        }
    },
    {CgroupRef("uid", "main"): frozenset({3})},
)
ENCODED = checkpoint.encode(SAMPLE)
ODD = [None, True, -1, 1e999, float("nan"), 10**400, "", "cpuIdle", "cpuset", "\ud800", [], {}, [[]], "../.."]


def read(data):
    try:
        return checkpoint.decode(data)
    except (CorruptCheckpoint, NewerCheckpoint):
        return None


def with_a_right_checksum(provider):
    """Returns a checkpoint with odd values and a valid checksum, to reach the code behind that check."""
    envelope = json.loads(ENCODED)
    for _ in range(provider.ConsumeIntInRange(1, 3)):
        holder, key = envelope, "content"
        while isinstance(holder[key], list | dict) and holder[key] and provider.ConsumeIntInRange(0, 7):
            holder = holder[key]
            key = provider.PickValueInList(list(holder if isinstance(holder, dict) else range(len(holder))))
        holder[key] = json.loads(json.dumps(provider.PickValueInList(ODD)))
    return json.dumps(envelope | {"checksum": checkpoint._checksum(1, envelope["content"])}).encode()


def one_input(data):
    provider = atheris.FuzzedDataProvider(data)
    match provider.ConsumeIntInRange(0, 2):
        case 0:
            read(data[:-1])
        case 1:
            start, cut = provider.ConsumeIntInRange(0, len(ENCODED)), provider.ConsumeIntInRange(0, 8)
            damaged = ENCODED[:start] + provider.ConsumeBytes(8) + ENCODED[start + cut :]
            assert read(damaged) in (None, SAMPLE), damaged
        case 2:
            if found := read(with_a_right_checksum(provider)):
                again = checkpoint.encode(found)
                assert checkpoint.encode(checkpoint.decode(again)) == again


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
