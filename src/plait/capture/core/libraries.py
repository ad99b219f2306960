"""Which code capture follows, and which it treats as a library whose functions it knows by identity."""

from __future__ import annotations

import collections
import copy
import datetime
import enum
import functools
import inspect
import io
import itertools
import logging
import os
import random
import re
import sys
import types
from typing import Any

import numpy as np

from plait.runtime.gpu.arrays import Resident

NUMERIC = ("numpy", "scipy", "ml_dtypes")
WRAPPERS = (collections.UserList, collections.UserDict)
"""They are plain Python, and are there for the user to derive from."""
DATES = (datetime.date, datetime.datetime, datetime.timedelta)
_OURS = __file__.rpartition("capture")[0]
_OURS_AND_PYTHONS = os.path.dirname(os.__file__), _OURS, "<frozen"
_HEAP_TYPE = 1 << 9
_WITH_PLAIN_CLASSES = ("abc", "typing", "argparse", "_frozen_importlib", "plait")
_MAKING_CLASSES = ("builtins", "types", "abc")
"""Where a class of the user's says it is, if it comes from `exec`, `type` or `make_dataclass`."""
# Their functions do not say that they belong there.
_ALSO_PUBLIC = ("numpy", "numpy.lib.scimath", "numpy.lib.stride_tricks", "scipy.special")


def package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    if isinstance(value, np.ufunc):
        return "numpy"
    name = getattr(value, "__module__", None)
    if isinstance(value, type) and value.__flags__ & _HEAP_TYPE and name in _MAKING_CLASSES:
        return name if getattr(sys.modules[name], value.__name__, None) is value else ""
    if isinstance(value, type) and name == "numpy" and vars(np).get(value.__name__, value) is not value:
        return ""  # a stand-in for one of NumPy's classes, which has copied its name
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


def is_users_file(file: str, home: str) -> bool:
    """All are, but for what is installed, unless the file `home` belongs to the same package."""
    package = re.match(r".*[/\\](site|dist)-packages[/\\][^/\\]+", file)
    return home.startswith(package[0]) if package else not file.startswith(_OURS_AND_PYTHONS)


def is_plaits_file(file: str) -> bool:
    return file.startswith((_OURS, "<plait "))


def _exports(module: str, value: Any) -> str | None:
    members = vars(sys.modules[module]) if module in sys.modules else {}
    own = getattr(value, "__name__", "")
    names = (own,) if members.get(own) is value else members
    return next((name for name in names if members[name] is value and not name.startswith("_")), None)


def public_path(function: Any) -> str | None:
    """Such as `scipy.stats.norm.logpdf`. None unless a public module of NumPy or SciPy has it."""
    owner = getattr(function, "__self__", None)
    home = getattr(function, "__module__", None) or type(function).__module__
    home = type(owner).__module__ if isinstance(owner, np.random.RandomState) else str(home)
    parts = list(itertools.takewhile(lambda part: not part.startswith("_"), home.split(".")))
    modules = [".".join(parts[:k]) for k in range(1, len(parts) + 1) if parts[0] in NUMERIC]
    is_elsewhere = is_library(parts[0]) and parts[0] not in (*NUMERIC, "builtins") if parts else False
    for module in () if is_elsewhere else (*modules, *_ALSO_PUBLIC):
        if name := _exports(module, function):
            return f"{module}.{name}"
    scope, _, member = getattr(function, "__qualname__", "").rpartition(".")
    cls = getattr(sys.modules.get(home), scope, None) if owner is None and modules else None
    if isinstance(cls, type) and getattr(cls, member, None) is function and (path := public_path(cls)):
        return f"{path}.{member}"
    if parts[:1] == ["scipy"] and (own := getattr(function, "__name__", "_"))[0] != "_":
        public = (x for x in list(sys.modules) if x.startswith("scipy.") and "._" not in x)
        if found := next((x for x in sorted(public) if vars(sys.modules[x]).get(own) is function), ""):
            return f"{found}.{own}"
    path = None if owner is None or isinstance(owner, types.ModuleType) else public_path(owner)
    return path and f"{path}.{function.__name__}"


def module_and_name(path: str) -> tuple[str, str]:
    module = path.rpartition(".")[0]
    while module not in sys.modules:
        module = module.rpartition(".")[0]
    return module, path.removeprefix(module + ".")


def public_name(function: Any) -> str:
    """What the user would call it."""
    name = getattr(function, "__name__", type(function).__name__)
    package = package_of(function)
    is_bare = package in ("", "builtins", "__main__") or isinstance(function, np.ufunc)
    return public_path(function) or (name if is_bare else f"{package.lstrip('_')}.{name}")


def defaults_of(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {x.name: x.default for x in parameters if x.default is not x.empty}


def copy_with_strides(array: Any) -> Any:
    if isinstance(array, Resident):
        return array.copy_with_strides()
    low, high = np.lib.array_utils.byte_bounds(array)
    start = array.__array_interface__["data"][0] - low
    memory = np.empty(high - low, np.uint8)
    twin = np.ndarray(array.shape, array.dtype, memory, start, array.strides) if array.size else array.copy()
    twin[...] = array
    return twin


def duplicate(value: Any, replacements: dict[int, Any] | None = None) -> Any:
    """A deep copy. SciPy's results hold the module of their arrays, which cannot be copied."""
    return copy.deepcopy(value, {id(x): x for x in list(sys.modules.values())} | (replacements or {}))


def is_layer(function: Any) -> bool:
    """Whether it belongs to `plait.nn`, which is plain NumPy that runs directly on tracers."""
    return str(getattr(function, "__module__", "")).startswith("plait.nn.")


def owns(value: Any) -> bool:
    """Whether it is a function or a fixed object of a library."""
    if isinstance(value, types.FunctionType):  # not `__module__`, which `functools.wraps` copies
        if value.__code__.co_qualname.startswith("__create_fn__"):  # `dataclass` wrote it for the user
            return False
        return is_library(str(value.__globals__.get("__name__")).partition(".")[0]) and not (
            value.__closure__ and package_of(value) not in (*NUMERIC, "plait")
        )
    if isinstance(value, types.MethodType):
        return False
    kind = type(value)
    if kind.__name__ in _NUMPY_SINGLETONS:
        return package_of(kind) in ("numpy", "builtins", "_cython")
    if callable(value) and not isinstance(value, type) and package_of(value) == "scipy":
        # Such as `scipy.fft.fft` and `scipy.stats.norm`.
        return kind.__name__ == "cython_function_or_method" or public_path(value) is not None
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


def is_plain_class(cls: type, root: Any = object, followed: tuple[str, ...] = ()) -> bool:
    """Whether its objects are nothing but their attributes, and what those of `root` are.

    `followed` has libraries whose classes count as the user's.
    """
    if cls is types.SimpleNamespace:
        return True
    bases = [base for base in cls.__mro__ if base not in (object, root, types.SimpleNamespace)]
    in_library = (
        is_library(package_of(base)) and package_of(base) not in (*_WITH_PLAIN_CLASSES, *followed)
        for base in bases
        if base.__module__ != "collections.abc" and base not in WRAPPERS
    )
    return (
        all(base.__flags__ & _HEAP_TYPE for base in bases)
        and not any(in_library)
        and cls.__getattribute__ is root.__getattribute__
        and not any("__index__" in vars(base) for base in bases)
    )


def is_record(cls: type) -> bool:
    """Whether it is a plain class whose objects have all their attributes in a `__dict__`."""
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    is_special = issubclass(cls, enum.Enum) or hasattr(cls, "__array__") or hasattr(cls, "__array_ufunc__")
    return bool(cls.__dictoffset__) and is_plain_class(cls) and not (has_slots or is_special)


class _SilentLogger(logging.Logger):
    def handle(self, record: logging.LogRecord) -> None:
        pass

    def __deepcopy__(self, memo: Any) -> _SilentLogger:
        return self


def has_state(sample: Any) -> bool:
    """Whether a call that is given such an object may change it, or something else through it."""
    return not isinstance(sample, (str, bytes, *DATES))


def is_generator(value: Any) -> bool:
    """Whether it is a random generator whose state can be saved."""
    return type(value) is random.Random or isinstance(value, np.random.Generator | np.random.RandomState)


def is_stateful(value: Any) -> bool:
    """Whether it is a random generator or a part of one, a logger or a stream."""
    is_numpys = type(value).__module__.startswith("numpy.random") and not callable(value)
    return is_numpys or isinstance(value, random.Random | logging.Logger | io.TextIOBase)


def stand_in(value: Any) -> Any:
    """For an object that compiled code can call methods of at run time, one to try those calls on."""
    if type(value).__module__.startswith("numpy.random") or type(value) is random.Random:
        return copy.deepcopy(value)
    if isinstance(value, logging.Logger):
        return _SilentLogger("")
    return io.StringIO() if isinstance(value, io.TextIOBase) else None
