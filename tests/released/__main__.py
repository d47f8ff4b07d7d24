"""Adds this checkout's interfaces to the released lists, and keeps samples of what its version stores."""

import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.released import FOLDER, breaking_changes, released
from tests.released.declared import INTERFACES
from tests.released.running import busy_roles
from tests.support.private import private_sandbox


def extend(interface, facts):
    file = FOLDER / f"{interface}.txt"
    file.touch()
    before, now = released(interface), set(facts)
    if changes := breaking_changes(before, now):
        raise SystemExit("\n".join([f"this checkout breaks what {file} lists:", *changes]))

    file.write_text("".join(f"{fact}\n" for fact in sorted(now)))
    print(f"{file.name}: {len(now - before)} added")


def main():
    for interface, facts in INTERFACES.items():
        extend(interface, facts())
    with (
        private_sandbox() as sandbox,
        tempfile.TemporaryDirectory() as folder,
        busy_roles(sandbox.cluster.new_namespace(), Path(folder), sandbox.reservations.port()) as roles,
    ):
        if unseen := roles.metrics_without_series():
            raise SystemExit(f"make busy_roles in tests/released/running.py produce {', '.join(unseen)}")
        extend("metrics", roles.metrics())
        extend("routes", roles.routes())
        samples = FOLDER / "stored" / version("rheostat")
        if not samples.exists():
            files = roles.stored()
            samples.mkdir(parents=True)
            for name, text in files.items():
                (samples / name).write_text(text)


if __name__ == "__main__":
    main()
