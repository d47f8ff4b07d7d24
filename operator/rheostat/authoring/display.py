"""Prepares users' text and CEL values for a terminal or a JSON report."""

import json
import math
from base64 import b64encode
from datetime import datetime, timedelta
from typing import Any

from rheostat import cel

TRACE_WIDTH = 100


def printable(text: str) -> str:
    """Returns `text` as one line, without any character that could control a terminal."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def clip(text: str) -> str:
    """Shortens text that is too long for one line of a CEL trace."""
    return text if len(text) <= TRACE_WIDTH else text[: TRACE_WIDTH - 3] + "..."


def step_as_json(step: cel.Step) -> dict[str, Any]:
    outcome = {"value": as_json(step.value)} if step.error is None else {"error": step.error}
    return {"text": step.text, **outcome}


def as_json(value: Any) -> Any:
    """Converts a CEL value to JSON. A value that JSON lacks becomes a string, as in protobuf's mapping."""
    match value:
        case dict():
            plain = {key if isinstance(key, str) else json.dumps(key): as_json(value[key]) for key in value}
            return plain if len(plain) == len(value) else as_json(list(map(list, value.items())))
        case list():
            return list(map(as_json, value))
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case bytes():
            return b64encode(value).decode()
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return value
