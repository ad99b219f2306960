"""Whether a call may change the framework's state. Python cannot do that while a compiled step waits."""

from __future__ import annotations

import ast
import contextlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from plait.api.adapting.lessons import Lessons
from plait.api.adapting.syntax import bound_in
from plait.capture.core import direct, libraries, watching
from plait.capture.python.source import definition_of

_ONLY_READING = ("result", "numpy", "get_weights", "get_config")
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
    variables = dict(function.__globals__)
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


def may_change_state(call: ast.Call, find: Lookup, lessons: Lessons, callers: Sequence[Any] = ()) -> bool:
    """It follows the user's functions as far as their names lead."""
    callee, args = find(call.func), [*map(find, call.args)]
    kwargs = {x.arg: find(x.value) for x in call.keywords if x.arg}
    if draws(callee) or _belongs_in_the_program(callee):
        return True
    if not isinstance(callee, types.FunctionType | types.MethodType) and callable(callee):
        callee = callee.__call__
    if isinstance(callee, types.MethodType):
        callee, args = callee.__func__, [callee.__self__, *args]
    if not _is_users(callee) or callee in callers:
        return False
    if any(callable(x) and _belongs_in_the_program(x) for x in (*args, *kwargs.values())):
        return True  # it may then do all that a method could
    if (node := lessons.definitions.get(callee) or definition_of(callee)) is None:
        return False
    own = dict.fromkeys(bound_in(ast.iter_child_nodes(node)))
    with contextlib.suppress(TypeError):
        bound = inspect.signature(callee, follow_wrapped=False).bind_partial(*args, **kwargs)
        bound.apply_defaults()
        own |= bound.arguments
    inner = looking_in(callee, own)
    return any(may_change_state(x, inner, lessons, (*callers, callee)) for x in calls_in(node))
