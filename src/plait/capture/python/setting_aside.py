"""Rewrites a function so that Python runs the statements on some lines, or only their headers.

Before                                 After
    for i in tqdm(r): B                    aside: it = iter(tqdm(r));  for i in r: (aside: next(it) is i);  B
    with timer(): B                        aside: enter;  try: B  finally: (aside: exit)
    if stop.is_set(): B                    t = False;  aside: t = bool(stop.is_set());  if t: B
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Mapping
from typing import Any

from plait.capture.core.errors import CompileError
from plait.capture.core.trace import current
from plait.capture.python.source import Definition
from plait.ir.graph import Location

_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Assert, ast.Import, ast.ImportFrom)
_VARIABLES = ("_it", "_item", "_test", "_stack")
_PASSING_ON = ("enumerate", "zip", "reversed")
_COUNTING = ("len", "int", "round", "min", "max", "abs", "ceil", "floor", "sqrt", "log2", "size")
_WITH_A_BODY = re.compile(r"(for|with)\b[^#]*:\s*[^\s#]")


def parts_of(place: Location) -> list[tuple[str, int]]:
    """What Python may be given of a line, in turn. A body beside its header has the negated number."""
    return [(place.file, place.line), *[(place.file, -place.line)] * bool(_WITH_A_BODY.match(place.text))]


class Aside(ast.stmt):
    _fields = ("statements",)
    statements: list[ast.stmt]
    origin: CompileError


class Guess(ast.expr):
    """What a loop that Python has been given probably runs over."""

    _fields = ("items",)
    items: ast.expr
    origin: CompileError


class Managed(ast.Try):
    """`on_failure` takes the place of its `finally` when an exception passes."""

    on_failure: list[ast.stmt]


def _code(template: str, model: ast.stmt, **parts: Any) -> Any:
    """Statements at the model's line. A leading underscore becomes a dot, which no name of the user's has."""

    class Filling(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            if node.id.startswith("_"):
                node.id = f".{node.id[1:]}" + f"{model.lineno}" * (node.id in _VARIABLES)
            return parts.get(node.id, node)

    module = ast.parse(template)
    for node in ast.walk(module):
        ast.copy_location(node, model)
    return Filling().visit(module).body


def _only_counts(bound: ast.expr) -> bool:
    """Python and compiled code each evaluate a bound, so it must have no effect."""
    called = [x.func for x in ast.walk(bound) if isinstance(x, ast.Call)]
    is_assigning = any(isinstance(x, ast.NamedExpr) for x in ast.walk(bound))
    return not is_assigning and all(getattr(x, "id", getattr(x, "attr", "")) in _COUNTING for x in called)


class _Rewriter:
    def __init__(self, definition: ast.FunctionDef, lines: Mapping[int, CompileError]) -> None:
        self.definition, self.lines = definition, lines
        compounds = (x for x in ast.walk(definition) if isinstance(x, ast.For | ast.With))
        self.inline = {y for x in compounds for y in x.body if y.lineno == x.lineno}

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [new for old in block for new in self.statement(old)]

    def statement(self, old: Any) -> list[ast.stmt]:
        if isinstance(old, ast.FunctionDef | ast.ClassDef):
            return [old]
        node, last = copy.copy(old), old.body[0].lineno - 1 if hasattr(old, "body") else old.end_lineno
        for name in (x for x in ("body", "orelse", "finalbody", "handlers", "cases") if hasattr(old, x)):
            setattr(node, name, self.block(getattr(old, name)))
        lines = range(old.lineno, max(last, old.lineno) + 1) if isinstance(old, ast.stmt) else ()
        numbers = (-x if old in self.inline and x == old.lineno else x for x in lines)
        origin = next((self.lines[x] for x in numbers if x in self.lines), None)
        if origin is None:
            return [node]

        def aside(statements: list[ast.stmt]) -> Aside:
            made = Aside()
            made.statements, made.origin = statements, origin
            return ast.copy_location(made, old)

        if isinstance(node, _SIMPLE) and not any(
            isinstance(x, ast.Yield | ast.YieldFrom) for x in ast.walk(node)
        ):
            return [aside([old])]
        if isinstance(node, ast.If | ast.While):
            testing = [*_code("_test = False", old), aside(_code("_test = _bool(T)", old, T=node.test))]
            if isinstance(node, ast.If):
                node.test = _code("_test", old)[0].value
                return [*testing, node]
            (loop,) = _code("while True:\n if not _test: break", old)
            loop.body = [*testing, *loop.body, *node.body]
            return [node if node.orelse else loop]
        if isinstance(node, ast.For) and (items := self.passed_on(node.iter)):
            (loop,) = _code("for _item in I: T = _item", old, I=items, T=node.target)
            loop.body = [aside(_code("_require_item(_it, _item)", old)), *loop.body, *node.body]
            loop.iter = ast.copy_location(guess := Guess(), old)
            guess.items, guess.origin = items, origin
            loop.orelse = [aside(_code("_require_item(_it)", old)), *node.orelse]
            return [aside(_code("_it = _iter(I)", old, I=node.iter)), loop]
        if isinstance(node, ast.With):
            entering = _code("_stack = _ExitStack()", old)
            for item in node.items:
                template = "V = " * bool(item.optional_vars) + "_stack.enter_context(M)"
                entering += _code(template, old, M=item.context_expr, V=item.optional_vars)
            managed = Managed(node.body, [], [], [aside(_code("_stack.close()", old))])
            managed.on_failure = [aside(_code("_abandon(_stack)", old))]
            return [aside(entering), ast.copy_location(managed, old)]
        return [node]

    def passed_on(self, iterable: ast.expr) -> ast.expr | None:
        """What a progress bar or the like would give, if evaluating that has no effect."""
        match iterable:
            case ast.Call(ast.Name("trange") | ast.Attribute(attr="trange"), args):
                plain = ast.Call(ast.copy_location(ast.Name("range", ast.Load()), iterable), args, [])
                return self.passed_on(ast.copy_location(plain, iterable))
            case ast.Call(ast.Name("range")):
                return iterable if all(_only_counts(x) for x in iterable.args) else None
            case ast.Call(ast.Name(name), args, []) if name in _PASSING_ON:
                inner = copy.copy(iterable)
                inner.args = [y for x in args if (y := self.passed_on(x))]
                return inner if len(inner.args) == len(args) else None
            case ast.Call(ast.Attribute(ast.Name(), "items" | "keys" | "values"), [], []):
                return iterable
            case ast.Call(_, [first, *_]):
                return self.passed_on(first)
            case ast.Name(name) if (made := self.made_aside(name)) is not None:
                return self.passed_on(made)
        return None if any(isinstance(x, ast.Call | ast.NamedExpr) for x in ast.walk(iterable)) else iterable

    def made_aside(self, name: str) -> ast.expr | None:
        for node in ast.walk(self.definition):
            match node:
                case ast.Assign([ast.Name(target)], value) | ast.withitem(value, ast.Name(target)):
                    reads = {x.id for x in ast.walk(value) if isinstance(x, ast.Name)}
                    if target == name and value.lineno in self.lines and name not in reads:
                        return value
        return None


class _Rewritten(dict[Definition, Definition]):
    pass


def with_asides(definition: Definition, file: str) -> Definition:
    trace = current()
    lines = {line: error for (home, line), error in trace.asides.items() if home == file}
    if not lines or isinstance(definition, ast.Lambda):
        return definition
    if definition not in (known := trace.part(_Rewritten)):
        known[definition] = rewritten = copy.copy(definition)
        rewritten.body = _Rewriter(definition, lines).block(definition.body)
    return known[definition]
