from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rheostat.cli.options import Host, LogLevel


def command(
    *,
    node_name: Annotated[str, Option(help="The name of this machine's Node.")],
    cgroup_root: Annotated[Path, Option(help="Where the node's cgroups are mounted.")] = Path(
        "/sys/fs/cgroup"
    ),
    state_dir: Annotated[Path, Option(help="The folder that keeps the checkpoint across restarts.")] = Path(
        "/var/lib/rheostat"
    ),
    plugins: Annotated[str, Option(help="The plugin types to run, such as '*,-inference'.")] = "*",
    cpu_manager_state: Annotated[
        Path, Option(help="The kubelet's file that names its CPU manager policy.")
    ] = Path("/var/lib/kubelet/cpu_manager_state"),
    namespace: Annotated[
        str | None, Option(help="Rheostat's own namespace.", show_default="the operator's")
    ] = None,
    host: Host = "",
    health_port: Annotated[
        int | None,
        Option(
            min=0,
            max=65535,
            help="The port of /healthz, /readyz and /metrics.",
            show_default="8080, if it is free",
        ),
    ] = None,
    log_level: LogLevel = "info",
) -> None:
    """Run the node agent, which hosts the ResourcePlugins that select this node."""
    from rheostat.node.policy import enabled_types

    try:
        enabled = enabled_types(plugins)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--plugins") from None

    from rheostat.agent.main import AgentOptions, serve
    from rheostat.runtime.process import run

    options = AgentOptions(
        node_name=node_name,
        cgroup_root=cgroup_root,
        state_dir=state_dir,
        plugins=enabled,
        cpu_manager_state=cpu_manager_state,
        namespace=namespace,
        host=host,
        health_port=health_port,
    )
    raise typer.Exit(run(partial(serve, options), log_level))
