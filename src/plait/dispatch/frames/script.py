"""A function's statements, numbered in the order of the source. A number is an address in its frame."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import re
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from plait.capture.python.source import Definition, definition_of
from plait.capture.python.variables import Names, Variables, assigned, body_of

RESULT = ".result"
Loop = ast.For | ast.While
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SEEING_THE_FRAME = frozenset(["eval", "exec", "breakpoint", "set_trace", "currentframe", "_getframe"])


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(statement, _DEFINITIONS):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    first, *others = (getattr(statement, name, []) for name in ("body", "orelse", "finalbody"))
    return [x for x in (first, *(clause.body for clause in clauses), *others) if x]


def names_in(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def placed(statements: Sequence[ast.stmt], model: ast.stmt | ast.expr) -> list[ast.stmt]:
    """New nodes among them get the model's line."""
    for node in (x for statement in statements for x in ast.walk(statement) if not hasattr(x, "lineno")):
        ast.copy_location(node, model)
    return list(statements)


class Walk(NamedTuple):
    """A `for` that can be taken up again keeps its sequences and its count in variables."""

    sequences: dict[str, ast.expr]
    counter: str
    rest: Callable[[ast.expr], ast.expr]
    """The items to come, given the function that skips those of one sequence."""


class _Liveness(Variables):
    """Any manager may swallow an exception, and so skip an assignment."""

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        before = super()._statement(node, live, on_break, on_continue)
        return before | live if isinstance(node, ast.With) else before


class Script:
    def __init__(self, definition: Definition, function: types.FunctionType) -> None:
        self.node, self.code = copy.deepcopy(definition), function.__code__
        self.declarations: list[ast.stmt] = []
        self.body = self._normalised(body_of(self.node))
        self.statements: list[ast.stmt] = []
        self.address: dict[ast.stmt, int] = {}
        self.end: dict[ast.stmt, int] = {}
        """The first address after a statement and all that it holds."""
        self.place: dict[ast.stmt, tuple[ast.stmt | None, list[ast.stmt]]] = {}
        self._number(None, self.body)
        self.variables = _Liveness(self.definition([*self.declarations, *self.body]))
        self._builtins = {"zip", "enumerate"} - {
            *self.variables.locals,
            *self.code.co_freevars,
            *function.__globals__,
        }
        self.walks = {x: self._walk(x) for x in self.statements if isinstance(x, ast.For)}
        hidden = (name for walk in self.walks.values() for name in (*walk.sequences, walk.counter))
        self.locals = frozenset([*self.variables.locals, *hidden])
        inner = (x for statement in self.body for x in ast.walk(statement))
        self.shared = self.locals & names_in(x for x in inner if isinstance(x, (*_DEFINITIONS, ast.Lambda)))
        """The variables that inner functions use, which must stay in their cells."""
        self.always_live = self.locals & (self.variables.always | self._seen_by_name())

    def definition(self, body: list[ast.stmt], arguments: ast.arguments | None = None) -> ast.FunctionDef:
        (node,) = ast.parse("def frame(): pass").body
        assert isinstance(node, ast.FunctionDef)
        node.args, node.body = arguments or self.node.args, body
        return ast.copy_location(node, self.node)

    def _normalised(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """`return f(x)` becomes two statements, so that a piece can hold the first."""
        done: list[ast.stmt] = []
        for statement in block:
            for inner in blocks_of(statement):
                inner[:] = self._normalised(inner)
            if isinstance(statement, ast.Global | ast.Nonlocal):
                self.declarations.append(statement)
                done += placed([ast.Pass()], statement)
            elif isinstance(statement, ast.Return) and not isinstance(
                statement.value, ast.Name | ast.Constant | None
            ):
                done += placed([assignment(RESULT, statement.value), ast.Return(load(RESULT))], statement)
            else:
                done.append(statement)
        return done

    def _number(self, parent: ast.stmt | None, block: list[ast.stmt]) -> None:
        for statement in block:
            self.address[statement], self.place[statement] = len(self.statements), (parent, block)
            self.statements.append(statement)
            for inner in blocks_of(statement):
                self._number(statement, inner)
            self.end[statement] = len(self.statements)

    def _seen_by_name(self) -> Names:
        """`numexpr` and `DataFrame.query` look for the names in a string among their caller's variables."""
        if _SEEING_THE_FRAME.intersection(self.code.co_names):
            return self.locals
        calls = (x for statement in self.body for x in ast.walk(statement) if isinstance(x, ast.Call))
        asking = (x for x in calls if re.search(r"\b(evaluate|query)$", ast.unparse(x.func)))
        return self.locals if next(asking, None) else frozenset()

    def _walk(self, loop: ast.For) -> Walk:
        sequences: dict[str, ast.expr] = {}
        count = f".count{self.address[loop]}"

        def kept(expression: ast.expr) -> str:
            sequences[name := f".sequence{self.address[loop]}.{len(sequences)}"] = expression
            return name

        def taken_apart(node: ast.expr) -> Callable[[ast.expr], ast.expr]:
            is_plain = isinstance(node, ast.Call) and not node.keywords and node.args
            match node:
                case ast.Call(ast.Name(name), args) if is_plain and name in self._builtins:
                    if not any(isinstance(x, ast.Starred) for x in args) and (
                        name == "zip" or len(args) == 1
                    ):
                        parts, offset = [*map(taken_apart, args)], [load(count)] * (name == "enumerate")
                        return lambda skip: ast.Call(load(name), [*(x(skip) for x in parts), *offset], [])
            variable = kept(node)
            return lambda skip: ast.Call(skip, [load(variable), load(count)], [])

        return Walk(sequences, count, taken_apart(loop.iter))

    def within(self, statement: ast.stmt) -> list[ast.stmt]:
        """It, and all that it holds."""
        return self.statements[self.address[statement] : self.end[statement]]

    def around(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """From the innermost."""
        parent = self.place[statement][0]
        while parent is not None:
            yield parent
            parent = self.place[parent][0]

    def needed_after_an_exception(self, statement: ast.stmt) -> Names:
        live, found = self.variables, set[str]()
        for outer in self.around(statement):
            if isinstance(outer, ast.Try | ast.TryStar):
                found |= names_in([*outer.handlers, *outer.finalbody])
            if isinstance(outer, ast.With) or getattr(outer, "handlers", None):
                loops = (x for x in self.around(outer) if isinstance(x, Loop))
                found.update(live.after[outer], *(live.at_head[x] | live.after[x] for x in loops))
        return frozenset(found)

    def own_targets(self, statement: ast.stmt) -> Names:
        """What it assigns apart from its blocks."""
        if not blocks_of(statement):
            return assigned([statement])
        parts = (x for x in ast.iter_child_nodes(statement) if isinstance(x, ast.expr | ast.withitem))
        return assigned(parts)

    def blamed(self, line: int, among: Iterable[ast.stmt]) -> ast.stmt | None:
        """The innermost statement that has this line."""
        return next((x for x in reversed(list(among)) if x.lineno <= line <= (x.end_lineno or 0)), None)

    @functools.cached_property
    def left_to_python(self) -> frozenset[ast.stmt]:
        """Functions and classes cannot leave compiled code."""
        return frozenset(
            x
            for x in self.statements
            if isinstance(x, (*_DEFINITIONS, ast.Import, ast.ImportFrom))
            or (isinstance(x, ast.Assign) and isinstance(x.value, ast.Lambda | ast.GeneratorExp))
        )


def script_of(function: types.FunctionType) -> Script | None:
    """None if the function must run as it is."""
    code = function.__code__
    if code.co_flags & _SUSPENDING or not {"locals", "vars", "dir"}.isdisjoint(code.co_names):
        return None
    definition = definition_of(function)
    return Script(definition, function) if definition else None
