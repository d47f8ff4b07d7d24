"""Runs the sandbox's components as child processes, and reserves their loopback ports and addresses.

The kernel kills the children and releases the reservations when this process dies, even by SIGKILL. A test
can stop, kill, freeze and restart each component.
"""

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
START_TIMEOUT = 180.0

# This launcher asks the kernel for SIGKILL when its parent dies (PR_SET_PDEATHSIG), and then executes the
# real program. Popen's preexec_fn cannot do that, because it is unsafe in a process with threads.
_LAUNCHER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""

# The kernel sends that signal when the thread that forked exits, so one long-lived thread starts every child.
_parent = ThreadPoolExecutor(1, thread_name_prefix="parent")

Output = IO[bytes] | int | None


class Reservations:
    """Keeps loopback ports and networks from other sandboxes until it is closed or its process dies."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def port(self) -> int:
        """Returns a free port of 127.0.0.1, which stays reserved even while its server is down.

        The reserving socket is bound but never listens. Linux then never hands the port out as a free one,
        but still lets a server listen on it if that server sets SO_REUSEADDR, as Go and asyncio do.
        """
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        self._held.append(holder)
        return int(holder.getsockname()[1])

    def network(self) -> IPv4Network:
        """Returns an unused /16 of 127.0.0.0/8.

        It is reserved by binding an abstract socket, because all users of a machine share those names.
        """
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


def spawn(
    command: Sequence[str], stdout: Output, stderr: Output, environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a program that dies with this process. It has its own session, so Ctrl-C does not reach it."""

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
    """Returns the last lines of a log file."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000 * lines))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


@dataclass
class Component:
    """Controls one program and its log file. A restart uses the same command, and so the same ports."""

    name: str
    command: list[str]
    log: Path
    is_ready: Callable[[], bool] = lambda: True
    environment: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)
    """The program's URLs by purpose. Only the `metrics` URL includes a path."""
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
        """Starts the program without waiting for it, so that several components can start in parallel."""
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
        """Sends SIGTERM, and then SIGKILL if the program is still running after `grace` seconds."""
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
