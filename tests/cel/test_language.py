"""Checks what expressions mean. Each runs with constants and with `dyn` values, which compile differently."""

import re
from pathlib import Path

import pytest

from rheostat import cel
from rheostat.cel import library, parser

TRUE = r"""
-7 / 2 == -3 && -7 % 2 == -1 && 7 % -2 == 1
1.0 / 0.0 > 1e308 && 1.0 / -0.0 < -1e308 && math.isNaN(0.0 / 0.0)
1 == 1.0 && 1u == 1 && 1 < 1.5 && [1, 2u] == [1.0, 2.0]
dyn(true) != 1 && dyn([true]) != [1] && !(dyn(true) in [1]) && !(dyn(1) in {true: 0})
{true: 'a', 1: 'b'}[true] == 'a' && {1: 'b', true: 'a'}[1] == 'b' && {0: 1, false: 2}.size() == 2
{true: 0, 1: 0}.exists(k, k == true) && dyn({true: 0}) != {1: 0}
cel.bind(nan, [0.0 / 0.0], nan != nan && !(nan[0] in nan))
(1 / 0 == 1 || true) && !(1 / 0 == 1 && false)
[0, 1].exists(x, 1 / x == 1) && ![0, 1].all(x, 1 / x == 2)
cel.bind(unused, 1 / 0, true) && optional.of(1).orValue(1 / 0) == 1
[1, 2, 3].map(x, x > 1, x * 2) == [4, 6] && [1, 2].existsOne(x, x == 2)
['a', 'b'].transformMap(i, v, v + v) == {0: 'aa', 1: 'bb'} && {'a': 1}.all(k, v, k == 'a' && v == 1)
{'a': 1, 'b': 2}.transformMapEntry(k, v, v > 1, {v: k}) == {2: 'b'}
{'a': 1}.transformList(k, v, k + string(v)) == ['a1']
[-1].all(math, math.abs(math) == 1)
cel.bind(strings, 'a', strings.quote(strings).size() == strings.size() + 2)
[[1], [2]].map(x, x.map(x, x + 1)) == [[2], [3]]
{'a': {'b': 1}}.?a.b.value() == 1 && !{'a': {'b': 1}}.?z.b.hasValue() && [1][?5].orValue(0) == 0
dyn(optional.of({'a': 1})).a == optional.of(1) && [1, 2].last().value() == 2 && ![].first().hasValue()
{'a-b': 1}.`a-b` == 1 && [1, 2,].size() == 2 && {'nullable': 1}.nullable == 1
r'\d' == '\\d' && '\x41\101\u0041' == 'AAA' && b'\xff'.size() == 1 && '''a'b''' == "a'b"
type(1u) == uint && type(type(1)) == type && type(duration('1s')) == google.protobuf.Duration
int('-007') == -7 && double('1e3') == 1000.0 && string(2.0) == '2' && string(-0.25) == '-0.25'
string(timestamp('2026-01-31T10:00:00.000000001+01:00')) == '2026-01-31T09:00:00.000000001Z'
string(duration('-1h1.5ms')) == '-3600.0015s' && duration('-90m').getHours() == -1
timestamp('2026-03-29T01:00:00Z').getHours('Europe/Berlin') == 3
'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'abc'.split('', 2) == ['a', 'bc'] && 'ab'.replace('', '-') == '-a-b-'
'abcabc'.lastIndexOf('bc') == 4 && 'abcabc'.lastIndexOf('bc', 3) == 1
'%s: %.1f %x %b'.format([{'b': [null], 'a': 1u}, 0.25, 255, true]) == '{a: 1, b: [null]}: 0.2 ff 1'
base64.decode(base64.encode(b'\x00\xff')) == b'\x00\xff'
math.round(0.49999999999999994) == 0.0 && math.round(-2.5) == -3.0 && math.sqrt(9) == 3.0
math.greatest(1, 2.5, 2u) == 2.5 && math.least([3, 1]) == 1
math.isNaN(math.least(1.0, 0.0 / 0.0)) && math.isNaN(math.greatest(0.0 / 0.0, 1.0))
math.isNaN([1.0, 0.0 / 0.0].max())
[1, 2, 3].sum() == 6 && [0.5, 1.0].sum() == 1.5 && [duration('1s'), duration('2s')].sum() == duration('3s')
['b', 'a'].min() == 'a' && [1, 1, 2].isSorted() && ![2, 1].isSorted()
[timestamp(1), timestamp(2)].max() == timestamp(2)
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].lastIndexOf(2) == -1
'a1é22'.find('[0-9]+') == '1' && 'a1é22'.findAll('[0-9]+') == ['1', '22'] && 'a'.find('b') == ''
'aéb'.findAll('a*') == ['a', '', ''] && 'aaa'.findAll('^a') == ['a'] && 'abc'.findAll('.', 2) == ['a', 'b']
'é'.matches('^.$') && matches('abc', 'b') && !'a\n'.matches('^a$')
quantity('1Gi').asInteger() == 1073741824 && quantity('500m').asApproximateFloat() == 0.5
quantity('1e3') == quantity('1k') && quantity('0.1n') == quantity('1n') && !quantity('1.5').isInteger()
quantity('1').add(quantity('500m')).sub(1).compareTo(quantity('0.5')) == 0 && quantity('-1').sign() == -1
quantity('1Mi').isGreaterThan(quantity('1M')) && quantity('1m').isLessThan(quantity('1')) && !isQuantity('1K')
"""
ERRORS = r"""
9223372036854775807 + 1
-9223372036854775808 / -1
1u - 2u
1 % 0
1 / 0 == 1 && true
[0].all(x, 1 / x == 1)
[1, 0].exists_one(x, 1 / x == 1)
dyn(1) && true
dyn(true) + 1
dyn(1) + 1.0
dyn('a') * 3
dyn('a') < 1
[1][-1]
[1, 2][dyn(true)]
dyn('abc')[0]
{1: 'a'}[dyn(true)]
{1: 1, 1u: 2}
[1, 2].transformMapEntry(i, v, {'same': v})
int('1_000')
int(' 1')
int('')
int('٣')
double('1_0')
int(0.0 / 0.0)
uint(-1)
string(b'\xff')
base64.decode('!')
[9223372036854775807, 1].sum()
[1, 'a'].max()
[].min()
['a', 1].join()
'%d'.format(['a'])
'%.999f'.format([1.0])
optional.none().value()
quantity('1.5').asInteger()
timestamp('2026-02-30T00:00:00Z')
{true: 1, 1: 2}
"""
LITERAL = re.compile(r"(?<![\w.'\"\\])-?\d+(\.\d+)?u?(?![\w.'])(?=(?:[^']*'[^']*')*[^']*$)")


def with_hidden_numbers(source):
    """Wraps each number so that the compiler can neither fold it nor know its type."""
    return LITERAL.sub(lambda number: f"(yes ? dyn({number[0]}) : null)", source)


def evaluate(source):
    return cel.compile(source, {"yes": "bool"}).evaluate({"yes": True})


@pytest.mark.parametrize("form", [str, with_hidden_numbers])
@pytest.mark.parametrize("source", TRUE.strip().splitlines())
def test_it_holds(source, form):
    assert evaluate(form(source)) is True


@pytest.mark.parametrize("form", [str, with_hidden_numbers])
@pytest.mark.parametrize("source", ERRORS.strip().splitlines())
def test_it_is_an_error(source, form):
    with pytest.raises(cel.EvalError):
        evaluate(form(source))


def test_without_checking_only_the_values_decide():
    source = "[[x] + ['a'], optional.of(x).orValue('a'), [x][?1].or(optional.of('b')).value()]"
    assert cel.compile(source, {"x": "int"}, check=False).evaluate({"x": 1}) == [[1, "a"], 1, "b"]
    with pytest.raises(cel.EvalError):
        cel.compile("[x].join()", {"x": "int"}, check=False).evaluate({"x": 1})


def test_a_minus_after_an_operand_is_not_a_sign():
    assert evaluate("2 -1") == evaluate("[2][0]-1") == evaluate("0 --1") == 1


def test_every_function_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "cel.md").read_text(encoding="utf-8")
    names = {*library.names(method=True), *library.names(method=False), *parser.MACROS}
    assert {name for name in names if not re.search(rf"[`.]{name}[`(]", page)} == set()
