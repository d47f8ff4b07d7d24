"""Holds what the commands that use a cluster share: their options, the connection and the failures."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

from rheostat.cli.options import stop

if TYPE_CHECKING:
    from rheostat.kube.client import Client

T = TypeVar("T")

Window = Annotated[str, Argument(metavar="sw/NAME", help="The ScalingWindow.")]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", help="The namespace.", show_default="the context's")
]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Look in every namespace.")]
Context = Annotated[str | None, Option("--context", help="The kubeconfig's context to use.")]
Kubeconfig = Annotated[str | None, Option("--kubeconfig", help="The kubeconfig file to use.")]


def window_name(given: str) -> str:
    """Returns the name in sw/NAME. The kind may be left out, or spelt in any way that kubectl accepts."""
    kind, slash, name = given.rpartition("/")
    known = kind.lower().removesuffix(".rheostat.dev") in ("sw", "scalingwindow", "scalingwindows")
    if not name or (slash and not known):
        raise typer.BadParameter("this command is for a ScalingWindow; write sw/NAME", param_hint="sw/NAME")
    return name


def run(
    work: Callable[["Client", str], Awaitable[T]],
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> T:
    """Calls `work` with a client and the namespace. If that fails, it prints why and exits with 1."""
    import asyncio

    from rheostat.kube.client import ApiError, Client
    from rheostat.kube.credentials import Credentials, NoCluster
    from rheostat.oncall import CommandFailed

    async def connected() -> T:
        async with Client(await Credentials.load(kubeconfig, context)) as client:
            return await work(client, namespace or client.credentials.namespace)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        hints = {403: "\nthis takes the ClusterRole view, or rheostat-view", 404: "; is Rheostat installed?"}
        stop(f"{error}{hints.get(error.status, '')}", 1)
    except (NoCluster, CommandFailed) as error:
        stop(str(error), 1)
