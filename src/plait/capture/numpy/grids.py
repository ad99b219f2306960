"""Evenly spaced numbers, and grids of coordinates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.capture.core import control, degenerate, layouts
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import integer, new_array, result
from plait.capture.numpy import creation, releases, shapes
from plait.capture.numpy.composing import composition, counting, demand, integers, known, laid_out, traced
from plait.capture.numpy.indexing import as_columns, index_operand
from plait.capture.numpy.ufuncs import apply, call_ufunc, where
from plait.ir import dtypes, sizes
from plait.ir.dtypes import INT64


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return vector[tuple(slice(None) if k == axis else None for k in range(rank))]


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    b, (count,), ends = builder(), ops.to_shape([num]), [ops.operand(start), ops.operand(stop)]
    working, intervals = ops.common_dtype(*ends, 0.0), count - int(ops.flag(known(endpoint)))
    if working in dtypes.HALVES:
        raise NotNative
    inner = ops.broadcast_shapes(*map(ops.extents_of, ends))
    shape = (count, *inner)
    creation.require_room(shape, working)
    first, last = (b.broadcast(ops.broadcast(ops.value_of(x, working), inner), inner) for x in ends)
    span, divisor = apply("subtract", last, first), b.cast(b.size(sizes.maximum(intervals, 1)), working)
    step, position = apply("divide", span, divisor), b.iota(shape)
    # If a step underflows, the positions are divided instead. Dividing by 1 otherwise changes nothing.
    underflows = b.reduce(apply("equal", step, 0), "bitwise_or", range(len(inner)))
    ramp = b.cast(position, working)
    ramp = apply("where", underflows, apply("divide", ramp, divisor), ramp)
    scale = ops.broadcast(apply("where", underflows, span, step), shape)
    points = apply("add", apply("multiply", ramp, scale), ops.broadcast(first, shape))
    if endpoint:
        is_last = apply("equal", position, b.size(sizes.maximum(intervals, 1)))
        points = apply("where", is_last, ops.broadcast(last, shape), points)
    kind = working if dtype is None else ops.supported(dtype)
    if kind.kind in "iu" and working.kind == "c":
        raise NotNative
    points = b.cast(apply("floor", points) if kind.kind in "iu" else points, kind)
    samples = new_array(b.broadcast(points, shape))
    if not all(map(layouts.is_plain, ends)):
        samples = laid_out(samples, np.linspace, *ends, 2)
    samples = shapes.moveaxis(samples, 0, axis)
    if not ops.flag(retstep):
        return samples
    return samples, control.branch(integer(intervals) > 0, lambda: result(step), lambda: math.nan)


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if not ops.is_weak(base):
        raise NotNative
    return traced(np.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    kind = ops.supported(dtype)
    if ops.flag(sparse):
        vectors = [creation.arange(integer(n)).astype(kind) for n in ops.to_sizes(dimensions)]
        return tuple(_on_axis(vector, k, len(vectors)) for k, vector in enumerate(vectors))
    extents = ops.to_shape(dimensions)
    rank, shape = len(extents), (len(extents), *extents)
    creation.require_room(shape, kind)
    grid = creation.zeros(ops.shape_tuple(shape), INT64)
    for axis in range(rank):
        grid = where(counting(shape) == axis, counting(shape, axis + 1), grid)
    return grid.astype(kind)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any) -> Any:
    ops.only_defaults(like=like)
    extents, kind = ops.to_shape(shape), ops.supported(dtype)
    creation.require_room(extents, kind)
    grids = tuple(counting(extents, axis).astype(kind) for axis in range(len(extents)))
    return current().language.call(function, grids, kwargs)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    demand(known(indexing) in ("xy", "ij"), "Valid values for `indexing` are 'xy' and 'ij'.")
    if not known(copy) and known(sparse):
        return releases.SPARSE_GRIDS(_grids(xi, indexing))
    grids = _grids(xi, indexing)
    if not known(sparse):
        shape = ops.broadcast_shapes(*(grid.extents for grid in grids))
        grids = [grid.viewed(ops.broadcast_map(grid.extents, shape)) for grid in grids]
    return tuple(grid.copy() if copy else grid for grid in grids)


def _grids(vectors: tuple[Any, ...], indexing: str) -> list[Any]:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    flat = (x.reshape(-1) for x in map(traced, vectors))
    return [_on_axis(vector, axis, len(axes)) for vector, axis in zip(flat, axes)]


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    vectors = [traced(index_operand(x)) for x in args]
    demand(all(x.ndim == 1 for x in vectors), "Cross index must be 1 dimensional")
    vectors = [x.nonzero()[0] if x.dtype.kind == "b" else x for x in vectors]
    return tuple(_on_axis(vector, axis, len(vectors)) for axis, vector in enumerate(vectors))


def slice_parts(item: slice) -> tuple[Any, Any, Any]:
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def point_count(step: Any) -> Any:
    """An imaginary step stands for a number of points. None for any other step."""
    return current().language.call(int, (abs(step),), {}) if ops.dtype_of(step).kind == "c" else None


def _length_and_step(item: slice) -> tuple[Any, Any]:
    start, stop, step = slice_parts(item)
    if (count := point_count(step)) is not None:
        gaps = count - 1 + (count == 1)
        return count, (stop - start) / (gaps * 1.0)
    if all(ops.dtype_of(x).kind == "i" for x in (start, stop, step)):
        return -((start - stop) // step), step
    return current().language.call(math.ceil, ((stop - start) / step,), {}), step


@implements((type(np.mgrid), "__getitem__"), (type(np.ogrid), "__getitem__"))
def _grid(maker: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if not items or not all(isinstance(x, slice) and all(map(ops.is_scalar, slice_parts(x))) for x in items):
        return current().language.call_library(maker.__getitem__, [key], {})
    bounds = [slice_parts(item) for item in items]
    if isinstance(key, slice) and point_count(bounds[0][2]) is None:
        return current().language.call(np.arange, bounds[0], {})
    for *_, step in bounds:
        demand((step != 0) | (ops.dtype_of(step).kind == "c"), "division by zero", ZeroDivisionError)
    kind = ops.common_dtype(*(x for start, stop, step in bounds for x in (start, stop, abs(step))))
    lengths, steps = zip(*map(_length_and_step, items))
    vectors = [
        creation.arange(length).astype(kind) * step + start
        for length, step, (start, _, _) in zip(lengths, steps, bounds)
    ]
    if isinstance(key, slice):
        return vectors[0]
    grids = [_on_axis(vector, axis, len(items)) for axis, vector in enumerate(vectors)]
    if maker.sparse:
        return tuple(grids)
    shape = (len(items), *ops.to_shape(lengths))
    whole = creation.full(ops.shape_tuple(shape), grids[0], kind)
    for axis, grid in enumerate(grids[1:], start=1):
        whole = where(counting(shape) == axis, grid.astype(kind), whole)
    return whole


def _fastest_first(shape: Any, order: Any) -> list[tuple[int, Any]]:
    if known(order) not in ("C", "F"):
        raise NotNative
    extents = ops.shape_tuple(ops.to_shape(shape))
    roughly = math.prod(extents, start=1.0)
    demand(roughly < 2.0**63, "the array that these dimensions describe is too big")
    return list(enumerate(extents))[:: -1 if order == "C" else 1]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    rest, axes, found = integers(indices), _fastest_first(shape, order), {}
    if not axes or (ops.is_sequence(indices) and degenerate.is_at_most(sizes.product(rest.extents), 0)):
        raise NotNative
    total = integer(sizes.product(ops.to_size(extent) for _, extent in axes))
    demand((rest >= 0) & (rest < total), "an index is out of bounds for an array of this shape")
    for axis, extent in axes[:-1]:
        rest, found[axis] = call_ufunc(np.divmod, rest, extent)
    found[axes[-1][0]] = rest
    return as_columns([ops.value_of(found[axis]) for axis in range(len(axes))])


@composition(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    axes, coordinates = _fastest_first(dims, order), [integers(x) for x in multi_index]
    modes = mode if isinstance(mode, tuple | list) else [mode] * len(axes)
    demand(len(coordinates) == len(modes) == len(axes), f"multi_index must have length {len(axes)}")
    if not axes or any(known(x) not in ("raise", "wrap", "clip") for x in modes):
        raise NotNative
    count = integer(sizes.product(ops.broadcast_shapes(*(x.extents for x in coordinates))))
    flat: Any = 0
    for axis, extent in reversed(axes):
        x = coordinates[axis]
        demand((extent > 0) | (count == 0), "cannot index a shape that has no elements")
        if modes[axis] == "raise":
            demand(((x >= 0) & (x < extent)) | (count == 0), "invalid entry in coordinates array")
        else:
            x = x % extent if modes[axis] == "wrap" else x.clip(0, extent - 1)
        flat = flat * extent + x
    return flat
