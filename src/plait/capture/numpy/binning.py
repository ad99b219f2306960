"""Finding where values fall among sorted ones: searching, interpolating and counting."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.capture.core import degenerate
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import assume, builder, current
from plait.capture.core.tracers import Array, integer, new_array, python_number, result
from plait.capture.numpy import creation, grids, releases
from plait.capture.numpy.composing import counting, demand, integers, known, picked, traced, unboxed
from plait.capture.numpy.searching import bisected, is_out_of_order, ranks_in_turn, searched
from plait.capture.numpy.series import neighbours
from plait.capture.numpy.ufuncs import apply, where
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import FLOAT64, INT64
from plait.ir.elementwise import identity
from plait.ir.graph import Value
from plait.ir.maps import IndexMap

_MISPLACED_NAN = ("a NaN leaves the edges of the bins out of order", "remove it")


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, keys = traced(a), traced(v)
    dtype = ops.common_dtype(table, keys)
    demand(table.ndim == 1, "the array to search must have one axis")
    if known(side) not in ("left", "right") or dtype.kind == "c" or sorter is not None:
        raise NotNative
    return result(searched(ops.value_of(table, dtype), ops.value_of(keys, dtype), side == "right"))


def _is_falling(edges: Any) -> Any:
    earlier, later = neighbours(edges, 0)
    if releases.DIGITIZES_WITH_NAN:  # the first step decides, and one to or from a NaN counts as down
        first = where(earlier != later, counting(earlier.extents), earlier.size).min(initial=earlier.size)
        falls = ((counting(earlier.extents) == first) & ~(earlier < later)).any()
        is_monotonic = ~where(falls, earlier < later, earlier > later).any()
    else:
        falls = ~(earlier <= later).all()
        is_monotonic = ~falls | (earlier >= later).all()
    demand(is_monotonic, "bins must be monotonically increasing or decreasing")
    return falls


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    b, edges, counts_equal = builder(), traced(bins), not known(right)
    demand("c" not in (traced(x).dtype.kind, edges.dtype.kind), "x and bins may not be complex", TypeError)
    demand(edges.ndim == 1, "bins must have one axis")
    falls, dtype = _is_falling(edges), ops.common_dtype(edges, traced(x))
    rising = where(falls, edges[::-1], edges)
    search = ops.value_of(rising, dtype), ops.value_of(traced(x), dtype), counts_equal
    if not releases.DIGITIZES_WITH_NAN or not dtypes.is_inexact(edges.dtype):
        ranks = searched(*search)
    elif releases.SEARCHES_FROM_THE_LAST_KEY:
        (ranks,) = b.branch(
            is_out_of_order(search[0]), lambda: [ranks_in_turn(*search)], lambda: [searched(*search)]
        )
    else:
        assume(apply("invert", is_out_of_order(search[0])), *_MISPLACED_NAN)
        ranks = searched(*search)
    return unboxed(where(falls, edges.size - new_array(ranks), new_array(ranks)))


def _on_line(
    knots: Value, heights: Value, left: Value | None, right: Value | None, points: Value, passed: Value
) -> Value:
    """The interpolated heights at points, given how many knots each has passed."""
    b, (length,) = builder(), knots.shape
    below, above = (
        apply("maximum", apply("subtract", passed, 1), 0),
        apply("minimum", passed, b.size(length - 1)),
    )
    (x0, x1), (y0, y1) = ((picked(table, below), picked(table, above)) for table in (knots, heights))
    slope = apply("divide", apply("subtract", y1, y0), apply("subtract", x1, x0))
    # Next to an infinite knot or height, the line may be defined from only one of its ends.
    line, from_above = (
        apply("add", apply("multiply", slope, apply("subtract", points, x)), y)
        for x, y in ((x0, y0), (x1, y1))
    )
    is_level = apply("bitwise_and", apply("isnan", from_above), apply("equal", y0, y1))
    line = apply("where", apply("isnan", line), apply("where", is_level, y0, from_above), line)
    is_at_knot = apply("bitwise_or", apply("equal", points, x0), apply("equal", below, above))
    line = apply("where", is_at_knot, y0, line)
    if left is not None:
        line = apply("where", apply("less", points, x0), left, line)
    if right is not None:
        line = apply("where", apply("less", x1, points), right, line)
    return apply(
        "where", apply("bitwise_and", apply("isnan", points), b.compare("less", 1, length)), points, line
    )


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    given = [traced(item) for item in (x, xp, fp, left, right) if item is not None]
    if period is not None or any(item.dtype.kind == "c" for item in given) or any(y.ndim for y in given[3:]):
        raise NotNative
    points, knots, heights = (traced(item, FLOAT64) for item in given[:3])
    if knots.extents == (0,):
        raise NotNative
    demand(knots.ndim == heights.ndim == 1, "xp and fp must have one axis")
    demand(
        (knots.size > 0) | (releases.INTERPOLATES_NOTHING & (points.size == 0)),
        "array of sample points is empty",
    )
    demand(knots.size == heights.size, "fp and xp are not of the same length.")
    left, right = (None if y is None else traced(y, FLOAT64).value for y in (left, right))
    table, keys = knots.value, points.value
    line = functools.partial(_on_line, table, ops.with_extents(heights.value, table.shape), left, right)
    if current().differentiating:  # which goes better through whole arrays than through a loop
        return result(line(keys, searched(table, keys, True)))
    return result(searched(table, keys, True, line, FLOAT64))


def _totals(slots: Any, weights: Any, length: Any) -> Any:
    """For each of `length` slots, the sum of the weights that fall in it. With none, their number."""
    amounts = (
        builder().constant(1, INT64) if weights is None else ops.with_extents(weights.value, slots.extents)
    )
    totals = creation.zeros(length, amounts.dtype)
    scatter = IndexMap(slots.extents, (maps.LOOKUPS[0].size,), injective=False)
    totals.assign(amounts, scatter, [slots.value], combine="add")
    return totals


def _weights_for(array: Any, weights: Any) -> Any:
    if weights is None:
        return None
    weights = traced(weights)
    if weights.dtype.kind not in "biuf":
        raise NotNative
    demand(weights.ndim == array.ndim, "weights should have the same shape as the values")
    for have, wanted in zip(weights.shape, array.shape):
        demand(have == wanted, "weights should have the same shape as the values")
    return weights.ravel().astype(FLOAT64)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    slots = integers(x)
    demand(slots.ndim == 1, "the values to count must have one axis")
    is_weighted = weights is not None and not degenerate.is_at_most(slots.extents[0], 0)
    amounts = _weights_for(slots, weights) if is_weighted else None
    (least,) = ops.to_shape([minlength])
    demand(slots >= 0, "'list' argument must have no negative elements")
    highest = sizes.minimum(ops.to_size(slots.max(initial=-1)), 2**62)
    return _totals(slots, amounts, integer(sizes.maximum(highest + 1, least)))


def _outer_edges(values: Any, limits: Any) -> tuple[Any, Any]:
    if limits is None:
        is_empty, dtype = values.size == 0, values.dtype
        low, high = (
            values.min(initial=identity("minimum", dtype)),
            values.max(initial=identity("maximum", dtype)),
        )
        low, high = unboxed(where(is_empty, 0, low)), unboxed(where(is_empty, 1, high))
    else:
        demand(len(limits) == 2, "range must be a pair")
        low, high = limits
        demand(np.logical_not(low > high), "max must be larger than min in range parameter.")
    demand(np.isfinite(low) & np.isfinite(high), "the range of the histogram is not finite")

    def widened(edge: Any, margin: float) -> Any:
        value = ops.value_of(where(low == high, edge + margin, edge))
        return python_number(value) if ops.is_weak(edge) else result(value)

    return widened(low, -0.5), widened(high, 0.5)


def _equal_bins(values: Any, bins: Any, limits: Any) -> tuple[Any, Any]:
    """The edges, and for each value its bin, or one past the last if it has none."""
    count = integer(ops.to_size(bins))
    demand(count > 0, "`bins` must be positive, when an integer")
    low, high = _outer_edges(values, limits)
    dtype = ops.common_dtype(low, high, values)
    edges = grids.linspace(low, high, count + 1, dtype=dtype)
    if limits is None and dtype != FLOAT64:
        edges = where(values.size == 0, grids.linspace(0, 1, count + 1, dtype=dtype), edges)
    demand(edges[:-1] < edges[1:], "Too many bins for data range.")
    first, last = (result(ops.value_of(x, ops.common_dtype(low, high, 0.0))) for x in (low, high))
    points, step = values.astype(dtype), (last - first) / count
    guess = ((points - low) / (high - low) * count).astype(INT64).clip(0, count - 1)

    def edge(number: Any) -> Any:
        """As `linspace` has it, unless it is the last. Computing it is quicker than looking it up."""
        return (number.astype(step.dtype) * step + first).astype(dtype)

    # Rounding can leave the guess one bin out.
    slots = np.maximum(guess - (points < edge(guess)), 0)
    slots = np.minimum(slots + (points >= edge(slots + 1)), count - 1)
    return edges, where((values >= low) & (values <= high), slots, count)


def _given_bins(values: Any, edges: Any) -> Any:
    if edges.dtype.kind == "c":
        raise NotNative
    demand(edges.ndim == 1, "`bins` must be 1d, when an array")
    demand(~(edges[:-1] > edges[1:]), "`bins` must increase monotonically, when an array")
    count = integer(sizes.maximum(edges.extents[0] - 1, 0))
    dtype = ops.common_dtype(edges, values)
    passed: Any = new_array(bisected(ops.value_of(edges[:-1], dtype), ops.value_of(values, dtype), True))
    assume(apply("invert", is_out_of_order(edges.value)), *_MISPLACED_NAN)
    last = edges.max(initial=identity("maximum", edges.dtype))
    is_within = (values <= last) | (last != last)
    return where((passed > 0) & is_within, passed - 1, count)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    array = traced(a)
    if isinstance(bins, str) or array.dtype.kind not in "iuf" or array.dtype in dtypes.HALVES:
        raise NotNative
    if weights is not None and traced(weights).dtype.kind == "b":
        raise NotNative
    values, amounts, edges = array.ravel(), _weights_for(array, weights), traced(bins)
    if edges.ndim:
        slots = _given_bins(values, edges)
        if weights is not None and traced(weights).dtype.kind in "iu":  # NumPy then sums them exactly
            amounts = traced(weights).ravel()
    else:
        edges, slots = _equal_bins(values, unboxed(bins) if isinstance(bins, Array) else bins, range)
    count = integer(sizes.maximum(edges.extents[0] - 1, 0))
    totals = _totals(slots, amounts, count + 1)[:count].astype(
        INT64 if weights is None else traced(weights).dtype
    )
    if known(density):
        return totals / np.diff(edges).astype(FLOAT64) / totals.sum(), edges
    return totals, edges
