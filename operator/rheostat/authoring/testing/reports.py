"""Formats test results as text, JSON and JUnit XML."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from xml.etree import ElementTree

from rheostat.api.base import Json
from rheostat.authoring.display import TRACE_WIDTH, as_json, clip, printable, step_as_json
from rheostat.authoring.testing.runner import TestResult

_LABELS = {"passed": "ok   ", "failed": "FAIL ", "error": "ERROR"}


def counts(results: Sequence[TestResult]) -> dict[str, int]:
    found = Counter(result.status for result in results)
    return {"passed": found["passed"], "failed": found["failed"], "errors": found["error"]}


def as_text(result: TestResult) -> Iterator[str]:
    yield printable(f"{_LABELS[result.status]} {result.file}: {result.name}")
    yield from (f"  {line}" for line in _details(result))


def _details(result: TestResult) -> Iterator[str]:
    lines = [line for error in result.errors for line in str(error).split("\n")]
    for place, mismatch in result.mismatches:
        lines += [
            str(place),
            f"  expected: {_shown(mismatch.expected)}",
            f"  actual:   {_shown(mismatch.actual)}",
        ]
    lines += [f"because: {reason}" for reason in result.diagnosis.reasons]
    for trace in result.diagnosis.traces:
        lines.append(f"{trace.title}:")
        for step in trace.steps:
            outcome = (
                f"error: {step.error}" if step.error else json.dumps(as_json(step.value), ensure_ascii=False)
            )
            if step is trace.steps[-1] or not isinstance(step.value, dict) or len(outcome) <= TRACE_WIDTH:
                lines.append(f"  {clip(' '.join(step.text.split()))}  =>  {clip(outcome)}")
    return map(printable, lines)


def _shown(value: Any) -> str:
    """Formats a value as it would be written in a test file."""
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


def as_report(results: Sequence[TestResult]) -> Json:
    return {**counts(results), "tests": list(map(_test, results))}


def _test(result: TestResult) -> Json:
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
                "expected": as_json(mismatch.expected),
                "actual": as_json(mismatch.actual),
            }
            for place, mismatch in result.mismatches
        ],
        "reasons": result.diagnosis.reasons,
        "expressions": [
            {"title": trace.title, "trace": list(map(step_as_json, trace.steps))}
            for trace in result.diagnosis.traces
        ],
    }


def as_junit(results: Sequence[TestResult]) -> bytes:
    root = ElementTree.Element("testsuites", _totals(results), name="rheostat")
    for file, group in groupby(results, lambda result: printable(result.file)):
        tests = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(tests), name=file)
        for result in tests:
            place = {
                "classname": file,
                "file": file,
                "line": str(result.line),
                "time": f"{result.seconds:.3f}",
            }
            case = ElementTree.SubElement(suite, "testcase", place, name=printable(result.name))
            if details := list(_details(result)):
                summary = " ".join(" ".join(details[: 1 if result.errors else 3]).split())
                problem = ElementTree.SubElement(
                    case, "error" if result.errors else "failure", message=summary
                )
                problem.text = "\n".join(details)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _totals(results: Sequence[TestResult]) -> dict[str, str]:
    counted = counts(results)
    return {
        "tests": str(len(results)),
        "failures": str(counted["failed"]),
        "errors": str(counted["errors"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
