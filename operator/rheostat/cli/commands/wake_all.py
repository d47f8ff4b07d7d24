import typer

from rheostat.cli.options import OwnNamespace, WatchedNamespaces


def command(*, namespace: OwnNamespace = None, watched: WatchedNamespaces = None) -> None:
    """Wake every sleeping target, and keep the operator from putting any to sleep for ten minutes."""
    import asyncio

    from rheostat.kube.client import ApiError, Client
    from rheostat.kube.credentials import Credentials, NoCluster
    from rheostat.operator.uninstall import WakeAllResult, wake_all

    async def run() -> WakeAllResult:
        async with Client(await Credentials.load()) as client:
            return await wake_all(client, namespace or client.credentials.namespace, watched or ())

    try:
        result = asyncio.run(run())
    except (ApiError, NoCluster) as error:
        typer.echo(f"cannot wake the sleeping targets: {error}", err=True)
        raise typer.Exit(1) from None
    for lease in result.woken:
        typer.echo(f"woke {lease.kind} {lease.target} to {lease.replicas}")
    for lease, why in result.failed.items():
        typer.echo(f"cannot wake {lease.kind} {lease.target}: {why}", err=True)
    if result.failed:
        raise typer.Exit(1)
    typer.echo("nothing is asleep")
