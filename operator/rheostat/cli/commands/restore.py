from typing import Annotated

import typer

from rheostat.cli.options import OwnNamespace, duration_option


def command(
    *,
    namespace: OwnNamespace = None,
    timeout: Annotated[float, duration_option("How long to wait for the agents.", "2m")],
) -> None:
    """Make every agent restore its node's cgroups and withdraw its resources, before you remove it."""
    import asyncio

    from rheostat.agent.lease import restore_all
    from rheostat.kube.client import ApiError, Client
    from rheostat.kube.credentials import Credentials, NoCluster

    async def restore() -> tuple[str, list[str], list[str]]:
        async with Client(await Credentials.load()) as client:
            own = namespace or client.credentials.namespace
            return own, *await restore_all(client, own, timeout)

    try:
        own, done, waiting = asyncio.run(restore())
    except (ApiError, NoCluster) as error:
        typer.echo(f"cannot reach the agents' Leases: {error}", err=True)
        raise typer.Exit(1) from None
    if waiting:
        typer.echo(f"not restored: {', '.join(sorted(waiting))}; check the agents there", err=True)
        raise typer.Exit(1)
    typer.echo(f"restored: {', '.join(sorted(done))}" if done else f"no agent reports in the namespace {own}")
