"""Compiles the CEL fields of one resource, and collects every error with the path of its field."""

import re
from collections.abc import Mapping
from typing import overload

from rheostat import cel
from rheostat.api.base import FieldError, Invalid, Spec

Declarations = Mapping[str, cel.TypeLike]
ResultType = cel.TypeLike | tuple[cel.TypeLike, ...]

NUMBER: ResultType = ("double", "int")

POLICY_LIMIT = 32_768
"""A policy may have this many characters of CEL. A variable counts again wherever it is read."""


class PolicyCompiler:
    """Raises `Invalid` at the end of its `with` block if anything was wrong.

        with PolicyCompiler(spec, EVERYTHING) as compiler:
            when = compiler.compile("spec.idle.when", spec.idle.when, SCOPE, "bool")

    `spec.variables` are checked against `everything` that any field of the kind declares, and again
    wherever one is read, since a field may declare less.
    """

    def __init__(self, spec: Spec, everything: Declarations) -> None:
        self._variables = tuple((variable.name, variable.expression) for variable in spec.variables)
        self._problems: list[FieldError] = []
        self._broken: set[str] = set()
        self._spent = 0
        for index, (name, source) in enumerate(self._variables):
            path = f"spec.variables[{index}].expression"
            try:
                self._spend(path, source)
                cel.compile(source, everything, variables=self._variables[:index])
            except cel.CompileError as error:
                self._report(path, error)
                self._broken.add(name)

    def __enter__(self) -> "PolicyCompiler":
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if self._problems and raised is None:
            raise Invalid(self._problems)

    @overload
    def compile(
        self, path: str, source: str, scope: Declarations, result: ResultType | None
    ) -> cel.Program: ...
    @overload
    def compile(
        self, path: str, source: str | None, scope: Declarations, result: ResultType | None
    ) -> cel.Program | None: ...
    def compile(
        self, path: str, source: str | None, scope: Declarations, result: ResultType | None
    ) -> cel.Program | None:
        """A field that was left out stays None."""
        if source is None:
            return None
        self._spend(path, source)
        try:
            return cel.compile(source, scope, result=result, variables=self._variables)
        except cel.CompileError as error:
            self._report(path, error)
            return cel.compile("null")  # Never run: it only lets the remaining fields be checked.

    def refuse(self, path: str, message: str) -> None:
        self._problems.append(FieldError(path, message))

    def _spend(self, path: str, source: str) -> None:
        """Counts `source` against the limit, and raises at once past it: compiling blocks the event loop."""
        reached = source[: POLICY_LIMIT + 1]
        for name, text in reversed(self._variables):
            if len(reached) <= POLICY_LIMIT and re.search(rf"variables\W*{name}\b", reached):
                reached += " " + text
        self._spent += len(reached)
        if self._spent > POLICY_LIMIT:
            self.refuse(
                path,
                f"the policy has more than {POLICY_LIMIT:,} characters of CEL by this point, counting a "
                "variable wherever it is read; shorten it or split it",
            )
            raise Invalid(self._problems)

    def _report(self, path: str, error: cel.CompileError) -> None:
        if error.variable is None:
            self.refuse(path, str(error))
        elif error.variable not in self._broken:
            self.refuse(path, f"variables.{error.variable} cannot be read here: {error}")
