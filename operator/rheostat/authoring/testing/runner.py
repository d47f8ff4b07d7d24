"""Finds test files and runs their tests. It reports a mistake in a test with its line and field."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError

from rheostat.api import documents
from rheostat.api.base import Json, Model
from rheostat.api.documents import FieldPath
from rheostat.authoring.files import SUFFIXES, BadFiles, Finding, Manifest, below, distinct, read_documents
from rheostat.authoring.testing.dispatch import PodHarness, RequestHarness
from rheostat.authoring.testing.harness import BadStep, BaseStep, Diagnosis, Harness, Mismatch
from rheostat.authoring.testing.nodes import NodeHarness
from rheostat.authoring.testing.scaling import ScalingHarness
from rheostat.authoring.testing.sources import SourceHarness
from rheostat.authoring.validation import LoadedPolicy, NoSuchPolicy, PolicySet
from rheostat.cel.errors import suggestion
from rheostat.dispatch.requests import RequestRules

_TEST_FILE = re.compile(r"(.+)\.test(\.ya?ml)?", re.IGNORECASE)
_HARNESSES: dict[str, type[Harness[Any]]] = {
    "MetricSource": SourceHarness,
    "ScalingWindow": ScalingHarness,
    "DispatchPolicy": PodHarness,
    "ResourcePlugin": NodeHarness,
}

M = TypeVar("M", bound=Model)

_MESSAGES = {
    "missing": "is required",
    "model_type": "must be a map of fields; write {} for an empty one",
    "dict_type": "must be a map",
    "list_type": "must be a list",
    "string_type": "must be text; put it in quotes",
    "too_short": "must not be empty",
}


class _Suite(Model):
    """Describes one document of a test file. Its tests are parsed one by one, so each fails alone."""

    policies: list[str] = Field(default_factory=list)
    tests: Annotated[list[Any], Field(min_length=1)]


class _Test(Model):
    """Describes one test. Its steps are parsed later, because their form depends on the policy's kind."""

    name: Annotated[str, Field(min_length=1)]
    policy: str
    steps: Annotated[list[Any], Field(min_length=1)]


@dataclass
class TestResult:
    """Holds the result of one test, or the errors of a file whose tests cannot be run."""

    file: str
    line: int
    name: str
    policy: str = ""
    seconds: float = 0.0
    errors: list[Finding] = field(default_factory=list)
    """These errors prevented the test from running."""
    mismatches: list[tuple[Finding, Mismatch]] = field(default_factory=list)
    """These are the mismatches of the first step that failed, each with its place in the file."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)

    @property
    def status(self) -> str:
        return "error" if self.errors else "failed" if self.mismatches else "passed"


def find(paths: Iterable[Path]) -> list[Path]:
    """Returns the test files below each folder, those beside each policy, and any other file that is
    named."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += below(path, _TEST_FILE.fullmatch)
        else:
            beside = [path.with_suffix(suffix) for suffix in (".test", ".test.yaml", ".test.yml")]
            files += [file for file in beside if file != path and file.is_file()] or [path]
    return distinct(files)


def run_file(file: Path, only: str = "") -> Iterator[TestResult]:
    """Runs the tests of one file whose names contain `only`, and yields their results."""
    try:
        if not (found := read_documents(file, str(file))):
            raise BadFiles(Finding(str(file), 1, "", "the file is empty; list some under `tests`"))
        for document in found:
            source = Manifest(str(file), document)
            if isinstance(document.value, dict) and "kind" in document.value:
                raise BadFiles(source.finding((), f"this is a resource; put its tests in {file.stem}.test"))
            suite = _parse(_Suite, document.value, source, ())
            policies = _policy_set(file, suite, source)
            for index, body in enumerate(suite.tests):
                name = str(body.get("name", "")) if isinstance(body, dict) else ""
                if only in name:
                    yield _run_test(name, body, policies, source, ("tests", index))
    except BadFiles as error:
        yield TestResult(str(file), 1, file.name, errors=error.findings)


def _policy_set(file: Path, suite: _Suite, source: Manifest) -> PolicySet:
    paths = [file.parent / given.replace("\\", "/") for given in suite.policies]
    for index, path in enumerate(paths):
        if not os.path.exists(path):
            raise BadFiles(
                source.finding(("policies", index), f"there is no {str(path)!r}; paths start at this file")
            )
    if not paths and (named := _TEST_FILE.fullmatch(file.name)):
        paths = [path for suffix in SUFFIXES if (path := file.with_name(named[1] + suffix)).is_file()]
    if not paths:
        raise BadFiles(source.finding((), "no policy file has this file's name; list some under `policies`"))
    return PolicySet(paths)


def _run_test(
    name: str, body: Json, policies: PolicySet, source: Manifest, path: documents.FieldPath
) -> TestResult:
    result, began = TestResult(source.file, source.document.line_of(path), name), time.perf_counter()
    try:
        test = _parse(_Test, body, source, path)
        result.policy = test.policy
        subject = _subject(test.policy, policies, source, (*path, "policy"))
        kind = (
            RequestHarness if isinstance(subject.policy, RequestRules) else _HARNESSES[subject.manifest.kind]
        )
        steps = _steps(kind.step, test.steps, source, (*path, "steps"))
        _play(kind(subject, policies), steps, result, source, (*path, "steps"))
    except BadFiles as error:
        result.errors = error.findings
    result.seconds = time.perf_counter() - began
    return result


def _subject(
    reference: str, policies: PolicySet, source: Manifest, path: documents.FieldPath
) -> LoadedPolicy:
    kind, _, name = reference.partition("/")
    if kind.lower() not in map(str.lower, _HARNESSES):
        raise BadFiles(source.finding(path, f"write KIND/NAME; for the kind, {suggestion(kind, _HARNESSES)}"))
    try:
        return policies.pick(kind, name or None)
    except NoSuchPolicy as error:
        raise BadFiles(source.finding(path, str(error))) from None


def _steps(
    model: type[BaseStep], bodies: list[Any], source: Manifest, path: documents.FieldPath
) -> list[Any]:
    steps: list[Any] = []
    findings = []
    for index, body in enumerate(bodies):
        try:
            steps.append(_parse(model, body, source, (*path, index)))
        except BadFiles as error:
            findings += error.findings
    if findings:
        raise BadFiles(*findings)
    if not any(step.expects_something for step in steps):
        raise BadFiles(source.finding(path, "no step has an `expect`, so the test cannot fail"))
    return steps


def _play(
    harness: Harness[Any],
    steps: list[BaseStep],
    result: TestResult,
    source: Manifest,
    path: documents.FieldPath,
) -> None:
    for index, step in enumerate(steps):
        if step.at is not None:
            harness.set_time(step.at)
        try:
            mismatches = list(harness.play(step))
        except BadStep as error:
            raise BadFiles(source.finding((*path, index, *error.path), str(error))) from None
        if mismatches:
            result.mismatches = [
                (source.finding((*path, index, "expect", *mismatch.path), ""), mismatch)
                for mismatch in mismatches
            ]
            result.diagnosis = harness.explain()
            return


def _parse(model: type[M], body: Any, source: Manifest, path: documents.FieldPath) -> M:
    try:
        return model.model_validate(body, by_name=False, by_alias=True)
    except ValidationError as error:
        raise BadFiles(
            *(source.finding((*path, *at), why) for at, why in _violations(model, error))
        ) from None


def _violations(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[FieldPath, str]]:
    for detail in error.errors():
        path = detail["loc"]
        if detail["type"] == "extra_forbidden":
            yield path, f"unknown field; {suggestion(str(path[-1]), _fields_at(model, path[:-1]))}"
        else:
            yield path, _MESSAGES.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")


def _fields_at(annotation: Any, path: FieldPath) -> list[str]:
    """Returns the field names of the model that `path` leads to, through lists, maps and optional types."""
    if hasattr(annotation, "model_fields"):
        fields = {info.alias or name: info.annotation for name, info in annotation.model_fields.items()}
        return _fields_at(fields[path[0]], path[1:]) if path else list(fields)
    rest = path[1:] if get_origin(annotation) in (dict, list) else path
    return [name for argument in get_args(annotation) for name in _fields_at(argument, rest)]
