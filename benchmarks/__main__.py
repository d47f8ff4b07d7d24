"""Runs the named benchmarks, or all of them, one at a time and each in a fresh process."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

_FOLDER = Path(__file__).parent


def available() -> list[str]:
    """A benchmark is a module that can be run; the others here only help."""
    modules = sorted(_FOLDER.glob("[!_]*.py"))
    return [module.stem for module in modules if '__name__ == "__main__"' in module.read_text()]


def main() -> int:
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark named {', '.join(unknown)}; there are {', '.join(known)}")
    failed = []
    for name in names:
        began = time.monotonic()
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"], cwd=_FOLDER.parent):
            failed.append(name)
        print(f"{name} took {time.monotonic() - began:.0f} s", flush=True)
    print(f"missed a target or failed: {', '.join(failed)}" if failed else "every target was met")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
