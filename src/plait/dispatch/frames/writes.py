"""Which variables some statements may write in place, as far as their text shows."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.capture.python.variables import Names
from plait.dispatch.frames.script import Script, blocks_of

_WRITING = (
    "fill",
    "sort",
    "partition",
    "put",
    "copyto",
    "fill_diagonal",
    "putmask",
    "place",
    "shuffle",
    "at",
)
_CHANGING = ("append", "extend", "insert", "pop", "remove", "clear", "reverse", "update", "setdefault", "add")
_PASSING_ON = ("zip", "enumerate", "reversed", "sorted", "list", "tuple", "min", "max")
_GIVING_PARTS = ("pop", "popleft", "get", "setdefault", "values", "items", "copy", "ravel", "reshape")


def _roots(node: ast.AST) -> Iterator[str]:
    """The variables that the value may be a part of, or hold."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Subscript(inner) | ast.Attribute(inner) | ast.Starred(inner):
            yield from _roots(inner)
        case ast.Call(ast.Attribute(inner, method)) if method in _GIVING_PARTS:
            yield from _roots(inner)
        case ast.Call(ast.Name(name), parts) if name in _PASSING_ON:
            yield from (x for part in parts for x in _roots(part))
        case ast.Tuple(parts) | ast.List(parts):
            yield from (x for part in parts for x in _roots(part))
        case ast.IfExp(_, first, second):
            yield from (*_roots(first), *_roots(second))


def _changed(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Attribute(owner, _, ast.Store()) | ast.Subscript(owner, _, ast.Del()):
            return [owner]
        case ast.Call(ast.Attribute(owner, method)) if method in _CHANGING:
            return [owner]
    return _written(node)


def _written(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.AugAssign(target) | ast.Subscript(target, _, ast.Store()) | ast.keyword("out", target):
            return [target]
        case ast.Expr(ast.Call(ast.Attribute(owner, method), args)) if method in _WRITING:
            return [owner, *args[:1]]
    return []


def _handed_over(node: ast.AST) -> list[ast.expr]:
    """To a function whose text is not seen here."""
    if not isinstance(node, ast.Call) or (
        isinstance(node.func, ast.Name) and hasattr(builtins, node.func.id)
    ):
        return []
    return [*node.args, *(x.value for x in node.keywords)]


def _bindings(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            return [(x, value) for x in targets if not isinstance(x, ast.Subscript)]
        case ast.For(target, value) | ast.comprehension(target, value) | ast.NamedExpr(target, value):
            return [(target, value)]
        case ast.Call(ast.Attribute(owner, "append"), [item]):
            return [(owner, item)]
    return []


class Writes(NamedTuple):
    arrays: Names
    containers: Names
    arguments: Names


def writes_of(script: Script, statements: Iterable[ast.stmt]) -> Writes:
    nodes = [x for statement in statements if not blocks_of(statement) for x in ast.walk(statement)]
    return Writes(
        *(
            _sharing(script, [x for node in nodes for x in of(node)])
            for of in (_written, _changed, _handed_over)
        )
    )


def _sharing(script: Script, targets: list[ast.expr]) -> Names:
    """The variables that may share something with these."""
    found = {name for target in targets for name in _roots(target)} & script.locals
    pairs = (pair for statement in script.body for x in ast.walk(statement) for pair in _bindings(x))
    groups = [{*_roots(target), *_roots(value)} & script.locals for target, value in pairs] if found else []
    while more := {name for group in groups if group & found for name in group} - found:
        found |= more
    return frozenset(found)
