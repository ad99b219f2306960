"""Finds the AST of a function, and makes sure that it is the code that would really run."""

from __future__ import annotations

import ast
import bisect
import dis
import functools
import inspect
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
# How names are loaded and calls are set up depends on what else was compiled with the function.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL", "RESUME", "CACHE", "NOT_TAKEN")
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_TAG = "lambda number "


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)


def _compile(tree: ast.Module, file: str) -> list[types.CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return list(_nested(compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _tree(text: str, file: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, file)


@functools.lru_cache(maxsize=32)
def _parse(text: str, file: str) -> tuple[dict[int, list[Definition]], list[types.CodeType]]:
    """The definitions by their first line, and what they compile to."""
    try:
        tree = _tree(text, file)
        compiled = _compile(tree, file)
    except (SyntaxError, ValueError):
        return {}, []
    definitions: dict[int, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(
                [node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]
            )
            definitions.setdefault(first, []).append(node)
    return definitions, compiled


@functools.lru_cache(maxsize=8)
def _lambdas(text: str, file: str) -> dict[tuple[int, int], types.CodeType]:
    """What each lambda compiles to, by its line and column.

    A code object does not say which lambda of its line it is: its columns may be missing or wrong. So
    each is compiled with one more parameter, whose name tells.
    """
    tree, places = _tree(text, file), dict[str, tuple[int, int]]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            tag = f"{_TAG}{len(places)}"
            places[tag] = node.lineno, node.col_offset
            node.args.kwonlyargs.append(ast.copy_location(ast.arg(tag), node))
            node.args.kw_defaults.append(None)
    return {
        places[name]: code for code in _compile(tree, file) for name in code.co_varnames if name in places
    }


def _fingerprint(code: types.CodeType, has_positions: bool = True) -> list[Any]:
    """Equal for code that does the same."""
    parameters = code.co_varnames[
        : code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()
    ]
    named = [name for name in parameters if not name.startswith(_TAG)]
    found: list[Any] = [named, code.co_argcount, code.co_posonlyargcount, code.co_flags & _STARS]
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]
    for step in steps:
        operand = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(operand, types.CodeType):
            operand = _fingerprint(operand, has_positions)
        elif step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            operand = bisect.bisect_left(offsets, operand)
        found.append((step.opname.replace("METHOD", "ATTR"), repr(operand), has_positions and step.positions))
    return found


def _is_instrumented(code: types.CodeType) -> bool:
    """Import hooks that rewrite the AST hide their additions behind names that source cannot spell."""
    names = (name for part in (code, *_nested(code)) for name in (*part.co_names, *part.co_varnames))
    return any(not name.isidentifier() and not name.startswith(".") for name in names)


def _find(code: types.CodeType, lines: list[str]) -> Definition | None:
    text, file = "".join(lines), code.co_filename
    definitions, compiled = _parse(text, file)
    nodes = [
        x for x in definitions.get(code.co_firstlineno, ()) if getattr(x, "name", "<lambda>") == code.co_name
    ]
    if len(nodes) > 1:
        own, twins = _fingerprint(code, has_positions=False), _lambdas(text, file)
        places = ((node, twins.get((node.lineno, node.col_offset))) for node in nodes)
        return next(
            (node for node, twin in places if twin and _fingerprint(twin, has_positions=False) == own), None
        )
    rivals = [
        other
        for other in compiled
        if (other.co_firstlineno, other.co_name) == (code.co_firstlineno, code.co_name)
    ]
    if not nodes or not rivals:
        return None
    if code in rivals or _is_instrumented(code) or _fingerprint(code) in map(_fingerprint, rivals):
        return nodes[0]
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
    file = function.__code__.co_filename
    is_frozen = file.startswith("<frozen ")
    return _definition(function.__code__, function.__globals__.get("__file__", file) if is_frozen else file)
