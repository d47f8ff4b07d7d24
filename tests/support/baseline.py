"""The released commit that the benchmarks compare with, and that the end-to-end test upgrades from."""

import contextlib
import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

COMMIT = "ac31935"


@contextlib.contextmanager
def baseline():
    """Yields a folder with the files of that commit. A shallow clone needs `git fetch --unshallow` first."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[2])
    with tempfile.TemporaryDirectory(prefix="rheostat-baseline-") as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def environment(folder):
    """Returns the variables with which this Python runs that commit's code, on today's dependencies."""
    return {"PYTHONPATH": str(folder / "operator")}
