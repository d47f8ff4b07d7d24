"""Lists the facts about the interfaces that can be read without a cluster."""

import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import typing
from pathlib import Path

import typer.main
import yaml
from pydantic import BaseModel

import rheostat.authoring
from rheostat.cli import build
from tests.released import REQUIRES

_PROJECT = Path(__file__).parents[2]

# The models of a policy test are private, so each is recognised by fields that only it has.
_POLICY_TEST_PARTS = {
    "file": {"policies", "tests"},
    "test": {"policy", "steps"},
    "MetricSource-step": {"expect", "answer"},
    "ScalingWindow-step": {"expect", "replicas"},
    "pod-step": {"expect", "pod"},
    "request-step": {"expect", "request"},
    "ResourcePlugin-step": {"expect", "node"},
}


def crds():
    """Yields each kind's names, and its fields with their types, enum values and defaults."""
    for file in (_PROJECT / "crds").glob("*.yaml"):
        spec = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
        names = spec["names"]
        kind = names["kind"]
        yield f"{kind} is {spec['scope']} in {spec['group']}"
        for name in (names["plural"], *names.get("shortNames", ()), *names.get("categories", ())):
            yield f"{kind} is called {name}"
        for version in spec["versions"]:
            if version["served"]:
                schema = version["schema"]["openAPIV3Schema"]
                yield from _schema_facts(f"{kind}/{version['name']}", schema, schema)


def chart():
    """Yields the chart's values with their types and enum values."""
    schema = json.loads((_PROJECT / "charts/rheostat/values.schema.json").read_text())
    return _schema_facts("values", schema, schema)


def policy_tests():
    """Yields the fields of a policy test file with their enum values."""
    modules = pkgutil.walk_packages(rheostat.authoring.__path__, "rheostat.authoring.")
    models = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, type) and issubclass(value, BaseModel)
    }
    for part, fields in _POLICY_TEST_PARTS.items():
        for model in models:
            if fields <= model.model_fields.keys():
                schema = model.model_json_schema()
                # Validators convert the values first, so the models' types are not those of the file.
                yield from _schema_facts(part, schema, schema, keywords=())


def _schema_facts(path, schema, root, keywords=("type", "default", "x-kubernetes-int-or-string")):
    if not isinstance(schema, dict):
        return
    yield path
    yield from (f"{path} has {key} {json.dumps(schema[key])}" for key in keywords if key in schema)
    yield from (f"{path} accepts {json.dumps(value)}" for value in schema.get("enum", ()))
    yield from (f"{path}{REQUIRES}{name}" for name in schema.get("required", ()))
    children = [(f"{path}.{name}", field) for name, field in schema.get("properties", {}).items()]
    children += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    children += [(path, option) for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ())]
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        children.append((path, root[section][name]))
    for child_path, child in children:
        yield from _schema_facts(child_path, child, root, keywords)


def commands():
    """Yields each command with its arguments, flags, environment variables and choices."""
    program = typer.main.get_command(build())
    yield from _command_facts("rheostat", program)
    for name, command in program.commands.items():
        yield from _command_facts(f"rheostat {name}", command)


def _command_facts(name, command):
    yield name
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            spellings = [f"argument {arguments.index(parameter) + 1}"]
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{name} {spelling}" for spelling in spellings)
        subject = f"{name} {spellings[0]}"
        yield from (
            f"{subject} accepts {choice}" for choice in _choices(parameter.type_descriptor.annotation)
        )
        if parameter.envvar:
            yield f"{subject} reads ${parameter.envvar}"
        if parameter.multiple or parameter.nargs == -1:
            yield f"{subject} repeats"
        if parameter.required:
            yield f"{name}{REQUIRES}{spellings[0]}"


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def python():
    """Yields the public names, the members of the public classes, and the arguments of all that is called."""
    for module in map(importlib.import_module, ("rheostat.cel", "rheostat.plugins", "rheostat.providers")):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from _call_facts(path, value)
            if isinstance(value, type):
                yield from _member_facts(path, value)


def _member_facts(path, cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in {*vars(cls), *fields}:
        if not name.startswith("_"):
            yield from _call_facts(f"{path}.{name}", getattr(cls, name, None))
    yield from (f"{path}{REQUIRES}a method {name}" for name in getattr(cls, "__abstractmethods__", ()))


def _call_facts(path, value):
    yield path
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    if any(parameter.name.startswith("_") for parameter in parameters):
        return  # Only Rheostat can call this constructor.
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{path} takes {parameter.name} by name"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{path} takes {parameter.name} as argument {position}"
        if parameter.default is parameter.empty:
            yield f"{path}{REQUIRES}{parameter.name}"


INTERFACES = {
    "crds": crds,
    "chart": chart,
    "policy-tests": policy_tests,
    "commands": commands,
    "python": python,
}
