"""Where capture meets `scipy.sparse`. Nothing more is imported until a program uses that."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

import numpy as np

from plait.capture.core import containers, libraries, object_rules
from plait.capture.core.objects import Either, Foreign
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Opaque, Symbolic

BY_DATA = "pass its `data`, and make the matrix inside the function"
_ON_RESULTS = (abs, np.sum)
_DENSE = (
    *("numpy", "numpy.linalg", "numpy.fft"),
    *("scipy.linalg", "scipy.fft", "scipy.signal", "scipy.ndimage", "scipy.spatial.distance"),
)


def _is_of_sparse(cls: Any) -> bool:
    return str(getattr(cls, "__module__", "")).startswith("scipy.sparse.")


def _is_factorisation(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("scipy.sparse.linalg"), "SuperLU", None)


def callers_matrix(value: Any) -> Any:
    """The caller's own object, if that is a sparse matrix; otherwise None."""
    if type(value) is not Foreign or "scipy.sparse" not in sys.modules:
        return None
    example = object_rules.example_of(value)
    return example if _is_of_sparse(type(example)) and sys.modules["scipy.sparse"].issparse(example) else None


def refuse_callers(*values: Any) -> None:
    """For the parts of a tangent."""
    if any(callers_matrix(x) is not None for x in values):
        refuse("a sparse matrix may only be the whole tangent of a sparse argument", BY_DATA)


def by_values(value: Any) -> Any:
    """The tree of an argument that a derivative is taken by, if it is a sparse matrix; otherwise None."""
    if isinstance(value, Opaque) and _is_of_sparse(type(value.sample)):
        refuse("no derivative is taken by a sparse matrix that compiled code has made", BY_DATA)
    if callers_matrix(value) is None:
        return None
    return importlib.import_module("plait.rules.sparse.arguments").StoredValues(value)


def _concerns(value: Any) -> bool:
    if not isinstance(value, Opaque):
        return type(value) is Foreign and (
            callers_matrix(value) is not None or _is_factorisation(object_rules.example_of(value))
        )
    is_watched = _is_of_sparse(type(value.sample)) and bool(value.twin or current().differentiating)
    return is_watched or is_dense_matrix(value)


def is_dense_matrix(value: Any) -> bool:
    """`sum` and `todense` give an `np.matrix`."""
    return isinstance(value, Opaque) and isinstance(value.sample, np.matrix)


def meets_dense_matrix(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Native code and derivative rules would take it for an array, whose `*` and shapes are different."""
    if "scipy.sparse" not in sys.modules or isinstance(function, Symbolic):
        return False
    given = [
        x for item in (*args, *kwargs.values()) for x in (item if type(item) in (tuple, list) else [item])
    ]
    if not any(map(is_dense_matrix, given)) or any(isinstance(x, Either) for x in given):
        return False
    return (
        isinstance(function, np.ufunc) or (libraries.public_path(function) or "").rpartition(".")[0] in _DENSE
    )


def call_on_dense(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _operations().call_on_dense(function, args, kwargs)


def _operations() -> Any:
    return importlib.import_module("plait.rules.sparse.operations")


def attempt(operation: str, *args: Any) -> Any:
    """A function of `plait.rules.sparse.operations`. NotImplemented if it has nothing to add."""
    if "scipy.sparse" not in sys.modules or not any(map(_concerns, args)):
        return NotImplemented
    return getattr(_operations(), operation)(*args)


def watching(given: Any, has_stores: bool) -> contextlib.AbstractContextManager[Any]:
    """For the variables of a statement that Python runs from inside a program."""
    objects = [x for x in containers.walk(given) if isinstance(x, Opaque) and x.twin and _concerns(x)]
    return _operations().watched(objects, has_stores) if objects else contextlib.nullcontext()


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "scipy.sparse" not in sys.modules or isinstance(function, Symbolic):
        return NotImplemented
    if _is_of_sparse(function):
        is_needed = current().differentiating or getattr(function, "__name__", "") in (
            "splu",
            "factorized",
            "spsolve",
        )
        is_needed = is_needed or any(map(_concerns, containers.walk((args, kwargs))))
    else:
        is_needed = _is_factorisation(getattr(function, "__self__", None))
        is_needed |= any(function is x for x in _ON_RESULTS) and any(map(_concerns, args))
    return _operations().call(function, args, kwargs) if is_needed else NotImplemented
