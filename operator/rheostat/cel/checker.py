"""Gives every node a type, and resolves every name and call.

The compiler relies on every type other than `dyn`, and omits the run-time tests that such a type makes
unnecessary. Without `strict`, the checker gives a faulty node the type `dyn`, so that it fails at run time.
"""

from collections.abc import Mapping

from rheostat.cel import hints, library, nodes, types
from rheostat.cel.errors import Span, excerpt, suggest
from rheostat.cel.limits import MAX_TERMS
from rheostat.cel.nodes import Local, Node
from rheostat.cel.overloads import accepts
from rheostat.cel.types import BOOL, DOUBLE, DYN, INT, NOTHING, Type
from rheostat.cel.values import TYPE_NAMES, TypeValue, kind_of

_TYPE_VALUES = {name: TypeValue(kind) for kind, name in TYPE_NAMES.items()}
_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})


class Checker:
    """Type-checks a rule and its variables. It has one method for each node class, named after that class."""

    def __init__(
        self, declarations: Mapping[str, Type], variables: Mapping[str, Local], *, strict: bool
    ) -> None:
        self._declarations = declarations
        self._variables = variables
        self._strict = strict
        self._scope: dict[str, Local] = {}
        self._terms = 0

    def check(self, node: Node) -> Node:
        """Sets the types in a tree and returns its root, which name resolution may have replaced."""
        node = self._resolve(node)
        self._terms += _terms(node)
        if self._terms > MAX_TERMS:
            raise node.span.error(f"the expression has more than {MAX_TERMS:,} names, operators and calls")
        found: Type = getattr(self, f"_{type(node).__name__.lower()}")(node)
        node.type = DYN if found == NOTHING else found
        return node

    def _refuse(self, span: Span, message: str, hint: str = "") -> Type:
        """Raises a CompileError in strict mode, and otherwise returns `dyn`."""
        if self._strict:
            raise span.error(message, hint)
        return DYN

    def _expect(self, node: Node, kind: str) -> Node:
        node = self.check(node)
        if node.type.kind not in (kind, "dyn"):
            self._refuse(node.span, f"expected {kind}, found {node.type}", hints.for_kind(node, kind))
        return node

    def _resolve(self, node: Node) -> Node:
        """Collapses `variables.x`, a declared name such as `a.b`, or a type name into a single node."""
        name = self._qualified_name(node)
        if name is None:
            return node
        if name in self._declarations:
            return nodes.Name(node.span, name, rooted=True)
        if name in _TYPE_VALUES:
            return nodes.Literal(node.span, _TYPE_VALUES[name])
        prefix, _, variable = name.partition(".")
        if prefix == "variables" and variable in self._variables:
            return nodes.Name(node.span, name, local=self._variables[variable])
        if prefix == "variables" and prefix not in self._declarations and variable and "." not in variable:
            hint = suggest(variable, self._variables) or "a variable must be listed before it is used"
            self._refuse(node.span, f"there is no variable '{excerpt(variable)}'", hint)
        return node

    def _qualified_name(self, node: Node) -> str | None:
        """Returns the dotted name that a chain of fields spells, unless it starts with a local name."""
        suffix = ""
        while isinstance(node, nodes.Access) and node.dotted and not node.optional:
            suffix = f".{node.field_name}{suffix}"
            node = node.operand
        if isinstance(node, nodes.Name) and (node.rooted or node.name not in self._scope):
            return node.name + suffix
        return None

    def _literal(self, node: nodes.Literal) -> Type:
        return types.parse(kind_of(node.value), internal=True)

    def _name(self, node: nodes.Name) -> Type:
        if not node.rooted:
            node.local = node.local or self._scope.get(node.name)
        if node.local:
            return node.local.type
        if node.name in self._declarations:
            return self._declarations[node.name]
        known = [*self._scope, *self._declarations, *(f"variables.{name}" for name in self._variables)]
        hint = hints.for_name(node.name, known) if self._strict else ""
        return self._refuse(node.span, f"unknown name '{excerpt(node.name)}'", hint)

    def _access(self, node: nodes.Access) -> Type:
        node.operand, node.key = self.check(node.operand), self.check(node.key)
        container = node.operand.type
        if container.kind == "optional":
            return types.optional_of(self._member(node, container.params[0]))
        member = self._member(node, container)
        return types.optional_of(member) if node.optional else member

    def _member(self, node: nodes.Access, container: Type) -> Type:
        if container in (DYN, NOTHING):
            return DYN
        name = node.field_name
        if container.fields is not None and name is not None:
            return container.fields.get(name) or self._refuse(
                node.span,
                f"{container} has no field '{excerpt(name)}'",
                suggest(name, container.fields, "its fields are"),
            )
        if container.name == "map" and types.comparable(container.params[0], node.key.type):
            return container.params[1]
        if container.name == "list" and node.key.type in (INT, DYN):
            return container.params[0]
        if node.dotted:
            message = f"{container} has no field '{excerpt(name or '')}'"
            return self._refuse(node.span, message, hints.for_field(name or "", container))
        return self._refuse(node.span, f"{container} cannot be indexed by {node.key.type}")

    def _has(self, node: nodes.Has) -> Type:
        node.access.type = self._access(node.access)
        return BOOL

    def _call(self, node: nodes.Call) -> Type:
        namespace = node.args[0].name if node.method and isinstance(node.args[0], nodes.Name) else None
        if namespace in library.NAMESPACES and (
            not (namespace in self._declarations or namespace in self._scope)
            or library.overloads(f"{namespace}.{node.name}", False)
        ):
            node.name, node.method, node.args = f"{namespace}.{node.name}", False, node.args[1:]
        if self._strict and not library.overloads(node.name, node.method):
            raise node.span.error(f"unknown function '{excerpt(node.name)}'", hints.for_function(node))
        node.args = [self.check(arg) for arg in node.args]
        if node.name in _COMPARISONS:
            _compare_as_doubles(node.args)
        given = [arg.type for arg in node.args]
        if not self._strict and not library.choose(node.name, node.method, given).overloads:
            given = list(map(_erased, given))
        node.overloads, node.certain, result = library.choose(node.name, node.method, given)
        if self._strict and not (node.overloads and _can_match(node.name, given)):
            raise node.span.error(*hints.for_call(node))
        return result

    def _collection(self, node: nodes.Collection) -> Type:
        key_type = value_type = NOTHING
        for entry in node.entries:
            if entry.key:
                entry.key = self.check(entry.key)
                if entry.key.type.kind not in types.KEYS:
                    self._refuse(entry.key.span, f"a map key cannot be of type {entry.key.type}")
                key_type = types.join(key_type, entry.key.type) or DYN
            entry.value = self._expect(entry.value, "optional") if entry.optional else self.check(entry.value)
            held = _content(entry.value.type) if entry.optional else entry.value.type
            value_type = types.join(value_type, held) or DYN
        return types.map_of(key_type, value_type) if node.is_map else types.list_of(value_type)

    def _logic(self, node: nodes.Logic) -> Type:
        node.operands = [self._expect(operand, "bool") for operand in node.operands]
        return BOOL

    def _conditional(self, node: nodes.Conditional) -> Type:
        node.condition = self._expect(node.condition, "bool")
        node.then, node.otherwise = self.check(node.then), self.check(node.otherwise)
        return types.join(node.then.type, node.otherwise.type) or self._refuse(
            node.span,
            f"one branch is {node.then.type} and the other is {node.otherwise.type}",
            hints.for_mixed_numbers([node.then, node.otherwise]),
        )

    def _loop(self, node: nodes.Loop) -> Type:
        node.over = self.check(node.over)
        key, value = self._key_and_value(node.over)
        single = value if node.over.type.name == "list" else key
        variable_types = (key, value) if len(node.variables) == 2 else (single,)
        outer = self._scope
        for variable, found in zip(node.variables, variable_types, strict=True):
            variable.type = DYN if found == NOTHING else found
            self._scope = {**self._scope, variable.name: variable}
        if node.condition:
            node.condition = self._expect(node.condition, "bool")
        if node.transform:
            whole_entries = node.macro == "transformMapEntry"
            node.transform = (
                self._expect(node.transform, "map") if whole_entries else self.check(node.transform)
            )
        self._scope = outer
        if node.transform is None:
            return types.list_of(single) if node.macro == "filter" else BOOL
        result = node.transform.type
        if node.macro == "transformMapEntry":
            return result if result.name == "map" else types.map_of(DYN, DYN)
        return types.map_of(key, result) if node.macro == "transformMap" else types.list_of(result)

    def _key_and_value(self, over: Node) -> tuple[Type, ...]:
        if over.type.name == "list":
            return INT, over.type.params[0]
        if over.type.name == "map":
            return over.type.params
        if over.type != DYN:
            self._refuse(over.span, f"expected list or map, found {over.type}", hints.for_kind(over, "list"))
        return DYN, DYN

    def _bind(self, node: nodes.Bind) -> Type:
        if node.macro == "bind":
            node.variable.value = node.value = self.check(node.value)
            node.variable.type = node.value.type
        else:
            node.value = self._expect(node.value, "optional")
            node.variable.type = _content(node.value.type)
        outer = self._scope
        self._scope = {**outer, node.variable.name: node.variable}
        flat = node.macro == "optFlatMap"
        node.body = self._expect(node.body, "optional") if flat else self.check(node.body)
        self._scope = outer
        if node.macro == "bind":
            return node.body.type
        return types.optional_of(_content(node.body.type) if flat else node.body.type)


def check_result(root: Node, allowed: tuple[Type, ...]) -> None:
    """Raises a CompileError if the rule's result cannot have any of the allowed types."""
    if not any(accepts(option, root.type) is not None for option in allowed):
        message = f"the result must be {' or '.join(map(str, allowed))}, but this is {root.type}"
        raise root.span.error(message, hints.for_kind(root, allowed[0].kind))


def _terms(node: Node) -> int:
    """Returns how much a node counts towards MAX_TERMS."""
    if isinstance(node, nodes.Logic):
        return len(node.operands) - 1
    return 0 if isinstance(node, nodes.Literal) else 1


def _content(optional: Type) -> Type:
    return optional.params[0] if optional.kind == "optional" else DYN


def _erased(given: Type) -> Type:
    """Drops the item type of a list or an optional, because at run time any two of them can be combined."""
    if given.name == "list":
        return types.list_of(DYN)
    return types.optional_of(DYN) if given.name == "optional" else given


def _can_match(name: str, given: list[Type]) -> bool:
    """Returns False for an `==`, `!=` or `in` whose operands can never be equal, which is a mistake."""
    if name in ("==", "!="):
        return types.comparable(*given)
    if name == "in":
        return given[1] == DYN or (bool(given[1].params) and types.comparable(given[0], given[1].params[0]))
    return True


def _compare_as_doubles(args: list[Node]) -> None:
    """Converts the 5 in `queue > 5` to a double now, so that no evaluation has to convert it."""
    for arg, other in (args, args[::-1]):
        if isinstance(arg, nodes.Literal) and type(arg.value) is int and other.type == DOUBLE:
            arg.value, arg.type = float(arg.value), DOUBLE
