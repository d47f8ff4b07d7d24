"""Checks that a rule past a limit fails quickly with a CEL error, and that large realistic rules work."""

import pytest

from rheostat import cel
from rheostat.cel.limits import MAX_LENGTH, MAX_NESTING, MAX_VARIABLES

DECLARATIONS = {
    "xs": "list(int)",
    "s": "string",
    "t": "string",
    "d": "dyn",
    "deep": "dyn",
    "now": "timestamp",
}


def nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


BINDINGS = {
    "xs": list(range(1000)),
    "s": "a" * 1_000_000,
    "t": "".join(["a"] * 1_000_000),
    "d": [{"k": number} for number in range(50_000)],
    "deep": nested_list(50_000),
}


def doubled(seed, step, times, end="x"):
    """Returns an expression in which `x` starts as `seed` and is replaced by `step` many times."""
    return f"cel.bind(x, {seed}, " + f"cel.bind(x, {step}, " * times + end + ")" * (times + 1)


def repeated(test):
    return " && ".join([test] * 500)


def looped(test):
    return f"xs.all(i, xs.all(j, j > 10 || {test}))"


COSTLY = {
    "nested loops": "xs.all(a, xs.all(b, xs.all(c, a + b + c >= 0)))",
    "a limit beside a true operand": "xs.all(a, xs.all(b, a + b >= 0)) || true",
    "errors absorbed in a loop": "xs.all(a, xs.exists(b, 1 / 0 == 1) || true)",
    "nested results": "xs.map(a, xs.map(b, [a, b]))",
    "a doubling string": doubled("'ab'", "x + x", 40),
    "a doubling list": doubled("[1]", "x + x", 40),
    "returning shared parts": doubled("[1]", "[x, x]", 40),
    "returning shared keys": doubled("1", "{'a': x, 'b': x}", 30),
    "comparing shared parts": doubled("[1]", "[x, x]", 40, "x == x"),
    "formatting shared parts": doubled("[1]", "[x, x]", 40, "'%s'.format([x])"),
    "returning one long string often": "xs.map(x, s)",
    "replace": "s.replace('', s)",
    "join": "xs.map(x, s).join()",
    "split": "s.split('')",
    "quote": doubled("'\"'", "strings.quote(x)", 40),
    "base64": doubled("s", "base64.encode(bytes(x))", 20),
    "comparing without a loop": repeated("d == d"),
    "searching without a loop": repeated("!s.contains('aab')"),
    "comparing texts in a loop": looped("s == t"),
    "prefixes in a loop": looped("s.startsWith(t)"),
    "long keys in a loop": looped("{s: 1}[t] == 1"),
    "membership in a loop": looped("s in [t]"),
    "a large pattern on a long text": "s.matches('(a|b)*a(a|b){900}c')",
    "a search that starts over": "s.substring(0, 100000).findAll('a*b|a')",
    "a new pattern for each item": "xs.all(x, !'a'.matches('\\\\pL{4}' + string(x)))",
    "patterns that are slow to compile": "xs.all(x, 'a'.matches('"
    + "a{0,999}" * 3
    + "b?' + string(x)) || true)",
    "returning a deep value": "deep",
    "comparing a deep value": "deep == deep",
    "formatting a deep value": "'%s'.format(deep)",
}


@pytest.mark.parametrize("source", COSTLY.values(), ids=COSTLY)
def test_a_costly_rule_is_stopped(source):
    program = cel.compile(source, DECLARATIONS)
    with pytest.raises(cel.EvalError, match=r"more than|nests"):
        program.evaluate(BINDINGS)


def test_a_trace_is_bounded_too():
    steps = cel.compile(COSTLY["comparing shared parts"]).trace({})
    assert "steps" in steps[-1].error
    assert any("not shown" in (step.error or "") for step in steps)


def test_each_evaluation_has_its_own_budget():
    program = cel.compile("xs.all(a, xs.exists(b, b == 0) || a < 0)", DECLARATIONS)
    assert all(program.evaluate({"xs": list(range(300))}) for _ in range(10))


@pytest.mark.parametrize(
    "source",
    [
        "d.all(item, item.k >= 0)",
        "(s + t).size() == 2000000",
        "!s.contains('needle') && s == t",
        "!s.substring(0, 100000).matches('(?i)password|secret|api[-_ ]?key')",
        " || ".join(f"s == 'name-{number}'" for number in range(700)) + " || true",
        f"999 in {list(range(2000))}",
    ],
    ids=lambda source: source[:30],
)
def test_large_but_real_use_is_within_the_limits(source):
    assert cel.compile(source, DECLARATIONS).evaluate(BINDINGS) is True


NESTINGS = {
    "parentheses": ("(", "x", ")"),
    "lists": ("[", "x", "]"),
    "maps": ("{1: ", "x", "}"),
    "negations": ("-", "x", ""),
    "sums": ("", "x", " + x"),
    "calls": ("int(", "x", ")"),
    "choices": ("x == 0 ? 0 : ", "x", ""),
    "loops": ("[x].all(x, ", "true", ")"),
    "transforms": ("[x].map(x, ", "x", ")"),
    "bindings": ("cel.bind(x, x, ", "x", ")"),
    "bound values": ("cel.bind(x, ", "x", ", x)"),
    "fields": ("", "m", ".m"),
    "optional fields": ("", "m", ".?m"),
    "fallbacks": ("m.?z.orValue(", "x", ")"),
}


def nest(shape, depth):
    before, middle, after = shape
    return before * depth + middle + after * depth


@pytest.mark.parametrize("shape", NESTINGS.values(), ids=NESTINGS)
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(shape):
    chain = {}
    for _ in range(MAX_NESTING - 2):
        chain = {"m": chain}
    declarations, bindings = {"x": "int", "m": "dyn"}, {"x": 1, "m": chain}
    program = cel.compile(nest(shape, MAX_NESTING - 2), declarations)
    assert program.evaluate(bindings) == program.trace(bindings)[-1].value is not None
    with pytest.raises(cel.CompileError, match="nests deeper"):
        cel.compile(nest(shape, 900), declarations)


def test_deeply_alternating_logic_still_absorbs_errors():
    source = nest(("1 / x == 1 || (x == 0 && (", "x == 0", "))"), 20)
    assert cel.compile(source, {"x": "int"}).evaluate({"x": 0}) is True


def test_an_overlong_expression_is_refused():
    with pytest.raises(cel.CompileError, match="the limit is 16,384"):
        cel.compile("1" + " " * MAX_LENGTH)


def test_an_expression_with_too_many_terms_is_refused():
    with pytest.raises(cel.CompileError, match="more than 2,500 names"):
        cel.compile("||".join(["d"] * 2000), DECLARATIONS)


def chain_of_variables(length):
    return [("v0", "1"), *((f"v{n}", f"variables.v{n - 1} * variables.v{n - 1}") for n in range(1, length))]


def test_a_chain_of_variables_is_bounded():
    variables = chain_of_variables(MAX_VARIABLES + 1)
    assert cel.compile(f"variables.v{MAX_VARIABLES - 1}", variables=variables).evaluate({}) == 1
    with pytest.raises(cel.CompileError, match="at most 100 variables"):
        cel.compile(f"variables.v{MAX_VARIABLES}", variables=variables)
