import pytest

from rheostat.api.base import Invalid, Spec
from rheostat.api.rules import NUMBER, PolicyCompiler

EVERYTHING = {"node": "map(string, double)", "pod": "map(string, double)"}
PER_NODE = {"node": "map(string, double)"}


def spec(**variables):
    return Spec(variables=[{"name": name, "expression": text} for name, text in variables.items()])


def problems(spec, *sources):
    def compile_all():
        with PolicyCompiler(spec, EVERYTHING) as compiler:
            for index, source in enumerate(sources):
                compiler.compile(f"field{index}", source, PER_NODE, NUMBER)

    with pytest.raises(Invalid) as refusal:
        compile_all()
    return {problem.path: problem.message for problem in refusal.value.problems}


def test_variables_read_earlier_ones():
    with PolicyCompiler(spec(a="node.cpu * 2.0", b="variables.a + 1.0"), EVERYTHING) as compiler:
        program = compiler.compile("field", "variables.b", PER_NODE, NUMBER)
    assert program.evaluate({"node": {"cpu": 3.0}}) == 7.0


def test_every_field_at_fault_is_listed():
    assert list(problems(spec(unused="1 +"), "nod.cpu", "1", "true")) == [
        "spec.variables[0].expression",
        "field0",
        "field2",
    ]


def test_a_variable_that_needs_more_than_a_field_has_is_refused_at_that_field():
    assert "variables.mine cannot be read here" in problems(spec(mine="pod.cpu"), "variables.mine")["field0"]


def test_a_long_variable_counts_wherever_it_is_read():
    found = problems(spec(long=f"size('{'x' * 10_000}')", short="variables.long"), *["variables.short"] * 100)
    assert list(found) == ["field1"]
    assert "more than 32,768 characters of CEL" in found["field1"]
