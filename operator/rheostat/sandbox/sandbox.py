"""Starts a sandbox's components in order, and stops them again.

Tests use `Sandbox` directly. The commands use `running` and `stay_up`, which also handle signals.
"""

import contextlib
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

from rheostat.sandbox import SandboxError, binaries, roles
from rheostat.sandbox.client import BlockingClient
from rheostat.sandbox.components import Component, Reservations
from rheostat.sandbox.control_plane import PROGRAMS, ControlPlane
from rheostat.sandbox.workspace import Workspace

SCHEDULERS = ("default-scheduler", "batch-a", "batch-b")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RESTART_PAUSE = 2.0


@dataclass(frozen=True)
class SandboxOptions:
    """Selects the components that a sandbox runs, and changes their configuration."""

    roles: Sequence[str] = ("operator", "router")
    shards: int = 1
    node: bool = True
    schedulers: Sequence[str] = SCHEDULERS
    scheduler_config: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each scheduler, fields to merge into its KubeSchedulerConfiguration, one level deep."""
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each component, extra flags. They come last, so they override the defaults."""


class Sandbox:
    """Runs a cluster with Rheostat until the `with` block ends. `sandbox["etcd"]` gives a component."""

    client: BlockingClient

    def __init__(self, directory: Path, options: SandboxOptions | None = None) -> None:
        self.workspace = Workspace(directory)
        self.options = options or SandboxOptions()
        self.components: dict[str, Component] = {}
        self.reservations = Reservations()
        self._cleanup = contextlib.ExitStack()

    def __getitem__(self, name: str) -> Component:
        return self.components[name]

    def __enter__(self) -> Self:
        if sys.platform != "linux":
            raise SandboxError("the sandbox runs only on Linux; elsewhere, use a Linux virtual machine")
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills every component. A sandbox has no data to save, so it needs no graceful shutdown."""
        for component in reversed(self.components.values()):
            component.kill()
        self.reservations.close()
        self._cleanup.close()

    def launch(self, component: Component) -> Component:
        """Starts a component without waiting for it. The component is killed when the sandbox closes."""
        if component.name in self.components:
            raise SandboxError(f"the sandbox already has a component named {component.name}")
        component.command += self.options.flags.get(component.name, ())
        self.components[component.name] = component
        self.workspace.publish(component.name, component.urls)
        component.launch()
        return component

    def start_role(self, role: str, name: str = "", flags: Sequence[str] = ()) -> Component:
        """Starts a process of a role, and waits until it is ready. Webhooks go to the first operator."""
        component = self._launch_role(role, name or role, flags)
        component.wait_until_ready()
        return component

    def send_webhooks_to(self, operator: Component) -> None:
        roles.register_webhooks(self.client, operator.urls["webhooks"], self.workspace.serving.bundle)

    def _launch_role(self, role: str, name: str, flags: Sequence[str] = ()) -> Component:
        component = roles.role(role, name, self.workspace, self.reservations)
        component.command += flags
        if "webhooks" in component.urls and not any(
            "webhooks" in other.urls for other in self.components.values()
        ):
            self.send_webhooks_to(component)
        return self.launch(component)

    def _start(self) -> None:
        self._start_cluster()
        for role in self.options.roles:
            if role == "operator" and self.options.shards > 1:
                self._launch_role(role, role, [f"--shards={self.options.shards}"])
                for shard in range(1, self.options.shards):
                    self._launch_role(role, f"{role}-{shard}", [f"--shard={shard}"])
            else:
                self._launch_role(role, role)
        for component in self.components.values():
            component.wait_until_ready()

    def _start_cluster(self) -> None:
        self._cleanup.enter_context(self.workspace.claimed())
        node = roles.simulated_node(self.workspace, self.reservations) if self.options.node else None
        binaries.install(*PROGRAMS)
        plane = ControlPlane(self.workspace, self.reservations)
        self.client = self._cleanup.enter_context(contextlib.closing(plane.client))
        self.launch(plane.etcd()).wait_until_ready()
        self.launch(plane.api_server()).wait_until_ready()
        if node:
            self.launch(node)
        for name in self.options.schedulers:
            self.launch(plane.scheduler(name, self.options.scheduler_config.get(name, {})))
        roles.install(self.client)
        # The controller manager starts last, because its garbage collector is slow to notice new kinds.
        self.launch(plane.controller_manager())


@contextlib.contextmanager
def running(directory: Path | None, options: SandboxOptions | None = None) -> Iterator[Sandbox]:
    """Runs a sandbox for a command, in a temporary folder if `directory` is None.

    SIGINT, SIGTERM and SIGHUP all raise KeyboardInterrupt. After a SandboxError, the process prints the
    message and exits with code 1.
    """
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, _interrupt)
    try:
        with contextlib.ExitStack() as cleanup:
            if directory is None:
                directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rheostat-")))
            yield cleanup.enter_context(Sandbox(directory, options))
    except SandboxError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None


def stay_up(sandbox: Sandbox) -> NoReturn:
    """Prints how to connect, and then restarts every component that exits, as a kubelet would.

    For example, a scheduler exits when it loses its Lease because the machine was suspended.
    """
    workspace = sandbox.workspace
    print(
        f"ready: {sandbox.client.server}. The node is simulated; the rest is real. In another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(workspace.kubeconfig))}\n"
        f'  export PATH={shlex.quote(str(workspace.kubectl.parent))}:"$PATH"\n'
        "  kubectl get rheostat,pods --all-namespaces\n\n"
        f"Logs are in {workspace.logs}. Ctrl-C stops everything.",
        flush=True,
    )
    while True:
        time.sleep(_RESTART_PAUSE)
        if not workspace.logs.is_dir():
            raise SandboxError(f"{workspace.state} was removed, so the sandbox has stopped")
        for component in sandbox.components.values():
            if not component.running:
                message = f"{component.name} exited with code {component.exit_code} and is restarted"
                print(f"{message}; see {component.log}", file=sys.stderr)
                component.launch()


def _interrupt(*_: object) -> NoReturn:
    for number in _SIGNALS:  # A second signal must not interrupt the clean-up.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
