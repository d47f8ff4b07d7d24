"""Keeps a cluster up between test runs, so that each run starts only Rheostat's own processes.

python -m tests.support.keep DIR      # until Ctrl-C
RHEOSTAT_TEST_KEEP=DIR pytest ...
"""

import contextlib
import signal
import sys
from pathlib import Path

from rheostat.sandbox import SandboxError, roles
from rheostat.sandbox.client import ApiError, BlockingClient
from rheostat.sandbox.sandbox import Sandbox, SandboxOptions


class Guest(Sandbox):
    """A sandbox that installs the current CRDs and runs the roles on a cluster that another process keeps."""

    def _start_cluster(self):
        kubeconfig = self.workspace.kubeconfig
        if not (kubeconfig.exists() and BlockingClient(kubeconfig).answers("/readyz")):
            raise SandboxError(f"start the cluster first: python -m tests.support.keep {kubeconfig.parent}")
        self.client = self._cleanup.enter_context(contextlib.closing(BlockingClient(kubeconfig)))
        roles.install(self.client)
        with contextlib.suppress(ApiError):  # The new operator must not wait for the last one's Lease.
            self.client.delete("Lease", "rheostat-operator", namespace=roles.NAMESPACE)
        for role in self.options.roles:
            self.workspace.log(role).unlink(missing_ok=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        Sandbox(Path(sys.argv[1]), SandboxOptions(roles=())) as sandbox,
    ):
        print(f"ready: export RHEOSTAT_TEST_KEEP={sandbox.workspace.directory}", flush=True)
        signal.pause()
