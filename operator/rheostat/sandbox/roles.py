"""Installs Rheostat in a sandbox, in place of the Helm chart.

Rheostat's roles and the simulated node run as local processes outside the cluster. The webhooks are
therefore registered by URL and not through a Service.
"""

import socket
import sys
import time
from pathlib import Path

from rheostat.api import crd
from rheostat.api.base import GROUP, VERSION
from rheostat.kinds import KINDS
from rheostat.sandbox import SandboxError, node
from rheostat.sandbox.client import BlockingClient, Object, answers
from rheostat.sandbox.components import HOST, START_TIMEOUT, Component, Reservations
from rheostat.sandbox.control_plane import ROLE_USER
from rheostat.sandbox.workspace import Workspace

NAMESPACE = "rheostat-system"
_ALLOW_LOOPBACK = ("--allow-address=127.0.0.0/8", "--allow-address=::1")
_RBAC = "rbac.authorization.k8s.io"


def role(kind: str, name: str, workspace: Workspace, reservations: Reservations) -> Component:
    """Returns the component for one process of a role, such as "operator". It is not started yet."""
    # A router needs a loopback address of its own, because the operator chooses the router's ports.
    host, port = str(reservations.network()[1]) if kind == "router" else HOST, reservations.port()
    arguments = ["rheostat", kind, f"--namespace={NAMESPACE}", f"--host={host}", f"--health-port={port}"]
    health = f"http://{host}:{port}"
    component = _python(name, [*arguments, *_ALLOW_LOOPBACK], health, workspace.role_kubeconfig, workspace)
    if kind == "operator":
        port = reservations.port()
        component.command += [f"--webhook-port={port}", f"--cert-dir={workspace.serving.folder}"]
        component.urls["webhooks"] = f"https://{HOST}:{port}"
    return component


def simulated_node(workspace: Workspace, reservations: Reservations) -> Component:
    """Returns the component for the simulated node, after checking that its pods can use their port."""
    network, port = reservations.network(), reservations.port()
    try:
        socket.create_server((str(network[1]), node.PORT)).close()
    except OSError as error:
        raise SandboxError(
            f"simulated pods listen on port {node.PORT}, but {network[1]}:{node.PORT} cannot be used: "
            f"{error.strerror}. Stop the program that has that port on all addresses, or bind it to {HOST}"
        ) from error
    arguments = [node.__name__, str(network), str(port)]
    return _python("node", arguments, f"http://{HOST}:{port}", workspace.kubeconfig, workspace)


def _python(
    name: str, arguments: list[str], health: str, kubeconfig: Path, workspace: Workspace
) -> Component:
    return Component(
        name,
        [sys.executable, "-P", "-m", *arguments],
        workspace.log(name),
        is_ready=lambda: answers(f"{health}/readyz"),
        environment={"KUBECONFIG": str(kubeconfig), "no_proxy": "*", "NO_PROXY": "*"},
        urls={"health": health, "metrics": f"{health}/metrics"},
    )


def install(client: BlockingClient) -> None:
    """Applies Rheostat's namespace, rights and CRDs, and waits until the API server serves the CRDs."""
    client.apply(_object("v1", "Namespace", NAMESPACE))
    rights = {"roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"}}
    subjects = {"subjects": [{"apiGroup": _RBAC, "kind": "User", "name": ROLE_USER}]}
    client.apply(_object(f"{_RBAC}/v1", "ClusterRoleBinding", ROLE_USER) | rights | subjects)
    for kind in KINDS.values():
        client.apply(crd.definition(kind.model))
    deadline = time.monotonic() + START_TIMEOUT
    while missing := [name for name in KINDS if not client.serves(name)]:
        if time.monotonic() > deadline:
            raise SandboxError(f"the API server does not serve {', '.join(missing)}")
        time.sleep(0.1)


def register_webhooks(client: BlockingClient, url: str, bundle: str) -> None:
    """Points the validating and the mutating webhook at the operator that listens on `url`."""
    validate = {
        "rules": [_rule(GROUP, VERSION, "*", "CREATE", "UPDATE")],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    dispatch = {
        "rules": [_rule("", "v1", "pods", "CREATE")],
        "namespaceSelector": {"matchLabels": {f"{GROUP}/dispatch": "enabled"}},
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 10,
    }
    for kind, name, settings in (("Validating", "validate", validate), ("Mutating", "dispatch", dispatch)):
        webhook = {
            "name": f"{name}.{GROUP}",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": f"{url}/{name}", "caBundle": bundle},
            **settings,
        }
        body = _object("admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", "rheostat")
        client.apply(body | {"webhooks": [webhook]})


def _object(api_version: str, kind: str, name: str) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}


def _rule(group: str, version: str, resource: str, *operations: str) -> Object:
    return {"apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": operations}
