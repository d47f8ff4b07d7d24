"""Installs conda-forge packages. It shows progress on stderr, and prints the reason for a failure on stdout.

It runs as a separate process, because py-rattler's threads can crash an interpreter that is exiting.
"""

import asyncio
import os
import shutil
import sys

import rattler
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID

from rheostat.sandbox import binaries


class _Bar(rattler.InstallerReporter):
    """Updates the progress bar of one package, which also counts the bytes of its dependencies."""

    def __init__(self, progress: Progress, task: TaskID) -> None:
        self._progress = progress
        self._task = task
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._received.values()))


async def _install(package: str, gateway: rattler.Gateway, progress: Progress) -> None:
    task = progress.add_task(package.replace("=", " "), total=None)
    records = await rattler.solve(
        ["conda-forge"],
        [package.replace("=", " ==")],
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    size = sum(record.size or 0 for record in records)
    progress.update(task, total=size)
    shutil.rmtree(binaries.prefix(package), ignore_errors=True)
    await rattler.install(
        records,
        binaries.prefix(package),
        cache_dir=binaries.cache_directory() / "packages",
        client=rattler.Client.default_client(),
        reporter=_Bar(progress, task),  # type: ignore[abstract]  # Its empty methods are defaults.
    )
    binaries.marker(package).touch()
    progress.update(task, completed=size)


async def _install_all(packages: list[str]) -> None:
    console = Console(stderr=True)
    cache = binaries.cache_directory()
    console.print(f"installing from conda-forge into {cache}, this once", markup=False, soft_wrap=True)
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    with Progress("{task.description}", BarColumn(), DownloadColumn(), console=console) as progress:
        await asyncio.gather(*(_install(package, gateway, progress) for package in packages))


if __name__ == "__main__":
    try:
        asyncio.run(_install_all(sys.argv[1:]))
    except Exception as error:  # py-rattler's errors have no common base class.
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
