"""The Helm release that the end-to-end tests share."""

import contextlib
import json
import os

from rheostat.sandbox.client import ApiError
from tests.e2e.harness import GUEST, IMAGE, PROJECT, guest, images, versions
from tests.support.baseline import baseline
from tests.support.helm import NAMESPACE, helm
from tests.support.waiting import eventually

_LABEL = "app.kubernetes.io/name=rheostat"


class Release:
    """Installs, upgrades, inspects and uninstalls the chart."""

    def __init__(self, cluster):
        self.cluster = cluster.within(NAMESPACE)
        """A client for Rheostat's own namespace."""
        self.installed = False
        self._denials = set()
        self._audited = 0

    def install(self, values=None, *, from_baseline=False):
        """Installs or upgrades, with `values` on top of values/*.yaml, and waits until all pods are Ready."""
        command = ["upgrade"] if self.installed else ["install", "--create-namespace"]
        if GUEST in os.environ:
            command.append(rf"--set=agent.nodeSelector.kubernetes\.io/hostname={guest.NAME}")
        with baseline() if from_baseline else contextlib.nullcontext(PROJECT) as project:
            files = [f"--values={file}" for file in sorted(project.glob("tests/e2e/values/*.yaml"))]
            image = _image_values(images.BASELINE if from_baseline else os.environ[IMAGE])
            result = self.helm(
                *(*command, "rheostat", project / "charts/rheostat", "--wait", "--timeout=4m", *files),
                values={"image": image, **(values or {})},
                check=False,
            )
        assert result.returncode == 0, f"{result.stderr}\n{self.report()}"
        self.installed = True
        # Helm 3 waits for all but a workload's maxUnavailable pods, and so not for the only node's agent.
        self.cluster.kubectl("rollout", "status", "deployments,daemonsets", f"--selector={_LABEL}")
        eventually(self.trusted, "the API server to be given the webhook's certificate")

    def uninstall(self):
        self._read_audit_log()
        self.helm("uninstall", "rheostat", "--wait", "--timeout=3m")
        self.installed = False
        eventually(lambda: not self.cluster.list("Pod", _LABEL))
        self._read_audit_log(keep=False)  # The pods run briefly after their RBAC rules are deleted.

    def new_denials(self):
        """Returns what RBAC has denied the chart's accounts since the last call.

        It reads the audit log, which only the harness's own cluster has.
        """
        self._read_audit_log()
        denials, self._denials = self._denials, set()
        return denials

    def _read_audit_log(self, keep=True):
        log = self.cluster.workspace.log("audit")
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        for entry in map(json.loads, lines[self._audited :] if keep else ()):
            message = entry.get("responseStatus", {}).get("message", "")
            ours = entry["user"]["username"].startswith(f"system:serviceaccount:{NAMESPACE}:")
            if ours and entry["responseStatus"]["code"] == 403 and " cannot " in message:
                self._denials.add(message)
        self._audited = len(lines)

    def helm(self, *arguments, **options):
        options |= {"environment": self.cluster.environment, "packages": versions.PACKAGES}
        return helm(*arguments, f"--namespace={NAMESPACE}", **options)

    def pods(self, role):
        """Returns the Ready pods of "operator", "router" or "agent"."""
        return self.cluster.ready_pods(f"{_LABEL},app.kubernetes.io/component={role}")

    def leader(self):
        """Returns the name of the operator pod that holds the Lease, or "" if none does."""
        holder = self.cluster.get("Lease", "rheostat-operator")["spec"].get("holderIdentity", "")
        return holder.partition("_")[0]

    def trusted(self):
        """Returns the certificates that the API server trusts for the webhooks, or None."""
        configuration = self.cluster.get("ValidatingWebhookConfiguration", "rheostat")
        return configuration["webhooks"][0]["clientConfig"].get("caBundle")

    def log(self, pod, lines=10_000):
        path = self.cluster.path("Pod", pod, subresource="log")
        try:
            return self.cluster.request("GET", path, query={"tailLines": lines})
        except ApiError as error:
            return str(error)

    def report(self):
        """Returns the pods, the warnings and the ends of the logs, for the report of a failed test."""
        parts = [self.cluster.kubectl("get", "pods", "--all-namespaces", check=False).stdout]
        warnings = self.cluster.list("Event", fields="type=Warning,reason!=MissingClusterDNS", namespace="")
        parts += [f"{event['involvedObject']['name']}: {event['message']}" for event in warnings[-20:]]
        for pod in self.cluster.list("Pod"):
            parts.append(f"--- {pod['metadata']['name']}\n{self.log(pod['metadata']['name'], 30)}")
        return "\n".join(parts)


def _image_values(reference):
    name, _, digest = reference.partition("@")
    repository, _, tag = name.rpartition(":")
    if not repository or "/" in tag:
        repository, tag = name, "latest"
    return {"repository": repository, "tag": tag, "digest": digest}
