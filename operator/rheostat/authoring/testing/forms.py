"""Says what is wrong with the form of a test, in the file's own terms."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from rheostat.api.documents import Path
from rheostat.cel.errors import suggestion

_MESSAGES = {
    "missing": "is required",
    "model_type": "must be a map of fields; write {} for an empty one",
    "dict_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text; put it in quotes",
    "too_short": "must not be empty",
}


def flaws_of(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[Path, str]]:
    for each in error.errors():
        path = each["loc"]
        if each["type"] == "extra_forbidden":
            yield path, f"unknown field; {suggestion(str(path[-1]), _fields_at(model, path[:-1]))}"
        else:
            yield path, _MESSAGES.get(each["type"]) or each["msg"].removeprefix("Value error, ")


def _fields_at(model: type[BaseModel], path: Path) -> list[str]:
    fields = {each.alias or name: each.annotation for name, each in model.model_fields.items()}
    if not path:
        return list(fields)
    inner = next(_models_in(fields[str(path[0])]))
    is_collection = any(
        getattr(each, "__origin__", None) in (dict, list) for each in _parts(fields[str(path[0])])
    )
    return _fields_at(inner, path[1 + is_collection :])


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for each in get_args(annotation):
        yield from _parts(each)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    return (each for each in _parts(annotation) if hasattr(each, "model_fields"))
