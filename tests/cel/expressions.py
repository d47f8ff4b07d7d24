"""Generates random, mostly well-typed expressions over fixed bindings, with edge values of each type."""

import re
from datetime import UTC, datetime, timedelta

DECLARATIONS = {
    "i": "int",
    "u": "uint",
    "d": "double",
    "s": "string",
    "b": "bool",
    "t": "timestamp",
    "p": "duration",
    "xs": "list(int)",
    "m": "map(string, int)",
    "j": "dyn",
}
BINDINGS = {
    "i": -7,
    "u": 3,
    "d": 2.5,
    "s": "añb",
    "b": True,
    "t": datetime(2026, 3, 29, 0, 30, tzinfo=UTC),
    "p": timedelta(minutes=90),
    "xs": [0, 1, 5],
    "m": {"a": 1, "b": 0},
    "j": {"n": 1, "f": 1.0, "s": "a", "b": True, "z": None, "l": [1, "a"]},
}

LEAVES = {
    "int": ["i", "0", "1", "2", "3", "(-1)", "9223372036854775807", "(-9223372036854775808)", "m.a", "j.n"],
    "uint": ["u", "0u", "1u", "7u", "18446744073709551615u"],
    "double": ["d", "0.0", "1.0", "(-0.5)", "1e308", "9223372036854775808.0", "(0.0 / 0.0)", "j.f"],
    "string": ["s", "''", "'a'", "'b'", "'12'", "' A,b '", "'\\u00f1'", "j.s"],
    "bytes": ["b''", "b'a'", "b'\\xff'"],
    "bool": ["b", "true", "false", "(1 / 0 == 1)", "j.b", "has(m.a)", "has(j.gone)"],
    "time": ["t", "timestamp('2001-02-03T04:05:06.000000007Z')", "timestamp(0)"],
    "span": ["p", "duration('-1.5s')", "duration('1h1ns')"],
    "list": ["xs", "[1, 2]", "[0]"],
    "map": ["m", "{'a': 2}"],
    "optional": ["m.?a", "m.?gone", "optional.of(1)"],
    "any": ["j.n", "j.f", "j.s", "j.b", "j.z", "j.l", "j.gone", "dyn(null)"],
}
_ORDERED = ("int", "uint", "double", "string", "bytes", "bool", "time", "span")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# <kind> is a sub-expression; <kind x> is one that may also read the int x.
FORMS = {
    "int": [
        *(f"(<int> {op} <int>)" for op in "+-*/%"),
        *("(-<int>)", "int(<uint>)", "int(<double>)", "int(<string>)", "int(<time>)", "(<any> + <int>)"),
        *(
            "size(<string>)",
            "size(<list>)",
            "size(<bytes>)",
            "size(<any>)",
            "<list>[<int>]",
            "<map>[<string>]",
        ),
        *("<optional>.orValue(<int>)", "<optional>.value()", "cel.bind(x, <int>, <int x>)"),
        *("math.abs(<int>)", "math.sign(<int>)", "math.least(<int>, <int>)", "math.greatest(<list>)"),
        *("math.bitXor(<int>, <int>)", "math.bitShiftLeft(<int>, <int>)", "math.bitShiftRight(<int>, <int>)"),
        *("<time>.getHours('Europe/Berlin')", "<time>.getDayOfWeek()", "<span>.getMinutes()"),
        *("<string>.indexOf(<string>)", "<string>.lastIndexOf(<string>)"),
    ],
    "uint": [
        *(f"(<uint> {op} <uint>)" for op in "+-*/%"),
        "uint(<int>)",
        "uint(<double>)",
        "math.bitNot(<uint>)",
    ],
    "double": [
        *(f"(<double> {op} <double>)" for op in "+-*/"),
        *(f"math.{name}(<double>)" for name in ("ceil", "floor", "round", "trunc", "abs")),
        *("(-<double>)", "double(<int>)", "double(<uint>)", "(<any> * <double>)"),
    ],
    "string": [
        *("(<string> + <string>)", "string(<int>)", "string(<uint>)", "string(<bytes>)", "string(<bool>)"),
        *("<string>.trim()", "<string>.upperAscii()", "<string>.replace('a', <string>)"),
        *("<string>.charAt(<int>)", "<string>.substring(<int>)", "<string>.split(<string>).join('-')"),
        *("base64.encode(<bytes>)", "strings.quote(<string>)", "'%d %s'.format([<int>, <list>])"),
    ],
    "bytes": ["(<bytes> + <bytes>)", "bytes(<string>)"],
    "bool": [
        *("(<bool> && <bool>)", "(<bool> || <bool>)", "(<any> || <bool>)", "(!<bool>)") * 6,
        *(f"(<{kind}> {op} <{kind}>)" for kind in _ORDERED for op in _COMPARISONS),
        *(f"(<any> {op} <any>)" for op in _COMPARISONS * 2),
        *(f"<list>.{name}(x, <bool x>)" for name in ("all", "exists", "exists_one") * 3),
        *("(<list> == <list>)", "(<map> == <map>)", "(<optional> == <optional>)", "(<any> == <string>)"),
        *("(<int> in <list>)", "(<any> in [1, 'a', 2.5])", "(<string> in <map>)", "(<any> in ['a', 'b'])"),
        *("<string>.contains(<string>)", "<string>.startsWith(<string>)", "<any>.endsWith(<string>)"),
        *("<string>.matches('^a.?b*$')", "<optional>.hasValue()", "(type(<any>) == type(<any>))"),
    ],
    "time": ["(<time> + <span>)", "(<time> - <span>)"],
    "span": ["(<time> - <time>)", "(<span> + <span>)", "(<span> - <span>)"],
    "list": [
        *("[<int>, <int>]", "(<list> + <list>)", "[?<optional>, <int>]"),
        *("<list>.map(x, <int x>)", "<list>.filter(x, <bool x>)", "<list>.map(x, <bool x>, <int x>)"),
    ],
    "map": ["{<string>: <int>, 'k': <int>}", "{?'a': <optional>}"],
    "optional": [
        *("<list>[?<int>]", "<map>[?<string>]", "<optional>.or(<optional>)"),
        *("optional.ofNonZeroValue(<int>)", "<optional>.optMap(x, <int x>)"),
    ],
    "any": [f"dyn(<{kind}>)" for kind in (*_ORDERED, "list", "map")],
}
RESULTS = ("bool", "bool", "bool", "int", "int", "uint", "double", "string", "list", "map")


def generate(choose, kind, depth, x_is_bound=False):
    """Returns an expression of this kind. `choose` picks an option, at random or by the fuzzer's input."""
    if depth == 0 or choose(range(6)) == 0:
        return "x" if kind == "int" and x_is_bound and choose((True, False)) else choose(LEAVES[kind])
    form = choose([*FORMS[kind], f"(<bool> ? <{kind}> : <{kind}>)"])
    return re.sub(
        r"<(\w+)( x)?>", lambda hole: generate(choose, hole[1], depth - 1, x_is_bound or bool(hole[2])), form
    )
