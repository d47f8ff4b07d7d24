"""Converts `scalingModifiers`, whose formula combines the triggers into one metric.

The formula is written in the language expr. Its arithmetic, comparisons, logic and conditions have the same
precedence in CEL, so the formula is rewritten token by token, and CEL's checker judges the result.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from rheostat import cel
from rheostat.api.rules import NUMBER
from rheostat.authoring.importer import window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader
from rheostat.authoring.importer.triggers.trigger import WakingTrigger, target_type
from rheostat.cel.limits import MAX_LENGTH
from rheostat.scaling.policy import SCOPE

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)(?P<call>\s*\()?"
    r"|(?P<comment>//.*|/\*[\s\S]*?(?:\*/|\Z))|[<>=!]=|&&|\|\||\?\?|\*\*|\S"
)
_SAME = (*"+-*/<>!?:,()[]", "<=", ">=", "==", "!=", "&&", "||", "true", "false")
_OPERATORS = {word: word for word in _SAME} | {"and": "&&", "or": "||", "not": "!"}
_FUNCTIONS = {
    "min": "math.least",
    "max": "math.greatest",
    "int": "math.trunc",
    "float": "double",
    **{name: f"math.{name}" for name in ("abs", "ceil", "floor", "round")},
}
_LIST_FUNCTION = re.compile(r"(count|sum|mean)\((\[[^\[\]]*\])(?:, (?:\{([^{}]*)\}|([^(){}]*)))?\)")


def add_formula(draft: ImportDraft, modifiers: FieldReader, signals: Sequence[WakingTrigger]) -> str:
    """Adds the formula's variable and its rule, and returns CEL that is true while it is inactive."""
    formula = modifiers.text("formula")
    values = {signal.name: signal.value for signal in signals if signal.name}
    try:
        if len(formula) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        expression = _translate(formula, values)
        variables = [(entry["name"], entry["expression"]) for entry in draft.window.get("variables", ())]
        cel.compile(expression, SCOPE, result=NUMBER, variables=variables)
    except (ValueError, cel.CompileError) as error:
        why = str(error).partition("\n")[0]
        raise modifiers.error(f"{why}; write the formula as a rule", "formula") from None
    name = draft.identifier("formula")
    value = window.add_variable(draft, name, expression)
    window.add_rule(draft, name, value, target_type(modifiers), modifiers.positive("target"))
    return f"{value} <= {window.double(modifiers.number('activationTarget', 0))}"


def _translate(formula: str, values: Mapping[str, str]) -> str:
    text = " ".join(_tokens(formula, values))
    text = re.sub(r"(?<=[(\[{!]) | (?=[)\]},])", "", text)
    return _LIST_FUNCTION.sub(_list_function, text)


def _tokens(formula: str, values: Mapping[str, str]) -> Iterator[str]:
    for token in _TOKEN.finditer(formula):
        word = token["name"] or token[0]
        if token["number"] and math.isfinite(number := float(word.replace("_", ""))):
            yield repr(number)
        elif word in _OPERATORS:
            yield _OPERATORS[word] + " (" * bool(token["call"])
        elif token["call"] and word in (*_FUNCTIONS, "count", "sum", "mean"):
            yield f"{_FUNCTIONS.get(word, word)}("
        elif word in ("#", "{", "}"):
            yield word.replace("#", "item")
        elif token["name"] and not token["call"]:
            if word not in values:
                raise ValueError(f"{word} is not the name of a trigger that was converted")
            yield values[word]
        elif not token["comment"]:
            raise ValueError(f"CEL has no equal of {word}")


def _list_function(call: re.Match[str]) -> str:
    """Rewrites a function of a list of triggers. In its optional second argument, `#` was each item."""
    name, items, term = call[1], call[2], call[3] or call[4]
    if name == "count":
        return f"double(size({items}.filter(item, {term or 'item'})))"
    total = f"{items}.map(item, {term}).sum()" if term else f"{items}.sum()"
    return total if name == "sum" else f"({total} / double(size({items})))"
