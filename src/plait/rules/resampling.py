"""Rules for the spline interpolation of `scipy.ndimage`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.ndimage
import scipy.special

from plait.api.transforms.annotations import stop_gradient
from plait.capture.core import operands as ops
from plait.capture.core.registry import transpose
from plait.capture.numpy.composing import traced
from plait.rules import windows
from plait.rules.common import call
from plait.rules.modelling import at_run_time, counted, inexact, modelled, with_slope_of
from plait.rules.signatures import composition

_MARGIN = 12  # what SciPy adds to each end before it filters, in modes that its filter lacks
_LONGEST_TABULATED = 64
_EXACT_MODES = ("reflect", "grid-mirror", "grid-wrap", "nearest", "grid-constant")
"""In the others, coefficients past the ends are mirrored."""


def each(option: Any, count: int) -> list[Any]:
    """An option that is given once, or for each axis."""
    is_single = option is None or isinstance(option, str) or getattr(option, "ndim", None) == 0
    return [option] * count if is_single or ops.is_scalar(option) else [option[k] for k in range(count)]


def _run_prefilter(x: Any, order: int, axis: int, mode: str, is_transposed: bool) -> Any:
    length = x.shape[axis]
    if not is_transposed:
        return scipy.ndimage.spline_filter1d(x, order, axis, x.dtype, mode)
    if length <= _LONGEST_TABULATED:  # on a short axis, the filter only approximates its boundary condition
        matrix = scipy.ndimage.spline_filter1d(np.eye(length), order, 0, mode=mode).astype(x.dtype)
        return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis).copy()
    # It is symmetric, once the ends that a mirror does not repeat are counted by half.
    shares = np.ones((length, *[1] * (x.ndim - 1 - axis)), x.dtype)
    shares[[0, -1]] = 1 if mode in ("reflect", "grid-mirror", "grid-wrap", "nearest") else 0.5
    return scipy.ndimage.spline_filter1d(x / shares, order, axis, x.dtype, mode) * shares


def _prefiltered(x: Any, order: int, axis: int, mode: str, is_transposed: bool) -> Any:
    return at_run_time(_run_prefilter, x, order, axis, mode, is_transposed, shape=x.shape)


@transpose(of=_prefiltered)
def _prefilter_transposed(order: int, axis: int, mode: str, is_transposed: bool, g: Any) -> Any:
    return call(_prefiltered, g, order, axis, mode, not is_transposed)


def _degree(order: Any) -> int:
    return ops.static_int(order, "the order of a spline")


@modelled(of=scipy.ndimage.spline_filter1d)
def spline_filter1d(input: Any, order: Any = 3, axis: Any = -1, mode: Any = "mirror") -> Any:
    x = inexact(input)
    x = traced(x, np.result_type(x.dtype, float))
    return (
        x
        if _degree(order) < 2
        else call(_prefiltered, x, _degree(order), ops.to_axis(axis, x.ndim), mode, False)
    )


@modelled(of=scipy.ndimage.spline_filter)
def spline_filter(input: Any, order: Any = 3, mode: Any = "mirror") -> Any:
    for axis in range(traced(input).ndim):
        input = spline_filter1d(input, order, axis, mode)
    return input


def _coefficients(x: Any, axis: int, order: int, mode: str, cval: Any, prefilter: Any) -> tuple[Any, int]:
    """Along one axis, with the margin that has been added to it."""
    if not prefilter or order < 2:
        return x, 0
    margin = _MARGIN * (mode in ("nearest", "grid-constant"))
    padded = windows.extended(x, margin, margin, axis, mode, cval) if margin else x
    return spline_filter1d(padded, order, axis, mode), margin


def _neighbours(place: Any, length: Any, order: int, mode: str) -> tuple[Any, Any, Any]:
    """The coefficients around each place, their weights, and whether each counts. They add a last axis."""
    place = traced(place, float)[..., None]
    fixed = stop_gradient(place)
    if mode == "wrap":  # the two ends overlap
        period = np.maximum(length - 1, 1)
        turns = np.where(
            fixed < 0, np.floor(-fixed / period) + 1, -np.floor(fixed / period) * (fixed > period)
        )
        place = place + turns * period
    elif order == 0 and mode in ("mirror", "reflect", "grid-mirror"):  # a tie is broken after reflecting
        low = 0 if mode == "mirror" else -0.5
        period = np.maximum(2 * (length - 1 - 2 * low), 1)
        phase = (fixed - low) % period
        stays = (fixed > 0) & (phase < length)
        place = np.where(stays, phase, np.minimum(phase, period - phase)) + low
    centred = place + (0 if order % 2 else 0.5)
    first = np.floor(stop_gradient(centred))
    steps, fraction = counted(0, order + 1), centred - first
    weights: list[Any] = [np.ones_like(fraction)]
    for degree in range(1, order + 1):
        lower = [0, *weights, 0]
        weights = [
            ((fraction + degree - k) * lower[k] + (k + 1 - fraction) * lower[k + 1]) / degree
            for k in range(degree + 1)
        ]
    index = traced(first, np.intp) - order // 2 + steps
    counts = (index >= 0) & (index < length) | (mode != "grid-constant")
    if mode == "constant":
        counts = counts & (fixed >= 0) & (fixed <= length - 1)
    extension = mode if mode in _EXACT_MODES else "mirror"
    return windows.folded(index, length, extension), np.concatenate(weights, -1), counts


@modelled(of=scipy.ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    x, places, order = inexact(input), inexact(coordinates), _degree(order)
    indices, product, all_count = [], 1.0, True
    for axis in range(x.ndim):
        x, margin = _coefficients(x, axis, order, mode, cval, prefilter)
        own = (..., *(slice(None) if k == axis else None for k in range(x.ndim)))
        index, weights, counts = _neighbours(places[axis] + margin, x.shape[axis], order, mode)
        indices.append(index[own])
        product, all_count = product * weights[own], all_count & counts[own]
    return _weighted(x[tuple(indices)], product, all_count, cval, tuple(range(-x.ndim, 0)))


def _weighted(values: Any, weights: Any, counts: Any, cval: Any, axes: Any) -> Any:
    """A `cval` of NaN marks the results that use it, and must not reach the slopes of the others."""
    fill = np.where(np.isfinite(traced(cval)), cval, 0)
    return np.where(counts, (values - fill) * weights, 0).sum(axes) + fill


def _resampled(x: Any, places: list[Any], order: int, mode: str, cval: Any, prefilter: Any) -> Any:
    """On a grid, so one axis at a time."""
    cval = np.where(np.isfinite(traced(cval)), cval, 0)
    for place in places:
        x, margin = _coefficients(np.moveaxis(x, 0, -1), x.ndim - 1, order, mode, cval, prefilter)
        index, weights, counts = _neighbours(place + margin, x.shape[-1], order, mode)
        x = _weighted(x[..., index], weights, counts, cval, -1)
    return x


@modelled(of=scipy.ndimage.shift)
def shift(
    input: Any, shift: Any, order: Any = 3, mode: Any = "constant", cval: Any = 0.0, prefilter: Any = True
) -> Any:
    x = inexact(input)
    if traced(shift).ndim > 1:
        return NotImplemented
    places = [counted(0, n) - traced(by, float) for n, by in zip(x.shape, each(shift, x.ndim))]
    return _resampled(x, places, _degree(order), mode, cval, prefilter)


def _copies_at_unit_zoom() -> bool:
    """Older releases interpolate, which on a short axis is not quite the same."""
    return bool(np.allclose(scipy.ndimage.zoom([0.0, 1.0], 1, mode="reflect"), [0, 1]))


@modelled(of=scipy.ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    grid_mode: Any = False,
) -> Any:
    x, places, half = inexact(input), [], 0.5 if grid_mode else 0
    if grid_mode and x.dtype.kind == "c":
        return NotImplemented  # SciPy ignores the option
    factors = each(stop_gradient(zoom), x.ndim)
    for n, factor in zip(x.shape, factors):
        length = call(int, np.rint(n * factor))
        old, new = (n, length) if grid_mode else (n - 1, length - 1)
        step = np.where(traced(new) == 0, 1, old / np.maximum(traced(new), 1))
        places.append((counted(0, length) + half) * step - half)
    y = _resampled(x, places, _degree(order), mode, cval, prefilter)
    if not prefilter or not _copies_at_unit_zoom():
        return y
    for axis, length in enumerate(y.shape):
        x = windows.elements(x, counted(0, length), axis, "nearest")
    return np.where((traced(factors) == 1).all(), x, y)


@modelled(of=scipy.ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    x, matrix = inexact(input), traced(matrix, float)
    rank, shifts = x.ndim, each(offset, x.ndim)
    if matrix.ndim == 1:
        matrix = np.diag(matrix)
    elif ops.static_size(matrix.extents[1], "the width of the matrix") > rank:  # homogeneous coordinates
        shifts = [matrix[k, rank] for k in range(rank)]
    shape = x.shape if output_shape is None else each(output_shape, rank)
    grid = [windows.spread(counted(0, n), axis, rank) for axis, n in enumerate(shape)]
    # In SciPy's order, since rounding decides whether a place on the edge is outside.
    places = [
        sum((matrix[k, j] * grid[j] for j in range(rank)), traced(shifts[k], float)) for k in range(rank)
    ]
    return map_coordinates(x, np.stack(places), order, mode, cval, prefilter)


@composition(of=scipy.ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    reshape: Any = True,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    x, options = inexact(input), {"order": order, "mode": mode, "cval": cval, "prefilter": prefilter}
    if x.ndim != 2:
        return NotImplemented
    value = call(
        scipy.ndimage.rotate, *stop_gradient((input, angle)), reshape=reshape, **stop_gradient(options)
    )
    cos, sin = (traced(call(function, angle)) for function in (scipy.special.cosdg, scipy.special.sindg))
    matrix = traced([[cos, sin], [-sin, cos]])
    old_centre, new_centre = ((traced(list(y.shape)) - 1) / 2 for y in (x, value))
    return with_slope_of(
        affine_transform(x, matrix, old_centre - matrix @ new_centre, value.shape, **options), value
    )
