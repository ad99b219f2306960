"""Code that runs directly on tracers, as a framework's does.

Following Keras's source would be slow and would meet every corner of Python, so it is just called. Its sizes
are constants, and its exceptions are raised while compiling. What it reads from outside is compiled in, and
watched. Its tensors are values: `x += y` is `x = x + y`, and operators promote as the framework does.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
import types
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.errors import CompileError, NeedsUnrolling
from plait.capture.core.guards import Restart
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Symbolic
from plait.capture.core.watching import Watch
from plait.ir.graph import NOWHERE

Call = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(frozen=True)
class Framework:
    """Its functions and objects run this way, even if captured code calls them."""

    package: str
    backend: str
    """The package that implements it, in NumPy's own terms."""
    tensor: type[np.ndarray[Any, Any]]
    """Its arrays, which a tracer can index. In captured code they are plain ones."""
    operate: Callable[[Call, np.ufunc, tuple[Any, ...]], Any]
    """Calls a ufunc as the framework's operator would."""
    bookkeeping: Collection[str]
    """The attributes whose changes cannot affect a trace."""
    settings: Callable[[], Any]
    """Gives the global state that can."""


FRAMEWORKS: list[Framework] = []


def packages() -> set[str]:
    return {name for framework in FRAMEWORKS for name in (framework.package, framework.backend)}


def is_array(value: Any) -> bool:
    return type(value) is np.ndarray or any(type(value) is framework.tensor for framework in FRAMEWORKS)


class Direct:
    """Marks any function to be run this way."""

    def __init__(self, function: Callable[..., Any], is_watched: bool = True) -> None:
        """A program that is used at once, or never, need not watch what it reads."""
        self.function = self.__wrapped__ = function
        self.is_watched = is_watched

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (_call_watched if self.is_watched else _call_in_full)(self.function, args, kwargs)


def claims(value: Any) -> bool:
    if isinstance(value, Direct):
        return True
    if not FRAMEWORKS or isinstance(value, types.ModuleType | types.MethodType | np.ndarray):
        return False
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__")).partition(".")[0] in packages()
    cls = value if isinstance(value, type) else type(value)
    return not packages().isdisjoint(map(libraries.package_of, cls.__mro__))


def new_watch() -> Watch:
    bookkeeping = [name for framework in FRAMEWORKS for name in framework.bookkeeping]
    return Watch(packages(), bookkeeping, current().outside.originals)


def replace_watch(watch: Watch) -> None:
    """For a trace that starts again, with other code."""
    current().outside.guards.namespace["watch"] = watch


def watch_of(*roots: Any) -> Watch:
    """The capture's one watch, which is a guard of it from the first call on."""
    guards = current().outside.guards
    watch = guards.namespace.get("watch")
    if watch is None:
        replace_watch(watch := new_watch())
        for framework in FRAMEWORKS:
            settings, now = guards.constant(framework.settings), guards.constant(framework.settings())
            guards.require(f"{settings}() == {now}", f"a setting of {framework.package} changed")
        guards.require("watch()", "something that the framework's code reads changed")
    watch.add(*roots)
    return watch


def admit() -> None:
    """Call this when such code comes into a capture, as the latest of its outside values."""
    trace = current()
    trace.has_direct_code, trace.outside.history = True, None
    if trace.outside.is_symbolic:
        raise Restart
    value = next(reversed(trace.outside.originals.values()))
    if not isinstance(value, Direct):  # captured code may read its attributes
        watch_of(value)


def applies(function: Any) -> bool:
    """Only such code can hand capture a function of the user's as it is."""
    if not current().has_direct_code or isinstance(function, Symbolic) or not callable(function):
        return False
    if isinstance(function, types.MethodType):
        return applies(function.__func__)
    if isinstance(function, types.FunctionType):
        return not libraries.owns(function)
    if isinstance(function, type):
        return claims(function)
    return claims(function) or not (
        libraries.owns(function) or libraries.is_library(libraries.package_of(function))
    )


_OPERATOR_MODULES = ("plait.capture.core.tracers", "plait.capture.numpy.operators", __name__)
_WRITING_FIRST_ARGUMENT = (np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal)


def apply_to_values(call: Call, ufunc: np.ufunc, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A ufunc for the code that is using an operator. Plait's and NumPy's own code keep NumPy's meaning."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_code.co_name == "__array_ufunc__" or frame.f_globals.get("__name__") in _OPERATOR_MODULES
    ):
        frame = frame.f_back
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_augmented = "out" in kwargs and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"
    if package in ("plait", *libraries.NUMERIC) or (kwargs and not is_augmented):
        return call(ufunc, args, kwargs)
    if FRAMEWORKS and package != FRAMEWORKS[-1].backend:
        return FRAMEWORKS[-1].operate(call, ufunc, args)
    result = call(ufunc, args, {})
    keeps_dtype = is_augmented and np.can_cast(result.dtype, args[0].dtype, "same_kind")
    return result.astype(args[0].dtype) if keeps_dtype else result


def _call_without_writing_constants(
    call: Call, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Such code has real ndarrays too, which are constants of the program."""
    out = kwargs.get("out", ())
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    writes_first = is_at or any(function is writer for writer in _WRITING_FIRST_ARGUMENT)
    written = (*(out if isinstance(out, tuple) else [out]), *args[:writes_first])
    if any(isinstance(x, np.ndarray) for x in written):
        refuse("a constant array is changed in place by a run-time value", "compute a new array instead")
    return call(function, args, kwargs)


def call_on_values(call: Call, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if current().direct_caller is None or not current().is_in_direct_code:
        return call(function, args, kwargs)
    careful = functools.partial(_call_without_writing_constants, call)
    if isinstance(function, np.ufunc):
        return apply_to_values(careful, function, args, kwargs)
    return careful(function, args, kwargs)


@contextlib.contextmanager
def _as_tensors(tables: list[tuple[Callable[[Any], None], Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as restoring:
        for put, array in tables:
            put(array.view(FRAMEWORKS[-1].tensor))
            restoring.callback(put, array)
        yield


def _call_in_full(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An `except` of the code's own may swallow a refusal. Its handler must not become the program."""
    refusals = current().direct_refusals = []
    result, ours = function(*args, **kwargs), {"plait", *(x.backend for x in FRAMEWORKS)}
    for error in refusals:
        catcher = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__name__")
        if catcher and catcher.partition(".")[0] not in ours:
            raise error
    return result


def _call_watched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = (x for value in (*args, *kwargs.values()) for x in (value if type(value) is list else [value]))
    watch = watch_of(function, *given)
    try:
        with builder().provisional():
            return _call_in_full(function, args, kwargs)
    except NeedsUnrolling:
        # In `table[ids]`, an ndarray asks the tracer for its contents, where a tensor would hand itself over.
        if not FRAMEWORKS or not (tables := list(watch.tables())):
            raise
    with _as_tensors(tables):
        return _call_in_full(function, args, kwargs)


def original(error: CompileError) -> CompileError:
    """Keras raises a copy with a longer message."""
    while error.location == NOWHERE and isinstance(error.__context__, CompileError):
        error = error.__context__
    return error


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, b = current(), builder()
    outer, location, was_inside = trace.direct_caller, b.location, trace.is_in_direct_code
    trace.is_in_direct_code |= outer is None
    trace.direct_caller = outer or location
    try:
        if outer is not None:
            result = function(*args, **kwargs)
        elif isinstance(function, Direct):
            result = function.trace(args, kwargs)
        else:
            result = _call_watched(function, args, kwargs)
    except CompileError as error:
        raise original(error) from None
    except Exception as error:
        trace.direct_error = error
        raise
    finally:
        trace.direct_caller, trace.is_in_direct_code = outer, was_inside
    b.location = location
    trace.heap.adopt(result, b.block)
    return result
