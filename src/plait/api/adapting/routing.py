"""Sends to capture the calls and the indexing that would otherwise ask a tracer for its value."""

from __future__ import annotations

import functools
import io
import logging
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.api.adapting.lessons import Lessons, give_up
from plait.api.adapting.stand_ins import Later, Text, mapped, results, symbols_in, tensor, text
from plait.capture.core import direct, libraries, watching
from plait.capture.core import operands as ops
from plait.capture.core.trace import current, is_capturing
from plait.capture.core.tracers import Scalar, Symbolic, Tracer
from plait.capture.library.library_calls import call_library

_BUILTINS = (float, int, bool, complex, round, min, max, any, all)
_NEVER_THE_SAME = ("random", "_random", "time", "datetime", "secrets", "uuid", "io", "_io")


def _differs_each_time(function: Any) -> bool:
    owner = type(getattr(function, "__self__", None))
    if owner.__module__.startswith("numpy.random"):
        return True
    return function is next or libraries.package_of(function) in _NEVER_THE_SAME


def _captured(lessons: Lessons, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given, trace = mapped(tensor, args), current()
    if not symbols_in((given, kwargs)):
        return function(*args, **kwargs)
    trace.note_line()
    if "try" in lessons.enclosures:
        give_up("a value is needed inside a `try`, which could not catch what is raised at run time")
    if any(isinstance(x, Later) for x in symbols_in((given, kwargs))):
        give_up("this is given text or an object that exists only at run time")
    if isinstance(owner := getattr(function, "__self__", None), np.ndarray):
        return getattr(ops.as_array(tensor(owner)), function.__name__)(*given, **kwargs)
    if function is float and trace.differentiating:
        # Some frameworks cut the derivative here and some do not. This call has no rule, so one is refused.
        return call_library(float, given, kwargs)
    return results(trace.language.call(function, given, kwargs))


def _isinstance(x: Any, kinds: Any) -> bool:
    if isinstance(x, Scalar) and not x.weak and issubclass(np.ndarray, kinds):
        return True  # an eager tensor of no axes is an array
    return issubclass(_type(x), kinds) if isinstance(x, Tracer | Text) else isinstance(x, kinds)


def _type(x: Any, *rest: Any) -> Any:
    return x.python_type if isinstance(x, Tracer) else str if isinstance(x, Text) else type(x, *rest)


def _makes_text(function: Any) -> bool:
    is_method = isinstance(getattr(function, "__self__", None), str) and function.__name__ == "format"
    return is_method or function is str or function is format


def _text(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return text(lambda args, kwargs: function(*args, **kwargs), args, kwargs)


def routed(lessons: Lessons, function: Any) -> Callable[..., Any]:
    if not is_capturing() or isinstance(function, Symbolic):
        return function
    if _differs_each_time(function):
        give_up(f"`{libraries.public_name(function)}` would be called once, and not at each step")
    is_numeric = libraries.package_of(function) in (*libraries.NUMERIC, "math")
    if is_numeric or any(function is builtin for builtin in _BUILTINS):
        return functools.partial(_captured, lessons, function)
    if _makes_text(function):
        return functools.partial(_text, function)
    return _isinstance if function is isinstance else _type if function is type else function


def indexable(x: Any) -> Any:
    """An ndarray would ask a traced index for its contents."""
    is_table = type(x) is np.ndarray and x.dtype.kind not in "USO" and is_capturing()
    return _Table(x) if is_table else x


class _Table:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        parts = mapped(tensor, key)
        return ops.as_array(self._array)[parts] if symbols_in(parts) else self._array[key]


def only_reports(function: Any) -> bool:
    """Of a function whose result is dropped: whether it writes a log, a file or a dashboard."""
    owner = getattr(function, "__self__", None)
    if not is_capturing():
        return False
    if function is warnings.warn or owner is sys.stdout or isinstance(owner, logging.Logger | io.IOBase):
        return True
    holder = function if owner is None or isinstance(owner, types.ModuleType) else type(owner)
    package = libraries.package_of(holder)
    is_foreign = watching.is_installed(package) and not libraries.is_library(package)
    return package in ("logging", "pprint") or (is_foreign and not direct.claims(holder))
