"""What the built-in rules share. They run directly on tracers, so sizes may be run-time values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.trace import current
from plait.capture.core.tracers import Tracer
from plait.capture.numpy.composing import along, traced
from plait.capture.python.real_or_complex import complex_form
from plait.ir import dtypes

Linearised = tuple[Any, Callable[..., Any]]
"""What a rule returns: a value, and its differential or its pullback."""


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For functions that do not dispatch on tracers by themselves, such as SciPy's."""
    return current().language.call(function, args, kwargs)


def in_complex(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The result with its floats made complex, and a list that says which of them were so already."""
    return call(complex_form(function), *args, **kwargs)


def as_complex(x: Any) -> Any:
    return traced(x, ops.common_dtype(traced(x), 1j))


def constant(x: Any) -> Any:
    """As an array through which no derivative passes."""
    return stop_gradient(traced(x))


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


def epsilon(x: Any) -> float:
    return float(dtypes.epsilon(dtypes.real_part(x.dtype)))


def inverse_unless(is_left_out: Any, x: Any) -> Any:
    return np.where(is_left_out, 0, 1 / np.where(is_left_out, 1, x))


def power_of_two_near(size: Any) -> Any:
    """A constant to divide by, exactly, to bring numbers into range. It is 1 where there is none."""
    size = traced(stop_gradient(size))
    exponent = np.floor(np.log2(np.where((size > 0) & np.isfinite(size), size, 1)))
    limits = np.finfo(size.dtype)
    return np.exp2(np.clip(exponent, limits.minexp, limits.maxexp - 2))


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def resized(x: Any, length: Any, axis: int) -> Any:
    """Cut, or padded with zeros."""
    if x.extents[axis] == ops.to_size(length):
        return x
    shape = list(x.shape)
    shape[axis] = length
    whole = call(np.zeros, tuple(shape), x.dtype)
    common = along(axis % x.ndim, slice(call(min, length, x.shape[axis])))
    whole[common] = x[common]
    return whole


def positions_along(x: Any, axis: int) -> Any:
    return traced(call(np.arange, x.shape[axis])).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def summed_to(cotangent: Any, like: Any) -> Any:
    """Reverses broadcasting."""
    extents = traced(like).extents
    total = traced(cotangent.sum(tuple(range(cotangent.ndim - len(extents)))))
    return total.sum(tuple(axis for axis, extent in enumerate(extents) if extent == 1), keepdims=True)
