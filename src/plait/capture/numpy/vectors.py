"""Products and norms of vectors, and traces."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.tracers import new_array
from plait.capture.numpy import creation, products, shapes
from plait.capture.numpy.composing import composition, demand, if_present, known, rehearse, traced, unboxed
from plait.capture.numpy.ufuncs import deliver
from plait.ir import dtypes

_TOO_FEW_AXES = "an input operand does not have enough dimensions"


@composition(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = traced(a), traced(b)
    return unboxed(products.tensordot(left, right, (-1, -1))) if left.ndim and right.ndim else left * right


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return products.dot(traced(a).ravel().conj(), traced(b).ravel())


@composition(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    left, right = traced(x1), traced(x2)
    demand(left.ndim > 0 and right.ndim > 0, f"vecdot: {_TOO_FEW_AXES}")
    row, column = np.moveaxis(left, axis, -1).conj()[..., None, :], np.moveaxis(right, axis, -1)[..., None]
    return deliver((row @ column)[..., 0, 0].value, out)


@composition(*if_present("matvec"))
def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    matrix, vector = traced(x1), traced(x2)
    demand(matrix.ndim > 1 and vector.ndim > 0, f"matvec: {_TOO_FEW_AXES}")
    return deliver((matrix @ vector[..., None])[..., 0].value, out)


@composition(*if_present("vecmat"))
def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    vector, matrix = traced(x1), traced(x2)
    demand(matrix.ndim > 1 and vector.ndim > 0, f"vecmat: {_TOO_FEW_AXES}")
    return deliver((vector.conj()[..., None, :] @ matrix)[..., 0, :].value, out)


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = traced(a), traced(b)
    demand(left.ndim > 0 and right.ndim > 0, "At least one array has zero dimension")
    left, right = np.moveaxis(left, axisa, -1), np.moveaxis(right, axisb, -1)
    for extent in (left.shape[-1], right.shape[-1]):
        demand((extent == 2) | (extent == 3), "incompatible dimensions for cross product")
    if (left.extents[-1], right.extents[-1]) != (3, 3):
        raise NotNative
    parts = [left[..., j] * right[..., k] - left[..., k] * right[..., j] for j, k in ((1, 2), (2, 0), (0, 1))]
    stacked = creation.stack(parts, -1) if left.ndim + right.ndim > 2 else creation.array(parts)
    return shapes.moveaxis(new_array(stacked.value), -1, axisc)


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return shapes.diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: cross(x1, x2, axis=axis))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: shapes.diagonal(x, offset, -2, -1))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: products.tensordot(x1, x2, axes))


def _floating(x: Any) -> Any:
    array = traced(x)
    return array if dtypes.is_inexact(array.dtype) else array.astype(float)


def _euclidean(x: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
    return np.sqrt(traced(squares).sum(axes, keepdims=keepdims))


def _extreme(x: Any, order: Any, axes: Any, keepdims: Any) -> Any:
    return x.max(axes, keepdims=keepdims, initial=0) if order > 0 else x.min(axes, keepdims=keepdims)


@composition(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    array = _floating(x)
    axes, size = ops.to_axes(axis, array.ndim), traced(abs(array))
    demand(not isinstance(known(ord), str), f"Invalid norm order '{ord}' for vectors")
    if ord is None or ord == 2:
        return _euclidean(array, axes, keepdims)
    if abs(ord) == np.inf:
        return _extreme(size, ord, axes, keepdims)
    if ord in (0, 1):
        return (size if ord else traced(array != 0, size.dtype)).sum(axes, keepdims=keepdims)
    power = size.dtype.type(ord)
    return traced(size**power).sum(axes, keepdims=keepdims) ** (1 / power)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = _floating(x)
    rehearse(np.linalg.norm, array, known(ord), axis if axis is None else known(axis), keepdims)
    axes = ops.to_axes(axis, array.ndim)
    if ord in (None, "fro", "f"):
        return _euclidean(array, axes, keepdims)
    if len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if ord not in (1, -1, np.inf, -np.inf):  # the others need singular values
        raise NotNative
    totals = abs(array).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _extreme(totals, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
