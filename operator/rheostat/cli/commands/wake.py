from typing import Annotated

from typer import Argument, Option

from rheostat.cli import cluster, pinning
from rheostat.cli.options import OutputOption


def command(
    policy: Annotated[
        str | None,
        Argument(metavar="[sw/NAME]", help="The ScalingWindow.", show_default="all in the namespace"),
    ] = None,
    *,
    seconds: pinning.For,
    reason: Annotated[str, Option(help="Why, for whoever finds the pin.")] = "woken by hand",
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    timeout: pinning.Timeout,
    output: OutputOption = "text",
) -> None:
    """Wake a ScalingWindow, or all in a namespace, and keep it awake for a while. Its rules still apply."""
    from rheostat.api.base import Key
    from rheostat.kube.client import Client
    from rheostat.oncall.pins import Result, pin_one, wake_namespace

    name = None if policy is None else cluster.window_name(policy)
    pin = pinning.new_pin(None, seconds, reason)

    async def wake(client: Client, where: str) -> list[Result]:
        if name is None:
            return await wake_namespace(client, where, pin, timeout)
        return [await pin_one(client, Key(where, name), pin, timeout)]

    pinning.show(cluster.run(wake, namespace, kubeconfig, context), output)
