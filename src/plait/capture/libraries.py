"""Which code capture follows, and which it treats as a library whose functions it knows by identity."""

from __future__ import annotations

import copy
import functools
import io
import logging
import random
import sys
import types
from typing import Any

import numpy as np

NUMERIC = ("numpy", "scipy", "ml_dtypes")
_HEAP_TYPE = 1 << 9


def package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    if isinstance(value, np.ufunc):
        return "numpy"
    name = getattr(value, "__module__", None)
    if not isinstance(name, str) and hasattr(value, "__self__"):
        return package_of(value.__self__ if isinstance(value.__self__, type) else type(value.__self__))
    return name.partition(".")[0] if isinstance(name, str) else ""


@functools.cache
def is_library(package: str) -> bool:
    if package in (*NUMERIC, "plait"):
        return True
    # The user's own module may have the name of one of Python's.
    file = getattr(sys.modules.get(package), "__file__", None) or functools.__file__
    standard_library = functools.__file__.removesuffix("functools.py")
    return package in sys.stdlib_module_names and file.startswith(standard_library)


def is_layer(function: Any) -> bool:
    """Whether it belongs to `plait.nn`, which is plain NumPy that runs directly on tracers."""
    return str(getattr(function, "__module__", "")).startswith("plait.nn.")


def owns(value: Any) -> bool:
    """Whether it is a function or a fixed object of a library."""
    if isinstance(value, types.FunctionType):  # not `__module__`, which `functools.wraps` copies
        return is_library(str(value.__globals__.get("__name__")).partition(".")[0]) and not (
            value.__closure__ and package_of(value) not in (*NUMERIC, "plait")
        )
    if isinstance(value, types.MethodType):
        return False
    kind = type(value)
    if kind.__name__ in _NUMPY_SINGLETONS:
        return package_of(kind) in ("numpy", "builtins", "_cython")
    return kind.__name__ == "cython_function_or_method"


_NUMPY_SINGLETONS = (
    "_ArrayFunctionDispatcher",
    "MGridClass",
    "OGridClass",
    "RClass",
    "CClass",
    "IndexExpression",
    "_NoValueType",
)


def is_plain_class(cls: type) -> bool:
    """Whether its objects are nothing but their attributes."""
    if cls is types.SimpleNamespace:
        return True
    bases = [base for base in cls.__mro__ if base not in (object, types.SimpleNamespace)]
    in_library = (
        is_library(package_of(base)) and package_of(base) not in ("abc", "typing", "argparse", "plait")
        for base in bases
    )
    return (
        all(base.__flags__ & _HEAP_TYPE for base in bases)
        and not any(in_library)
        and cls.__getattribute__ is object.__getattribute__
    )


class _SilentLogger(logging.Logger):
    def handle(self, record: logging.LogRecord) -> None:
        pass

    def __deepcopy__(self, memo: Any) -> _SilentLogger:
        return self


def has_state(sample: Any) -> bool:
    """Whether a call that is given such an object may change it, or something else through it."""
    return not isinstance(sample, str | bytes)


def stand_in(value: Any) -> Any:
    """For an object that compiled code can call methods of at run time, one to try those calls on."""
    if type(value).__module__.startswith("numpy.random") or type(value) is random.Random:
        return copy.deepcopy(value)
    if isinstance(value, logging.Logger):
        return _SilentLogger("")
    return io.StringIO() if isinstance(value, io.TextIOBase) else None
