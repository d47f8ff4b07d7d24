"""Starts a sandbox and plays the steps in it."""

import contextlib
import textwrap
from pathlib import Path

from rich.console import Console

from rheostat.sandbox import SandboxError, foreground
from rheostat.sandbox.binaries import KUBERNETES
from rheostat.sandbox.demo.display import Display
from rheostat.sandbox.demo.stage import Stage
from rheostat.sandbox.demo.steps import STEPS
from rheostat.sandbox.process import tail
from rheostat.sandbox.sandbox import Sandbox

_INTRODUCTION = f"""\
Starting Kubernetes {KUBERNETES} on this machine.
The control plane, its three schedulers, Rheostat and the requests are real.
The node is simulated: its pods are small servers that answer as vLLM does."""


def run(directory: Path | None, *, keep: bool) -> None:
    print(_INTRODUCTION, flush=True)
    with foreground.running(directory) as sandbox:
        try:
            _play(sandbox)
        except SandboxError as error:
            log = tail(sandbox.workspace.log("operator"), 10)
            raise SandboxError(f"{error}\nThe end of the operator's log:\n{log}") from error
        if keep:
            print("\nEvery step happened. The policies are in the namespace default.\n")
            with contextlib.suppress(KeyboardInterrupt):
                foreground.stay_up(sandbox)
        else:
            print("\nEvery step happened. To look around with kubectl: rheostat demo --keep")


def _play(sandbox: Sandbox) -> None:
    sandbox.client.patch(
        "Namespace", "default", {"metadata": {"labels": {"rheostat.dev/dispatch": "enabled"}}}
    )
    with Display(Console()) as display:
        stage = Stage(sandbox.client, display, sandbox["router"].urls["metrics"])
        for number, (title, step) in enumerate(STEPS, 1):
            display.say(f"\n{number}. {title}", "bold")
            display.say(textwrap.indent(f"ok: {step(stage)}", "   "), "green")
