"""What the built-in rules share. They run directly on tracers, so sizes may be run-time values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.numpy.composing import traced
from plait.capture.trace import current
from plait.capture.tracers import Tracer

Linearised = tuple[Any, Callable[..., Any]]
"""What a rule returns: a value, and its differential or its pullback."""


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For functions that do not dispatch on tracers by themselves, such as SciPy's."""
    return current().call(function, args, kwargs)


def adjoint(a: Any) -> Any:
    return np.swapaxes(a, -1, -2).conj()


def diagonal(a: Any) -> Any:
    return np.diagonal(a, axis1=-2, axis2=-1)


def eye_like(a: Any) -> Any:
    return traced(call(np.eye, a.shape[-2], a.shape[-1], dtype=a.dtype))


def either(flag: Any, if_set: Any, otherwise: Any) -> Any:
    """A flag that a library call has returned is known only at run time."""
    if isinstance(flag, Tracer):
        return np.where(traced(flag), if_set, otherwise)
    return if_set if flag else otherwise


def triangle(a: Any, lower: Any, strict: bool = False) -> Any:
    return either(lower, np.tril(a, -int(strict)), np.triu(a, int(strict)))


def hermitian_from(a: Any, lower: Any) -> Any:
    """The matrix that LAPACK sees when it reads one triangle."""
    off_diagonal = triangle(traced(a), lower, strict=True)
    return off_diagonal + adjoint(off_diagonal) + np.triu(np.tril(traced(a).real))


def reciprocal_or_zero(x: Any) -> Any:
    return np.where(x == 0, 0, 1 / np.where(x == 0, 1, x))


def summed_to(cotangent: Any, like: Any) -> Any:
    """Reverses broadcasting."""
    extents = traced(like).extents
    total = traced(cotangent.sum(tuple(range(cotangent.ndim - len(extents)))))
    return total.sum(tuple(axis for axis, extent in enumerate(extents) if extent == 1), keepdims=True)
