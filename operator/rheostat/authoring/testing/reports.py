"""Results as text, JSON and JUnit XML."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from xml.etree import ElementTree

from rheostat.api.base import Json
from rheostat.authoring.display import as_json, printable, step_as_json
from rheostat.authoring.testing.runner import Result

_WIDTH = 100
_LABELS = {"passed": "ok   ", "failed": "FAIL ", "error": "ERROR"}


def counts(results: Sequence[Result]) -> dict[str, int]:
    statuses = [each.status for each in results]
    return {
        "passed": statuses.count("passed"),
        "failed": statuses.count("failed"),
        "errors": statuses.count("error"),
    }


def as_text(result: Result) -> Iterator[str]:
    yield printable(f"{_LABELS[result.status]} {result.file}: {result.name}")
    yield from (f"  {line}" for line in _details(result))


def _details(result: Result) -> Iterator[str]:
    lines = [line for each in result.errors for line in str(each).split("\n")]
    for place, mismatch in result.mismatches:
        lines += [
            str(place),
            f"  expected: {_shown(mismatch.expected)}",
            f"  actual:   {_shown(mismatch.actual)}",
        ]
    lines += [f"because: {each}" for each in result.explained.reasons]
    for working in result.explained.workings:
        lines.append(f"{working.title}:")
        for step in working.steps:
            outcome = (
                f"error: {step.error}" if step.error else json.dumps(as_json(step.value), ensure_ascii=False)
            )
            if step is working.steps[-1] or not isinstance(step.value, dict) or len(outcome) <= _WIDTH:
                lines.append(f"  {_clip(' '.join(step.text.split()))}  =>  {_clip(outcome)}")
    return map(printable, lines)


def _shown(value: Any) -> str:
    """As the test would spell it."""
    match value:
        case None:
            return "unknown"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"
        case dict():
            return f"{{{', '.join(f'{key}: {_shown(value[key])}' for key in sorted(value))}}}"
        case list():
            return f"[{', '.join(map(_shown, value))}]"
    return str(value) or '""'


def _clip(text: str) -> str:
    return text if len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


def as_report(results: Sequence[Result]) -> Json:
    return {**counts(results), "tests": list(map(_test, results))}


def _test(result: Result) -> Json:
    return {
        "file": result.file,
        "line": result.line,
        "name": result.name,
        "policy": result.policy,
        "status": result.status,
        "errors": list(map(dataclasses.asdict, result.errors)),
        "mismatches": [
            {
                "line": place.line,
                "field": place.field,
                "expected": as_json(each.expected),
                "actual": as_json(each.actual),
            }
            for place, each in result.mismatches
        ],
        "reasons": result.explained.reasons,
        "expressions": [
            {"title": each.title, "trace": list(map(step_as_json, each.steps))}
            for each in result.explained.workings
        ],
    }


def as_junit(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites", _totals(results), name="rheostat")
    for file, group in groupby(results, lambda each: printable(each.file)):
        tests = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(tests), name=file)
        for each in tests:
            place = {"classname": file, "file": file, "line": str(each.line), "time": f"{each.seconds:.3f}"}
            case = ElementTree.SubElement(suite, "testcase", place, name=printable(each.name))
            if details := list(_details(each)):
                summary = " ".join(" ".join(details[: 1 if each.errors else 3]).split())
                problem = ElementTree.SubElement(case, "error" if each.errors else "failure", message=summary)
                problem.text = "\n".join(details)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _totals(results: Sequence[Result]) -> dict[str, str]:
    counted = counts(results)
    return {
        "tests": str(len(results)),
        "failures": str(counted["failed"]),
        "errors": str(counted["errors"]),
        "time": f"{sum(each.seconds for each in results):.3f}",
    }
