"""Runs the command against a cluster and an image that the user names."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from rheostat.sandbox import binaries
from tests.e2e.harness import BUSYBOX, IMAGE, KUBECONFIG, NODE, HarnessError

_ACCOUNT = "rheostat-e2e"


def run(command):
    if not (os.environ.get(KUBECONFIG) and os.environ.get(IMAGE) and command):
        raise HarnessError(
            f"to use a cluster of your own, set both {KUBECONFIG} and {IMAGE}, and give a command"
        )
    with _administrator() as token, tempfile.TemporaryDirectory() as folder:
        view = json.loads(_kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        view["users"][0]["user"] = {"token": token}
        kubeconfig = Path(folder) / "kubeconfig"
        kubeconfig.write_text(json.dumps(view))
        environment = {BUSYBOX: "busybox:1.37", **os.environ}
        environment |= dict.fromkeys(("KUBECONFIG", KUBECONFIG), str(kubeconfig))
        environment.pop(NODE, None)
        return subprocess.call(command, env=environment)


@contextlib.contextmanager
def _administrator():
    """Creates a ServiceAccount in place of the user, because the tests' client signs in only by token."""
    binding = ("--clusterrole=cluster-admin", f"--serviceaccount=default:{_ACCOUNT}")
    with contextlib.ExitStack() as cleanup:
        for kind, flags in (("serviceaccount", ()), ("clusterrolebinding", binding)):
            _kubectl("create", kind, _ACCOUNT, *flags)
            cleanup.callback(_kubectl, "delete", kind, _ACCOUNT)
        yield _kubectl("create", "token", _ACCOUNT, "--duration=2h")


def _kubectl(*arguments):
    command = [binaries.find("kubectl"), f"--kubeconfig={os.environ[KUBECONFIG]}", "--namespace=default"]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise HarnessError(f"kubectl {' '.join(arguments)} failed: {result.stderr.strip()}")
    return result.stdout.strip()
