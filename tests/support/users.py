"""Runs Rheostat's commands as a user who has one stock role in one namespace."""

import json
import subprocess
import sys

import yaml

from tests.support.helm import allowed, only, render
from tests.support.kubeconfig import kubeconfig
from tests.support.waiting import eventually


class User:
    """A ServiceAccount with `view` or `edit`, to which the chart's user roles are aggregated."""

    def __init__(self, namespace, role, folder):
        objects = render()
        namespace.apply(*(only(objects, "ClusterRole", f"rheostat-{name}") for name in ("view", "edit")))
        self.account = f"system:serviceaccount:{namespace.name}:{role}"
        namespace.kubectl("create", "serviceaccount", role)
        namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={self.account}")
        verb = "list" if role == "view" else "patch"
        eventually(
            lambda: allowed(namespace, self.account, verb, "rheostat.dev/scalingwindows", namespace.name)
        )
        token = namespace.kubectl("create", "token", role).stdout.strip()
        cluster = yaml.safe_load(namespace.kubeconfig.read_text())["clusters"][0]["cluster"]
        (file := folder / role).write_bytes(kubeconfig(cluster, {"token": token}))
        self.flags = [f"--kubeconfig={file}", f"--namespace={namespace.name}"]

    def command(self, *arguments):
        return [sys.executable, "-m", "rheostat", *map(str, arguments), *self.flags]

    def run(self, *arguments, code=0):
        __tracebackhide__ = True
        ended = subprocess.run(self.command(*arguments), capture_output=True, text=True, check=False)
        assert (ended.returncode, "Traceback" in ended.stderr) == (code, False), ended
        return ended

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--output=json", code=code).stdout)
