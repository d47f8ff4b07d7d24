from rheostat.cli import cluster, pinning
from rheostat.cli.options import OutputOption


def command(
    policy: cluster.Window,
    *,
    namespace: cluster.Namespace = None,
    context: cluster.Context = None,
    kubeconfig: cluster.Kubeconfig = None,
    timeout: pinning.Timeout,
    output: OutputOption = "text",
) -> None:
    """End what `pin` or `wake` began."""
    from rheostat.api.base import Key
    from rheostat.oncall.pins import unpin

    name = cluster.window_name(policy)
    result = cluster.run(
        lambda client, where: unpin(client, Key(where, name), timeout), namespace, kubeconfig, context
    )
    pinning.show([result], output)
