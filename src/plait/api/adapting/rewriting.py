"""Rewrites a function of the user's, so that what Python would do with a tracer's value goes through Plait.

    if loss > limit:                    def then(): nonlocal loss; loss = limit
        loss = limit                    branch(loss > limit, then, otherwise)
    scale = 1 / float(total)            scale = 1 / routed(float)(total)
    self.seen.append(float(loss))       defer(lambda self, loss: self.seen.append(float(loss)), self, loss)

The new code does what the old did wherever it meets no tracer, as in another thread.
"""

from __future__ import annotations

import ast
import copy
import functools
import types
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from plait.api.adapting import branches, effects, routing, stand_ins, syntax
from plait.api.adapting.deferring import Deferred, Finder, Write
from plait.api.adapting.lessons import Lessons
from plait.api.adapting.syntax import in_scope, load, thunk
from plait.capture.python.source import definition_of

_COLLECTING = ("append", "appendleft", "extend", "add", "update", "put", "write")
_BOUND_TO_A_FRAME = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)
_IMMOVABLE = ast.Break | ast.Continue | ast.Global | ast.Nonlocal
"""What would mean something else in an inner function."""
_READING_THE_FRAME = ("locals", "vars", "eval", "exec")


@dataclass(frozen=True)
class _Scope:
    receiver: str | None = None
    """The first parameter, which `super()` would use."""
    parameters: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    """With the parameters, and with those of the rewritten functions around this one."""
    globals: set[str] = field(default_factory=set)
    outer: set[str] = field(default_factory=set)
    """What is declared `global` or `nonlocal`, and so outlives the call."""
    is_tail: bool = False
    """Whether the function returns after these statements."""


def _has(nodes: Sequence[ast.AST], kinds: Any) -> bool:
    return any(isinstance(x, kinds) for x in in_scope(nodes))


def _is_rewritable(node: ast.AST) -> bool:
    for x in ast.walk(node):
        name = getattr(x, "attr", None) or getattr(x, "id", "")
        is_mangled = name.startswith("__") and not name.endswith("__")
        if is_mangled or isinstance(x, _BOUND_TO_A_FRAME) or getattr(x, "id", "") in _READING_THE_FRAME:
            return False
        if isinstance(x, ast.MatchClass) or (isinstance(x, ast.MatchSingleton) and x.value is not None):
            return False  # a tracer would fail such a pattern without a word
    return True


def _attributes_of(node: ast.expr) -> tuple[ast.expr, ast.Name | None]:
    """Of `self.stats["loss"].items`, the leading part `self.stats`, and `self`."""
    chain = [node]
    while isinstance(chain[-1], ast.Attribute | ast.Subscript):
        chain.append(chain[-1].value)
    root = chain[-1] if isinstance(chain[-1], ast.Name) else None
    while len(chain) > 1 and isinstance(chain[-2], ast.Attribute):
        chain.pop()
    return chain[-1], root


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: types.FunctionType, lessons: Lessons) -> None:
        self.twins, self.lessons, self.scope = syntax.Twins(function), lessons, _Scope()

    def _site(self, node: ast.stmt | ast.expr) -> Any:
        return self.twins.original.__code__.co_filename, node.lineno, node.col_offset

    def _write(self, target: ast.expr, site: Any = None) -> Write | None:
        """None unless it changes something that outlives the call."""
        if isinstance(target, ast.Name) and site is None:
            if target.id not in self.scope.outer:
                return None
            cell = None if target.id in self.scope.globals else self.twins.cells[target.id]
            return Write(lambda _: cell, None) if cell else Write(None, target.id)
        holder, root = _attributes_of(target)
        if root is None or (
            root.id in self.scope.variables and (holder is root or root.id not in self.scope.parameters)
        ):
            return None
        name = None
        if holder is target and site is None and isinstance(target, ast.Attribute):
            holder, name = target.value, target.attr
        return Write(self._finder(holder), name, site)

    def _finder(self, attributes: ast.expr) -> Finder:
        names = sorted(syntax.read_in(attributes) & self.scope.variables)
        found = self.twins.function(names, [ast.Return(attributes)])
        return lambda given: found(*(given[name] for name in names))

    def _writes(self, node: ast.stmt) -> list[Write] | None:
        """None unless all that the statement does is to print, and to change Python's own state."""
        if "super" in syntax.read_in(node):
            return None
        found: list[Write | None] = [None]
        match node:
            case ast.If(body=body, orelse=orelse) if self._site(node) not in self.lessons.sites:
                parts = [self._writes(x) for x in (*body, *orelse)]
                return None if None in parts else [write for part in parts for write in part or ()]
            case ast.Expr(ast.Call(ast.Name("print"))):
                return []
            case ast.Expr(ast.Call(ast.Attribute(holder, method))) if method in _COLLECTING:
                if self._site(node) not in self.lessons.sites:
                    found = [self._write(holder, self._site(node))]
            case ast.Assign(targets):
                found = [self._write(target) for target in targets]
            case ast.AugAssign(target):
                found = [self._write(target)]
        return None if None in found else [write for write in found if write]

    def _ways_out(self, node: ast.stmt) -> dict[ast.Call, Any]:
        """An `if` can be a native one around its statements. A draw can go ahead of its statement."""
        if isinstance(node, ast.If):
            return dict.fromkeys(effects.calls_in(node), self._site(node))
        calls = (x for x in syntax.always_evaluated(node) if isinstance(x, ast.Call))
        return {x: (*self._site(x), x.end_lineno, x.end_col_offset) for x in calls}

    def _deferral(
        self, node: ast.stmt, writes: Sequence[Write] = (), ends_path: bool = False
    ) -> list[ast.stmt]:
        node, ahead = copy.deepcopy(node), dict[str, ast.expr]()
        for part, site in self._ways_out(node).items():
            if site in self.lessons.sites:
                ahead[name := f".draw{len(ahead)}"] = self.visit(copy.deepcopy(part))
                node = syntax.replaced(node, part, load(name))
        names = sorted(syntax.read_in(node) & (self.scope.variables | ahead.keys()))
        declared = syntax.declarations(self.scope.outer - self.scope.globals, self.scope.globals)
        statement = self.twins.function(names, [*declared, node])
        deferred = Deferred(statement, names, writes, node, self.lessons, self._ways_out(node))
        call = self.twins.call(deferred.raising if ends_path else deferred, *map(load, names))
        draws = (ast.Assign([ast.Name(name, ast.Store())], x) for name, x in ahead.items())
        return [ast.copy_location(x, node) for x in (*draws, ast.Expr(call))]

    def _branches(self, node: ast.If) -> bool:
        return any(isinstance(x, ast.If) and self._site(x) in self.lessons.sites for x in in_scope([node]))

    def _block(self, statements: Sequence[ast.stmt], is_tail: bool = False) -> list[ast.stmt]:
        made, outer = list[ast.stmt](), self.scope
        for k, node in enumerate(statements, 1):
            if isinstance(node, ast.Assert) and __debug__:
                error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
                failing = ast.copy_location(ast.Raise(ast.copy_location(error, node)), node)
                node = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [failing], []), node)
            takes_rest = (
                is_tail and isinstance(node, ast.If) and _has([node], ast.Return) and self._branches(node)
            )
            if takes_rest and isinstance(node, ast.If):  # so that each path ends the function
                for path in (node.body, node.orelse):
                    if not (path and isinstance(path[-1], ast.Return | ast.Raise)):
                        path += copy.deepcopy(statements[k:])
            self.scope = replace(outer, is_tail=takes_rest)
            writes = self._writes(node)
            new = self.visit(node) if writes is None else self._deferral(node, writes)
            made += new if isinstance(new, list) else [new]
            if takes_rest:
                break
        self.scope = outer
        return made

    def _test(self, node: ast.expr) -> ast.expr:
        """Only its truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._chained(node, [*map(self._test, node.values)])
        return self.twins.call(branches.truth, self.visit(node))

    def _chained(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        join = functools.partial(branches.short_circuit, self.lessons, isinstance(node.op, ast.And))
        return functools.reduce(lambda first, second: self.twins.call(join, first, thunk(second)), values)

    def visit_If(self, node: ast.If) -> Any:
        site, scope, paths = self._site(node), self.scope, (node.body, node.orelse)
        returns, assigned = _has([node], ast.Return), syntax.bound_in([*node.body, *node.orelse])
        is_stuck = _has([node], _IMMOVABLE)
        test, blocks = self._test(node.test), [self._block(path, scope.is_tail) for path in paths]
        if site not in self.lessons.sites:
            test = self.twins.call(functools.partial(branches.known, self.lessons, site), test)
        if site not in self.lessons.sites or is_stuck or (returns and not scope.is_tail):
            return ast.copy_location(ast.If(test, *blocks), node)
        names = sorted(assigned - scope.outer)
        declared = syntax.declarations(assigned - scope.globals, scope.globals)
        defined = [syntax.definition(f".path{k}", (), [*declared, *x]) for k, x in enumerate(blocks)]
        branch = functools.partial(branches.statement, self.lessons, names, returns)
        call = self.twins.call(branch, test, *(load(x.name) for x in defined))
        return [ast.copy_location(x, node) for x in (*defined, (ast.Return if returns else ast.Expr)(call))]

    def visit_For(self, node: ast.For | ast.With) -> Any:
        blocks = {name: getattr(node, name) for name in ("body", "orelse") if hasattr(node, name)}
        vars(node).update({name: [] for name in blocks})
        self.generic_visit(node)
        vars(node).update({name: self._block(block) for name, block in blocks.items()})
        return node

    def _enclosed(self, kind: str, body: list[ast.stmt]) -> list[ast.stmt]:
        node = ast.With([ast.withitem(self.twins.call(self.lessons.enclosing, ast.Constant(kind)))], body)
        return [ast.copy_location(node, body[0])]

    def visit_With(self, node: ast.With) -> Any:
        node.body = self._enclosed("with", self.visit_For(node).body)
        return node

    def visit_While(self, node: ast.While) -> Any:
        site, scope, assigned = self._site(node), self.scope, syntax.bound_in(node.body)
        is_stuck = _has([node], _IMMOVABLE | ast.Return)
        test, body, after = self._test(node.test), self._block(node.body), self._block(node.orelse)
        if site not in self.lessons.sites:
            test = self.twins.call(functools.partial(branches.known, self.lessons, site), test)
        if site not in self.lessons.sites or is_stuck:
            return ast.copy_location(ast.While(test, body, after), node)
        declared = syntax.declarations(assigned - scope.globals, scope.globals)
        loop = functools.partial(branches.loop, self.lessons, sorted(assigned - scope.outer))
        call = ast.Expr(self.twins.call(loop, thunk(test), load(".body")))
        made = syntax.definition(".body", (), [*declared, *body]), call
        return [*(ast.copy_location(x, node) for x in made), *after]

    def visit_Try(self, node: ast.Try | ast.TryStar) -> Any:
        """Not rewritten: no handler could catch what is raised at run time."""
        node.body = self._enclosed("try", node.body)
        return node

    def visit_Match(self, node: ast.AST) -> Any:
        return node

    visit_TryStar = visit_Try
    visit_ClassDef = visit_AsyncFunctionDef = visit_Match

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """A variable that is `nonlocal` cannot be annotated."""
        plain = ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [*self._deferral(node, ends_path=True), node] if node.exc else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not isinstance(node.value, ast.Call) or "super" in syntax.read_in(node):
            return self.generic_visit(node)
        if not _is_dotted(callee := node.value.func):
            return self.generic_visit(node)
        test, deferral = self.twins.call(routing.only_reports, copy.deepcopy(callee)), self._deferral(node)
        self.generic_visit(node)
        return ast.copy_location(ast.If(test, deferral, [node]), node)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "super"):
            node.func = self.twins.call(functools.partial(routing.routed, self.lessons), node.func)
        elif not node.args and self.scope.receiver:  # it may end up in an inner function
            node.args = [load("__class__"), load(self.scope.receiver)]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self.twins.call(routing.indexable, node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        fields = [x for x in node.values if isinstance(x, ast.FormattedValue)]
        if any(x.format_spec and _has([x.format_spec], ast.FormattedValue) for x in fields):
            return node
        names, values = [f".{k}" for k in range(len(fields))], [self.visit(x.value) for x in fields]
        for name, x in zip(names, fields):
            x.value = load(name)
        template = self.twins.function(names, [ast.Return(node)])
        return ast.copy_location(self.twins.call(functools.partial(stand_ins.text, template), *values), node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        match node:
            case ast.BinOp(ast.Constant(str(template)), ast.Mod(), fields):
                call = self.twins.call(functools.partial(stand_ins.text, template.__mod__), fields)
                return ast.copy_location(call, node)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        options = (thunk(self.visit(x)) for x in (node.body, node.orelse))
        call = self.twins.call(
            functools.partial(branches.choice, self.lessons), self._test(node.test), *options
        )
        return ast.copy_location(call, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return ast.copy_location(self._chained(node, [*map(self.visit, node.values)]), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.copy_location(self.twins.call(branches.negation, self._test(node.operand)), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [right]):
                is_same = functools.partial(branches.is_same, self.lessons)
                same = self.twins.call(is_same, self.visit(left), self.visit(right))
                found = (
                    same
                    if isinstance(test, ast.Is)
                    else self.twins.call(branches.negation, self.twins.call(branches.truth, same))
                )
                return ast.copy_location(found, node)
        if len(node.ops) == 1 or not all(isinstance(x, ast.Name) for x in node.comparators[:-1]):
            return self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators)
        links: list[ast.expr] = [ast.Compare(left, [op], [right]) for left, op, right in pairs]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), links), node))

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        node.body = self.visit(node.body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, parameters = self.scope, syntax.bound_in([node.args])
        globals, nonlocals = (
            {name for x in in_scope(node.body) if isinstance(x, kind) for name in x.names}
            for kind in (ast.Global, ast.Nonlocal)
        )
        own = parameters | syntax.bound_in(node.body) - globals - nonlocals
        receiver = next((x.arg for x in (*node.args.posonlyargs, *node.args.args)), None)
        self.scope = _Scope(
            receiver,
            outer.parameters - own | parameters,
            outer.variables - globals | own,
            globals,
            globals | nonlocals - outer.variables,
        )
        # This is never run. It keeps them this function's, though only a branch may assign them.
        claims: list[ast.stmt] = [ast.Delete([ast.Name(name, ast.Del())]) for name in sorted(own)]
        node.body = [*self._block(node.body, is_tail=True), ast.Return(), *claims]
        self.scope = outer
        return node


def rewritten(function: types.FunctionType, lessons: Lessons) -> types.CodeType | None:
    """Code that can take the place of the function's own."""
    source = definition_of(function)
    if source is None or not _is_rewritable(source):
        return None
    effects.note_definitions(function.__code__.co_filename, source, lessons)
    found = copy.deepcopy(source)
    body = found.body if isinstance(found, ast.FunctionDef) else [ast.Return(found.body)]
    node = ast.copy_location(syntax.definition(".function", (), body), found)
    node.args = found.args
    for parameter in (x for x in ast.walk(node.args) if isinstance(x, ast.arg)):
        parameter.annotation = None
    lessons.has_handlers |= any(isinstance(x, ast.ExceptHandler) for x in ast.walk(node))
    rewriter = _Rewriter(function, lessons)
    rewriter.visit(node)
    node.body[:0] = syntax.declarations(rewriter.twins.cells)  # it must have the same closure
    return rewriter.twins.code(node)
