import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from rheostat.api.units import parse_time
from rheostat.cli.options import Output

# This makes `rheostat eval '-target.load'` read an expression, and not a series of options.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}

# Policies see every number under these names as a double, so integers in the input are converted.
_QUANTITIES = re.compile("metrics|replicas|readyReplicas|target|pod|container|node|levels|forecast|body")
_SCALARS = {bool: "bool", int: "int", float: "double", str: "string", datetime: "timestamp"}
# YAML reads these keys as booleans, but at the top level of an input they must be names.
_YAML_BOOLS = {"true": "y|yes|on", "false": "n|no|off"}


def command(
    expression: Annotated[str, Argument(metavar="EXPR", help="The CEL expression.")],
    file: Annotated[
        str | None,
        Option("--input", metavar="FILE", help="A YAML or JSON map of names to values, or - for stdin."),
    ] = None,
    trace: Annotated[bool, Option("--trace", help="Show the value of each sub-expression.")] = False,
    # There is no -o, because it would match the "o" in an expression such as -target.load.
    output: Annotated[Output, Option("--output", help="With json, errors are JSON too.")] = "text",
) -> None:
    """Evaluate a CEL expression and print its value as JSON."""
    from rheostat import cel
    from rheostat.authoring.display import as_json, step_as_json

    bindings = _bindings(file)
    report: dict[str, Any] = {}
    try:
        program = cel.compile(expression, {name: _type_of(value) for name, value in bindings.items()})
        if trace:
            report["trace"] = [step_as_json(step) for step in program.trace(bindings)]
        report["value"] = as_json(program.evaluate(bindings))
    except (cel.CompileError, cel.EvalError) as error:
        report["error"] = str(error)
    if output == "json":
        typer.echo(json.dumps(report, indent=2))
    else:
        _print(report)
    raise typer.Exit(1 if "error" in report else 0)


def _bindings(file: str | None) -> dict[str, Any]:
    given = _read(file) if file else {}
    bindings = given | {name: _as_doubles(given[name]) for name in filter(_QUANTITIES.fullmatch, given)}
    now = parse_time(given["now"]) if "now" in given else datetime.now(UTC)
    if now is None:
        _wrong_input(file, "`now` must be a time with its zone, such as 2026-01-31T09:00:00Z")
    return bindings | {"now": now}


def _read(file: str) -> dict[str, Any]:
    from rheostat.api import documents
    from rheostat.authoring.files import read_bytes

    try:
        data = read_bytes(file, documents.SIZE_LIMIT)
        found = documents.read(data)
    except OSError as error:
        _wrong_input(file, error.strerror or "cannot be read")
    except documents.Unreadable as error:
        _wrong_input(f"{file}:{error.line}", str(error))
    if len(found) > 1:
        _wrong_input(f"{file}:{found[1].line_of(())}", "a second document starts here; keep one")
    value = found[0].value if found else {}
    if not isinstance(value, dict):
        _wrong_input(file, "expected a map from names to values, such as `metrics: {queue: 12}`")
    for word in value.keys() & _YAML_BOOLS:
        line = documents.decode(data).split("\n")[found[0].line_of((word,)) - 1 :][:1]
        if spelt := re.search(rf"\b({_YAML_BOOLS[word]}) *:", "".join(line), re.IGNORECASE):
            value[spelt[1]] = value.pop(word)
    return value


def _wrong_input(where: str | None, message: str) -> NoReturn:
    typer.echo(_printable(f"{where}: {message}"), err=True)
    raise typer.Exit(2)


def _as_doubles(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_doubles(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_doubles, value))
    return float(value) if type(value) is int else value


def _type_of(value: Any) -> str:
    if not isinstance(value, dict | list):
        return _SCALARS.get(type(value), "dyn")
    inner = set(map(_type_of, value.values() if isinstance(value, dict) else value))
    item = inner.pop() if len(inner) == 1 else "dyn"
    return f"map(string, {item})" if isinstance(value, dict) else f"list({item})"


def _print(report: dict[str, Any]) -> None:
    from rheostat.authoring.display import clip

    for step in report.get("trace", ()):
        outcome = f"error: {step['error']}" if "error" in step else _json(step["value"])
        typer.echo(f"{clip(_printable(' '.join(step['text'].split())))}  =>  {clip(outcome)}")
    if "error" in report:
        typer.echo(f"error: {report['error']}", err=True)
    else:
        typer.echo(_json(report["value"]))


def _json(value: Any) -> str:
    return _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
