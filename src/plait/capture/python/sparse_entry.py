"""Where capture meets `scipy.sparse`. Nothing more is imported until a program uses that."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from plait.capture.core import containers, object_rules
from plait.capture.core.objects import Foreign
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Opaque, Symbolic

_ON_RESULTS = (abs, np.asarray, np.array, np.ravel, np.squeeze)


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
    """For what a derivative is taken by, or along."""
    if any(callers_matrix(x) is not None for x in values):
        cause = "no derivative is taken by a sparse matrix itself"
        refuse(cause, "pass its `data`, and make the matrix inside the function")


def _concerns(value: Any) -> bool:
    if not isinstance(value, Opaque):
        return type(value) is Foreign and (
            callers_matrix(value) is not None or _is_factorisation(object_rules.example_of(value))
        )
    is_watched = _is_of_sparse(type(value.sample)) and bool(value.twin or current().differentiating)
    return is_watched or isinstance(value.sample, np.matrix)


def _operations() -> Any:
    return importlib.import_module("plait.rules.sparse.operations")


def attempt(operation: str, *args: Any) -> Any:
    """A function of `plait.rules.sparse.operations`. NotImplemented if it has nothing to add."""
    if "scipy.sparse" not in sys.modules or not any(map(_concerns, args)):
        return NotImplemented
    return getattr(_operations(), operation)(*args)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "scipy.sparse" not in sys.modules or isinstance(function, Symbolic):
        return NotImplemented
    if _is_of_sparse(function):
        is_needed = current().differentiating or getattr(function, "__name__", "") in ("splu", "factorized")
        is_needed = is_needed or any(map(_concerns, containers.walk((args, kwargs))))
    else:
        is_needed = _is_factorisation(getattr(function, "__self__", None))
        is_needed |= any(function is x for x in _ON_RESULTS) and any(map(_concerns, args))
    return _operations().call(function, args, kwargs) if is_needed else NotImplemented
