"""Asks a running Rheostat for `rheostat explain`, and prints the answer.

The command creates a Lease that holds the request. The operator, a router or an agent writes its answer into
that Lease, so Kubernetes RBAC alone decides who may ask. The command polls, since the user may lack the right
to watch.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from rheostat.api.base import Json, Key
from rheostat.authoring.display import printable, table
from rheostat.kinds import KINDS
from rheostat.kube import explain_requests
from rheostat.kube.client import ApiError, Client
from rheostat.kube.credentials import Credentials, NoCluster
from rheostat.kube.resources import LEASES, Collection

_DEFAULT_NAMESPACE = "rheostat-system"


class ExplainFailed(Exception):
    """Is raised when there is no answer to show. Its message says what to check."""


@dataclass(frozen=True, kw_only=True)
class ExplainOptions:
    """Holds what the user asked on the command line."""

    kind: str
    name: str
    namespace: str | None
    """This is the policy's namespace. For a cluster-scoped policy, it is the one that Rheostat runs in."""
    role: str | None
    node: str | None
    timeout: float


async def ask(options: ExplainOptions, kubeconfig: str | None, context: str | None) -> Json:
    """Returns the answer to one request, or raises `ExplainFailed`."""
    try:
        async with Client(await Credentials.load(kubeconfig, context)) as client:
            return await _ask(client, options)
    except (ApiError, NoCluster) as error:
        raise ExplainFailed(str(error)) from error


async def _ask(client: Client, options: ExplainOptions) -> Json:
    model = KINDS[options.kind].model
    namespace = options.namespace or (
        client.credentials.namespace if model.names.namespaced else _DEFAULT_NAMESPACE
    )
    key = Key(namespace if model.names.namespaced else "", options.name)
    policy = await client.find(Collection.of(model).path(*key))
    if policy is None:
        where = f" in namespace {key.namespace}; -n names another" if key.namespace else ""
        raise ExplainFailed(f"there is no {options.kind} named {key.name}{where}")
    default_role = "router" if "requests" in policy["spec"] else "operator"
    role = "agent" if options.node else options.role or default_role
    asked = explain_requests.agent_of(options.node) if options.node else role
    request = explain_requests.ExplainRequest(asked, options.kind, options.name, policy["metadata"]["uid"])
    try:
        lease = await client.create(LEASES.path(namespace), explain_requests.to_lease(request, options.node))
    except ApiError as error:
        denied = f"asking takes the ClusterRole edit or rheostat-explain in namespace {namespace}"
        hint = "-n names the namespace that Rheostat runs in" if error.not_found else denied
        raise ExplainFailed(f"{error}\n{hint}") from error
    answer = await _await_answer(client, LEASES.path(namespace, lease["metadata"]["name"]), options.timeout)
    if answer is None:
        raise ExplainFailed(_timeout_message(role, options, namespace))
    return {"kind": options.kind, "namespace": key.namespace or None, "name": key.name} | answer


async def _await_answer(client: Client, path: str, timeout: float) -> Json | None:
    try:
        async with asyncio.timeout(timeout):
            while (answer := explain_requests.read_answer(await client.get(path))) is None:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            return answer
    except TimeoutError:
        return None
    finally:
        with contextlib.suppress(ApiError):  # If this fails, the operator deletes the Lease later.
            await client.delete(path)


def _timeout_message(role: str, options: ExplainOptions, namespace: str) -> str:
    if role == "agent":
        return (
            f"no agent on node {options.node} answered; check that one runs there, from namespace {namespace}"
        )
    if role == "router":
        return "no router answered; check that one runs, or ask with --role operator"
    needs = "watches" if KINDS[options.kind].model.names.namespaced else "runs in"
    return f"no operator answered; check that one is up and {needs} namespace {namespace}"


def as_text(answer: Json) -> Iterator[str]:
    place = "/".join(filter(None, (answer["namespace"], answer["name"])))
    yield printable(f"{answer['kind']} {place}, from {answer['answeredBy']}")
    yield from (f"  {printable(line)}" for line in answer["summary"])
    for title, rows in answer["tables"].items():
        if rows:
            yield from ("", printable(title), *table(rows))
