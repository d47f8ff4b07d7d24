"""Lays `rheostat status` out: problems first, grouped by reason, and cut to fit one screen."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from rheostat.api.base import Json
from rheostat.authoring.display import printable
from rheostat.oncall.advice import advice_for
from rheostat.oncall.status import KINDS, Entry, Overview, State

_PINNED = "Pinned"
_Groups = dict[str, list[Entry]]


def as_json(overview: Overview, *, only_problems: bool) -> Json:
    def described(entry: Entry) -> Json:
        advice = {"advice": advice_for(entry.reason)} if entry.is_problem else {}
        fields = {name: value for name, value in entry._asdict().items() if value and name != "key"}
        return {**entry.key._asdict(), **fields, **advice}

    report = {
        "operator": overview.operator and described(overview.operator),
        "counts": Counter(entry.state for entry in overview.policies),
        "problems": list(map(described, overview.problems)),
        "warnings": overview.unreadable,
    }
    return report if only_problems else report | {"policies": list(map(described, overview.policies))}


def problems(overview: Overview) -> list[str]:
    """Returns every problem in full."""
    lines = [*overview.unreadable]
    for reason, entries in _grouped(overview.problems).items():
        lines += [
            f"{reason} ({len(entries):,}): {advice_for(reason)}",
            *(f"  {_line(entry)}" for entry in entries),
        ]
    return list(
        map(printable, [*lines, *([] if overview.problems else ["No problems."]), *_operator(overview)])
    )


def one_screen(overview: Overview, width: int, height: int) -> list[str]:
    """Returns at most `height` lines. Every reason gets one example before any gets a second."""
    groups = _grouped(
        [*overview.problems, *(entry for entry in overview.policies if entry.state is State.AT_MAXIMUM)]
    )
    if pinned := [entry._replace(message=entry.pin) for entry in overview.policies if entry.pin]:
        groups[_PINNED] = pinned
    footer = [line for text in _summary(overview) for line in textwrap.wrap(printable(text), width)]
    room, examples = height - len(footer) - 1, 1
    while examples < min(max(map(len, groups.values()), default=0), room) and (
        len(_body(groups, examples + 1, width)) <= room
    ):
        examples += 1
    shown = len(groups)
    while len(body := _body(groups, examples, width, shown)) > room and shown:
        shown -= 1
    return [*(body if overview.problems else ["No problems.", *body]), *footer]


def _body(groups: _Groups, examples: int, width: int, shown: float = math.inf) -> list[str]:
    lines: list[str] = []
    left_out = []
    for number, (reason, entries) in enumerate(groups.items()):
        if number >= shown:
            left_out.append(f"{reason} ({len(entries):,})")
            continue
        more = f", first {examples} shown" if len(entries) > examples else ""
        lines += _wrapped(f"{reason} ({len(entries):,}{more}): {advice_for(reason)}", width, "", 3)
        lines += [line for entry in entries[:examples] for line in _wrapped(_line(entry), width, "  ", 2)]
    if left_out:
        lines += _wrapped(f"`--problems` lists every problem. Also: {', '.join(left_out)}", width, "", 3)
    return [*lines, ""] if lines else []


def _wrapped(text: str, width: int, indent: str, most: int) -> list[str]:
    indents = {"initial_indent": indent, "subsequent_indent": indent + "    "}
    return textwrap.TextWrapper(width, max_lines=most, placeholder=" …", **indents).wrap(printable(text))  # type: ignore[arg-type]


def _grouped(entries: Sequence[Entry]) -> _Groups:
    """Groups by reason. The operator comes first, then the worse state, and then the more common reason."""
    sizes, states = Counter(entry.reason for entry in entries), list(State)
    groups: _Groups = {}
    for entry in sorted(
        entries,
        key=lambda entry: (entry.kind in KINDS, states.index(entry.state), -sizes[entry.reason], entry.key),
    ):
        groups.setdefault(entry.reason, []).append(entry)
    return groups


def _line(entry: Entry) -> str:
    name = f"{KINDS[entry.kind][1]}/{entry.key.name}" if entry.kind in KINDS else entry.kind
    return f"{entry.key.namespace} {name}: {entry.message}".lstrip()


def _summary(overview: Overview) -> Iterator[str]:
    counts = Counter((entry.kind, entry.state) for entry in overview.policies)
    for kind in KINDS:
        if states := [f"{counts[kind, state]:,} {state}" for state in State if counts[kind, state]]:
            yield f"{kind}: {', '.join(states)}"
    if not overview.policies:
        yield "There are no policies here; -A looks in all namespaces."
    yield from (*overview.unreadable, *_operator(overview))


def _operator(overview: Overview) -> Iterator[str]:
    if overview.operator is None:
        yield "Operator: unknown, since you may not read its Lease."
    elif not overview.operator.is_problem:
        yield f"Operator: {overview.operator.message}."
