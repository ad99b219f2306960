"""Finds which statements Python would run, without running any. What they assign is taken to be unknown."""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Callable
from typing import Any

from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Foreign
from plait.capture.program import Captured
from plait.capture.python.outlines import Outline
from plait.dispatch.frames.script import Loop, Script, assignment, blocks_of, placed, script_of

_UNKNOWN = "this uses a value that only Python can give"


def _without(script: Script, block: list[ast.stmt], omitted: set[ast.stmt]) -> list[ast.stmt]:
    """Of a statement with blocks, those stay that do not end the function, to run once."""
    done: list[ast.stmt] = []
    for statement in block:
        blocks = {id(x): _without(script, x, omitted) for x in blocks_of(statement)}
        if statement not in omitted:
            done.append(copy.deepcopy(statement, blocks) if blocks else statement)
            continue
        unknown: Any = Foreign("None", _UNKNOWN, "")
        new: list[ast.stmt] = [
            assignment(x, ast.Constant(unknown)) for x in sorted(script.own_targets(statement))
        ]
        inner = [y for x in blocks.values() if not isinstance(x[-1], ast.Return | ast.Raise) for y in x]
        once = ast.For(ast.Name(".once", ast.Store()), ast.Constant((0,)), [*inner, ast.Pass()], [])  # type: ignore[arg-type]
        done += placed([ast.Pass(), *new, *([once] if isinstance(statement, Loop) else inner)], statement)
    return done


def survey(
    function: Any, error: CompileError, capture: Callable[[Any], Captured]
) -> tuple[Captured | None, list[CompileError]]:
    """The program of the statements that need no result of Python's, and the refusals of the others."""
    script = script_of(function) if type(function) is types.FunctionType else None
    omitted, refusals = set[ast.stmt](), list[CompileError]()
    while script:
        refusals += [error] * (error.cause != _UNKNOWN)
        left = (x for x in script.statements if x not in omitted)
        if (culprit := script.blamed(error.location.chain()[0].line, left)) is None:
            return None, refusals
        omitted.add(culprit)
        node = script.definition([*script.declarations, *_without(script, script.body, omitted)])
        code = script.code.replace(co_consts=(*script.code.co_consts, Outline(node)))
        rest = types.FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        rest.__kwdefaults__ = function.__kwdefaults__
        if (captured := capture(rest)).error is None:
            return captured, refusals
        error = captured.error
    return None, [error]
