"""Differences, integrals, running totals and convolutions along an axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder
from plait.capture.core.tracers import integer, new_array
from plait.capture.numpy import creation, extending, growth, reductions
from plait.capture.numpy.composing import (
    composition,
    demand,
    demand_at_most,
    if_present,
    known,
    python_bool,
    replaced,
    traced,
)
from plait.capture.numpy.reductions import MISSING
from plait.capture.numpy.ufuncs import apply, deliver
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

_MOST_UNROLLED_TAPS = 12


def neighbours(array: Any, axis: int) -> tuple[Any, Any]:
    """`array[:-1]` and `array[1:]`, with one expression for both lengths."""
    shape = replaced(array.extents, axis, growth.extent(sizes.maximum(array.extents[axis] - 1, 0)))
    corner = [0] * array.ndim
    return array.viewed(maps.window(corner, shape)), array.viewed(
        maps.window(replaced(corner, axis, 1), shape)
    )


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    if known(n) == 0:
        return a
    array = traced(a)
    demand(n > 0, f"order must be non-negative but got {n}")
    demand(array.ndim > 0, "diff requires input that is at least one dimensional")
    k = ops.to_axis(axis, array.ndim)
    if prepend is not MISSING or append is not MISSING:
        layer = ops.shape_tuple(replaced(array.extents, k, 1))
        parts = [traced(x) for x in (prepend, array, append) if x is not MISSING]
        array = creation.concatenate([x if x.ndim else np.broadcast_to(x, layer) for x in parts], k)
    for _ in range(ops.static_int(n)):
        earlier, later = neighbours(array, k)
        array = later != earlier if array.dtype.kind == "b" else later - earlier
    return array


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    earlier, later = neighbours(traced(ary).ravel(), 0)
    if to_end is None and to_begin is None:
        return later - earlier
    parts = [traced(x).ravel() for x in (to_begin, later - earlier, to_end) if x is not None]
    fit = all(np.can_cast(x.dtype, later.dtype, "same_kind") for x in parts)
    demand(fit, "the dtypes of `to_begin` and `to_end` must be compatible with that of `ary`", TypeError)
    return creation.concatenate(parts, dtype=later.dtype)


@composition(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = traced(y)
    demand(-heights.ndim <= ops.static_int(axis) < heights.ndim, "the axis is out of range", IndexError)
    k = ops.to_axis(axis, heights.ndim)
    if x is not None and traced(x).ndim == 1:
        dx = diff(x)[(..., *[None] * (heights.ndim - 1 - k))]
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = neighbours(heights, k)
    return (ops.operand(dx) * (later + earlier) / 2.0).sum(axis)


def _even_slopes(f: Any, h: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """At the first point, the inner points and the last point of the last axis."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * h)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / h, inner, (f[..., -1] - f[..., -2]) / h
    first = -1.5 / h * f[..., 0] + 2.0 / h * f[..., 1] + -0.5 / h * f[..., 2]
    return first, inner, 0.5 / h * f[..., -3] + -2.0 / h * f[..., -2] + 1.5 / h * f[..., -1]


def _uneven_slopes(f: Any, gaps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """The slopes of the parabola through each three points, which are `p` and `q` apart."""
    p, q = neighbours(gaps, 0)
    inner = (
        -q / (p * (p + q)) * f[..., :-2] + (q - p) / (p * q) * f[..., 1:-1] + p / (q * (p + q)) * f[..., 2:]
    )
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / gaps[0], inner, (f[..., -1] - f[..., -2]) / gaps[-1]
    p, q = gaps[0], gaps[1]
    first = -(2.0 * p + q) / (p * (p + q)) * f[..., 0] + (p + q) / (p * q) * f[..., 1]
    first = first + -p / (q * (p + q)) * f[..., 2]
    p, q = gaps[-2], gaps[-1]
    last = q / (p * (p + q)) * f[..., -3] + -(q + p) / (p * q) * f[..., -2]
    return first, inner, last + (2.0 * q + p) / (q * (p + q)) * f[..., -1]


def _as_floats(x: Any) -> Any:
    return traced(x, float if traced(x).dtype.kind in "iu" else None)


def _derivative(array: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    if ops.extents_of(spacing):
        demand(spacing.ndim == 1, "distances must be either scalars or 1d")
        demand(spacing.size == array.shape[axis], "when 1d, distances must match the length of their axis")
        demand(spacing.size > 1, "there is no distance between fewer than two points", IndexError)
    message = "Shape of array too small to calculate a numerical gradient"
    demand_at_most(edge_order + 1, array.extents[axis], message)
    whole = creation.uninitialised(array.extents, array.dtype, ops.layout("K", array, array.ndim))
    f, slopes = np.moveaxis(array, axis, -1), np.moveaxis(traced(whole), axis, -1)

    def store(formula: Callable[..., Any], steps: Any) -> None:
        slopes[..., 0], slopes[..., 1:-1], slopes[..., -1] = formula(f, steps, edge_order)

    if not ops.extents_of(spacing):
        store(_even_slopes, spacing)
        return whole
    gaps = diff(_as_floats(new_array(ops.with_extents(spacing.value, f.extents[-1:]))))
    is_even = python_bool((gaps == gaps[0]).all())
    control.branch(is_even, lambda: store(_even_slopes, gaps[0]), lambda: store(_uneven_slopes, gaps))
    return whole


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, spacings = _as_floats(f), [ops.operand(x) for x in varargs or [1.0]]
    axes = ops.to_axes(axis, array.ndim)
    if len(spacings) == 1 and not ops.extents_of(spacings[0]):
        spacings *= len(axes)
    demand(len(spacings) == len(axes), "invalid number of arguments", TypeError)
    demand(known(edge_order) <= 2, "'edge_order' greater than 2 not supported")
    if edge_order not in (1, 2) or array.dtype.kind == "b":
        raise NotNative
    slopes = tuple(_derivative(array, k, spacing, edge_order) for k, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _cumulative(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    array = creation.array(traced(x), copy=None, ndmin=1)
    demand(axis is not None or array.ndim == 1, "For arrays which have more than one dimension, give `axis`.")
    k = ops.to_axis(0 if axis is None else axis, array.ndim)
    if not ops.flag(include_initial):
        return reductions.accumulate(ufunc, array, k, dtype, out)
    ops.only_defaults(out=out)
    running = reductions.accumulate(ufunc, array, k, dtype)
    shape = ops.shape_tuple(replaced(running.extents, k, 1))
    return creation.concatenate([np.full_like(running, ufunc.identity, shape=shape), running], k)


implements(*if_present("cumulative_sum"))(functools.partial(_cumulative, np.add))
implements(*if_present("cumulative_prod"))(functools.partial(_cumulative, np.multiply))


def _convolution(signal: Value, taps: Value, start: Size, length: Size, overhangs: bool) -> Value:
    """`length` elements of the full convolution, from `start` on."""
    b, (n,), (m,) = builder(), signal.shape, taps.shape
    shape, (position, tap) = (length, m), (axis.size for axis in maps.AXES[:2])
    source = position + start - (m - 1) + tap
    weights = b.view(taps, map=IndexMap(shape, (m - 1 - tap,), injective=False))
    margin = sizes.maximum(m - 1, 0) if overhangs else 0
    padded = extending.pad(new_array(signal), integer(margin)).value if overhangs else signal
    windows = b.view(padded, map=IndexMap(shape, (source + margin,), injective=False))
    index = b.index(IndexMap(shape, (source,), injective=False))

    def terms(select: Callable[[Value], Value]) -> Value:
        products = apply("multiply", select(windows), select(weights))
        if not overhangs:
            return products
        # An infinite tap must not meet the padding.
        inside = apply(
            "bitwise_and", apply("less_equal", 0, select(index)), apply("less", select(index), b.size(n))
        )
        return apply("where", inside, products, 0)

    if not isinstance(m, int) or m > _MOST_UNROLLED_TAPS:
        return b.reduce(terms(lambda x: x), "add", [1])
    total = b.full((length,), 0, signal.dtype)
    for column in range(m):
        total = apply(
            "add", total, terms(functools.partial(b.view, map=IndexMap((length,), (position, column))))
        )
    return total


def _slide(a: Any, v: Any, mode: Any, is_correlation: bool) -> Any:
    if known(mode) not in ("full", "same", "valid"):
        raise NotNative
    b, dtype = builder(), ops.common_dtype(a, v)
    demand(a.ndim == v.ndim == 1, "both arrays must have one axis")
    demand((a.size > 0) & (v.size > 0), "neither array can be empty")
    working = dtypes.FLOAT32 if dtype in dtypes.HALVES else dtype
    first, second = (b.cast(x.value, working) for x in (a, v[::-1].conj() if is_correlation else v))
    (n,), (m,) = first.shape, second.shape
    longer, shorter = sizes.maximum(n, m), sizes.minimum(n, m)
    length = sizes.maximum({"full": n + m - 1, "same": longer, "valid": longer - shorter + 1}[mode], 0)
    length = growth.extent(length)

    def slide(signal: Value, taps: Value, leans_right: bool) -> list[Value]:
        (count,) = taps.shape
        start = {"full": 0, "same": (count - 1 + leans_right) // 2, "valid": count - 1}[mode]
        return [_convolution(signal, taps, start, length, mode != "valid")]

    ways = (lambda: slide(first, second, False)), (lambda: slide(second, first, is_correlation))
    if sizes.at_most(m, n) or sizes.at_most(n + 1, m):
        (total,) = ways[not sizes.at_most(m, n)]()
    else:
        (total,) = b.branch(b.compare("less_equal", m, n), *ways)
    return deliver(b.cast(total, dtype), None)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps = (creation.array(traced(x), copy=None, ndmin=1) for x in (a, v))
    return _slide(signal, taps, mode, is_correlation=False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _slide(traced(a), traced(v), mode, is_correlation=True)
