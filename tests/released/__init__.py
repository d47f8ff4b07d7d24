"""What Rheostat has released, and so must keep working. `tests/test_compatibility.py` checks it.

Each text file here lists one interface, with one fact on a line. `stored/` has a folder for each release,
with the objects and files that the release wrote. `make released` adds to both.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
REQUIRES = " requires "


def released(interface):
    """Returns the facts that are listed for an interface, such as `crds`."""
    return set((FOLDER / f"{interface}.txt").read_text().splitlines())


def breaking_changes(before, now):
    """Returns the differences between two sets of facts that would break a user.

    A fact may be added, but not removed. For "X requires Y" it is the other way around: a requirement may be
    dropped, but an X that was released may not gain one.
    """
    removed = [f"removed: {fact}" for fact in before - now if REQUIRES not in fact]
    demanded = [
        f"added: {fact}" for fact in now - before if REQUIRES in fact and fact.split(REQUIRES)[0] in before
    ]
    return sorted(removed + demanded)
