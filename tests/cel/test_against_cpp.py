"""Checks that generated expressions give the same results as in cel-expr-python, the official C++ runtime.

With other seeds, about one expression in 15,000 differs because of a bug in version 0.1.4 of that runtime:
a `cel.bind` or `optMap` that follows a loop can see a stale value for its variable.
"""

import random

import pytest
from cel_expr_python import cel as cpp
from cel_expr_python.ext import ext_bindings, ext_encoders, ext_math, ext_optional, ext_strings

from rheostat import cel
from tests.cel.expressions import BINDINGS, DECLARATIONS, RESULTS, generate

ERROR = "an error"
ENVIRONMENT = cpp.NewEnv(
    variables={
        "i": cpp.Type.INT,
        "u": cpp.Type.UINT,
        "d": cpp.Type.DOUBLE,
        "s": cpp.Type.STRING,
        "b": cpp.Type.BOOL,
        "t": cpp.Type.TIMESTAMP,
        "p": cpp.Type.DURATION,
        "xs": cpp.Type.List(cpp.Type.INT),
        "m": cpp.Type.Map(cpp.Type.STRING, cpp.Type.INT),
        "j": cpp.Type.DYN,
    },
    extensions=[
        ext_bindings.ExtBindings(),
        ext_encoders.ExtEncoders(),
        ext_math.ExtMath(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ],
)


def spelling(value):
    return repr(sorted(value.items()) if isinstance(value, dict) else value)


def theirs(source):
    value = ENVIRONMENT.compile(source).eval(data=BINDINGS)
    return ERROR if value.type() == cpp.Type.ERROR else spelling(value.plain_value())


def ours(source, check):
    try:
        return spelling(cel.compile(source, DECLARATIONS, check=check).evaluate(BINDINGS))
    except cel.EvalError:
        return ERROR


@pytest.mark.parametrize("seed", range(4))
def test_generated_expressions_agree(seed):
    choose = random.Random(seed).choice
    sources = [generate(choose, choose(RESULTS), choose((1, 2, 3, 4))) for _ in range(500)]
    expected = {source: theirs(source) for source in sources}
    assert {source: ours(source, check=seed % 2 == 0) for source in sources} == expected
    assert list(expected.values()).count(ERROR) < len(expected) / 2
