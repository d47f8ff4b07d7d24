"""Loopback ports and addresses that no other sandbox on this machine gets."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from pathlib import Path
from typing import IO

from rheostat.sandbox import SandboxError

HOST = "127.0.0.1"


class Reservations:
    """Holds ports and networks until it is closed, or until its process dies."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def port(self) -> int:
        """A free port of 127.0.0.1, which stays ours while its server is down.

        Our socket is bound but never listens. Linux then gives the port to nobody who asks for any free
        one, yet lets a server that sets SO_REUSEADDR listen on it, as those of Go and asyncio do.
        """
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        self._held.append(holder)
        return int(holder.getsockname()[1])

    def network(self) -> IPv4Network:
        """A /16 of 127.0.0.0/8. The claim is an abstract socket's name, which all users share."""
        holder = socket.socket(socket.AF_UNIX)
        for octet in range(64, 255):
            try:
                holder.bind(f"\0rheostat-sandbox-127.{octet}")
            except OSError:
                continue
            self._held.append(holder)
            return IPv4Network(f"127.{octet}.0.0/16")
        holder.close()
        raise SandboxError("other sandboxes hold every loopback network; stop one of them")

    def close(self) -> None:
        while self._held:
            self._held.pop().close()


START_TIMEOUT = 180.0

# Asks the kernel for SIGKILL when the parent dies (PR_SET_PDEATHSIG), then becomes the real program.
# A launcher does it because Popen's preexec_fn is unsafe beside threads.
_LAUNCHER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""

# To the kernel the parent is the thread that forked, so one lasting thread starts every child.
_parent = ThreadPoolExecutor(1, thread_name_prefix="parent")

Output = IO[bytes] | int | None


def spawn(
    command: Sequence[str], stdout: Output, stderr: Output, environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Start a program that dies with this process. It has its own session, so Ctrl-C reaches only us."""

    def fork() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(os.getpid()), *command],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )

    return _parent.submit(fork).result()


def tail(log: Path, lines: int = 20) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000 * lines))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


@dataclass
class Component:
    """A program with a log file. It keeps its command, and so its ports, across restarts."""

    name: str
    command: list[str]
    log: Path
    is_ready: Callable[[], bool] = lambda: True
    environment: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)
    """Where it listens, by purpose: `metrics` is a whole page's URL, the others have no path."""
    _child: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def exit_code(self) -> int | None:
        return self._started().poll()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def launch(self) -> None:
        """Start without waiting, so that several components can come up side by side."""
        if not self.running:
            with self.log.open("ab") as log:
                self._child = spawn(self.command, log, subprocess.STDOUT, self.environment)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self.is_ready():
            if not self.running:
                raise self._failure(f"exited with code {self.exit_code}")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_TIMEOUT:.0f}s")
            time.sleep(0.15)

    def stop(self, grace: float = 15.0) -> None:
        """SIGTERM, and SIGKILL if that has not ended it after `grace` seconds."""
        if self.running:
            self._started().terminate()
            self.thaw()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._started().wait(grace)
        self.kill()

    def kill(self) -> None:
        if self.running:
            self._signal_group(signal.SIGKILL)
            self._started().wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_group(signal.SIGCONT)

    def _signal_group(self, number: signal.Signals) -> None:
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise SandboxError(f"{self.name} has not been started")
        return self._child

    def _failure(self, what: str) -> SandboxError:
        return SandboxError(f"{self.name} {what}. The end of {self.log}:\n{tail(self.log)}")
