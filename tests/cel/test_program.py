"""Checks the conversion of Python values, variables, traces, and the isolation of compiled code."""

from datetime import UTC, datetime, timedelta
from types import CodeType, MappingProxyType
from zoneinfo import ZoneInfo

import pytest

from rheostat import cel

BERLIN = ZoneInfo("Europe/Berlin")


def evaluate(source, declared, value):
    return cel.compile(source, {"x": declared}).evaluate({"x": value})


@pytest.mark.parametrize(
    ("source", "declared", "value", "expected"),
    [
        ("x", "double", 3, 3.0),
        ("x.a / 2.0", "map(string, double)", {"a": 3}, 1.5),
        ("x.?a.orValue(0.0)", "map(string, double)", {"a": 3}, 3.0),
        ("x.sum()", "list(double)", [1, 2.5], 3.5),
        ("x.sum()", "list(double)", [], 0.0),
        ("x.filter(n, n > 1)", "list(double)", [1, 2], [2.0]),
        ("type(dyn(x)[0])", "list(uint)", [1], "uint"),
        ("x + 1u", "uint", 2**63, 2**63 + 1),
        ("x[true]", "map(bool, string)", {True: "a"}, "a"),
        ("1 in x", "dyn", {True: "a"}, False),
        ("x + ['c']", "list(string)", frozenset("ba"), ["a", "b", "c"]),
        ("'a' in x && x[0] == 'a'", "list(string)", ("a",), True),
        ("has(x.a) && x.a == 1 && x == {'a': 1}", "dyn", MappingProxyType({"a": 1}), True),
        ("has(x.a)", cel.Struct("S", {"a": "int"}), {}, False),
        ("[x.?a, x.?b]", "dyn", {"a": 1}, [1, None]),
        ("x + duration('1500ns')", "duration", timedelta(seconds=1), timedelta(seconds=1, microseconds=1)),
        (
            "x + duration('2h')",  # The two hours span the start of summer time.
            "timestamp",
            datetime(2026, 3, 29, 1, tzinfo=BERLIN),
            datetime(2026, 3, 29, 2, tzinfo=UTC),
        ),
    ],
)
def test_values_are_plain_python(source, declared, value, expected):
    result = evaluate(source, declared, value)
    assert (type(result), repr(result)) == (type(expected), repr(expected))


@pytest.mark.parametrize(
    ("source", "declared", "value"),
    [
        ("x.a == 0", "map(string, double)", {"a": None}),
        ("x > 0", "double", True),
        ("x * 3", "int", "ab"),
        ("x", "int", 2**63),
        ("x", "uint", -1),
        ("x", "double", 10**400),
        ("!x", "bool", 0),
        ("'a' in x", "list(string)", "abc"),
        ("x.a", "map(string, int)", None),
        ("has(x.a)", "map(string, int)", "a"),
        ("x.getHours()", "timestamp", datetime(2026, 1, 1)),
        ("x", "dyn", object()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_is_not_what_was_declared_is_an_error(source, declared, value):
    with pytest.raises(cel.EvalError):
        evaluate(source, declared, value)


def test_a_result_shares_nothing_with_the_program():
    program = cel.compile("{'a': [1]}")
    program.evaluate({})["a"].append(2)
    assert program.evaluate({}) == {"a": [1]}


@pytest.mark.parametrize("source", ["x.gone", "x.gone > 1 && 1 / 0 == 1", "[1].all(n, x['gone'] > n)"])
@pytest.mark.parametrize("declared", ["dyn", "map(string, double)", cel.Struct("S", {"gone": "double"})])
def test_an_error_gives_the_missing_key(source, declared):
    with pytest.raises(cel.EvalError, match="no such key: 'gone'") as caught:
        evaluate(source, declared, {})
    assert caught.value.missing_key == "gone"


@pytest.mark.parametrize(
    "source", ["int(x)", "double(x)", "{'a': 1}[x]", "duration(x)", "'a'.matches(x)", "x.format([1])", "x.a"]
)
def test_an_error_never_quotes_a_binding(source):
    with pytest.raises(cel.EvalError) as caught:
        evaluate(source, "dyn", "(%hunter2")
    assert "hunter2" not in str(caught.value)


class Counting(dict):
    """Counts how often a rule reads its bindings."""

    reads = 0

    def __getitem__(self, key):
        self.reads += 1
        return super().__getitem__(key)


@pytest.mark.parametrize(
    ("source", "x", "reads"),
    [
        ("true || variables.v > 0", 1, 0),
        ("[1, 2, 3].all(x, variables.v == 1)", 1, 1),
        ("variables.v > 0 || variables.v > 1 || true", 0, 1),
    ],
)
def test_a_variable_is_computed_at_most_once_in_an_evaluation(source, x, reads):
    program = cel.compile(source, {"x": "int"}, variables=[("v", "1 / x")])
    bindings = Counting(x=x)
    assert program.evaluate(bindings) is program.evaluate(bindings) is True
    assert bindings.reads == 2 * reads


def test_a_trace_has_what_ran_and_ends_with_the_whole():
    program = cel.compile(
        "m.gone > 1 || variables.v > 1 || m.a < 0", {"m": "dyn"}, variables=[("v", "m.a * 2")]
    )
    assert [(step.text, step.error or step.value) for step in program.trace({"m": {"a": 1}})] == [
        ("m", {"a": 1}),
        ("m.gone", "no such key: 'gone'"),
        ("m.gone > 1", "no such key: 'gone'"),
        ("m", {"a": 1}),
        ("m.a", 1),
        ("m.a * 2", 2),
        ("variables.v", 2),
        ("variables.v > 1", True),
        (program.source, True),
    ]


def test_a_trace_shows_the_last_pass_of_a_loop():
    steps = cel.compile("[1, 5, 9].exists(n, n > 3)").trace({})
    assert steps[1:3] == [cel.Step("n", 5), cel.Step("n > 3", True)]


@pytest.mark.parametrize(
    "source", ["x.__class__", "x.real", "x.__len__()", "__import__('os')", "budget", "bindings", "len(x)"]
)
@pytest.mark.parametrize("value", ["text", {}, 1])
def test_python_is_out_of_reach(source, value):
    with pytest.raises(cel.EvalError):
        cel.compile(source, check=False).evaluate({"x": value})


def test_nothing_that_a_rule_spells_becomes_code():
    def contents(code):
        yield from (*code.co_names, *code.co_varnames, *code.co_cellvars)
        for constant in code.co_consts:
            yield from contents(constant) if isinstance(constant, CodeType) else [constant]

    source = "cel.bind(mark1, mark2.mark3, mark1.all(mark4, mark4.mark5('mark6') == variables.mark7))"
    program = cel.compile(source, check=False, variables=[("mark7", "mark8")])
    found = repr(list(contents(program.evaluate.__code__)))
    assert "bindings" in found
    assert "mark" not in found
