import json
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from rheostat.cli.cluster import Context, Kubeconfig
from rheostat.cli.options import OutputOption, duration_option


def command(
    policy: Annotated[
        str, Argument(metavar="KIND/NAME", help="The policy, such as scalingwindow/llama or sw/llama.")
    ],
    name: Annotated[str | None, Argument(hidden=True, metavar="")] = None,
    *,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", help="The policy's namespace. For a ResourcePlugin, Rheostat's own."),
    ] = None,
    node: Annotated[str | None, Option(help="For a ResourcePlugin: show this node's allocations.")] = None,
    role: Annotated[
        Literal["operator", "router"] | None,
        Option(help="The role to ask.", show_default="router for requests, else operator"),
    ] = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    timeout: Annotated[float, duration_option("How long to wait for the answer.", "10s", "1s")],
    output: OutputOption = "text",
) -> None:
    """Show why a live policy decided as it did."""
    kind, name = _split(policy if name is None else f"{policy}/{name}")
    if node and kind != "ResourcePlugin":
        raise typer.BadParameter("it is for a ResourcePlugin", param_hint="--node")
    if role == "router" and kind == "ResourcePlugin":
        raise typer.BadParameter("routers know nothing of a ResourcePlugin", param_hint="--role")

    import asyncio

    from rheostat.authoring.explain import ExplainFailed, ExplainOptions, as_text, ask

    options = ExplainOptions(kind=kind, name=name, namespace=namespace, role=role, node=node, timeout=timeout)
    try:
        answer = asyncio.run(ask(options, kubeconfig, context))
    except ExplainFailed as error:
        typer.echo(f"cannot explain {kind} {name}: {error}", err=True)
        raise typer.Exit(1) from None
    typer.echo(json.dumps(answer, indent=2) if output == "json" else "\n".join(as_text(answer)))


def _split(given: str) -> tuple[str, str]:
    """Splits KIND/NAME into the kind and the name. It accepts every spelling of a kind that kubectl does."""
    from rheostat.api.base import GROUP
    from rheostat.kinds import KINDS

    spelling, _, name = given.partition("/")
    spelling = spelling.lower().removesuffix(f".{GROUP}")
    for kind in KINDS.values():
        if name and spelling in (kind.name.lower(), kind.model.names.plural, kind.model.names.short):
            return kind.name, name
    known = ", ".join(f"{kind.name.lower()} ({kind.model.names.short})" for kind in KINDS.values())
    raise typer.BadParameter(f"write KIND/NAME, where KIND is one of {known}", param_hint="KIND/NAME")
