"""Library functions that are not in the table: evaluated now, called at run time, or refused."""

from __future__ import annotations

import functools
import importlib
import inspect
import logging
import random
import sys
import time
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture import forms, libraries, table
from plait.capture.numpy import creation
from plait.capture.numpy import operands as ops
from plait.capture.python import iteration, protocols, real_or_complex
from plait.capture.trace import as_program, current, refuse
from plait.capture.tracers import Array, Opaque, Tracer
from plait.ir import dtypes

_PURE_PACKAGES = ("math", "cmath", "operator", "_operator", "itertools", "typing", "contextlib", "fractions")
_PURE_BUILTINS = (
    ascii,
    bin,
    bytes,
    chr,
    dict,
    format,
    frozenset,
    hex,
    issubclass,
    oct,
    ord,
    repr,
    set,
    slice,
    sorted,
    str,
)
_READ_ONLY_TYPES = (
    *(np.result_type, np.can_cast, np.promote_types, np.issubdtype, np.isdtype, np.finfo, np.iinfo, np.dtype),
    *(np.isscalar, np.iscomplexobj, np.isrealobj, np.common_type, np.iterable),
)
_WRITE_FIRST_ARGUMENT = (
    "copyto",
    "put",
    "putmask",
    "place",
    "fill_diagonal",
    "put_along_axis",
    "shuffle",
    "at",
)
_NOT_NUMERIC = (
    "load",
    "save",
    "genfromtxt",
    "fromfile",
    "fromregex",
    "memmap",
    "set",
    "nditer",
    "may_share",
    "shares_",
    "as_strided",
    "require",
)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_LARGEST_CONSTANT = 4096


def late_registration(function: Any) -> Callable[..., Any] | None:
    """SciPy is optional and slow to import, so its functions join the table once the user has imported it."""
    if libraries.package_of(function) == "ml_dtypes" and function is dtypes.bfloat16().type:
        return functools.partial(creation.scalar_type, dtypes.bfloat16())
    if "scipy.special" not in sys.modules:
        return None
    importlib.import_module("plait.capture.numpy.special")
    return table.lookup(function)


def _example(value: Any) -> Any:
    """Something of the same type, dtype and rank."""
    if not isinstance(value, Tracer):
        return value
    return np.zeros((1,) * value.ndim, value.dtype) if isinstance(value, Array) else value.python_type(0)


def _as_constants(value: Any) -> Any:
    """NotImplemented unless it is small and immutable once its arrays are traced."""
    if type(value) is np.ndarray:
        return (
            ops.operand(value)
            if value.size <= _LARGEST_CONSTANT and value.dtype in dtypes.SUPPORTED
            else NotImplemented
        )
    if isinstance(value, tuple | list) and (split := forms.decompose(value)):
        items = [_as_constants(item) for item in value]
        return (
            NotImplemented
            if any(item is NotImplemented for item in items)
            else forms.compose(split[0], items)
        )
    return (
        value
        if value is None or ops.is_scalar(value) or isinstance(value, str | slice | np.dtype | type)
        else NotImplemented
    )


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _keeping_random_state(function: Any) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        state = np.random.get_state()
        try:
            return function(*args, **kwargs)
        finally:
            np.random.set_state(state)

    return stand_in


def _takes_a_seed(function: Any) -> bool:
    try:
        return not {"rng", "random_state", "seed"}.isdisjoint(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return False


def _stand_in(function: Any, package: str, name: str) -> Any:
    """For a function that has an effect, or another result each time, one that can be tried in its place."""
    owner, module = getattr(function, "__self__", None), getattr(function, "__module__", None) or ""
    if isinstance(owner, random.Random | np.random.RandomState):
        return getattr(type(owner)(0), name)
    if module.startswith("numpy.random") and name != "set_bit_generator":
        return getattr(np.random.RandomState(0), name, function)
    if function is random.Random or (package == "time" and name.removesuffix("_ns") in _CLOCKS):
        return function
    if function is logging.getLogger:
        return lambda *_, **__: libraries.stand_in(logging.root)
    if function is time.sleep or (package == "logging" and name in _LOG_LEVELS):
        return _do_nothing
    return _keeping_random_state(function) if package == "scipy" and _takes_a_seed(function) else None


def _is_pure(function: Any, package: str) -> bool:
    return (
        package in _PURE_PACKAGES
        or any(function is known for known in _PURE_BUILTINS)
        or isinstance(function, types.MethodDescriptorType)
    )


def _call_pure(function: Any, package: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    needs_values = package in ("math", "cmath") or function in (ascii, bin, chr, format, hex, oct, repr, str)
    if needs_values and protocols.has_symbolic((args, kwargs)):
        return current().call_library(function, args, kwargs)
    if any(map(forms.growing, args)):
        refuse(f"`{function.__name__}` is not supported on a list of run-time length")
    with as_program():
        return function(*args, **kwargs)


def _is_numeric(function: Any, package: str, name: str) -> bool:
    module = getattr(function, "__module__", None) or ""
    if package not in libraries.NUMERIC or module.startswith(("numpy.ma.", "numpy.matlib", "scipy.io")):
        return False
    return not name.startswith(_NOT_NUMERIC) or name in ("setdiff1d", "setxor1d")


def _is_method_of_first(function: Any, name: str, args: tuple[Any, ...]) -> bool:
    """As when a bound method of a generator or of an array has been taken apart."""
    if not args or not isinstance(args[0], Opaque | Array):
        return False
    return getattr(protocols.type_of(args[0]), name, None) is function


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, package = current(), libraries.package_of(function)
    name = getattr(function, "__name__", repr(function))
    if libraries.is_layer(function):
        with as_program():
            return function(*args, **kwargs)
    if package == "plait" or (package == "functools" and name == "wraps"):
        return function(*args, **kwargs) if package == "plait" else lambda wrapper: wrapper
    if function is np.errstate and any(mode not in ("ignore", "warn", None) for mode in kwargs.values()):
        fix = "test the result with `np.isfinite` instead"
        refuse("compiled code cannot act on floating-point errors", fix)
    if any(function is known for known in (*_READ_ONLY_TYPES, np.errstate, warnings.catch_warnings)):
        with as_program():
            return function(*map(_example, args), **kwargs)
    args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
    if _is_method_of_first(function, name, args):
        return trace.call_method(args[0], name, *args[1:], **kwargs)
    if _is_pure(function, package):
        return _call_pure(function, package, args, kwargs)
    written = [x for x in args[:1] if name in _WRITE_FIRST_ARGUMENT and isinstance(x, Array)]
    if (stand_in := _stand_in(function, package, name)) is not None:
        return trace.call_library(function, args, kwargs, has_effect=True, written=written, stand_in=stand_in)
    if not _is_numeric(function, package, name):
        cause = (
            f"`{name}` is neither Python code that can be followed nor a numeric function of NumPy or SciPy"
        )
        refuse(cause, "move the call out of the compiled function, or give it a rule with `plait.derivative`")
    if name == "rvs":
        refuse("draws from `scipy.stats` are not supported", "draw from `np.random` or a `Generator`")
    if not protocols.has_symbolic((args, kwargs)):
        with as_program(), np.errstate(all="ignore"):
            result = _as_constants(function(*args, **kwargs))
        if result is not NotImplemented:
            return result
    if function is np.real_if_close:
        return real_or_complex.real_if_close(*args, **kwargs)
    if real_or_complex.applies(function, args):
        return real_or_complex.call(function, args, kwargs)
    may_raise = not isinstance(function, np.ufunc)
    return trace.call_library(function, args, kwargs, written=written, may_raise=may_raise)
