"""Finds the AST of a function, and makes sure that it is the code that would really run."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
# How names are loaded and calls are set up depends on what else was compiled with the function.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL", "RESUME", "CACHE")


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)


@functools.lru_cache(maxsize=32)
def _parse(text: str, file: str) -> tuple[dict[int, list[Definition]], list[types.CodeType]]:
    """The definitions by their first line, and what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, file)
            compiled = compile(tree, file, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}, []
    definitions: dict[int, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(
                [node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]
            )
            definitions.setdefault(first, []).append(node)
    return definitions, list(_nested(compiled))


def _fingerprint(code: types.CodeType) -> list[Any]:
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            steps.append(_fingerprint(step.argval))
        elif step.opname not in _INCIDENTAL:
            is_jump = step.opcode in dis.hasjrel or step.opcode in dis.hasjabs
            steps.append(
                (
                    step.opname.replace("METHOD", "ATTR"),
                    None if is_jump else repr(step.argval),
                    step.positions,
                )
            )
    return steps


def _is_instrumented(code: types.CodeType) -> bool:
    """Import hooks that rewrite the AST hide their additions behind names that source cannot spell."""
    names = (name for part in (code, *_nested(code)) for name in (*part.co_names, *part.co_varnames))
    return any(not name.isidentifier() and not name.startswith(".") for name in names)


def _covers(node: Definition, code: types.CodeType) -> bool:
    """For telling apart the lambdas of one line."""
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (c or d)]
    return code.co_name == "<lambda>" and all(start <= first and last <= end for first, last in spans)


def _find(code: types.CodeType, lines: list[str]) -> Definition | None:
    definitions, compiled = _parse("".join(lines), code.co_filename)
    nodes = [node for node in definitions.get(code.co_firstlineno, ()) if _covers(node, code)]
    rivals = [
        other
        for other in compiled
        if (other.co_firstlineno, other.co_name) == (code.co_firstlineno, code.co_name)
    ]
    if not nodes or not rivals:
        return None
    if code in rivals or _is_instrumented(code) or _fingerprint(code) in map(_fingerprint, rivals):
        return nodes[-1]  # the innermost
    return None


@functools.lru_cache(maxsize=1024)
def _definition(code: types.CodeType, file: str) -> Definition | None:
    found = _find(code, linecache.getlines(file))
    if found is None:  # the file may have been edited and reloaded since it was cached
        linecache.checkcache(file)
        found = _find(code, linecache.getlines(file))
    return found


def definition_of(function: types.FunctionType) -> Definition | None:
    """None if there is no source, or if the file no longer says what the function does."""
    linecache.lazycache(function.__code__.co_filename, function.__globals__)
    return _definition(function.__code__, function.__code__.co_filename)
