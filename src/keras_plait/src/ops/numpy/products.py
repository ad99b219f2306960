"""Matrix products, contractions and correlations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src import kernels
from keras_plait.src.ops.numpy.operands import (
    as_dtype,
    axes_of,
    common,
    dtype_or,
    inexact,
    operation,
    tensor,
    widened,
)
from keras_plait.src.tensors import Tensor, is_traced


def _product(function: Callable[..., Any], *xs: Any, as_floats: bool = False) -> Tensor:
    operands = common(*xs, as_floats=as_floats)
    return as_dtype(function(*map(widened, operands)), operands[0].dtype)


def _contraction(function: Callable[..., Any], *xs: Any) -> Tensor:
    """As `_product`, but operands that are all int8 give int32, which quantised layers rely on."""
    operands = common(*xs)
    if operands[0].dtype != np.int8 or any(tensor(x).dtype != np.int8 for x in xs):
        return as_dtype(function(*map(widened, operands)), operands[0].dtype)
    # NumPy has BLAS only for floats, and float64 holds any sum of products of two bytes exactly.
    working = "int32" if is_traced(*operands) or len(operands) > 2 else "float64"
    return as_dtype(function(*(x.astype(working) for x in operands)), "int32")


def _matmul(x1: Tensor, x2: Tensor) -> Tensor:
    if x1.ndim <= 2 or x2.ndim != 2 or is_traced(x1, x2):
        return np.matmul(x1, x2)
    # One large product, where NumPy would make one for each matrix of the batch.
    rows = x1.reshape(math.prod(x1.shape[:-1]), x1.shape[-1])
    return np.matmul(rows, x2).reshape(*x1.shape[:-1], x2.shape[1])


@operation
def matmul(x1: Any, x2: Any) -> Tensor:
    left, right = common(x1, x2)
    if left.dtype in kernels.HALVES and kernels.is_large_product(left, right):
        return kernels.product(left, right)
    return _contraction(_matmul, *((left, right) if left.dtype != np.int8 else (x1, x2)))


@operation
def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Tensor:
    """Of other backends' options, only `preferred_element_type` affects the result."""
    result = _contraction(lambda *xs: np.einsum(subscripts, *xs, optimize=len(xs) > 1), *operands)
    return as_dtype(result, dtype_or(kwargs.get("preferred_element_type"), result.dtype))


@operation
def dot(x1: Any, x2: Any) -> Tensor:
    return _product(np.dot, x1, x2)


@operation
def vdot(x1: Any, x2: Any) -> Tensor:
    return _product(np.vdot, x1, x2)


@operation
def inner(x1: Any, x2: Any) -> Tensor:
    return _product(np.inner, x1, x2)


@operation
def outer(x1: Any, x2: Any) -> Tensor:
    return _product(np.outer, x1, x2)


@operation
def kron(x1: Any, x2: Any) -> Tensor:
    return _product(np.kron, x1, x2)


@operation
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    axes = tuple(map(axes_of, axes)) if isinstance(axes, list | tuple) else axes_of(axes)
    return _product(lambda a, b: np.tensordot(a, b, axes), x1, x2)


def _components(x: Tensor, axis: int) -> list[Tensor]:
    if x.shape[axis] not in (2, 3):
        raise ValueError(f"`cross` needs vectors of 2 or 3 elements. Received: shape={x.shape}, axis={axis}")
    return list(np.moveaxis(widened(x), axis, 0))


@operation
def cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Tensor:
    """Written out, since NumPy deprecates vectors of two elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x1, x2 = common(x1, x2)
    a, b = _components(x1, axisa), _components(x2, axisb)
    if len(a) == len(b) == 2:
        return as_dtype(a[0] * b[1] - a[1] * b[0], x1.dtype)
    a, b = [*a, 0], [*b, 0]
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return as_dtype(np.stack(parts, axisc), x1.dtype)


@operation
def correlate(x1: Any, x2: Any, mode: Any = "valid") -> Tensor:
    return _product(lambda a, b: np.correlate(a, b, mode), x1, x2, as_floats=True)


def _of_observations(function: Callable[..., Any], x: Any) -> Tensor:
    x = inexact(x)
    if x.ndim > 2:
        raise ValueError(f"Input tensor must have at most 2 dimensions. Received: x.shape={x.shape}")
    return as_dtype(function(widened(x)), x.dtype)


@operation
def cov(x: Any) -> Tensor:
    return _of_observations(np.cov, x)


@operation
def corrcoef(x: Any) -> Tensor:
    return _of_observations(np.corrcoef, x)


@operation
def slogdet(x: Any) -> tuple[Tensor, ...]:
    x = inexact(x)
    parts = np.linalg.slogdet(widened(x))
    return tuple((part if x.dtype.kind == "c" else as_dtype(part, x.dtype))[...] for part in parts)
