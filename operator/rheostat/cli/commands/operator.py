from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rheostat import MOST_SHARDS
from rheostat.cli import options as shared
from rheostat.cli.options import duration_option


def command(
    *,
    namespace: shared.OwnNamespace = None,
    watched: shared.WatchedNamespaces = None,
    host: shared.Host = "",
    health_port: shared.HealthPort = 8080,
    webhook_port: Annotated[int, Option(min=0, max=65535, help="The port of the webhooks.")] = 9443,
    cert_dir: Annotated[
        Path | None, Option(help="Serve the webhooks with tls.crt and tls.key from this folder.")
    ] = None,
    webhook_secret: Annotated[
        str | None, Option(help="Make and renew the webhooks' certificate in this Secret instead.")
    ] = None,
    webhook_service: Annotated[str, Option(help="The Service that the certificate is for.")] = "rheostat",
    webhook_configuration: Annotated[
        str, Option(help="The webhook configurations that must trust the certificate.")
    ] = "rheostat",
    certificate_renewal: Annotated[
        float, duration_option("How often to renew the certificate.", "2160h", "5s")
    ],
    lease_duration: Annotated[float, duration_option("How long the leader's Lease lasts.", "15s", "2s")],
    shutdown_delay: Annotated[float, duration_option("How long to serve webhooks after SIGTERM.", "0s")],
    kube_proxy_delay: Annotated[
        float, duration_option("How long every node may take to act on a changed EndpointSlice.", "3s")
    ],
    shard: Annotated[int, Option(min=0, max=MOST_SHARDS - 1, help="The shard that this replica is of.")] = 0,
    shards: Annotated[
        int, Option(min=1, max=MOST_SHARDS, help="The number of shards. Only shard 0 takes this.")
    ] = 1,
    reserved: Annotated[
        list[int] | None,
        Option("--reserved-shard", min=0, help="A shard that takes only labelled namespaces. Repeatable."),
    ] = None,
    allowed: shared.AllowedAddresses = None,
    denied: shared.DeniedAddresses = None,
    cloud_identity_namespaces: shared.CloudIdentityNamespaces = None,
    log_level: shared.LogLevel = "info",
) -> None:
    """Run the operator: metric sources, autoscalers, pod dispatch, validation and status."""
    if cert_dir is not None and webhook_secret is not None:
        raise typer.BadParameter("give --cert-dir or --webhook-secret, not both")
    if shard and (shards > 1 or reserved):
        raise typer.BadParameter("give --shards and --reserved-shard only to shard 0; the others follow it")
    if not set(reserved or ()) < set(range(shards)):
        raise typer.BadParameter(f"--reserved-shard must be below --shards ({shards}), and leave one shard")

    from rheostat.operator.main import Options, operate
    from rheostat.operator.sharding.coordinator import Settings
    from rheostat.providers.address_filter import AddressFilter
    from rheostat.runtime.process import run

    options = Options(
        namespace=namespace,
        watched=watched or (),
        host=host,
        webhook_port=webhook_port,
        health_port=health_port,
        cert_dir=cert_dir,
        webhook_secret=webhook_secret,
        webhook_service=webhook_service,
        webhook_configuration=webhook_configuration,
        certificate_renewal=certificate_renewal,
        lease_duration=lease_duration,
        shutdown_delay=shutdown_delay,
        kube_proxy_delay=kube_proxy_delay,
        address_filter=AddressFilter(allowed or (), denied or ()),
        cloud_identity_namespaces=cloud_identity_namespaces or (),
        shard=shard,
        sharding=Settings(shards, reserved or ()),
    )
    raise typer.Exit(run(partial(operate, options), log_level))
