"""A sandbox for one test or benchmark, which may break its components or give them other flags."""

import contextlib
import tempfile
from pathlib import Path

from rheostat.sandbox import roles
from rheostat.sandbox.sandbox import Sandbox, SandboxOptions
from tests.support.api_proxy import ApiProxy
from tests.support.cluster import Cluster


class PrivateSandbox(Sandbox):
    """A sandbox with a test client, `cluster`."""

    cluster: Cluster

    @contextlib.contextmanager
    def proxied_operator(self, *flags):
        """Runs one more operator, with no webhooks. Yields it and the proxy between it and the API server."""
        name = f"operator-{len(self.components)}"
        with ApiProxy(self.workspace.role_kubeconfig, self.workspace.state / f"{name}.kubeconfig") as proxy:
            operator = roles.role("operator", name, self.workspace, self.reservations)
            operator.command += flags
            operator.environment["KUBECONFIG"] = str(proxy.kubeconfig)
            try:
                self.launch(operator).wait_until_ready()
                yield operator, proxy
            finally:
                operator.stop()


@contextlib.contextmanager
def private_sandbox(**options):
    """Starts a sandbox with these fields of `Options`. It starts faster with fewer schedulers."""
    with (
        tempfile.TemporaryDirectory(prefix="rheostat-private-") as directory,
        PrivateSandbox(Path(directory), SandboxOptions(**options)) as sandbox,
        contextlib.closing(Cluster(sandbox.workspace.kubeconfig)) as sandbox.cluster,
    ):
        yield sandbox
