"""New tensors: filled ones, ranges, and matrices with a pattern."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src.ops.numpy.operands import (
    as_dtype,
    dtype_or,
    integer,
    integers,
    numeric,
    operation,
    tensor,
)
from keras_plait.src.tensors import (
    Tensor,
    applied,
    convert_to_tensor,
    is_traced,
    numpy_dtype,
    result_dtype,
    together,
)


@operation
def array(x: Any, dtype: Any = None) -> Tensor:
    return (tensor(x) if dtype is None else convert_to_tensor(x, dtype)).copy()


@operation
def copy(x: Any) -> Tensor:
    return tensor(x).copy()


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return applied(np.zeros, integers(shape), numpy_dtype(dtype))


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return applied(np.ones, integers(shape), numpy_dtype(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    dtype = numpy_dtype(dtype)
    return applied(np.full, integers(shape), convert_to_tensor(fill_value, dtype), dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    return np.zeros_like(x, dtype_or(dtype, x.dtype))


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    return np.ones_like(x, dtype_or(dtype, x.dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    dtype = dtype_or(dtype, x.dtype)
    x, fill_value = together(x, convert_to_tensor(fill_value, dtype))
    return np.full_like(x, fill_value, dtype)


# Stale memory would make runs differ from one another.
empty, empty_like = zeros, zeros_like


def _number(x: Any) -> Any:
    """A Python number keeps its full precision."""
    if type(x) in (int, float) or is_traced(x):
        return x
    x = convert_to_tensor(x)
    return x if is_traced(x) else x.item()


@operation
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    dtype = numpy_dtype(dtype or result_dtype(*(x for x in (start, stop, step) if x is not None)))
    bounds = (0, start) if stop is None else (start, stop)
    return as_dtype(applied(np.arange, *map(_number, (*bounds, 1 if step is None else step))), dtype)


def _spaced(function: Callable[..., Any], ends: tuple[Any, Any], dtype: Any, num: Any, **options: Any) -> Any:
    """The points in float64, and the dtype that they should get."""
    wanted, natural = dtype, result_dtype(*ends, float)
    working = "complex128" if natural == "complex64" else "float64"
    start, stop = (convert_to_tensor(end, working) for end in ends)
    return applied(function, start, stop, int(num), **options), numpy_dtype(wanted or natural)


@operation
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    found, dtype = _spaced(
        np.linspace, (start, stop), dtype, num, endpoint=endpoint, retstep=retstep, axis=axis
    )
    points = found[0] if retstep else found
    points = as_dtype(np.floor(points) if dtype.kind in "iu" else points, dtype)
    return (points, convert_to_tensor(found[1], result_dtype(points, float))) if retstep else points


@operation
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    exponents, dtype = _spaced(np.linspace, (start, stop), dtype, num, endpoint=endpoint, axis=axis)
    return as_dtype(np.power(convert_to_tensor(base, "float64"), exponents), dtype)


def _geometric(start: Tensor, stop: Tensor, num: int, endpoint: bool, axis: int) -> Tensor:
    """`np.geomspace` has no derivative. Base 10 keeps whole decades exact, which integer dtypes need."""
    direction = np.sign(start)
    exponents = np.linspace(np.log10(start / direction), np.log10(stop / direction), num, endpoint)
    return np.moveaxis(direction * np.power(10.0, exponents), 0, axis)


@operation
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    points, dtype = _spaced(_geometric, (start, stop), dtype, num, endpoint=endpoint, axis=axis)
    return as_dtype(as_dtype(points, "float32") if dtype.kind in "iu" else points, dtype)


def meshgrid(*x: Any, indexing: Any = "xy") -> list[Tensor]:
    return list(np.meshgrid(*map(tensor, x), indexing=indexing))


def _pattern(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def pattern(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
        flags = applied(function, integer(N), integer(N if M is None else M), integer(k), bool)
        return as_dtype(flags, numpy_dtype(dtype))

    return pattern


eye = _pattern(np.eye)
tri = _pattern(np.tri)


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


@operation
def tril(x: Any, k: Any = 0) -> Tensor:
    return applied(np.tril, tensor(x), integer(k))


@operation
def triu(x: Any, k: Any = 0) -> Tensor:
    return applied(np.triu, tensor(x), integer(k))


@operation
def diag(x: Any, k: Any = 0) -> Tensor:
    return np.diag(tensor(x), int(k))


@operation
def diagflat(x: Any, k: Any = 0) -> Tensor:
    return np.diag(tensor(x).ravel(), int(k))


@operation
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    x = numeric(x)
    exponents = np.arange(x.shape[0] if N is None else N).astype(x.dtype)
    return np.power(x[:, None], exponents if increasing else exponents[::-1])
