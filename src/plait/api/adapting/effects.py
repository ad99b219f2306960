"""Whether a call may change the framework's state. Python cannot do that while a compiled step waits."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from plait.api.adapting.lessons import Lessons
from plait.api.adapting.syntax import bound_in, in_scope
from plait.capture.core import direct, libraries, watching
from plait.capture.python.source import definition_of

_ONLY_READING = ("result", "numpy", "get_weights", "get_config")
_CHANGING = ("assign", "assign_add", "assign_sub", "update_state", "reset_state", "add_loss", "call", "next")
"""The methods that count as the framework's, if their object is unknown."""
Lookup = Callable[[ast.expr], Any]


def draws(callee: Any) -> bool:
    """Such a function of the framework's moves a generator's state on."""
    is_frameworks = isinstance(callee, types.FunctionType) and direct.claims(callee)
    return is_frameworks and "seed" in inspect.signature(callee).parameters


def _belongs_in_the_program(callee: Any) -> bool:
    """A layer may update variables or add a loss, and so may a method."""
    if isinstance(callee, types.MethodType):
        return (
            direct.claims(callee.__self__)
            and not isinstance(callee.__self__, list | dict | set)
            and callee.__name__ not in _ONLY_READING
        )
    return direct.claims(callee) and not isinstance(callee, types.FunctionType | type)


def _found(variables: Mapping[str, Any], node: ast.expr) -> Any:
    """None, unless it is a dotted name whose value is known."""
    if isinstance(node, ast.Attribute):
        with contextlib.suppress(Exception):  # the real call may never reach it
            return getattr(_found(variables, node.value), node.attr)
    return variables.get(node.id) if isinstance(node, ast.Name) else None


def looking_in(function: types.FunctionType, own: Mapping[str, Any]) -> Lookup:
    variables = vars(builtins) | function.__globals__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            variables[name] = cell.cell_contents
    variables.update(own)
    return lambda node: _found(variables, node)


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    return (x for x in ast.walk(node) if isinstance(x, ast.Call))


def _is_users(callee: Any) -> bool:
    return isinstance(callee, types.FunctionType) and not (
        direct.claims(callee) or watching.is_installed(libraries.package_of(callee))
    )


def _unwrapped(callee: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    """The plain function that is called, unless the framework's own object is."""
    if isinstance(callee, functools.partial):
        return _unwrapped(callee.func, [*callee.args, *args], callee.keywords | kwargs)
    if _belongs_in_the_program(callee):
        return callee, args, kwargs
    if isinstance(callee, types.MethodType):
        return callee.__func__, [callee.__self__, *args], kwargs
    if isinstance(method := inspect.getattr_static(type(callee), "__call__", None), types.FunctionType):
        return method, [callee, *args], kwargs
    return callee, args, kwargs


def _definitions(function: types.FunctionType, lessons: Lessons) -> Sequence[ast.AST]:
    """Rewritten code has no source but what was noted for its line."""
    found = lessons.definitions.get((function.__code__.co_filename, function.__code__.co_firstlineno))
    return found or [*filter(None, [definition_of(function)])]


def note_definitions(file: str, outer: ast.AST, lessons: Lessons) -> None:
    for node in (x for x in ast.walk(outer) if isinstance(x, ast.FunctionDef | ast.Lambda)):
        for line in {x.lineno for x in (node, *getattr(node, "decorator_list", ()))}:
            if node not in (known := lessons.definitions.setdefault((file, line), [])):
                known.append(node)


def may_change_state(call: ast.Call, find: Lookup, lessons: Lessons, callers: Sequence[Any] = ()) -> bool:
    """It follows the user's functions as far as their names lead. An unknown callee may be a layer."""
    if (callee := find(call.func)) is None:
        return not isinstance(call.func, ast.Attribute) or call.func.attr in _CHANGING
    keywords = {x.arg: find(x.value) for x in call.keywords if x.arg}
    callee, args, kwargs = _unwrapped(callee, [*map(find, call.args)], keywords)
    if draws(callee) or _belongs_in_the_program(callee):
        return True
    if not _is_users(callee) or callee in callers:
        return False
    if any(callable(x) and _belongs_in_the_program(x) for x in (*args, *kwargs.values())):
        return True  # it may then do all that a method could
    for node in _definitions(callee, lessons):
        inner = looking_in(callee, _variables(node) | _parameters(callee, args, kwargs))
        if any(may_change_state(x, inner, lessons, (*callers, callee)) for x in calls_in(node)):
            return True
    return False


def _variables(function: ast.AST) -> dict[str, Any]:
    """They are unknown. Its inner functions are walked with it, and what it imports is taken for harmless."""
    parts = [*ast.iter_child_nodes(function)]
    harmless = bound_in(x for x in in_scope(parts) if isinstance(x, ast.FunctionDef | ast.alias))
    return {name: print if name in harmless else None for name in bound_in(parts)}


def _parameters(function: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind_partial(*args, **kwargs)
    except TypeError:
        return {}
    bound.apply_defaults()
    return bound.arguments
