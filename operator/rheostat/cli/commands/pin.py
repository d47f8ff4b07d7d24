from typing import Annotated

from typer import Argument, Option

from rheostat.cli import cluster, pinning
from rheostat.cli.options import OutputOption


def command(
    policy: cluster.Window,
    count: Annotated[int, Argument(min=0, max=100_000, metavar="COUNT", help="The number of replicas.")],
    *,
    seconds: pinning.For,
    reason: Annotated[str, Option(help="Why, for whoever finds the pin.")],
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    timeout: pinning.Timeout,
    output: OutputOption = "text",
) -> None:
    """Hold a ScalingWindow's count for a while, whatever its rules, bounds and idle say."""
    from rheostat.api.base import Key
    from rheostat.oncall.pins import pin_one

    name, pin = cluster.window_name(policy), pinning.new_pin(count, seconds, reason)
    result = cluster.run(
        lambda client, where: pin_one(client, Key(where, name), pin, timeout), namespace, kubeconfig, context
    )
    pinning.show([result], output)
