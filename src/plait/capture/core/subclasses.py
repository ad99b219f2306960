"""Which subclasses of ndarray compute as it does, and what their views and results inherit."""

from __future__ import annotations

import ast
import inspect
import textwrap
import types
from typing import Any

import numpy as np

from plait.capture.core.guards import Guards

_OF_A_MEMMAP = ("_mmap", "filename", "offset", "mode")
_HARMLESS = """
    module doc dict weakref annotations annotate annotate_func annotations_cache firstlineno static_attributes
    orig_bases parameters new init repr str reduce reduce_ex getstate setstate array_finalize array_priority
"""
_HARMLESS_NAMES = {f"__{name}__" for name in _HARMLESS.split()}


def _own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base not in np.memmap.__mro__]


def changes_behaviour(name: str) -> bool:
    """NumPy's functions call methods such as `sum`, so to replace any member may change a result."""
    return name not in _HARMLESS_NAMES and (name.startswith("__") or hasattr(np.ndarray, name))


def _copied_by(finalize: Any) -> list[str] | None:
    """The attributes that an `__array_finalize__` hands on. None if it does anything else."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(finalize))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list:
        return None
    parameters = [x.arg for x in (*definition.args.posonlyargs, *definition.args.args)]
    if len(parameters) != 2:
        return None
    (new, old), names, statements = parameters, [], list(definition.body)
    for statement in statements:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.If(test, [ast.Return(None)], []) if ast.unparse(test) == f"{old} is None":
                pass
            case ast.If(test, body, []) if ast.unparse(test) == f"{old} is not None":
                statements += body
            case ast.Assign(
                [ast.Attribute(ast.Name(target), name)],
                ast.Call(ast.Name("getattr"), [ast.Name(source), ast.Constant(read), ast.Constant()]),
            ) if (target, source, read) == (new, old, name):
                names.append(name)
            case _:
                return None
    return names


def inherited(cls: Any) -> tuple[str, ...] | None:
    """The attributes that an array passes on to those made from it. None if that cannot be told."""
    if not any("__array_finalize__" in vars(base) for base in _own_bases(cls)):
        return _OF_A_MEMMAP if issubclass(cls, np.memmap) else ()
    finalize = cls.__array_finalize__
    names = _copied_by(finalize) if type(finalize) is types.FunctionType else None
    if names is None or issubclass(cls, np.memmap) or not set(names) <= set(finalize.__code__.co_names):
        return None
    is_intercepted = any(hasattr(inspect.getattr_static(cls, name, None), "__get__") for name in names)
    return None if is_intercepted else tuple(names)


def objection(cls: Any, guards: Guards) -> str | None:
    """What makes it behave unlike a plain array. The answer becomes a guard."""
    bases, reason = _own_bases(cls), f"the class {cls.__name__} changed"
    if bases:
        guards.require(f"{guards.constant(cls)}.__mro__ == {guards.constant(cls.__mro__)}", reason)
    for members in map(vars, bases):
        holder = guards.constant(members)
        guards.require(f"{holder}.keys() == {guards.constant(frozenset(members))}", reason)
        for name in sorted({"__array_finalize__", "__array_priority__"} & members.keys()):
            guards.require(f"{holder}[{name!r}] is {guards.constant(members[name])}", reason)
    if own := next((name for base in bases for name in vars(base) if changes_behaviour(name)), None):
        return f"it has its own `{own}`"
    return "its `__array_finalize__` does more than copy attributes" if inherited(cls) is None else None
