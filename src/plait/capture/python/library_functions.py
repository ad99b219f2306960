"""Library functions that have no implementation in the table: evaluated now, called at run time, or refused."""

from __future__ import annotations

import importlib
import random
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture import forms, libraries, table
from plait.capture.numpy import operands as ops
from plait.capture.python import iteration, protocols
from plait.capture.trace import as_program, current, refuse
from plait.capture.tracers import Array, Tracer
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
)
_LARGEST_CONSTANT = 4096


def late_registration(function: Any) -> Callable[..., Any] | None:
    """SciPy is optional and slow to import, so its functions join the table once the user has imported it."""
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


def _random_stand_in(function: Any) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, random.Random | np.random.RandomState):
        return getattr(type(owner)(0), function.__name__)
    if (getattr(function, "__module__", None) or "").startswith("numpy.random"):
        return getattr(np.random.RandomState(0), function.__name__, function)
    return None


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, package, name = (
        current(),
        libraries.package_of(function),
        getattr(function, "__name__", repr(function)),
    )
    if package == "plait" or (package == "functools" and name == "wraps"):
        return function(*args, **kwargs) if package == "plait" else lambda wrapper: wrapper
    if function is np.errstate and any(mode not in ("ignore", "warn", None) for mode in kwargs.values()):
        refuse(
            "compiled code cannot act on floating-point errors", "test the result with `np.isfinite` instead"
        )
    if any(function is known for known in (*_READ_ONLY_TYPES, np.errstate, warnings.catch_warnings)):
        with as_program():
            return function(*map(_example, args), **kwargs)
    args = tuple(iteration.collect(x) if isinstance(x, iteration.OneShot) else x for x in args)
    is_static = not protocols.has_symbolic((args, kwargs))
    if (
        package in _PURE_PACKAGES
        or any(function is known for known in _PURE_BUILTINS)
        or isinstance(function, types.MethodDescriptorType)
    ):
        if not is_static and (
            package in ("math", "cmath") or function in (ascii, bin, chr, format, hex, oct, repr, str)
        ):
            return trace.call_library(function, args, kwargs)
        if any(map(forms.growing, args)):
            refuse(f"`{name}` is not supported on a list of run-time length")
        with as_program():
            return function(*args, **kwargs)
    written = [x for x in args[:1] if name in _WRITE_FIRST_ARGUMENT and isinstance(x, Array)]
    if (stand_in := _random_stand_in(function)) is not None:
        return trace.call_library(function, args, kwargs, has_effect=True, written=written, stand_in=stand_in)
    module = getattr(function, "__module__", None) or ""
    if (
        package not in libraries.NUMERIC
        or (name.startswith(_NOT_NUMERIC) and name not in ("setdiff1d", "setxor1d"))
        or module.startswith(("numpy.ma.", "scipy.io"))
    ):
        fix = "move the call out of the compiled function, or give it a rule with `plait.derivative`"
        refuse(
            f"`{name}` is neither Python code that can be followed nor a numeric function of NumPy or SciPy",
            fix,
        )
    is_random = module.startswith("scipy.stats")
    if is_static and not is_random:
        with as_program(), np.errstate(all="ignore"):
            result = _as_constants(function(*args, **kwargs))
        if result is not NotImplemented:
            return result
    if is_random and name == "rvs":
        refuse("draws from `scipy.stats` are not supported", "draw from `np.random` or a `Generator`")
    return trace.call_library(function, args, kwargs, written=written)
