"""Runs a function that has no source directly on tracers.

Its globals and closure are swapped for traced ones, so nothing that it reads is frozen. Its loops are
unrolled, and it cannot branch on run-time values.
"""

from __future__ import annotations

import builtins
import contextvars
import dis
import enum
import inspect
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.capture.core import containers, libraries, lists
from plait.capture.core.errors import CompileError
from plait.capture.core.heap import CONTAINERS, UNBOUND
from plait.capture.core.objects import Function, Invocable
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current, fail, refuse, spend_unrolling
from plait.capture.core.tracers import Symbolic
from plait.capture.python import attributes, protocols, subscripts
from plait.capture.python.distributions import entry as distributions
from plait.ir.graph import Location

_running = contextvars.ContextVar("plait_sourceless", default=False)


def is_running() -> bool:
    return _running.get()


class Routed:
    """A module or a callable, whose attributes and calls go through capture."""

    def __init__(self, target: Any) -> None:
        self.__dict__["_target"] = target

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target = self._target
        if isinstance(target, type) and issubclass(target, BaseException):
            return target(*args, **kwargs)
        return routed(current().language.call(target, args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        return routed(attributes.get_attribute(self._target, name))

    def __getitem__(self, key: Any) -> Any:
        return routed(subscripts.get_item(self._target, key))

    def __iter__(self) -> Iterator[Any]:
        return map(routed, current().language.call(list, (self._target,), {}))

    def __setattr__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self._target, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self._target == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self._target)

    @property
    def dtype(self) -> Any:
        return np.dtype(self._target)


def _watch_fixed_object(value: Any) -> None:
    """A named tuple or a member of an enum is handed over as it is, so all that it offers must be fixed."""
    cls, outside = type(value), surroundings()
    bases = [base for base in cls.__mro__ if not libraries.is_library(libraries.package_of(base))]
    names = {name for holder in (*bases, value) for name in getattr(holder, "__dict__", ()) if name[0] != "_"}
    if isinstance(value, enum.Enum):
        names = (names - cls.__members__.keys()) | {"value"}
    for name in sorted(names - set(getattr(cls, "_fields", ()))):
        is_computed = name != "value" and hasattr(inspect.getattr_static(value, name), "__get__")
        if is_computed or not _is_immutable(getattr(value, name)):
            cause = f"a function that has no source uses a {cls.__name__}, whose `{name}` may change"
            refuse(cause, "define the function in a file or a notebook")
        outside.require_same(value, name) if isinstance(value, enum.Enum) else outside.require_same(cls, name)


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, int | float | complex | str | bytes | np.generic | enum.Enum)


def routed(value: Any) -> Any:
    """What code that capture cannot watch may be given."""
    if lists.growing(value):
        refuse("a list of run-time length is used by a function that has no source")
    if protocols.is_users_value(value):
        _watch_fixed_object(value)
    if isinstance(value, (*CONTAINERS, tuple)):
        if not isinstance(value, tuple):
            protocols.changing(value)
        for item in value.values() if isinstance(value, dict) else value:
            if (
                not isinstance(item, Symbolic)
                and isinstance(routed(item), Routed)
                and not isinstance(item, type)
            ):
                refuse("a container of functions is used by a function that has no source")
        return value
    is_exception = isinstance(value, type) and issubclass(value, BaseException)
    needs_routing = isinstance(value, types.ModuleType) or callable(value) or libraries.owns(value)
    needs_routing |= distributions.frozen_class(value) is not None
    return (
        Routed(value)
        if needs_routing and not is_exception and not isinstance(value, Invocable | Routed)
        else value
    )


def exposed(value: Any) -> Any:
    return routed(value) if is_running() else value


def unwrapped(value: Any) -> Any:
    if isinstance(value, Routed):
        return value._target
    if type(value) is tuple or (type(value) is dict and current().heap.slot_of(value) is None):
        kind, items = containers.decompose(value) or (None, [])
        return containers.compose(kind, list(map(unwrapped, items)))
    return value


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        def routed_import(*args: Any, **kwargs: Any) -> Any:
            return Routed(__import__(*args, **kwargs))

        super().__init__(__builtins__={"__import__": routed_import}, __name__=real.get("__name__"))
        self.real = real

    def __missing__(self, name: str) -> Any:
        value = surroundings().variable(self.real, name).value
        if value is UNBOUND and not hasattr(builtins, name):
            raise KeyError(name)
        if value is UNBOUND:
            value = surroundings().library_member(builtins, name, getattr(builtins, name))
        return routed(value)


def _refuse_what_cannot_be_watched(code: types.CodeType, outer: tuple[str, ...]) -> None:
    steps = list(dis.get_instructions(code))
    names = [step.opname for step in steps]
    if names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START"):
        refuse("a function that has no source uses `try`", "define it in a file or a notebook")
    if "__dict__" in code.co_names:  # it would get that of the tracer
        refuse("a function that has no source uses `__dict__`", "define it in a file or a notebook")
    for step in steps:
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            step.opname == "STORE_DEREF" and step.argval in outer
        ):
            refuse(
                f"a function that has no source assigns to `{step.argval}`",
                "define it in a file or a notebook",
            )
        if isinstance(step.argval, types.CodeType):
            _refuse_what_cannot_be_watched(step.argval, outer)


@contextmanager
def _watching_lines(namespace: _Globals, caller: Location) -> Iterator[None]:
    """Keep the location up to date, and count the turns of loops, so that an endless one is stopped."""
    b, previous = builder(), sys.gettrace()

    def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
        last_offset = -1

        def on_line(frame: types.FrameType, event: str, argument: Any) -> Any:
            nonlocal last_offset
            if event == "line":
                b.location = caller.entering(
                    frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname
                )
                spend_unrolling(frame.f_lasti <= last_offset)
                last_offset = frame.f_lasti
            return on_line

        return on_line if frame.f_globals is namespace else None

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def has_defined(function: Any) -> bool:
    """Whether a function without source made this one while it ran on tracers."""
    return isinstance(function, types.FunctionType) and isinstance(function.__globals__, _Globals)


def run_defined(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Such a function sees traced globals and variables already."""
    _refuse_what_cannot_be_watched(function.__code__, function.__code__.co_freevars)
    return unwrapped(function(*map(routed, args), **{name: routed(x) for name, x in kwargs.items()}))


def run(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    original, b = function.original, builder()
    assert original is not None
    code, caller = original.__code__, b.location
    b.location = caller.entering(code.co_filename, code.co_firstlineno, function.name)
    _refuse_what_cannot_be_watched(code, code.co_freevars)
    cells = (function.enclosing(name) for name in code.co_freevars)
    closure = tuple(types.CellType(routed(cell.value)) for cell in cells if cell is not None)
    namespace = _Globals(function.globals)
    copy = types.FunctionType(code, namespace, code.co_name, None, closure)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    optional = [
        name
        for name, p in inspect.signature(original, follow_wrapped=False).parameters.items()
        if p.default is not p.empty
    ]
    defaults = {name: routed(function.default(name)) for name in optional}
    copy.__defaults__ = tuple(defaults[name] for name in names[: code.co_argcount] if name in defaults)
    copy.__kwdefaults__ = defaults
    token = _running.set(True)
    try:
        with _watching_lines(namespace, caller):
            result = unwrapped(copy(*map(routed, args), **{name: routed(x) for name, x in kwargs.items()}))
    except (CompileError, RecursionError) as error:
        if isinstance(error, CompileError) and "while compiling, but" in error.cause:
            error.fix = (
                "define the function in a file or a notebook, or use `plait.cond` or `plait.while_loop`"
            )
        raise
    except Exception as error:
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        step = next((s for s in dis.get_instructions(code) if last and s.offset == last.tb_lasti), None)
        if last is None or last.tb_frame.f_code is not code or step is None or step.opname != "RAISE_VARARGS":
            raise
        fail(error)
    finally:
        _running.reset(token)
    b.location = caller
    return result
