"""The sandbox that a whole test run shares.

pytest's first process starts it and stops it. The workers of pytest-xdist ask that process for the kubeconfig
over a local socket.
"""

import contextlib
import os
import secrets
import tempfile
import threading
import traceback
from multiprocessing.connection import Client, Listener
from pathlib import Path

from rheostat.sandbox.sandbox import Sandbox
from tests.support.keep import Guest


class SharedSandbox:
    """Starts the sandbox when a test first asks for it, so that a run without cluster tests starts none."""

    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._answer = None
        self._invitation = None

    def answer(self):
        """Returns (the kubeconfig's path, None), or (None, a traceback) if the sandbox did not start."""
        with self._lock:
            if self._answer is None:
                try:
                    self._answer = (self._start().workspace.kubeconfig, None)
                except Exception:
                    self._answer = (None, traceback.format_exc())
            return self._answer

    def invitation(self):
        """Returns the socket address and the key that a worker passes to `ask`."""
        if self._invitation is None:
            key = secrets.token_bytes()
            listener = Listener(f"\0rheostat-tests-{secrets.token_hex(8)}", backlog=64, authkey=key)
            threading.Thread(target=self._serve, args=(listener,), daemon=True).start()
            self._invitation = (listener.address, key)
        return self._invitation

    def close(self):
        self._cleanup.close()

    def _start(self):
        if kept := os.environ.get("RHEOSTAT_TEST_KEEP"):
            return self._cleanup.enter_context(Guest(Path(kept)))
        directory = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rheostat-tests-"))
        return self._cleanup.enter_context(Sandbox(Path(directory)))

    def _serve(self, listener):
        while True:
            with contextlib.suppress(OSError, EOFError), listener.accept() as worker:
                worker.send(self.answer())


def ask(invitation):
    """Returns the result of `SharedSandbox.answer` from the process that owns the sandbox."""
    address, key = invitation
    with Client(address, authkey=key) as owner:
        return owner.recv()
