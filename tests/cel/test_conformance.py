"""Runs the cases of the CEL conformance suite (google/cel-spec), which it reads from RHEOSTAT_TEST_DATA."""

import base64
import json

from rheostat import cel

SCALARS = {"int": int, "uint": int, "double": float, "bytes": base64.b64decode, "null": lambda _: None}


def decode(tagged):
    ((tag, value),) = tagged.items()
    if tag == "list":
        return [decode(item) for item in value]
    if tag == "map":
        return {decode(key): decode(item) for key, item in value}
    return SCALARS[tag](value) if tag in SCALARS else value


def spelling(value):
    """Returns a form to compare in which 1, 1.0 and True differ, NaN equals NaN, and key order is ignored."""
    if isinstance(value, dict):
        return sorted((repr(key), spelling(item)) for key, item in value.items())
    return [spelling(item) for item in value] if isinstance(value, list) else repr(value)


def failure(case):
    declarations = {name: next(iter(tagged)) for name, tagged in case["bindings"].items()}
    bindings = {name: decode(tagged) for name, tagged in case["bindings"].items()}
    try:
        value = cel.compile(case["expr"], declarations, check=case["check"]).evaluate(bindings)
    except cel.CompileError as error:
        return str(error)
    except cel.EvalError as error:
        return None if "error" in case["expect"] else str(error)
    if "error" in case["expect"] or spelling(value) != spelling(decode(case["expect"])):
        return f"gave {value!r}, not {case['expect']}"
    return None


def test_every_conformance_case_passes(test_data):
    with (test_data / "cel-cases.jsonl").open(encoding="utf-8") as lines:
        cases = [json.loads(line) for line in lines]
    assert len(cases) > 1000
    failures = [f"{case['name']}: {case['expr']}: {why}" for case in cases if (why := failure(case))]
    assert not failures, "\n".join(failures)
