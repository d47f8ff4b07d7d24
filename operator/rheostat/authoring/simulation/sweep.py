"""Makes the variants of a policy that `simulate --sweep` runs, and finds the best of their results."""

import copy
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rheostat.api.base import Json, field_path
from rheostat.authoring.simulation.results import ReplayResult
from rheostat.authoring.validation import NoSuchPolicy, Rejected, load, split_path
from rheostat.cel.errors import suggestion
from rheostat.scaling.policy import CompiledScaling

MOST_VARIANTS = 64


def variants(body: Json, sweeps: Mapping[str, str]) -> Iterator[tuple[dict[str, str], CompiledScaling]]:
    """Yields each combination of the fields' values with its policy. Commas separate a field's values."""
    choices = [list(dict.fromkeys(map(str.strip, values.split(",")))) for values in sweeps.values()]
    if (count := math.prod(map(len, choices))) > MOST_VARIANTS:
        raise NoSuchPolicy(f"--sweep: that makes {count:,} runs, and the limit is {MOST_VARIANTS}")
    for values in itertools.product(*choices) if sweeps else ():
        settings, edited = dict(zip(sweeps, values, strict=True)), copy.deepcopy(body)
        for field, value in settings.items():
            _set(edited["spec"], field, value)
        try:
            yield settings, load(edited)[1]
        except Rejected as rejected:
            problems = "\n".join(f"{field_path(path)}: {message}" for path, message in rejected.violations)
            raise NoSuchPolicy(f"--sweep: with {label(settings)}, {problems}") from None


def label(settings: Mapping[str, str]) -> str:
    return " ".join(f"{field}={value}" for field, value in settings.items())


def unbeaten(results: Sequence[ReplayResult]) -> list[bool]:
    """Returns, for each result, whether no other is better on cost or lateness and no worse on both."""
    points = [(result.replica_seconds, result.waiting.late if result.waiting else 0) for result in results]
    return [
        not any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in points)
        for point in points
    ]


def _set(spec: Json, field: str, text: str) -> None:
    """Sets a field of the spec. An entry of a list is selected by its index or its name."""
    path = list(split_path(field.removeprefix("spec.")))
    if len(path) == 2 and path[0] == "variables":
        path.append("expression")
    holder: Any = spec
    for position, step in enumerate(path, 1):
        if not isinstance(holder, list | dict) or (isinstance(holder, dict) and isinstance(step, int)):
            raise NoSuchPolicy(f"--sweep: the policy has no field {field}")
        key: Any = _index(holder, step, field) if isinstance(holder, list) else step
        if position == len(path):
            holder[key] = int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text
        else:
            holder = holder[key] if isinstance(holder, list) else holder.setdefault(key, {})


def _index(entries: list[Any], step: str | int, field: str) -> int:
    names = [str(entry.get("name", "")) if isinstance(entry, dict) else "" for entry in entries]
    if isinstance(step, int) and step < len(entries):
        return step
    if step not in names:
        raise NoSuchPolicy(f"--sweep: {field} names no entry of its list; {suggestion(str(step), names)}")
    return names.index(str(step))
