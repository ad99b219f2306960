"""Rewrites a function so that its frame can hand over to compiled code at any statement, and take over again.

`at` is an address. The frame skips the statements before it, and enters the branch or the loop that holds it.

    for i in steps:        if at <= 0 and opens[0]: at = frame.run(0)
        u = step(u)        if at < 3:
        plot(u)                for at, item in (counted(0, steps) if at <= 0 else frame.laps(0, at)):
                                   if at <= 0: i = item
                                   if at <= 1 and opens[1]: at = frame.run(1)
                                   if at < 2: u = callee(step)(u)
                                   if at <= 2 and opens[2]: at = frame.run(2)
                                   if at < 3: callee(plot)(u)
"""

from __future__ import annotations

import ast
import copy
import itertools
import types
import warnings
from typing import Any

from plait.dispatch.frames.script import Loop, Script, assignment, blocks_of, load, placed

AT, ITEM, FRAME = ".at", ".item", ".frame"
OPENS, CALLEE, REST, ENTER, COUNTED = ".opens", ".callee", ".rest", ".enter", ".counted"
ONCE = ".lone"
"""In place of `CALLEE`, outside the function's loops."""
_SCOPE, _HIDING = ".scope", "_" * 9  # mangling ignores those underscores


def counted(address: int, iterable: Any) -> Any:
    return zip(itertools.repeat(address), iterable)


def _call(function: ast.expr, *args: ast.expr | int) -> ast.Call:
    return ast.Call(function, [ast.Constant(x) if isinstance(x, int) else x for x in args], [])


def _is_before(address: int) -> ast.expr:
    return ast.Compare(load(AT), [ast.Lt()], [ast.Constant(address)])


def _not(condition: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), condition)


def _deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class _Callees(ast.NodeTransformer):
    """Inner functions stay as they are, so that their source is still found."""

    def __init__(self, helper: str) -> None:
        self.helper = helper

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "super"):
            node.func = _call(load(self.helper), node.func)
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda


class _Writer:
    def __init__(self, script: Script) -> None:
        self.script = script

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        done = []
        for statement in block:
            address, end = self.script.address[statement], self.script.end[statement]
            is_open = ast.Subscript(load(OPENS), ast.Constant(address), ast.Load())
            handing = assignment(AT, _call(ast.Attribute(load(FRAME), "run", ast.Load()), address))
            asking = ast.If(ast.BoolOp(ast.And(), [_is_before(address + 1), is_open]), [handing], [])
            done += placed([asking, ast.If(_is_before(end), [self.statement(statement)], [])], statement)
        return done

    def statement(self, statement: ast.stmt) -> ast.stmt:
        address, blocks = self.script.address[statement], blocks_of(statement)
        own: Any = copy.deepcopy(statement, {id(x): [ast.Pass()] for x in blocks})
        repeats = any(isinstance(x, Loop) for x in (statement, *self.script.around(statement)))
        repeats |= any(isinstance(x, ast.comprehension) for x in ast.walk(own))
        own, is_fresh = _Callees(CALLEE if repeats else ONCE).visit(own), _is_before(address + 1)
        for inner, block in zip(blocks_of(own), blocks):
            inner[:] = self.block(block)
        laps = _call(ast.Attribute(load(FRAME), "laps", ast.Load()), address, load(AT))
        if isinstance(statement, ast.If):
            own.test = ast.IfExp(is_fresh, own.test, _is_before(self.script.end[statement.body[-1]]))
        elif isinstance(statement, ast.For):
            laps.args.append(_deferred(self.script.walks[statement].rest(load(REST))))
            own.body.insert(0, ast.If(is_fresh, [ast.Assign([own.target], load(ITEM))], []))
            own.target = ast.Tuple([ast.Name(x, ast.Store()) for x in (AT, ITEM)], ast.Store())
            own.iter = ast.IfExp(is_fresh, _call(load(COUNTED), address, own.iter), laps)
        elif isinstance(statement, ast.While) and statement.orelse:
            own.body.insert(0, assignment(AT, ast.Constant(address)))
        elif isinstance(statement, ast.While):
            ending = ast.If(ast.BoolOp(ast.And(), [is_fresh, _not(own.test)]), [ast.Break()], [])
            return ast.For(ast.Name(AT, ast.Store()), laps, [ending, *own.body], [])
        return own


def _renamed(code: types.CodeType, old: str, new: str) -> types.CodeType:
    def constant(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(old):  # a class's own `__qualname__`
            return new + value.removeprefix(old)
        return _renamed(value, old, new) if isinstance(value, types.CodeType) else value

    return code.replace(
        co_qualname=constant(code.co_qualname), co_consts=tuple(map(constant, code.co_consts))
    )


def compiled_like(script: Script, definition: ast.FunctionDef, free: list[str]) -> types.CodeType:
    """With these free variables, under the script's name, and with private names mangled as it has them."""
    scopes, inner = script.code.co_qualname.split("."), list[ast.stmt]([definition])
    classes = [scope for scope, name in itertools.pairwise(scopes) if "<locals>" not in (scope, name)]
    definition.name = ".function"
    if classes:
        (holder,) = ast.parse("class C: pass").body
        assert isinstance(holder, ast.ClassDef)
        holder.name, holder.body, inner = _HIDING + classes[-1], inner, [holder]
    outer = script.definition(inner, ast.arguments([], [ast.arg(x) for x in free], None, [], [], None, []))
    outer.name = _SCOPE
    with warnings.catch_warnings(action="ignore"):
        module = ast.Module(placed([outer], script.node), [])
        code = compile(module, script.code.co_filename, "exec", dont_inherit=True)
    while code.co_name != definition.name:
        (code,) = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return _renamed(code, code.co_qualname, script.code.co_qualname).replace(co_name=script.code.co_name)


def driver_of(script: Script) -> types.CodeType:
    """Its free variables are the function's own and the names above. It gives `ENTER` all its cells."""
    arguments = copy.deepcopy(script.node.args)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in (x for x in ast.walk(arguments) if isinstance(x, ast.arg)):
        argument.annotation = None
    cells = _deferred(ast.Tuple([*map(load, sorted(script.locals))], ast.Load()))
    unbound = (
        ast.AnnAssign(ast.Name(x, ast.Store()), ast.Constant(0), None, 1) for x in script.locals if "." in x
    )
    start = [assignment(FRAME, _call(load(ENTER), cells)), assignment(AT, ast.Constant(0))]
    body = [*script.declarations, *unbound, *start, *_Writer(script).block(script.body)]
    free = [*script.code.co_freevars, OPENS, CALLEE, ONCE, REST, ENTER, COUNTED]
    return compiled_like(script, script.definition(body, arguments), free)
