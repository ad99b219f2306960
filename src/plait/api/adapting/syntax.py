"""Builds and compiles the syntax trees of functions that stand in for the user's."""

from __future__ import annotations

import ast
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, but for the insides of what has variables of its own."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            yield from in_scope(ast.iter_child_nodes(node))


def always_evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a simple statement that run exactly once, each after its own parts."""
    match node:
        case ast.IfExp(first) | ast.BoolOp(_, [first, *_]) | ast.Compare(first, [_, _, *_]):
            yield from always_evaluated(first)
        case _ if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            for child in ast.iter_child_nodes(node):
                yield from always_evaluated(child)
    yield node


def bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)
    return names


def read_in(node: ast.AST) -> set[str]:
    """The variables that it takes from around it."""
    if isinstance(node, ast.Name):
        return {node.id}
    names = set[str]().union(*map(read_in, ast.iter_child_nodes(node)))
    if isinstance(node, _COMPREHENSIONS):
        return names - bound_in(x.target for x in node.generators) | read_in(node.generators[0].iter)
    return names


def replaced(node: ast.stmt, old: ast.expr, new: ast.expr) -> ast.stmt:
    class Replacing(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.copy_location(new, old) if node is old else self.generic_visit(node)

    Replacing().generic_visit(node)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(_parameters(()), value)


def definition(name: str, parameters: Iterable[str], body: Sequence[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, _parameters(parameters), [*body] or [ast.Pass()]
    return ast.copy_location(node, body[0]) if body and hasattr(body[0], "lineno") else node


def declarations(nonlocals: Iterable[str], globals: Iterable[str] = ()) -> list[ast.stmt]:
    return [
        *(ast.Nonlocal([name]) for name in sorted(nonlocals)),
        *(ast.Global([name]) for name in sorted(globals)),
    ]


class Twins:
    """Compiles code with the globals and the closure of one function. Any object may be a constant in it."""

    def __init__(self, function: types.FunctionType) -> None:
        self.original, self._constants = function, dict[str, Any]()
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))

    def call(self, function: Any, *args: ast.expr) -> ast.Call:
        self._constants[mark := f"<constant {len(self._constants)}>"] = function
        return ast.Call(ast.Constant(mark), [*args], [])

    def _filled(self, constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return constant.replace(co_consts=tuple(map(self._filled, constant.co_consts)))
        return self._constants.get(constant, constant) if isinstance(constant, str) else constant

    def code(self, node: ast.FunctionDef) -> types.CodeType:
        module = ast.fix_missing_locations(ast.Module([definition("outer", self.cells, [node])], []))
        home = self.original.__code__
        with warnings.catch_warnings(action="ignore"):  # of the calls of strings
            found = compile(module, home.co_filename, "exec", dont_inherit=True)
        for _ in ("outer", node):
            found = [x for x in found.co_consts if isinstance(x, types.CodeType)][-1]
        code: types.CodeType = self._filled(found)
        return code.replace(co_name=home.co_name, co_qualname=home.co_qualname)

    def function(self, parameters: Iterable[str], body: Sequence[ast.stmt]) -> Any:
        code = self.code(definition(".twin", parameters, body))
        closure = tuple(self.cells[name] for name in code.co_freevars)
        return types.FunctionType(code, self.original.__globals__, closure=closure)
