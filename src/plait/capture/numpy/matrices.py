"""Diagonal and triangular matrices, and the positions of their elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import assume, builder
from plait.capture.core.tracers import integer, new_array
from plait.capture.numpy import creation, indexing, shapes
from plait.capture.numpy.composing import LONGEST_AXIS, clamped, demand, traced
from plait.capture.numpy.ufuncs import where
from plait.ir import maps, sizes
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape


def _diagonal_numbers(shape: Shape) -> Any:
    """For each element of a matrix, which diagonal it is on."""
    return new_array(builder().index(IndexMap(shape, (maps.AXES[1].size - maps.AXES[0].size,), False)))


def _whole(*numbers: Any) -> Shape:
    if any(ops.dtype_of(x).kind not in "iu" for x in numbers):
        raise NotNative
    return ops.to_sizes(numbers)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    shape, kind = ops.to_shape(ops.without_bools((N, N if M is None else M))), ops.supported(dtype)
    creation.require_room(shape, kind)
    return (_diagonal_numbers(shape) == integer(*_whole(k))).astype(kind, order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    *extents, offset = _whole(N, N if M is None else M, k)
    assume(
        builder().compare("less", sizes.INT64_MIN + LONGEST_AXIS, offset),
        "the offset of a triangle is huge",
        "clip it",
    )
    shape, kind = tuple(sizes.maximum(extent, 0) for extent in extents), ops.supported(dtype)
    creation.require_room(shape, kind)
    return (_diagonal_numbers(shape) <= integer(offset)).astype(kind)


def _lower_mask(array: Any, k: Any) -> Any:
    demand(array.ndim > 0, "a triangle needs an array with at least one axis", TypeError)
    return tri(array.shape[-2:][0], array.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    array = traced(m)
    return where(_lower_mask(array, k), array, array.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    array = traced(m)
    return where(_lower_mask(array, k - 1), array.dtype.type(0), array)


def _triangle_positions(lower: Any, k: Any, is_upper: bool) -> Any:
    found = tuple(map(new_array, indexing.coordinates(~lower if is_upper else lower)))
    if not all(isinstance(x, int) for x in (*lower.shape, k)):
        return found
    # With fixed sizes the length is fixed too, which lets the code that follows specialise.
    rows, columns = lower.shape
    count = int(np.clip(np.arange(rows) + min(k, columns) + 1, 0, columns).sum())
    shape = (rows * columns - count if is_upper else count,)
    return tuple(new_array(ops.with_extents(x.value, shape)) for x in found)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _triangle_positions(tri(n, m, k, bool), k, is_upper=False)


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _triangle_positions(tri(n, m, k - 1, bool), k - 1, is_upper=True)


def _matrix_shape(arr: Any) -> Any:
    shape = traced(arr).shape
    demand(len(shape) == 2, "input array must be 2-d")
    return shape


implements(np.tril_indices_from)(lambda arr, k=0: tril_indices(_matrix_shape(arr)[0], k, arr.shape[1]))
implements(np.triu_indices_from)(lambda arr, k=0: triu_indices(_matrix_shape(arr)[0], k, arr.shape[1]))


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (creation.arange(n),) * ops.static_int(ndim, "the number of axes")


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    shape = traced(arr).shape
    demand(len(shape) >= 2, "input array must be at least 2-d")
    for extent in shape[1:]:
        demand(extent == shape[0], "All dimensions of input must be of equal length")
    return diag_indices(shape[0], len(shape))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    array, offset = traced(v), ops.to_size(k)
    demand(array.ndim in (1, 2), "Input must be 1- or 2-d.")
    if array.ndim == 2:
        return shapes.diagonal(array, k)
    demand(ops.between(offset, -LONGEST_AXIS, LONGEST_AXIS), "array is too big")
    side = array.extents[0] + sizes.maximum(offset, -offset)
    creation.require_room((side, side), array.dtype)
    if offset != 0 and not sizes.at_most(1, array.extents[0]):  # there may be no element to read
        matrix = creation.zeros((integer(side),) * 2, array.dtype)
        shapes.diagonal(matrix, k, writeable=True)[...] = array
        return matrix
    row = maps.AXES[0].size
    position = row if offset == 0 else clamped(row + sizes.minimum(offset, 0), 0, array.extents[0] - 1)
    spread = new_array(array.gather(IndexMap((side, side), (position,), injective=False)))
    return where(_diagonal_numbers((side, side)) == integer(offset), spread, array.dtype.type(0))


implements(np.diagflat)(lambda v, k=0: diag(traced(v).ravel(), k))
