"""Fuzzes the CEL parser, checker and compiler, guided by coverage.

    pip install atheris
    python -m tests.fuzz.fuzz_cel -max_total_time=120 -timeout=5

It fails on any exception other than CompileError and EvalError, and on a trace that disagrees with the
result. It also fails if a checked program disagrees with the unchecked one, which means that the compiler
omitted a necessary run-time test.
"""

import re
import sys
import warnings

import atheris

with atheris.instrument_imports(include=["rheostat"]):
    from rheostat import cel
    from rheostat.cel import library, parser

from tests.cel.expressions import BINDINGS, DECLARATIONS, FORMS, LEAVES, generate

FUNCTIONS = library.names(method=False)
METHODS = [*library.names(method=True), *parser.MACROS]
ATOMS = [
    *(leaf for leaves in LEAVES.values() for leaf in leaves),
    *("[]", "{}", "null", "int", "optional.none()", "quantity('1.5Gi')", "{true: 1, 1: 2}", "[1.5, 2u]"),
    *("variables.v", "variables.e", "x", "'%.2f%s'", "'UTC'", "'1h'", "['a']", "[p]", "[d]", "[[]]"),
]
TOKENS = [*ATOMS, *FUNCTIONS, *METHODS, *".,()[]{}?:!-+*/%<`'\"\\", "&&", "||", "==", " in ", "has"]
VARIABLES = [("v", "xs.map(x, x + i)"), ("e", "1 / variables.v[9]")]


def ill_typed(choose, depth):
    """Returns a call of any function or form on any arguments, whatever their types."""
    if depth == 0 or choose(range(4)) == 0:
        return choose(ATOMS)
    holes = ", ".join(["<a>"] * choose(range(4)))
    forms = (
        f"{choose(FUNCTIONS)}({holes})",
        f"<a>.{choose(METHODS)}({holes})",
        choose(choose([*FORMS.values()])),
    )
    form = choose([*forms, "dyn(<a>)", "<a>.transformMap(x, y, <a>)", "{<a>: <a>}", "(<a> ? <a> : <a>)"])
    return re.sub(r"<\w+( x)?>", lambda _: ill_typed(choose, depth - 1), form)


def source_from(data):
    provider = atheris.FuzzedDataProvider(data)

    def choose(options):
        return options[provider.ConsumeIntInRange(0, len(options) - 1)]

    match choose(range(5)):
        case 0:
            return provider.ConsumeUnicode(200)
        case 1:
            return "".join(choose(TOKENS) for _ in range(choose(range(16))))
        case 2:
            return generate(choose, choose(list(FORMS)), 4)
    return ill_typed(choose, 3)


def outcome(source, check):
    try:
        program = cel.compile(source, DECLARATIONS, check=check, variables=VARIABLES)
    except cel.CompileError:
        return None
    last = program.trace(BINDINGS)[-1]
    try:
        value = repr(program.evaluate(BINDINGS))
    except cel.EvalError:
        assert last.error is not None, source
        return "an error"
    assert repr(last.value) == value, source
    return value


def as_dynamic(source):
    """Returns the same rule with the types of its bindings hidden from the checker."""
    for name in sorted(DECLARATIONS.keys() & re.findall(r"\w+", source)):
        source = f"cel.bind({name}, dyn({name}), {source}\n)"
    return source


def one_input(data):
    source = source_from(data)
    checked, unchecked = outcome(source, check=True), outcome(source, check=False)
    if checked is not None:
        assert checked == unchecked, source
        assert outcome(as_dynamic(source), check=False) in (checked, None), source


if __name__ == "__main__":
    warnings.simplefilter("error", SyntaxWarning)
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
